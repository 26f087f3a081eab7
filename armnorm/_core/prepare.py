"""Has the runtime plan a job, and caches the outcome for later calls like it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from armnorm._core import native
from armnorm._core.jobs import Job
from armnorm._core.native import ROLES, TYPE_CODES
from armnorm._core.types import Array

_T = TypeVar("_T")
_NEW_ARRAY = -1  # in place of an argument's index
CACHE_SIZE = 16384  # entries of under 2 KB: enough for 8 batch sizes by 512 lengths in four layers


@dataclass(slots=True)
class PreparedCall:
    """All that calls with one key have in common."""

    capsule: object  # struct prepared_call, in csrc/python/call.h
    run: Callable[[bytes], int] = native.run  # chooses the threads
    writes_tensors: bool = False
    keep_alive: object = None  # the objects that the key names by their addresses

    def cache_under(self, key: bytes) -> None:
        remember(native.cache, key, (self.capsule, self))  # C reads a tuple faster than attributes


# A prepared call, the struct call that gives it its addresses, and the results that it will write.
Bound: TypeAlias = tuple[PreparedCall, bytes, Any]


def prepare(
    job: Job,
    arguments: Mapping[str, Array | None],
    eps: float,
    may_overlap: bool = False,
    allocate_y: Callable[[], object] | None = None,
) -> Bound:
    """Prepares a job, and binds it to its own arrays, which must not overlap other than in place.

    `arguments` are the arrays that bind was given, in that order. The job's arrays in those roles
    are views of them. `may_overlap` says that later calls bring outputs, which bind must test.
    Later calls get their y from `allocate_y`, if there is one."""
    order = list(arguments)
    arrays = []
    options = {
        "axes": sum([1 << axis for axis in job.axes]),
        "flags": 0 if may_overlap else native.NO_OVERLAP,
    }
    for name, value in job.fields.items():
        if name not in ROLES:
            options[name] = value
        elif value is not None:
            index, is_strided = _NEW_ARRAY, False
            if (given := arguments.get(name)) is not None:
                index, is_strided = order.index(name), not given.flags.c_contiguous
            arrays.append((ROLES[name], value, TYPE_CODES[value.dtype], index, is_strided))
    models = job.results if allocate_y is None else job.results | {"y": allocate_y}
    results = [(ROLES[role], model) for role, model in models.items()]
    capsule, call = native.prepare(native.pack_job(options), job.fields["x"], arrays, results, eps)
    returned = tuple(job.results.values()) if len(results) > 1 else job.results["y"]
    return PreparedCall(capsule), call, returned


def remember(cache: dict[bytes, _T], key: bytes, value: _T) -> None:
    """A full cache drops every other entry. If it dropped all or the oldest, a program that cycles
    through more layouts than the cache holds would never find one.

    Each operation on a dict is atomic, also without the GIL. So threads and fork need no lock."""
    if len(cache) >= CACHE_SIZE:
        for old in list(cache.copy())[::2]:
            cache.pop(old, None)
    cache[key] = value
