"""A norm that has been found in a graph, and the node of armnorm's that takes its place."""

from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from armnorm._onnxruntime.library import OWN
from armnorm._rewrite.graph import padded, prune


class Unfit(Exception):
    """Why something that is, or looks like, a norm stays as it is."""


@dataclass
class Norm:
    """The fields are the operator's inputs and outputs. Axes are negative if the rank is known."""

    op_type: str
    attributes: dict[str, Any]
    x: ir.Value
    y: ir.Value
    scale: ir.Value | None = None
    bias: ir.Value | None = None
    residual: ir.Value | None = None
    sum: ir.Value | None = None
    inv_std: ir.Value | None = None
    mean: ir.Value | None = None
    activation: str | None = None
    may_enlarge: bool = False  # scale or bias might broadcast x to a larger shape

    @property
    def is_by_channel(self) -> bool:
        return self.op_type in ("GroupNorm", "InstanceNorm")

    @property
    def has_one_output(self) -> bool:
        return self.sum is None and self.inv_std is None and self.mean is None


def _trimmed(values: list[Any]) -> list[Any]:
    while values[-1] is None:
        values.pop()
    return values


def put_in_place(norm: Norm, name: str) -> None:
    """Compute the norm's outputs by one of armnorm's nodes. `norm` then describes that node."""
    inputs = _trimmed([norm.x, norm.scale, norm.bias, norm.residual])
    old = _trimmed([norm.y, norm.sum, norm.inv_std, norm.mean])
    # An older library would ignore a new attribute, so an activation changes the name as well.
    op_type, attributes = norm.op_type, norm.attributes
    if norm.activation:
        op_type, attributes = f"{op_type}Act", attributes | {"activation": norm.activation}
    node = ir.node(op_type, inputs, attributes, domain=OWN, num_outputs=len(old), name=name)
    norm.y.producer().prepend(node)
    new = [_hand_over(*pair) for pair in zip(old, node.outputs, strict=True)]
    for value in old:
        if value is not None:
            prune(value)
    norm.y, norm.sum, norm.inv_std, norm.mean = padded(new, 4)


def _hand_over(old: ir.Value | None, new: ir.Value) -> ir.Value | None:
    if old is None:
        new.name = ""
        return None
    new.name, new.type, new.shape = old.name, old.type, old.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    return new
