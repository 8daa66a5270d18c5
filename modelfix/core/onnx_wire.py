"""Parse an ONNX file without its large weights, which stay where they are until they are copied."""

import mmap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from modelfix.core.faults import BROKEN_GRAPH
from modelfix.core.files import is_utf8
from modelfix.core.findings import Refusal
from modelfix.core.inlining import Body, check_inlined
from modelfix.core.limits import NESTING, NODES, WEIGHTS
from modelfix.core.onnx_protos import EMBEDDED, point_at, subgraphs

# An initializer with at least this much data is left in the file.
SMALLEST_LEFT_BYTES = 1024
# Protobuf's wire types. Those of a fixed width are given with their lengths.
_LENGTH_DELIMITED, _VARINT, _FIXED_BYTES = 2, 0, {1: 8, 5: 4}
# Each of these holds its values as plain little-endian bytes.
_PLAIN_FIELDS = (
    TensorProto.RAW_DATA_FIELD_NUMBER,
    TensorProto.FLOAT_DATA_FIELD_NUMBER,
    TensorProto.DOUBLE_DATA_FIELD_NUMBER,
)

# For each kind of message on the way to a subgraph, the fields that lead on, and to what.
_WAY_DOWN: dict[type, dict[int | None, type]] = {
    ModelProto: {
        ModelProto.GRAPH_FIELD_NUMBER: GraphProto,
        ModelProto.FUNCTIONS_FIELD_NUMBER: FunctionProto,
    },
    GraphProto: {GraphProto.NODE_FIELD_NUMBER: NodeProto},
    FunctionProto: {FunctionProto.NODE_FIELD_NUMBER: NodeProto},
    NodeProto: {NodeProto.ATTRIBUTE_FIELD_NUMBER: AttributeProto},
    AttributeProto: {
        AttributeProto.G_FIELD_NUMBER: GraphProto,
        AttributeProto.GRAPHS_FIELD_NUMBER: GraphProto,
    },
}


class _Field(NamedTuple):
    """The place of one protobuf field: its tag is at `start`, and its payload at `content`.

    `number` is None for a field that is not length-delimited.
    """

    number: int | None
    start: int
    content: int
    end: int


def read_skeleton(path: Path) -> ModelProto:
    """Return a file's message, with its large initializers as references back into the file.

    Raises `DecodeError` for a file that is cut off, or is no protobuf message, and `Refusal` for
    one that is past a limit.
    """
    model = ModelProto()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            for field in _fields(data, 0, len(data)):
                if field.number == ModelProto.GRAPH_FIELD_NUMBER:
                    model.graph.SetInParent()
                    _read_graph(model.graph, data, field, path.name)
                else:
                    model.MergeFromString(data[field.start : field.end])
        except DecodeError:
            _refuse_if_too_deep(_levels(data), path.name)
            raise
    _check_nodes(model, path.name)
    return model


def _refuse_if_too_deep(levels: int, name: str) -> None:
    """Give the true cause for a sound file that protobuf rejects.

    It parses 100 levels of messages. A subgraph takes three, and the shape of its output five.
    """
    NESTING.check(levels, name)
    if levels == NESTING.most:
        message = f"{name} has {levels} levels of subgraphs, and protobuf reads no shapes that deep"
        raise Refusal(BROKEN_GRAPH.unfixed(f"{message}\nExport the model in parts")) from None


def _levels(data: mmap.mmap) -> int:
    """Return how many levels of subgraphs a file has, without parsing them."""
    deepest = 0
    pending: list[tuple[int, int, type, int]] = [(0, len(data), ModelProto, 0)]
    while pending:
        start, end, kind, level = pending.pop()
        deepest = max(deepest, level)
        for field in _fields(data, start, end):
            if inner := _WAY_DOWN[kind].get(field.number):
                pending.append((field.content, field.end, inner, level + (kind is AttributeProto)))
    return deepest


def _check_nodes(model: ModelProto, name: str) -> None:
    """Refuse a model that is past a limit once its subgraphs and function calls are counted."""
    functions = {_key(f.domain, f.name, f.overload): f for f in model.functions}

    def body_of(nodes: Iterable[NodeProto]) -> Body[str]:
        body, graphs = Body[str](), [(nodes, 0)]
        for inner, level in graphs:
            body.levels = level
            for node in inner:
                body.nodes += 1
                if (
                    functions
                    and (key := _key(node.domain, node.op_type, node.overload)) in functions
                ):
                    body.calls.append((key, level))
                graphs += ((graph.node, level + 1) for graph in subgraphs(node))
        return body

    main = body_of(model.graph.node)
    check_inlined(main, lambda key: body_of(functions[key].node), name)


def _key(domain: str, name: str, overload: str) -> str:
    return f"{domain}.{name}:{overload}".strip(".:")


def _read_graph(graph: GraphProto, data: mmap.mmap, whole: _Field, name: str) -> None:
    """Parse the field `whole` into `graph`. Protobuf parses all that lies between initializers."""
    unread, nodes = whole.content, 0
    for field in _fields(data, whole.content, whole.end):
        if field.number == GraphProto.NODE_FIELD_NUMBER:
            nodes += 1
        elif field.number == GraphProto.INITIALIZER_FIELD_NUMBER:
            NODES.check(nodes, name)
            WEIGHTS.check(len(graph.initializer), name)
            graph.MergeFromString(data[unread : field.start])
            _read_tensor(graph.initializer.add(), data, field, name)
            unread = field.end
    NODES.check(nodes, name)
    WEIGHTS.check(len(graph.initializer), name)
    graph.MergeFromString(data[unread : whole.end])


def _read_tensor(tensor: TensorProto, data: mmap.mmap, whole: _Field, name: str) -> None:
    """Parse the field `whole` into `tensor`, leaving large values in the file called `name`."""
    plain = [f for f in _fields(data, whole.content, whole.end) if f.number in _PLAIN_FIELDS]
    is_large = len(plain) == 1 and plain[0].end - plain[0].content >= SMALLEST_LEFT_BYTES
    if not is_large or not is_utf8(name):  # A message can point only at a name that is text.
        tensor.MergeFromString(data[whole.content : whole.end])
        return
    (values,) = plain
    tensor.MergeFromString(data[whole.content : values.start] + data[values.end : whole.end])
    length = values.end - values.content
    point_at(tensor, location=name, offset=values.content, length=length)
    tensor.external_data.add(key=EMBEDDED, value=str(values.number))


def _fields(data: mmap.mmap, position: int, end: int) -> Iterator[_Field]:
    """Yield the fields of the message that lies between two offsets."""
    while position < end:
        tag, content = _varint(data, position, end)
        kind = tag & 7
        if kind == _LENGTH_DELIMITED:
            length, content = _varint(data, content, end)
        elif kind == _VARINT:
            length = _varint(data, content, end)[1] - content
        else:
            # An unknown wire type gets a length that fails the check below.
            length = _FIXED_BYTES.get(kind, end)
        if content + length > end or not tag >> 3:
            raise DecodeError
        number = tag >> 3 if kind == _LENGTH_DELIMITED else None
        yield _Field(number, position, content, content + length)
        position = content + length


def _varint(data: mmap.mmap, start: int, end: int) -> tuple[int, int]:
    """Return the value of the varint at `start`, and the offset after it."""
    value = 0
    for position in range(start, min(start + 10, end)):
        value |= (data[position] & 0x7F) << 7 * (position - start)
        if data[position] < 0x80:
            return value, position + 1
    raise DecodeError
