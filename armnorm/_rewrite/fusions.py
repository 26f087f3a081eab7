"""What ONNX Runtime will fuse when it loads the file, and so must stay as it is."""

import onnx_ir as ir

from armnorm._rewrite.graph import is_fixed, made_by, rank, standard_op

_READERS = ["Add", "MatMul", "MatMul", "MatMul"]  # the residual, query, key and value


def wants_add(value: ir.Value, addend: ir.Value, opset: int) -> bool:
    """Whether ONNX Runtime has a use for the node value + addend. It folds a bias into the product
    before it, and any Add into a 2-D convolution. It also finds the end of an attention by the
    residual's Add."""
    op_type = "" if value.producer() is None else value.producer().op_type
    if op_type.endswith("Conv") and rank(value) in (None, 4):
        return True
    is_bias = is_fixed(addend) and rank(addend) == 1
    return (is_bias and ("MatMul" in op_type or op_type == "Mul")) or starts_attention(value, opset)


def starts_attention(value: ir.Value, opset: int) -> bool:
    """Whether BERT's attention follows as exporters wrote it before opset 13, with each bias after
    its product. ONNX Runtime fuses that attention only if a standard norm comes before it."""
    readers = sorted(op for op in map(standard_op, value.consumers()) if op != "Shape")
    if opset >= 13 or readers != _READERS:
        return False
    products = (node for node in value.consumers() if node.op_type == "MatMul")
    heads = [head for node in products if (head := _follow(node, "Add", "Reshape", "Transpose"))]
    later = (node for head in heads for node in head.outputs[0].consumers())
    softmaxes = (made_by(node.inputs[0], "Softmax") for node in later)
    return len(heads) == 3 and any(n and made_by(n.inputs[0], "Add", "Where") for n in softmaxes)


def _follow(node: ir.Node | None, *op_types: str) -> ir.Node | None:
    """The last of a chain of those operators, each of which has the one before as first input."""
    for op_type in op_types:
        uses = () if node is None else node.outputs[0].uses()
        node = next((n for n, index in uses if index == 0 and standard_op(n) == op_type), None)
    return node
