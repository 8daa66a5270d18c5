"""Find what a graph's inputs mean, and where a rounding error can change a discrete result."""

from collections.abc import Iterator
from typing import Any

from modelfix.core.graph import Graph, Node, Value, downstream
from modelfix.core.interface import Meaning
from modelfix.formats.tensorflow.graph.constants import Constants
from modelfix.formats.tensorflow.graph.kinds import GATES, IDENTITIES, RESHAPES, kinds
from modelfix.formats.tensorflow.graph.library import tensorflow
from modelfix.formats.tensorflow.graph.nodes import attribute, partial_shape, type_of
from modelfix.formats.tensorflow.graph.variables import source_of

_CARRIERS = IDENTITIES | GATES | RESHAPES
_CARRIERS |= kinds("Cast Transpose Split SplitV Unpack Slice StridedSlice GatherNd Unique Pack")
# Operators that round, rank or compare, each with how many of its first inputs it does that to.
_DECISIONS = {
    **dict.fromkeys(kinds("Floor Ceil Round Rint Sign ArgMax ArgMin TopK TopKV2 Bucketize"), 1),
    **dict.fromkeys(kinds("Greater GreaterEqual Less LessEqual FloorDiv FloorMod"), 2),
}
_MOST_WORDS = 1000


def uses_of(node: Node, readers: Any) -> tuple[list[tuple[Meaning, tuple[int, ...]]], list[Any]]:
    """Return the limits on an input's values, and the keys of the tables it is looked up in."""
    uses: list[tuple[Meaning, tuple[int, ...]]] = []
    words: list[Any] = []
    reached = [node]
    for each in reached:
        for reader, slot in readers[each]:
            table = source_of(reader.inputs[0])
            if reader.op in ("Gather", "GatherV2") and slot == 1 and table.op == "Const":
                shape = partial_shape(attribute(table, "value").tensor_shape) or ()
                axis = Constants().scalar(reader.inputs[2]) if reader.inputs[2:] else 0
                if shape and axis is not None:
                    uses.append(("index", (shape[axis] or 1,)))
            elif reader.op == "OneHot" and (depth := Constants().scalar(reader.inputs[1])):
                uses.append(("index", (depth,)))
            elif "_keys" in reader.attributes and slot == 1:
                keys = tensorflow().make_ndarray(attribute(reader, "_keys"))[:_MOST_WORDS].tolist()
                words += (k.decode(errors="replace") if isinstance(k, bytes) else k for k in keys)
            elif reader.op in _CARRIERS and reader not in reached:
                data_slot = 1 if reader.op == "Split" else 0  # Split's first input is the axis.
                if slot == data_slot:
                    reached.append(reader)
    return uses, words


def decided_values(graph: Graph, inputs: list[Node]) -> Iterator[Value]:
    """Yield the float tensors computed from `inputs` that are then rounded, ranked or compared."""
    computed = downstream(graph, inputs) - set(inputs)
    for node in graph.nodes:
        count = _DECISIONS.get(node.op, 0)
        if node.op.startswith(("FakeQuant", "QuantizeAndDequantize")):
            count = 1
        elif "NonMaxSuppression" in node.op:
            count = 2
        elif node.op == "Cast" and type_of(Value(node)).is_integer:
            count = 1
        for value in node.inputs[:count]:
            if value.node in computed and value.node.origin and type_of(value).is_floating:
                yield value
