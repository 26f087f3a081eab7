"""The backend and the thread count, which hold for the whole process."""

import os
import warnings

from armnorm import _checks, _native

_THREAD_COUNTS = f"an integer from 1 to {_native.MAX_THREADS}"


def available_backends() -> list[str]:
    """The backends that this CPU can run, fastest first: "neon" or "avx2", then "scalar".

    >>> available_backends()[-1]
    'scalar'
    """
    return _native.backend_names()


def get_backend() -> str:
    """The backend in use: the fastest, unless set_backend or ARMNORM_BACKEND chose another.

    >>> get_backend() in available_backends()
    True
    """
    return _native.current_backend_name()


def set_backend(name: str) -> None:
    """Use one of available_backends() from now on, in every thread.

    >>> set_backend(available_backends()[0])
    """
    _use_backend("backend", name)


def get_num_threads() -> int:
    """The most threads that one call uses, the caller's included. Small calls use one.

    >>> get_num_threads() >= 1
    True
    """
    return _native.get_threads()


def set_num_threads(n: int) -> None:
    """Let each call use up to `n` threads. Results have the same bits for every `n`.

    The default is ARMNORM_NUM_THREADS, else OMP_NUM_THREADS, else the number of usable CPUs.

    >>> set_num_threads(1)
    """
    count = _checks.integer("the number of threads", n, _THREAD_COUNTS)
    if not 1 <= count <= _native.MAX_THREADS:
        raise ValueError(f"the number of threads must be {_THREAD_COUNTS}, not {n!r}")
    _native.set_threads(count)


def _use_backend(source: str, name: object) -> None:
    names = available_backends()
    if not isinstance(name, str) or name not in names:
        allowed = " or ".join(map(repr, names))
        raise ValueError(f"{source} is {name!r}; on this machine it must be {allowed}")
    _native.use_backend(names.index(name))


def _default_threads() -> int:
    if text := os.environ.get("ARMNORM_NUM_THREADS", "").strip():
        if not (text.isdecimal() and 1 <= int(text) <= _native.MAX_THREADS):
            raise ValueError(f"ARMNORM_NUM_THREADS must be {_THREAD_COUNTS}, not {text!r}")
        return int(text)
    # OpenMP's variable is a list, by nesting level. It was set for others, so it cannot stop us.
    if text := os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip():
        if text.isdecimal() and int(text) >= 1:
            return int(text)
        warnings.warn(
            f"ignoring OMP_NUM_THREADS={text!r}, which must be {_THREAD_COUNTS}", stacklevel=1
        )
    return _native.usable_cpus()


_native.set_threads(min(_default_threads(), _native.MAX_THREADS))
if _requested := os.environ.get("ARMNORM_BACKEND"):
    _use_backend("ARMNORM_BACKEND", _requested)
