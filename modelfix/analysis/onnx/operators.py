"""What modelfix has to know of ONNX's operators, beyond their schemas."""

from collections.abc import Iterable

from modelfix.analysis.onnx.records import ABSENT, node_record
from modelfix.graph import Graph, Node

# These turn a last-bit difference in their first inputs, so many of them, into a large one.
DECISIVE = {
    **dict.fromkeys(("ArgMax", "ArgMin", "TopK", "Hardmax", "Round", "Floor", "Ceil", "Sign"), 1),
    **dict.fromkeys(("QuantizeLinear", "DynamicQuantizeLinear"), 1),
    **dict.fromkeys(("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "NonMaxSuppression"), 2),
}
# In this opset the operator changed its meaning, in a way that a node does not show.
SILENT_CHANGES = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), 13),
    "RoiAlign": 16,
    "DFT": 20,
    "GroupNormalization": 21,
}
_RANDOM = ("Random", "Multinomial", "Bernoulli")


def draws(node: Node) -> bool:
    inner = (each for sub in node.subgraphs for g in sub.with_subgraphs() for each in g.nodes)
    return any(each.op.startswith(_RANDOM) or _drops(each) for each in (node, *inner))


def _drops(node: Node) -> bool:
    """Whether this is a Dropout whose third input, `training_mode`, may be true."""
    if node.op != "Dropout" or len(node.inputs) < 3 or node.inputs[2] is ABSENT:
        return False
    mode = node.inputs[2].node
    if mode.weight:
        return any(map(any, mode.weight.chunks()))
    if mode.op == "Constant":
        return any(
            any(a.t.raw_data) or any(a.t.int32_data) for a in node_record(mode).proto.attribute
        )
    return True


def sources(node: Node) -> list[Node]:
    """What a node reads. Its control inputs are what its subgraphs read from around them."""
    return [*(value.node for value in node.inputs), *node.control_inputs]


def reached(graph: Graph, starts: Iterable[Node]) -> set[Node]:
    """The nodes, and all that reads them."""
    found = set(starts)
    for node in graph.nodes:
        if not found.isdisjoint(sources(node)):
            found.add(node)
    return found
