"""Run a PyTorch model's layer, RMS, group and instance norms in armnorm, for inference on the CPU.

A patched module runs its own forward whenever armnorm cannot stand in for it, as when gradients are
being recorded. docs/pytorch.md lists the cases.
"""

from typing import Any

from armnorm._core.extras import extra
from armnorm._torch.report import Report

with extra("torch", "torch"):
    from torch import nn

    from armnorm._torch.candidates import check, is_named_like_a_norm, may_compute_a_norm
    from armnorm._torch.forward import install, remove
    from armnorm._torch.guards import Unrecognized

__all__ = ["patch", "unpatch"]


def patch(model: Any) -> Report:
    """Makes each norm in a model run in armnorm. The model is changed in place.

    Modules are picked by what their forward computes, and not by their names. Patching a model
    twice does no harm.

    Args:
        model: A torch.nn.Module. It may itself be a norm.

    Returns:
        A report, which can be printed. `patched` lists the names of the patched modules. `skipped`
        gives the reason for each module that looks like a norm but was left alone. `calls[name]`
        counts a patched module's calls from now on: `served` is the number that armnorm ran, and
        `fell_back` counts the others by their reason.

    >>> import torch
    >>> model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.LayerNorm(8))
    >>> report = patch(model)
    >>> with torch.inference_mode():
    ...     y = model(torch.randn(2, 4))
    >>> report
    armnorm: 1 patched, 0 skipped
      patched 1
      served 1 of 1 calls
    """
    report = Report()
    for name, module in _modules(model):
        if _has_a_fast_path(module):
            report.bypassed += [f"{name}.{norm}".lstrip(".") for norm in ("norm1", "norm2")]
        is_named = is_named_like_a_norm(module)
        try:
            if not (is_named or may_compute_a_norm(module)):
                raise Unrecognized
            check(module)
        except Unrecognized as reason:
            remove(module)  # It may have changed since it was last patched.
            if is_named:
                report.skipped[name] = str(reason)
        else:
            report.patched.append(name)
            report.calls[name] = install(module).calls
    return report


def unpatch(model: Any) -> None:
    """Undoes `patch`, by giving each patched module in a model its own class back.

    Tools that go by a module's exact class need this first, as torch.ao.quantization does.

    Args:
        model: A torch.nn.Module. It is changed in place, and nothing is returned.

    >>> import torch
    >>> model = torch.nn.LayerNorm(8)
    >>> report = patch(model)
    >>> unpatch(model)
    >>> type(model) is torch.nn.LayerNorm
    True
    """
    for _, module in _modules(model):
        remove(module)


def _modules(model: Any) -> Any:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")
    return model.named_modules()


def _has_a_fast_path(module: Any) -> bool:
    """Whether torch runs this whole layer as one operation in inference, without its norms."""
    if not isinstance(module, nn.TransformerEncoderLayer):
        return False
    attention = getattr(module, "self_attn", None)
    return (
        type(module).forward is nn.TransformerEncoderLayer.forward
        and isinstance(attention, nn.MultiheadAttention)
        and attention.batch_first
        and attention.in_proj_bias is not None
        and attention.num_heads % 2 == 0
        and getattr(module, "activation_relu_or_gelu", 0) > 0
    )
