"""From a call's arguments to a job, and from a job to C. Nothing here imports from above it.

Every function, layer and adapter makes the same call:

    run(bind(describe, eps, *options, **arrays))

Each array goes by its role, which is the name of its field in struct armnorm_job: x, weight, y and
so on. `bind` is C. It finds the prepared call for these options and array layouts, and binds it to
the arrays' addresses. If none has been prepared, `run` calls `describe(*options, **arrays)`, which
checks the arguments and returns a Job. Each public function has its `describe` beside it.

    run.py          runs a bound call, and handles a call that bind could not find
    prepare.py      turns a Job into a PreparedCall, and caches it
    jobs.py         Job, and the jobs that several functions share
    arrays.py       converts and checks arrays
    parameters.py   the shapes that a weight, a bias or a mask may have
    options.py      checks every argument that is no array
    results.py      the type and memory order of results
    overlap.py      copies inputs that an output would overwrite
    dlpack.py       other libraries' arrays
    dynamo.py       keeps torch.compile out
    native.py       the C library's names
"""
