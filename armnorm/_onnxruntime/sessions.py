"""Opening an InferenceSession with the library registered, and knowing what it then serves."""

import copy
import logging
import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from armnorm._onnxruntime import probes
from armnorm._onnxruntime.library import (
    NODES,
    entry,
    is_registered,
    nodes_created,
    with_operators,
)
from armnorm._onnxruntime.peek import peek

_log = logging.getLogger("armnorm")
_SKIP_FUSION = "SkipLayerNormFusion"
# These run the norms themselves, and gain from the fusion that registering the library disables.
_GPUS = {f"{name}ExecutionProvider" for name in ("CUDA", "ROCM", "Dml", "WebGpu")}


class _Record(NamedTuple):
    """What a session keeps in its attribute `_armnorm`."""

    counts: Counter[str]
    counted_for: Any  # get_session_options(), which is another object after set_providers
    given: Any = None  # the caller's options, which may own weights that a copy of them points to


class _Thread(threading.local):
    is_opening = False  # sessions that are made meanwhile are armnorm's own, and are left alone


this_thread = _Thread()


def _copy_of(options: Any) -> Any:
    """Options without their libraries. Only a session can copy them, but it need not be started."""
    from onnxruntime.capi.onnxruntime_pybind11_state import InferenceSession

    if options is None:
        return None
    if hasattr(options, "has_providers") and options.has_providers():
        raise ValueError("a copy of the options would lose their providers")
    session = InferenceSession(options, probes.add_and_norm(), False, False)
    if options.enable_profiling:
        os.remove(session.end_profiling())
    return session.session_options


def _runs_on_gpu(providers: Sequence[Any] | None) -> bool:
    from onnxruntime import get_available_providers

    names = [each[0] if isinstance(each, tuple) else each for each in providers or ()]
    return any(name in names for name in _GPUS.intersection(get_available_providers()))


def _disabled_optimizers(options: Any, given: set[str], keeps_fusion: bool) -> set[str]:
    """The argument of this name replaces the options' own list, unless it is empty."""
    if not keeps_fusion:
        return given and given | {_SKIP_FUSION}
    listed = entry(options, "optimization.disable_specified_optimizers").split(";")
    return given or {"", *listed} - {_SKIP_FUSION}


def _serve(
    start: Callable[[Any, set[str]], None],
    model: Any,
    given: Any,
    providers: Sequence[Any] | None,
    disabled: set[str],
) -> str | None:
    """Start the session with as much served as can be. Returns a cause for a warning, if any."""
    facts, chosen = peek(model), "" if given is None else entry(given, NODES)
    cause = probes.why_not_overridden()
    if cause or chosen == "own" or _runs_on_gpu(providers):
        start(with_operators(given, "own") if facts.imports_armnorm else given, disabled)
        return cause

    # "all" would break the next model that these options open, so it is for a copy alone.
    options = with_operators(given, "standard")
    keeps_fusion = facts.has_float16 and probes.fuses_float16_sums()
    changed = _disabled_optimizers(options, disabled, keeps_fusion)
    if facts.has_skip_nodes or (keeps_fusion and facts.imports_microsoft):
        with suppress(Exception):  # the model may need a library that the copy has lost
            start(with_operators(_copy_of(given), "all"), changed)
            return None
    try:
        start(options, changed)
    except Exception as error:  # ONNX Runtime's errors have no base class of their own
        with suppress(Exception):
            start(with_operators(_copy_of(given), "own"), disabled)
            return str(error)
        raise
    return None


def open_session(
    initialize: Callable[..., None],
    session: Any,
    path_or_bytes: Any,
    sess_options: Any = None,
    providers: Sequence[Any] | None = None,
    provider_options: Sequence[Any] | None = None,
    **kwargs: Any,
) -> None:
    """Call InferenceSession.__init__, which is `initialize`, on a new session."""
    disabled = set(kwargs.pop("disabled_optimizers", None) or ())

    def start(options: Any, disabled: set[str]) -> None:
        arguments = session, path_or_bytes, options, providers, provider_options
        call = partial(initialize, *arguments, disabled_optimizers=disabled, **kwargs)
        if options is None or not is_registered(options):
            call()
            return
        counts = _count(call)
        session._armnorm = _Record(counts, session.get_session_options(), sess_options)

    this_thread.is_opening = True
    try:
        cause = _serve(start, path_or_bytes, sess_options, providers, disabled)
    finally:
        this_thread.is_opening = False
    if cause:
        message = f"armnorm left the model's standard nodes to ONNX Runtime: {cause}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    name = "a model in memory" if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
    nodes = ", ".join(f"{count} {op_type}" for op_type, count in served(session).items())
    _log.info("armnorm serves %s in %s", nodes or "no nodes", name)


def _count(start: Callable[[], None]) -> Counter[str]:
    before = nodes_created()
    start()
    return nodes_created() - before


def served(session: Any) -> dict[str, int]:
    """How many nodes of each operator armnorm runs in this session. If `session` or `patch` did
    not open it, or its providers have been set since, counting loads the model once more.

    >>> served(session("model.onnx"))
    {'LayerNormalization': 1}
    """
    options, record = session.get_session_options(), getattr(session, "_armnorm", None)
    if not is_registered(options):
        return {}
    if record is None or record.counted_for is not options:
        # Nodes can be counted only as they are created, so a twin opens the model again.
        twin, providers = copy.copy(session), list(session.get_provider_options().items())
        counts = _count(lambda: twin.set_providers(providers))
        record = session._armnorm = _Record(counts, options, record and record.given)
    return dict(record.counts)
