"""The backend and the thread count, which hold for the whole process."""

import os
import warnings

from armnorm._core import native, options

_THREAD_COUNTS = f"an integer from 1 to {native.MAX_THREADS}"


def available_backends() -> list[str]:
    """Lists the backends that this CPU can run.

    Returns:
        Their names, with the fastest first: "neon" or "avx2", and then "scalar".

    >>> available_backends()[-1]
    'scalar'
    """
    return native.backend_names()


def get_backend() -> str:
    """Tells which backend is in use.

    Returns:
        Its name. It is the fastest one, unless set_backend or ARMNORM_BACKEND chose another.

    >>> get_backend() in available_backends()
    True
    """
    return native.current_backend_name()


def set_backend(name: str) -> None:
    """Chooses the backend from now on, for every thread.

    Args:
        name: One of available_backends().

    >>> set_backend(available_backends()[0])
    """
    _use_backend("backend", name)


def get_num_threads() -> int:
    """Tells how many threads a call may use. A small call uses only one.

    Returns:
        The limit, which includes the calling thread.

    >>> get_num_threads() >= 1
    True
    """
    return native.get_threads()


def set_num_threads(n: int) -> None:
    """Limits the threads of each call. Results have the same bits with any number of threads.

    Args:
        n: The limit, which includes the calling thread. It starts as ARMNORM_NUM_THREADS, or else
            OMP_NUM_THREADS, or else the number of usable CPUs.

    >>> set_num_threads(1)
    """
    count = options.integer("the number of threads", n, _THREAD_COUNTS)
    if not 1 <= count <= native.MAX_THREADS:
        raise ValueError(f"the number of threads must be {_THREAD_COUNTS}, not {n!r}")
    native.set_threads(count)


def _use_backend(source: str, name: object) -> None:
    names = available_backends()
    if not isinstance(name, str) or name not in names:
        allowed = " or ".join(map(repr, names))
        raise ValueError(f"{source} is {name!r}; on this machine it must be {allowed}")
    native.use_backend(names.index(name))


def _default_threads() -> int:
    if text := os.environ.get("ARMNORM_NUM_THREADS", "").strip():
        if not (text.isdecimal() and 1 <= int(text) <= native.MAX_THREADS):
            raise ValueError(f"ARMNORM_NUM_THREADS must be {_THREAD_COUNTS}, not {text!r}")
        return int(text)
    # OpenMP's variable has a count for each level of nesting. It was set for other libraries, so a
    # bad value gets a warning and not an error.
    if text := os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip():
        if text.isdecimal() and int(text) >= 1:
            return int(text)
        warnings.warn(
            f"ignoring OMP_NUM_THREADS={text!r}, which must be {_THREAD_COUNTS}", stacklevel=1
        )
    return native.usable_cpus()


native.set_threads(min(_default_threads(), native.MAX_THREADS))
if _requested := os.environ.get("ARMNORM_BACKEND"):
    _use_backend("ARMNORM_BACKEND", _requested)
