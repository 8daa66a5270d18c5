"""Count the normalisations that use a batch's statistics, and those that use stored ones."""

from enum import Flag, auto
from functools import reduce
from operator import or_

from modelfix.core.graph import Graph, Node, Value
from modelfix.formats.tensorflow.graph.calls import every_node, outer_values
from modelfix.formats.tensorflow.graph.constants import Constants
from modelfix.formats.tensorflow.graph.kinds import GATES, PLACEHOLDERS, QUANTISERS, VARIABLES
from modelfix.formats.tensorflow.graph.nodes import ARGUMENT, attribute, partial_shape, type_of
from modelfix.formats.tensorflow.graph.variables import source_of

_REDUCTIONS = ("Mean", "Sum", "Min", "Max")
_MEASURES = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")
# For each operator that normalises, the input that holds a variance, a mean or a range.
_STATISTIC_INPUTS = {"Rsqrt": 0, "Sqrt": 0, "Sub": 1, **dict.fromkeys(QUANTISERS, 1)}


class _Source(Flag):
    """What a tensor is computed from. A reduction over the first axis makes data a statistic."""

    STORED = auto()
    BATCH = auto()
    DATA = auto()


def is_fused_on_batch(node: Node) -> bool:
    """Return whether a node is a fused batch normalisation that takes the batch's statistics."""
    if not node.op.startswith("FusedBatchNorm") or not attribute(node, "is_training"):
        return False
    # A layer normalisation borrows the operator, by making the examples the channels of one image.
    source, is_first = source_of(node.inputs[0]), attribute(node, "data_format") == b"NCHW"
    if source.op == "Transpose" and (axes := Constants().of(source.inputs[1])) is not None:
        return bool(axes[1 if is_first else -1] != 0)
    if source.op != "Reshape" or not is_first:
        return True
    sizes = source_of(source.inputs[1])
    known = Constants().of(sizes.inputs[0] if sizes.op == "Pack" else source.inputs[1])
    return known is None or known.ravel()[0] != 1


def is_stored_tensor(node: Node) -> bool:
    """Return whether a node is a variable, or what a frozen graph has in place of one."""
    if node.op != "Const":
        return node.op in VARIABLES
    shape = partial_shape(attribute(node, "value").tensor_shape)
    return bool(type_of(Value(node)).is_floating and shape and shape != (1,) * len(shape))


def count_statistics(graph: Graph) -> tuple[int, int]:
    """Return how many nodes normalise by the batch's statistics, and how many by stored ones."""
    outer = outer_values(graph)
    constants, sources = Constants(outer), dict[Node, _Source]()
    batch = stored = 0
    for node in every_node(graph):
        inputs = [sources.get(outer.get(v, v).node, _Source(0)) for v in node.inputs]
        sources[node] = _source_of(node, inputs, constants)
        if Value(node) in outer and node.op == ARGUMENT:
            sources[node] = sources.get(outer[Value(node)].node, _Source.DATA)
        if node.op.startswith("FusedBatchNorm"):
            if is_fused_on_batch(node):
                batch += 1
            if not attribute(node, "is_training"):
                stored += 1
        elif node.op in _STATISTIC_INPUTS:
            statistic = inputs[_STATISTIC_INPUTS[node.op]]
            if _Source.BATCH in statistic and _Source.DATA not in statistic:
                batch += 1
            if statistic == _Source.STORED:
                stored += 1
    return batch, stored


def _source_of(node: Node, inputs: list[_Source], constants: Constants) -> _Source:
    if is_stored_tensor(node):
        return _Source.STORED
    if node.op == ARGUMENT or (node.op in PLACEHOLDERS and node.shape != ()):
        return _Source.DATA
    if node.op in _MEASURES:
        return _Source(0)
    if node.op in _REDUCTIONS and _Source.DATA in inputs[0]:
        axes = constants.of(node.inputs[1])
        if axes is not None and 0 in axes:
            return _Source.BATCH
    return reduce(or_, inputs[:1] if node.op in GATES else inputs, _Source(0))
