/* The way of a call from Python, which has three steps, as an SQL statement has.
 *
 *     prepare   Python checks the arguments and describes a job, and the runtime plans it. This is
 *               done once for each key. A key holds all that the checks look at.
 *     bind      finds the prepared call by its key, allocates the results, and reads the addresses.
 *     run       runs the plan on those addresses, through cffi and without the GIL.
 *
 * No file here names an option or an input. Python fills in struct armnorm_job by its fields'
 * names, so a new field needs no change here. */
#pragma once

#include "python/arrays.h"

#include "runtime/plan.h"

/* The arguments of bind(describe, eps, *options, **arrays). */
struct arguments {
    PyObject *describe, *eps;
    PyObject *const *options, *const *arrays;
    Py_ssize_t option_count, array_count;
    PyObject *array_names; /* a tuple */
};

/* A job that owns its shape and strides, and has no addresses. */
struct stored_job {
    struct armnorm_job job;
    uint64_t own_axes[ROLES]; /* for each array, the axes along which it is not broadcast */
    ptrdiff_t words[(1 + ROLES) * ARMNORM_MAX_AXES]; /* the shape, then each role's strides */
};

static inline ptrdiff_t *strides_of(struct stored_job *stored, enum role role) {
    return stored->words + (1 + role) * stored->job.rank;
}

/* Only this much of a stored job is in use, and only this much is kept. */
static inline size_t stored_job_size(const struct stored_job *stored) {
    return offsetof(struct stored_job, words) + (1 + ROLES) * stored->job.rank * sizeof(ptrdiff_t);
}

enum { NEW_ARRAY = -1 };

/* An array that the call returns. Unless the caller gives it, bind() allocates it: by calling
 * `allocate`, or else as a NumPy array. */
struct result {
    enum role role;
    int rank;
    PyObject *allocate, *dtype;
    Py_ssize_t *shape, *strides;
};

struct prepared_call {
    struct plan *plan;
    double eps;                  /* the job's own, or 0 if each call brings one */
    signed char argument[ROLES]; /* each array's index among the arguments' arrays, or NEW_ARRAY */

    /* A key holds only the pattern of a strided array's strides (see key.c). If the arrays in these
     * roles come with other strides, the job is planned again for that call. */
    unsigned strided;
    struct stored_job *job; /* NULL if there are none */

    Py_ssize_t result_count;
    struct result results[];
};

/* What run takes. Python holds it as bytes, beside the objects that it points into. */
struct call {
    const struct plan *plan;
    char *data[ROLES];
    double eps;
    struct plan own_plan; /* only there if the job was planned again */
};

/* ---- key.c ---- */

/* Reads the arrays into `views`, and returns the key as bytes. Returns None if Python must convert
 * an argument first. */
PyObject *armnorm_make_key(const struct arguments *arguments, enum tensor_checks checks,
                           struct view views[]);
PyObject *armnorm_python_stride_pattern(PyObject *module, PyObject *tensor);

/* ---- prepare.c ---- */

/* Sets a ValueError if the runtime refuses the job. */
bool armnorm_plan_stored_job(struct stored_job *stored, struct plan *plan);
PyObject *armnorm_python_prepare(PyObject *module, PyObject *arguments);

/* ---- bind.c ---- */

bool armnorm_set_up_bind(PyObject *module);
PyObject *armnorm_python_bind(PyObject *module, PyObject *const *values, Py_ssize_t count,
                              PyObject *names);
PyObject *armnorm_python_bind_trusted(PyObject *module, PyObject *const *values, Py_ssize_t count,
                                      PyObject *names);

/* ---- guards.c ---- */

PyObject *armnorm_python_check_guards(PyObject *extension, PyObject *const *values,
                                      Py_ssize_t count);
