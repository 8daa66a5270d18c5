"""Read from a graph which input sizes could make a difference."""

from collections.abc import Iterator

from onnx import NodeProto

from modelfix.validation.graphs.decisions import table_of
from modelfix.validation.graphs.outline import COMPARISONS, Outline, attribute

LARGEST_STRIDE = 256
LARGEST_CONSTANT = 4200


def total_stride(outline: Outline) -> int:
    """Return the largest factor by which some path through the graph shrinks an axis."""
    strides: dict[str, int] = {}
    for node in outline.nodes:
        own = max([1, *attribute(node, "strides", ()), attribute(node, "blocksize", 1)])
        if node.op_type in ("ConvTranspose", "DepthToSpace"):
            own = 1
        elif node.op_type == "Slice" and (steps := outline.operand(node, 4, "steps")) is not None:
            own = max(int(steps.max()), 1)
        before = max((strides.get(name, 1) for name in node.input), default=1)
        strides |= dict.fromkeys(filter(None, node.output), min(before * own, LARGEST_STRIDE))
    return max(strides.values(), default=1)


def size_constants(outline: Outline) -> set[int]:
    """Return the numbers that a size of the inputs is compared with, cut to, or looked up among."""
    numbers = (abs(each) for node in outline.nodes for each in _numbers(outline, node))
    return {int(number) for number in numbers if 2 <= number <= LARGEST_CONSTANT}


def _numbers(outline: Outline, node: NodeProto) -> Iterator[float]:
    op = node.op_type
    if outline.dynamic.isdisjoint(node.input):
        return
    if outline.computed.isdisjoint(node.input):
        if op in COMPARISONS | {"Min", "Max", "Clip", "Mod", "Sub", "Add", "Div"}:
            numbers = [*filter(None, map(outline.scalar, node.input))]
            yield from numbers
            # A number too large for one size may be an area.
            yield from (x**0.5 for x in numbers if x > LARGEST_CONSTANT and op in COMPARISONS)
        if op == "Slice" and node.input[0] not in outline.dynamic:
            yield from (size for size in outline.dims(node.input[0]) or () if isinstance(size, int))
    if (table := table_of(outline, node)) and table.indices not in outline.computed:
        yield table.rows
    if op in ("Trilu", "TopK") and (number := outline.operand(node, 1, "k")) is not None:
        yield float(number.flat[0])
    if op == "Slice" and node.input[0] in outline.dynamic:
        dims, axes = outline.dims(node.input[0]) or (), outline.operand(node, 3, "axes")
        for slot, name in ((1, "starts"), (2, "ends")):
            ends = outline.operand(node, slot, name)
            for place, end in enumerate(() if ends is None else ends.flat):
                axis = place if axes is None else int(axes.flat[place])
                if not (-len(dims) <= axis < len(dims) and isinstance(dims[axis], int)):
                    yield float(end)
