"""Route a PyTorch model's layer, RMS, group and instance norms through armnorm, for CPU inference.

A patched module falls back to its own forward whenever armnorm could not stand in for it exactly:
docs/pytorch.md lists the cases.
"""

from typing import Any

from armnorm._extras import extra
from armnorm._torch.report import Report

with extra("torch", "torch"):
    from torch import nn

    from armnorm._torch.forward import install, original_class, patched_class, remove
    from armnorm._torch.guards import Guards, Unrecognized
    from armnorm._torch.recognize import check_computes_a_norm, check_patchable, looks_like_a_norm

__all__ = ["patch", "unpatch"]


def _modules(model: Any) -> Any:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")
    return model.named_modules()


def _check(module: Any) -> None:
    original = original_class(module)
    if original is type(module):
        check_patchable(module)
    try:
        kind = patched_class(module)
    except Exception as error:  # from its metaclass, or its __init_subclass__
        raise Unrecognized(f"its class allows no subclass: {error}") from error
    check_computes_a_norm(module, Guards(module, kind, original))


def patch(model: Any) -> Report:
    """Patch the model in place. The report has `.patched` (names), `.skipped` (name: reason) and
    `.calls`, which goes on counting: `.served` and `.fell_back` (reason: count) for each name.

    >>> patch(nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8)))
    armnorm: 1 patched, 0 skipped
      patched 1
      served no call so far; under torch.compile none reaches armnorm
    """
    report = Report()
    for name, module in _modules(model):
        if not looks_like_a_norm(module):
            continue
        try:
            _check(module)
        except Unrecognized as reason:
            remove(module)  # it may have changed since it was last patched
            report.skipped[name] = str(reason)
        else:
            report.patched.append(name)
            report.calls[name] = install(module).calls
    return report


def unpatch(model: Any) -> None:
    """Give every patched module its own class back, as torch.jit.script needs.

    >>> model = nn.LayerNorm(8)
    >>> _ = patch(model)
    >>> unpatch(model)
    >>> type(model) is nn.LayerNorm
    True
    """
    for _, module in _modules(model):
        remove(module)
