"""What modelfix has to know of ONNX's operators, beyond their schemas."""

from collections import defaultdict
from collections.abc import Iterable

from modelfix.core.graph import Graph, Node
from modelfix.formats.onnx.graph.records import ABSENT, node_record

# Operators that can turn a rounding error into a large difference, each with the number of its
# leading inputs for which that holds.
DECISIVE = {
    **dict.fromkeys(("ArgMax", "ArgMin", "TopK", "Hardmax", "Round", "Floor", "Ceil", "Sign"), 1),
    **dict.fromkeys(("QuantizeLinear", "DynamicQuantizeLinear"), 1),
    **dict.fromkeys(("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "NonMaxSuppression"), 2),
}
# The opset in which each operator changed its meaning in a way that a node need not show.
SILENT_CHANGES = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), 13),
    "RoiAlign": 16,
    "DFT": 20,
    "GroupNormalization": 21,
}
_RANDOM = ("Random", "Multinomial", "Bernoulli")


def draws(node: Node) -> bool:
    """Return whether a node, or any node in its subgraphs, may draw random numbers."""
    inner = (each for sub in node.subgraphs for g in sub.with_subgraphs() for each in g.nodes)
    return any(each.op.startswith(_RANDOM) or _drops(each) for each in (node, *inner))


def _drops(node: Node) -> bool:
    """Return whether a node is a Dropout whose third input, `training_mode`, may be true."""
    if node.op != "Dropout" or len(node.inputs) < 3 or node.inputs[2] is ABSENT:
        return False
    mode = node.inputs[2].node
    if mode.weight:
        # A stored boolean is true if any of its bytes is not zero.
        return any(map(any, mode.weight.chunks()))
    if mode.op == "Constant":
        tensors = [attribute.t for attribute in node_record(mode).proto.attribute]
        return any(any(tensor.raw_data) or any(tensor.int32_data) for tensor in tensors)
    return True


def sources(node: Node) -> list[Node]:
    """Return the nodes that a node reads, directly or from within its subgraphs.

    The importer lists what the subgraphs read as the node's control inputs.
    """
    return [*(value.node for value in node.inputs), *node.control_inputs]


def reached(graph: Graph, starts: Iterable[Node]) -> set[Node]:
    """Return the `starts` and all nodes downstream of them, in a graph of any order."""
    found = set(starts)
    pending = list(found)
    readers = defaultdict(list)
    for node in graph.nodes if pending else ():
        for source in sources(node):
            readers[source].append(node)
    while pending:
        fresh = set(readers[pending.pop()]) - found
        found |= fresh
        pending += fresh
    return found
