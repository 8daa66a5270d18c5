"""Which parts of an MXNet graph serve training alone: labels, losses, and what needs them."""

from collections.abc import Iterable

from modelfix.analysis.mxnet.operators import canonical
from modelfix.graph import Graph, Node, Role, Value

# Their forward pass does not read the label, which is their second input.
OUTPUT_LAYERS = frozenset(
    (
        *("SoftmaxOutput", "SVMOutput", "LinearRegressionOutput"),
        *("LogisticRegressionOutput", "MAERegressionOutput"),
    )
)
_LABEL_READERS = OUTPUT_LAYERS | {
    *("CTCLoss", "WarpCTC", "softmax_cross_entropy", "_contrib_MultiBoxTarget"),
}
_LOSSES = frozenset(("MakeLoss", "make_loss"))
_LOSS_ARITHMETIC = frozenset(
    ("log", "log_softmax", "negative", "clip", "_plus_scalar", "_rminus_scalar", "square")
)


def inference_inputs(node: Node) -> list[Value]:
    return node.inputs[:1] if canonical(node.op) in OUTPUT_LAYERS else node.inputs


def is_loss(node: Node) -> bool:
    """A MakeLoss without a gradient is how older code marks a plain output."""
    return canonical(node.op) in _LOSSES and node.attributes.get("grad_scale") not in ("0", "0.0")


def layers(graph: Graph) -> list[Node]:
    """The nodes that read a parameter."""
    return [node for node in graph.nodes if any(v.node.role is Role.PARAMETER for v in node.inputs)]


def labels(graph: Graph) -> list[Node]:
    """Return the inputs that only losses read, whatever they are called."""
    inputs = [node for node in graph.variables if node.role is Role.INPUT]
    modelled = _needed(layers(graph))
    label_slots = (node.inputs[1:2] for node in graph.nodes if canonical(node.op) in _LABEL_READERS)
    losses = [node for node in graph.nodes if canonical(node.op) in _LOSSES]
    supervising = _needed([*losses, *(value.node for slot in label_slots for value in slot)])
    heads = [value.node for value in graph.outputs]
    predicting = _needed(head for head in heads if not _may_be_loss(head))
    used = _needed(heads)

    def is_label(node: Node) -> bool:
        if node not in used:
            return True
        return node in supervising and node not in modelled and node not in predicting

    found = [node for node in inputs if is_label(node)]
    # A graph must keep something to be fed.
    return found if len(found) < len(inputs) else [node for node in found if node not in used]


def layer_inputs(graph: Graph) -> set[Node]:
    """Return all that the layers take their data from."""
    return _needed(node.inputs[0].node for node in layers(graph))


def needing(graph: Graph, sources: Iterable[Node]) -> set[Node]:
    """The nodes that cannot be computed at inference without the sources."""
    reached = set(sources)
    for node in graph.nodes:
        if any(value.node in reached for value in inference_inputs(node)):
            reached.add(node)
    return reached


def predictions(graph: Graph, supervised: set[Node]) -> list[Value]:
    """What the network hands to its losses: the last tensors that need no label."""
    fed = needing(graph, (node for node in graph.variables if node.role is Role.INPUT))
    learned = needing(graph, (node for node in graph.variables if node.role is Role.PARAMETER))
    found: dict[Value, None] = {}
    for node in (node for node in graph.nodes if node in supervised):
        for value in inference_inputs(node):
            if value.node in fed and value.node in learned and value.node not in supervised:
                while canonical(value.node.op) in _LOSS_ARITHMETIC and value.node.inputs:
                    value = value.node.inputs[0]
                found[value] = None

    def restates_another(value: Value) -> bool:
        while len(value.node.inputs) == 1:
            value = value.node.inputs[0]
            if value in found:
                return True
        return False

    return [value for value in found if not restates_another(value)]


def _may_be_loss(head: Node) -> bool:
    op = canonical(head.op)
    return op in _LOSSES | {"BlockGrad", "Custom"} or op in _LABEL_READERS - OUTPUT_LAYERS


def _needed(nodes: Iterable[Node]) -> set[Node]:
    seen = set(nodes)
    pending = list(seen)
    while pending:
        fresh = {value.node for value in inference_inputs(pending.pop())} - seen
        seen |= fresh
        pending += fresh
    return seen
