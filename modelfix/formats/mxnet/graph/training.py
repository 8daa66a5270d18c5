"""Which parts of an MXNet graph serve training alone: labels, losses, and what needs them."""

from collections.abc import Iterable

from modelfix.core.graph import Graph, Node, Role, Value
from modelfix.formats.mxnet.graph.kinds import canonical

# Layers that join a prediction with its loss. Their forward pass does not read the label, which is
# their second input.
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
# Operators that a hand-written loss applies to a prediction before it meets the label.
_LOSS_ARITHMETIC = frozenset(
    ("log", "log_softmax", "negative", "clip", "_plus_scalar", "_rminus_scalar", "square")
)


def inference_inputs(node: Node) -> list[Value]:
    """Return the inputs that a node reads at inference: all but an output layer's label."""
    return node.inputs[:1] if canonical(node.op) in OUTPUT_LAYERS else node.inputs


def is_loss(node: Node) -> bool:
    """Return whether a node is a MakeLoss that has a gradient.

    Older code marks a plain output with a MakeLoss whose `grad_scale` is 0.
    """
    return canonical(node.op) in _LOSSES and node.attributes.get("grad_scale") not in ("0", "0.0")


def layers(graph: Graph) -> list[Node]:
    """Return the nodes that read a parameter."""
    return [node for node in graph.nodes if any(v.node.role is Role.PARAMETER for v in node.inputs)]


def labels(graph: Graph) -> list[Node]:
    """Return the inputs that only losses read, or that no head needs, whatever they are called."""
    inputs = [node for node in graph.variables if node.role is Role.INPUT]
    feeds_layer = _needed(layers(graph))
    label_readers = [node for node in graph.nodes if canonical(node.op) in _LABEL_READERS]
    label_sources = [node.inputs[1].node for node in label_readers if len(node.inputs) > 1]
    losses = [node for node in graph.nodes if canonical(node.op) in _LOSSES]
    feeds_loss = _needed([*losses, *label_sources])
    heads = [value.node for value in graph.outputs]
    feeds_prediction = _needed(head for head in heads if not _may_be_loss(head))
    used = _needed(heads)

    def is_label(node: Node) -> bool:
        if node not in used:
            return True
        return node in feeds_loss and node not in feeds_layer and node not in feeds_prediction

    found = [node for node in inputs if is_label(node)]
    # Not all inputs can be labels, since the graph needs data. Then only the unused ones count.
    return found if len(found) < len(inputs) else [node for node in found if node not in used]


def layer_inputs(graph: Graph) -> set[Node]:
    """Return the nodes upstream of the first input, the data, of any layer."""
    return _needed(node.inputs[0].node for node in layers(graph))


def needing(graph: Graph, sources: Iterable[Node]) -> set[Node]:
    """Return the `sources` and all nodes that cannot be computed at inference without them."""
    reached = set(sources)
    for node in graph.nodes:
        if any(value.node in reached for value in inference_inputs(node)):
            reached.add(node)
    return reached


def predictions(graph: Graph, supervised: set[Node]) -> list[Value]:
    """Return the tensors that the network hands to its losses.

    `supervised` are the nodes that need a label. A prediction is read by one of them, needs no
    label itself, and depends on both an input and a parameter. Arithmetic that belongs to the loss,
    such as a final `log`, is taken off.
    """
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
        """Return whether one-input operators alone compute the value from another prediction."""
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
    """Return the nodes and all that they read at inference, directly or not."""
    seen = set(nodes)
    pending = list(seen)
    while pending:
        fresh = {value.node for value in inference_inputs(pending.pop())} - seen
        seen |= fresh
        pending += fresh
    return seen
