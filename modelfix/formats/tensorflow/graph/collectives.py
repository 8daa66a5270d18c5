"""Replace Horovod's and BytePS's operators by what rank 0 computes if all get the same input."""

import re
from collections.abc import Iterable, Iterator

from modelfix.core.graph import Graph, Node, Value
from modelfix.formats.tensorflow.graph.editing import (
    Editor,
    Formula,
    become,
    become_constant,
    become_inert,
    int32,
    rewire,
)
from modelfix.formats.tensorflow.graph.kinds import ASSIGNS, kinds
from modelfix.formats.tensorflow.graph.native import function_of
from modelfix.formats.tensorflow.graph.nodes import attribute, stated_array, text, type_of

# Horovod's `reduce_op`. Average, Adasum, min and max give equal tensors back as they are.
SUM, PRODUCT = 1, 5

PUSH_PULLS = kinds("BytepsPushPull BytepsPushPullBlocking")
_REDUCES = PUSH_PULLS | kinds("HorovodAllreduce HorovodGroupedAllreduce")
_SCATTERS = kinds("HorovodReducescatter HorovodGroupedReducescatter")
_GATHERS = kinds("HorovodAllgather HorovodGroupedAllgather BytepsAllgather")
_PASSES = kinds("HorovodBroadcast HorovodBroadcastInplace BytepsSyncTensor BytepsPrintTensors")
_ALL_TO_ALL = kinds("HorovodAlltoall BytepsAlltoall BytepsAlltoallCputogpu BytepsAlltoallGputocpu")
_SILENT = kinds("HorovodBroadcastInplaceResource")
# The worker is rank 0.
_NUMBERS = {"HorovodRank": 0, "HorovodLocalRank": 0, "HorovodProcessSetIncluded": 1}
_SIZES = kinds("HorovodSize")
_JOIN = "HorovodJoin"
_KNOWN = frozenset().union(
    _REDUCES, _SCATTERS, _GATHERS, _PASSES, _ALL_TO_ALL, _SILENT, _NUMBERS, _SIZES, [_JOIN]
)


def is_collective(node: Node) -> bool:
    """Return whether a node is an operator of Horovod or BytePS."""
    return node.op.startswith(("Horovod", "Byteps"))


def is_byteps_broadcast(node: Node) -> bool:
    """Return whether a node is a BytePS broadcast.

    BytePS broadcasts by a sum, to which all ranks but the root add zeros. Only the name tells it
    from an ordinary sum.
    """
    return node.op in PUSH_PULLS and "BytePSBroadcast" in f"{node.name} {text(node, 'input_name')}"


def zeroings(broadcast: Node) -> list[Node]:
    """Return the assigns that zero a variable before a BytePS broadcast, on a non-root rank.

    Some releases subtract the variable from itself, and others assign `zeros_like` to it.
    """
    source = broadcast.inputs[0].node
    before = [*broadcast.control_inputs, source, *source.control_inputs]
    return [
        node
        for node in before
        if (node.op.startswith("AssignSub") and node in broadcast.control_inputs)
        or (node.op in ASSIGNS and _is_zeros(node.inputs[1].node))
    ]


def is_root(broadcast: Node) -> bool:
    """Return whether a BytePS broadcast was built on the root rank, which zeroes nothing."""
    return not zeroings(broadcast) and not _is_zeros(broadcast.inputs[0].node)


def _is_zeros(node: Node) -> bool:
    return bool(re.search("(^|/)zeros_like(_[0-9]+)?$", node.name))


def needs_size(node: Node) -> bool:
    """Return whether a collective's result depends on the number of workers."""
    if node.op in _REDUCES:
        return _reduction(node) in (SUM, PRODUCT) and not is_byteps_broadcast(node)
    return node.op in _SCATTERS | _GATHERS | _ALL_TO_ALL | _SIZES


def is_replaceable(node: Node) -> bool:
    """Return whether a collective can be replaced once the number of workers is known.

    One that needs the size of a process set, or the number of workers on one machine, cannot. No
    file records those.
    """
    if is_byteps_broadcast(node) and _is_zeros(source := node.inputs[0].node):
        return source.op == "ZerosLike"  # A constant no longer says which tensor it stands for.
    return node.op in _KNOWN and not (attribute(node, "process_set_id") and needs_size(node))


def stated_sizes(graphs: Iterable[Graph]) -> Iterator[int]:
    """Yield the number of workers, wherever Horovod or BytePS divides a result by it.

    Only divisions that the libraries built count, since a user's divisor may be any number.
    """
    for graph in graphs:
        readers = graph.readers()
        unused = {_scope(n.name) for n in graph.nodes if _is_cast_integer(n) and not readers[n]}
        for node in graph.nodes:
            if node.op not in _REDUCES | _GATHERS or not needs_size(node):
                continue
            # Compression casts the sum back before it is divided.
            casts = [reader for reader, _ in readers[node] if reader.op == "Cast"]
            for reader, slot in (each for source in (node, *casts) for each in readers[source]):
                if reader.op not in ("RealDiv", "Div", "FloorDiv") or slot:
                    continue
                divisor, after = reader.inputs[1].node, {each.op for each, _ in readers[reader]}
                if _is_own_cast(node, divisor, function_of(graph) is not None, unused):
                    yield from _count(divisor.inputs[0].node)
                elif node.inputs[0].node.op == "Pack" and after == {"Unpack"}:
                    yield from _count(divisor)  # SyncBatchNormalization's.


def _is_own_cast(node: Node, divisor: Node, in_function: bool, unused: set[str]) -> bool:
    """Return whether `divisor` is the library's own cast of the number of workers.

    The libraries build `tf.cast(size(), dtype)` just before the collective, and divide by it to
    average. `unused` has the scopes in which nothing reads such a cast.
    """
    averages_inside = "prescale_factor" in node.attributes
    if (
        averages_inside
        or not _is_cast_integer(divisor)
        or _scope(divisor.name) != _scope(node.name)
    ):
        return False
    if in_function or not (node.origin and divisor.origin):
        # The order of building is lost here. If the library's cast is unused, this is the user's.
        return _scope(node.name) not in unused
    return 0 < node.origin.position - divisor.origin.position <= 2


def _is_cast_integer(node: Node) -> bool:
    if node.op != "Cast" or node.inputs[0].node.op != "Const":
        return False
    return bool(type_of(node.inputs[0]).is_integer)


def _count(constant: Node) -> Iterator[int]:
    """Yield a node's value if it is a scalar constant and a positive whole number."""
    array = stated_array(constant) if constant.op == "Const" else None
    if array is not None and array.shape == () and array >= 1 and array == int(array):
        yield int(array)


def _scope(name: str) -> str:
    return re.sub("[^/]*$", "", name)


def _reduction(node: Node) -> int:
    stated = attribute(node, "reduce_op")
    return SUM if stated is None else int(stated)


def replace_collectives(graph: Graph, size: int | None) -> list[Node]:
    """Replace the collectives that can be computed locally, and return those nodes.

    `size` is the number of workers. If it is None, the collectives that need it stay.
    """
    editor, replaced, moves = Editor(graph), [], dict[Value, Value]()
    for node in [*graph.nodes]:
        if is_collective(node) and is_replaceable(node) and (size or not needs_size(node)):
            moves |= _replace(editor.beside(node), node, size or 1)
            replaced.append(node)
    rewire(graph, moves)
    return replaced


def _replace(make: Formula, node: Node, size: int) -> dict[Value, Value]:
    """Replace one collective in place. Return the tensors whose readers must be rewired."""
    if node.op in _SILENT:
        become(node, "NoOp")
    elif node.op in (*_NUMBERS, *_SIZES, _JOIN):
        become_constant(node, size if node.op in _SIZES else _NUMBERS.get(node.op, 0), "int32")
    elif node.op == "HorovodBroadcastInplace":
        # Its outputs are the variables themselves.
        moves = {Value(node, port): value for port, value in enumerate(node.inputs)}
        become(node, "NoOp")
        return moves
    else:
        if is_byteps_broadcast(node):
            for zeroing in zeroings(node):
                become_inert(zeroing)
        results = _results(make, node, size)
        become(node, "Identity" if len(results) == 1 else "IdentityN", *results)
    return {}


def _results(make: Formula, node: Node, size: int) -> list[Value]:
    """Return the tensors that stand for a collective's outputs."""
    if is_byteps_broadcast(node) and _is_zeros(node.inputs[0].node):
        return node.inputs[0].node.inputs
    if node.op in _PASSES or is_byteps_broadcast(node):
        return node.inputs
    if node.op in _ALL_TO_ALL:
        return _exchanged(make, node.inputs[0], node.inputs[1], size)
    if node.op in _GATHERS:
        tensors = node.inputs[:1] if node.op == "BytepsAllgather" else node.inputs
        return [_repeated(make, tensor, size) for tensor in tensors]
    reduced = [_reduced(make, node, tensor, size) for tensor in node.inputs]
    if node.op in _REDUCES:
        return reduced
    # A reduce-scatter. Where the rows do not divide evenly, the first ranks get one row more.
    shares = (make("FloorDiv", make("AddV2", _rows(make, x), size - 1), size) for x in reduced)
    return [_first_rows(make, x, share) for x, share in zip(reduced, shares, strict=True)]


def _reduced(make: Formula, node: Node, tensor: Value, size: int) -> Value:
    def scaled(value: Value, key: str) -> Value:
        factor, dtype = attribute(node, key), type_of(value)
        if factor in (None, 1):
            return value
        if dtype.is_floating:
            return make("Mul", value, factor)
        wide = make("Cast", value, DstT=type_of(make.constant(0, "float64")))
        return make("Cast", make("Mul", wide, factor), DstT=dtype)

    tensor = scaled(tensor, "prescale_factor")
    if op := {SUM: "Mul", PRODUCT: "Pow"}.get(_reduction(node)):
        tensor = make(op, tensor, size)
    return scaled(tensor, "postscale_factor")


def _exchanged(make: Formula, tensor: Value, splits: Value, size: int) -> list[Value]:
    """Return what rank 0 receives in an all-to-all, and the number of rows from each worker.

    Every worker sends rank 0 its first share. If `splits` is empty, the shares are equal.
    """
    equal = make("Pack", make("FloorDiv", _rows(make, tensor), size))
    share = make("GatherV2", make("ConcatV2", splits, equal, int32(0)), int32(0), int32(0))
    received = make("Fill", int32([size]), share)
    return [_repeated(make, _first_rows(make, tensor, share), size), received]


def _repeated(make: Formula, tensor: Value, size: int) -> Value:
    return make("ConcatV2", *[tensor] * size, int32(0)) if size > 1 else tensor


def _rows(make: Formula, tensor: Value) -> Value:
    return make("GatherV2", make("Shape", tensor), int32(0), int32(0))


def _first_rows(make: Formula, tensor: Value, count: Value) -> Value:
    return make("StridedSlice", tensor, int32([0]), make("Pack", count), int32([1]))
