"""Read a quantized graph's ranges, and bring its integer operators into one form for analysis.

That form is QDQ: each layer computes in float, between DequantizeLinear and QuantizeLinear nodes.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, helper

from modelfix.core.onnx_protos import all_nodes
from modelfix.validation.graphs.editing import Nodes
from modelfix.validation.graphs.outline import MOVES, Outline, attribute, operators

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
# Each value of their result is one of their first input's, so it needs no new rounding.
SELECTS = MOVES - {"Cast", "CastLike"} | operators("MaxPool GlobalMaxPool Relu")
# A range that ends here is that of a ReLU6, a sigmoid or a softmax, which the source has too.
_NATURAL_ENDS = (1, 6)
_UNARY = operators("Sigmoid LeakyRelu GlobalAveragePool AveragePool Softmax")


class Quantizer(NamedTuple):
    """A computed `tensor` that is rounded to steps of `scale`, and clipped to a stored range."""

    tensor: str
    scale: float
    low: float
    high: float


def quantizers_of(outline: Outline) -> Iterator[Quantizer]:
    """Yield the main graph's quantizers with one stored scale, for 8 or 16 bits."""
    for node in outline.model.graph.node:
        if node.op_type == QUANTIZE and node.input[0] in outline.computed:
            scale, zero = outline.constant(node.input[1]), np.zeros(1, "uint8")
            point = outline.constant(node.input[2]) if node.input[2:] else zero
            if scale is not None and scale.size == 1 and point is not None:
                limits, step = np.iinfo(point.dtype), float(scale.item())
                low, high = ((end - int(point.item())) * step for end in (limits.min, limits.max))
                yield Quantizer(node.input[0], step, low, high)


def input_range(outline: Outline, name: str) -> tuple[float, float] | None:
    """Return the values of an input that its quantizers take, or None if it meets none.

    The input may be moved, scaled and shifted on its way, also for each channel.
    """
    quantizers = {each.tensor: each for each in quantizers_of(outline)}
    low, high = -np.inf, np.inf
    carriers: list[tuple[str, Any, Any]] = [(name, np.ones(()), np.zeros(()))]
    for tensor, scale, offset in carriers:
        if found := quantizers.get(tensor):
            ends = [(end - offset) / scale for end in (found.low, found.high)]
            low, high = max(low, np.minimum(*ends).max()), min(high, np.maximum(*ends).min())
        for node, slot in outline.readers.get(tensor, ()):
            op = node.op_type
            if slot == 0 and op in MOVES | {"Pad", "Resize"}:
                carriers += ((each, scale, offset) for each in node.output)
            elif op in ("Add", "Mul") or (slot == 0 and op in ("Sub", "Div")):
                other = outline.constant(node.input[1 - slot])
                if other is None or (np.size(offset) > 1 and other.size not in (1, offset.size)):
                    continue
                values = other.ravel().astype(float)
                if op in ("Add", "Sub"):
                    shift = values if op == "Add" else -values
                    carriers.append((node.output[0], scale, offset + shift))
                elif values.all():
                    factor = values if op == "Mul" else 1 / values
                    carriers.append((node.output[0], scale * factor, offset * factor))
    return (float(low), float(high)) if -np.inf < low < high else None


def report_overshoots(outline: Outline) -> None:
    """Replace the outputs with how far each quantizer's tensor leaves its range.

    That is a mean square, in the quantizer's steps.
    """
    graph, new = outline.model.graph, Nodes()
    new.nodes += graph.node
    reports = []
    for tensor, scale, low, high in quantizers_of(outline):
        is_natural = any(abs(high - end) <= scale for end in _NATURAL_ENDS)
        # A quantizer whose range starts at 0 may stand for a ReLU.
        ends = new.constant(low or -np.inf), new.constant(np.inf if is_natural else high)
        values = new.cast(tensor)
        kept = new.add("Min", new.add("Max", values, ends[0]), ends[1])
        steps = new.add("Div", new.add("Sub", values, kept), new.constant(scale))
        reports.append(new.add("ReduceMean", new.add("Mul", steps, steps), keepdims=0))
    new.put_into(graph)
    del graph.output[:]
    graph.output.extend(ValueInfoProto(name=name) for name in reports)


def to_qdq(model: ModelProto) -> None:
    """Rewrite the main graph's QLinear operators, and give each integer tensor one dequantizer."""
    graph, new = model.graph, Nodes(prefix="modelfix/qdq")
    # The scale and the zero point of each integer tensor, and the float tensors made from those.
    grids: dict[str, list[str]] = {}
    floats: dict[tuple[str, ...], str] = {}
    renamed: dict[str, str] = {}

    def dequantized(*operands: str, axis: int | None = None) -> str:
        if operands not in floats:
            floats[operands] = new.add(DEQUANTIZE, *operands, axis=axis)
        return floats[operands]

    def finish(node: NodeProto, op: str, operands: list[str], grid: list[str]) -> None:
        dropped = ("channels_last", "opset")
        kept = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        result = new.add(op, *operands, **{k: v for k, v in kept.items() if k not in dropped})
        new.nodes.append(helper.make_node(QUANTIZE if grid else "Identity", [result, *grid], []))
        new.nodes[-1].output.append(node.output[0])
        grids.update({node.output[0]: grid} if grid else {})

    for node in graph.node:
        for each in all_nodes([node]):
            each.input[:] = [renamed.get(name, name) for name in each.input]
        given, op = [*node.input], node.op_type
        plain = "Gemm" if op == "QGemm" else op.removeprefix("QLinear")
        if plain != op and plain in ("Conv", "Gemm", "MatMul", "Add", "Mul"):
            axis = 0 if plain == "Conv" or attribute(node, "transB") else -1
            operands = [dequantized(*given[:3]), dequantized(*given[3:6], axis=axis)]
            bias, grid = (given[6:7], given[7:]) if plain == "Gemm" else (given[8:], given[6:8])
            for name in filter(None, bias):
                operands.append(dequantized(name, new.add("Mul", given[1], given[4]), axis=0))
            finish(node, plain, operands, grid)
        elif plain != op and plain in _UNARY:
            finish(node, plain, [dequantized(*given[:3])], given[3:])
        elif op == "QLinearConcat":
            parts = [dequantized(*given[start : start + 3]) for start in range(2, len(given), 3)]
            finish(node, plain, parts, given[:2])
        elif op in SELECTS and given[0] in grids and len(node.output) == 1:
            grid = grids[given[0]]
            finish(node, op, [dequantized(given[0], *grid), *given[1:]], grid)
        else:
            new.nodes.append(node)
            if op == QUANTIZE:
                grids[node.output[0]] = given[1:]
            elif op == DEQUANTIZE and given[0] in grids:
                renamed[node.output[0]] = floats.setdefault(tuple(given), node.output[0])
    new.put_into(graph)
