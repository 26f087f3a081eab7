"""Loading a session's model with as many norms served as is safe, and knowing what is served.

A library that overrides built-in operators changes how every model loads, and cannot be taken out
of options again. So the overrides go only into a copy of the caller's options. If anything speaks
against them, the model loads with the caller's own options, as it would without armnorm.
"""

import copy
import logging
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from armnorm._onnxruntime.library import MICROSOFT, OWN, nodes_created, register
from armnorm._onnxruntime.options import copy_of, entry, is_registered
from armnorm._onnxruntime.peek import Facts, peek

_log = logging.getLogger("armnorm")
# These providers run the norms themselves, and gain from the fusion that serving turns off.
_GPUS = {f"{name}ExecutionProvider" for name in ("CUDA", "ROCM", "Dml", "WebGpu")}
_FLOAT16 = (
    "The model uses float16, so its norms are left to ONNX Runtime, which may compute them and "
    "their neighbours in float32."
)
_FAILED = "Serving the standard norms failed: "
_REWRITE = (
    "The model seems to spell out norms in small nodes, which `python -m armnorm rewrite` can "
    "replace."
)

# Loads the model into the session, given the options and the optimizers to disable.
_Load = Callable[[Any, set[str]], None]


class Record(NamedTuple):
    """What a session keeps in its attribute `_armnorm`."""

    counts: Counter[str]
    notes: list[str]  # sentences that say why norms are not served


def _why_not_override(facts: Facts, options: Any, providers: Sequence[Any] | None) -> str | None:
    from onnxruntime import get_available_providers

    names = [each[0] if isinstance(each, tuple) else each for each in providers or ()]
    if any(name in names for name in _GPUS.intersection(get_available_providers())):
        return "The standard norms are left to the GPU's provider."
    if entry(options, "armnorm.nodes") == "own":
        return (
            "The standard norms are left to ONNX Runtime, as the options set armnorm.nodes to own."
        )
    return _FLOAT16 if facts.has_float16 else None


def _override(load: _Load, facts: Facts, given: Any, disabled: set[str]) -> str | None:
    """Load the model with its standard norms served, or return why that cannot be done."""
    options, domains = copy_of(given), facts.domains_to_override
    if options is None:
        return (
            "The standard norms are left to ONNX Runtime, as the options hold providers or a "
            "library for a built-in domain."
        )
    if MICROSOFT not in domains:
        # This fusion would turn a norm into a node of com.microsoft, which is not registered.
        # It is disabled through an argument, since an entry in the options would pass on to any
        # session made from get_session_options(). The argument replaces the options' own list.
        listed = entry(options, "optimization.disable_specified_optimizers").split(";")
        disabled = {"SkipLayerNormFusion", *(disabled or filter(None, listed))}
    try:
        register(options, domains | {OWN} if facts.is_rewritten else domains)
        load(options, disabled)
    except Exception as error:  # ONNX Runtime's errors have no base class of their own
        if "armnorm: float16" in str(error):
            return _FLOAT16
        if "is not a registered function/op" in str(error):
            return (
                "The standard norms are left to ONNX Runtime, as the model needs another library's "
                "operators. To serve them, register armnorm's library_path() beside that library."
            )
        return f"{_FAILED}{error}"
    return None


def open_model(
    create: Callable[..., None],
    session: Any,
    providers: Sequence[Any] | None,
    provider_options: Sequence[Any] | None,
    disabled_optimizers: Iterable[str] | None = None,
) -> None:
    """Stand in for `create`, which is InferenceSession._create_inference_session."""
    from onnxruntime import SessionOptions

    given, disabled = session._sess_options, set(disabled_optimizers or ())
    options, facts = given or SessionOptions(), peek(session._model_path or session._model_bytes)
    if not isinstance(options, SessionOptions):
        create(session, providers, provider_options, disabled)  # this raises stock's error
        return

    def load(options: Any, disabled: set[str]) -> None:
        session._sess_options = options
        try:
            counts = _count(partial(create, session, providers, provider_options, disabled))
        except BaseException:
            session._sess_options = given
            raise
        session._armnorm = Record(counts, [])

    if facts.is_rewritten:
        register(options, {OWN})
    reason = None
    if facts.domains_to_override:
        reason = _why_not_override(facts, options, providers)
        reason = reason or _override(load, facts, options, disabled)
    if reason or not facts.domains_to_override:
        _load_as_given(load, options, disabled)
    _report(session, facts, reason)


def _load_as_given(load: _Load, options: Any, disabled: set[str]) -> None:
    try:
        load(options, disabled)
    except Exception as error:
        if "Domain already set" not in str(error) or not is_registered(options):
            raise
        raise type(error)(
            f"{error}. armnorm's library was registered by hand beside another library in the same "
            "domain. Set the options' entry armnorm.nodes to own before you register it."
        ) from error


def _report(session: Any, facts: Facts, reason: str | None) -> None:
    """Note and log what the session serves, and why its standard norms are not among that."""
    counts, notes = session._armnorm
    # If the caller registered the library by hand, the norms are served despite the reason.
    if reason and not any(op_type.endswith("Normalization") for op_type in counts):
        notes.append(reason)
        if reason.startswith(_FAILED):  # level 5 is the caller of InferenceSession
            warnings.warn(f"armnorm left the model as it is. {reason}", RuntimeWarning, 5)
    if not counts and facts.seems_to_spell_out_norms:
        notes.append(_REWRITE)
    nodes = ", ".join(f"{count} {op_type}" for op_type, count in counts.items()) or "no nodes"
    line = f"armnorm serves {nodes} in {session._model_path or 'a model in memory'}"
    _log.info("%s", f"{line}. {' '.join(notes)}" if notes else line)


def _count(load: Callable[[], None]) -> Counter[str]:
    before = nodes_created()
    load()
    return nodes_created() - before


def notes_of(session: Any) -> list[str]:
    """The sentences that say why norms are not served, in a session that armnorm opened."""
    return list(session._armnorm.notes)


def served(session: Any) -> dict[str, int]:
    """Count the nodes that armnorm runs in a session.

    If the library was registered by hand, counting loads the model once more.

    Args:
        session: Any onnxruntime.InferenceSession.

    Returns:
        The number of nodes under each operator's name. It is empty if armnorm runs none.

    >>> served(session("model.onnx"))
    {'LayerNormalization': 1}
    """
    if record := getattr(session, "_armnorm", None):
        return dict(record.counts)
    if not is_registered(session.get_session_options()):
        return {}
    # Nodes can be counted only as they are created, so a twin opens the model again.
    twin, providers = copy.copy(session), list(session.get_provider_options().items())
    return dict(_count(lambda: twin.set_providers(providers)))
