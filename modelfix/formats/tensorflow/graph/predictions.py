"""Guess the outputs of a graph that has no signature. Losses, savers and summaries are none."""

import re
from collections.abc import Iterable

from modelfix.core.graph import Graph, Node, Role, Value, downstream, upstream
from modelfix.formats.tensorflow.graph.kinds import (
    DECODERS,
    GATES,
    IDENTITIES,
    PIPELINES,
    RESHAPES,
    VARIABLES,
    is_write,
    kinds,
    reaches_outside,
)
from modelfix.formats.tensorflow.graph.library import definition, tensorflow
from modelfix.formats.tensorflow.graph.nodes import outputs, recorded_shape, type_of
from modelfix.formats.tensorflow.graph.variables import source_of

_MACHINERY = re.compile(r"(^|/)(gradients|gradient_tape|save|summaries|report_uninit\w+)(_\d+)?/")
_LAYERS = re.compile(r"(Batch)?MatMul.*|.*Conv.*|BiasAdd.*|.*BatchNorm.*|.*Gather(V2)?|Einsum")
_SUMS = kinds("Add AddV2")
_SCALINGS = _SUMS | kinds("Mul Sub RealDiv Maximum Minimum ClipByValue")
_ACTIVATIONS = kinds("""
    Softmax LogSoftmax Sigmoid Tanh Relu Relu6 Elu Selu LeakyRelu Softplus Softsign DepthToSpace
    BatchToSpaceND FakeQuantWithMinMaxVars FakeQuantWithMinMaxArgs Exit TensorArrayGatherV3
""")
_MOVES = RESHAPES | IDENTITIES | kinds("Transpose StridedSlice Slice ConcatV2 Pack Merge Switch")
_MEASURES = kinds("Shape ShapeN Size Rank ZerosLike OnesLike Exit")

Inputs = frozenset[Value]


def is_data(node: Node) -> bool:
    """Return whether data enters the graph at a node: an input, a pipeline or a decoder."""
    return node.role is Role.INPUT or node.op in PIPELINES | DECODERS


def predictions(graph: Graph) -> list[Value]:
    """Return the tensors that look like the network's predictions, in the file's order.

    If the graph has several networks with separate inputs, only the one on the first input counts.
    """
    inputs = _forward(graph)
    nodes = [node for node in graph.nodes if node in inputs and not is_data(node)]
    layers = _layers(graph, nodes, inputs)
    inner = upstream(value.node for node in layers for value in node.inputs)
    last = [node for node in layers if node not in inner]
    fed = frozenset().union(*(inputs[node] for node in layers))
    heads = _heads(nodes, set(last), inputs, inner)
    fed = fed.union(*(inputs[node] for node in heads))

    # An end is an unread node after the last layers. It needs no further input, such as a label.
    read = {value.node for node in graph.nodes for value in node.inputs}
    after = downstream(graph, last)
    gated = gated_nodes(graph)
    ends = {
        node
        for node in nodes
        if node not in read
        and node not in gated
        and (not layers or (node in after and inputs[node] <= fed and not _is_measure(node)))
    }
    continued = {value.node for node in heads for value in node.inputs}
    # An end such as ArgMax is no float, and then the scores before it are wanted too.
    covered = upstream(node for node in ends if type_of(Value(node)).is_floating)
    ends |= {_prediction(node, heads, read, gated) for node in heads - continued - covered}
    ends -= {v.node for node in ends if node.op in IDENTITIES for v in node.inputs}
    chosen = sorted((n for n in ends - gated if n.origin), key=lambda node: node.origin or ())
    used = {value for node in chosen for value in inputs[node]}
    main = min(used, key=lambda value: value.node.origin or (0, value.node.name), default=None)
    first = next((inputs[node] for node in chosen if main in inputs[node]), frozenset())
    found = []
    for node in chosen:
        if inputs[node] <= first:
            found.append(Value(node))
            if node.op == "TopKV2":  # Its second output has the indices.
                found.append(Value(node, 1))
    return found


def candidates(graph: Graph) -> list[str]:
    """Return the sorted names of the nodes that could be outputs.

    They are computed from an input, and nothing reads them but gradients, savers and summaries.
    """
    inputs = _forward(graph)
    read = {value.node for node in inputs for value in node.inputs}
    ends = (node for node in inputs.keys() - read - gated_nodes(graph) if not is_data(node))
    return sorted(node.name for node in ends if node.op not in _MEASURES and not is_write(node))


def gated_nodes(graph: Graph) -> set[Node]:
    """Return the nodes inside a TensorFlow 1 branch or loop, which a session cannot fetch."""
    depth: dict[Node, int] = {}
    for node in graph.nodes:
        before = [*(value.node for value in node.inputs), *node.control_inputs]
        is_loop = node.op == "Merge" and any(each.op.endswith("Enter") for each in before)
        if node.op in GATES:
            step = 1
        elif node.op == "Merge" and not is_loop:
            step = -1
        elif node.op == "Exit":
            step = -2  # It leaves both the loop's Enter and its Switch.
        else:
            step = 0
        depth[node] = max([0, *(depth.get(each, 0) for each in before)]) + step
    return {node for node, level in depth.items() if level > 0}


def _forward(graph: Graph) -> dict[Node, Inputs]:
    """Map each node of the forward pass to the data inputs that it depends on."""
    inputs: dict[Node, Inputs] = {}
    machinery: set[Node] = set()
    has_loops = any(node.op.endswith("NextIteration") for node in graph.nodes)
    for _ in range(3 if has_loops else 1):  # The later rounds follow the loops' back edges.
        for node in graph.nodes:
            if is_data(node):
                inputs[node] = frozenset()
            elif _is_machinery(node) or any(value.node in machinery for value in node.inputs):
                machinery.add(node)
            elif fed := [value for value in _carried(node) if value.node in inputs]:
                own = ({v} if is_data(v.node) else inputs[v.node] for v in fed)
                inputs[node] = frozenset().union(*own)
    return inputs


def _carried(node: Node) -> list[Value]:
    """Return the inputs whose values flow into a node's result. A Switch's predicate does not."""
    return node.inputs[:1] if node.op in GATES else node.inputs


def _is_machinery(node: Node) -> bool:
    """Return whether a node serves only training, saving or summaries."""
    if node.op == "EmptyTensorList":  # A gradient adds these to the forward loop.
        return False
    if _MACHINERY.search(node.name) or node.op.endswith("Summary") or is_write(node):
        return bool(node.inputs) and not (is_write(node) and _is_fed_on(node))
    return bool(definition(node.op)) and not any(outputs(node))


def _is_fed_on(write: Node) -> bool:
    """Return whether a write is an assign with an output, which a forward pass can read."""
    return write.op.startswith("Assign") and any(outputs(write))


def _layers(graph: Graph, nodes: list[Node], inputs: dict[Node, Inputs]) -> list[Node]:
    """Return the nodes that apply a weight. Constants count as weights only in a frozen graph."""
    variables = [n for n in graph.nodes if n.op in VARIABLES and n.role is Role.PARAMETER]
    weights = downstream(graph, variables or [n for n in graph.nodes if n.op == "Const"])
    weights -= inputs.keys()

    def applied(node: Node) -> list[Node]:
        stored = (v for v in node.inputs if v.node in weights and type_of(v).is_floating)
        read = (source_of(v) for v in stored)
        return [source_of(n.inputs[0]) if n.op == "ReadVariableOp" else n for n in read]

    layers = [node for node in nodes if _LAYERS.fullmatch(node.op) and applied(node)]
    # A loss has its weight decay added, which is no variable itself.
    scalings = [
        n for n in nodes if n.op in ("Mul", *_SUMS) for v in applied(n) if v.op in VARIABLES
    ]
    return layers + [n for n in scalings if not layers or any(v.shape for v in applied(n))]


def _heads(
    nodes: Iterable[Node], last: set[Node], inputs: dict[Node, Inputs], inner: set[Node]
) -> set[Node]:
    """Return the last layers, and the nodes that activate, scale or rearrange their results."""
    heads = set(last)
    for node in nodes:
        data = [v.node for v in node.inputs if v.node in inputs and type_of(v).is_floating]
        others = [each for each in data if each not in heads]
        if len(others) == len(data):
            continue
        # A residual can come straight from an input, where a label would be subtracted.
        is_joined = node.op in (*_SUMS, "ConcatV2") and all(
            n in inner or is_data(n) for n in others
        )
        is_scaled = node.op in _SCALINGS and len(data) == 1
        if is_joined or is_scaled or (not others and node.op in _ACTIVATIONS | _MOVES):
            heads.add(node)
    return heads


def _prediction(end: Node, heads: set[Node], read: set[Node], gated: set[Node]) -> Node:
    """Return the node to use as an output, for the last node of a head.

    This steps back out of a branch, and over the flattening, shifting or clipping done for a loss.
    """
    node = end
    while node in gated and (earlier := [v.node for v in node.inputs if v.node in heads]):
        node = earlier[0]
    while end in read and node.op in _MOVES | _SCALINGS:
        earlier = [value.node for value in node.inputs if value.node in heads]
        is_residual = node.op in _SUMS and all(v.node.op != "Const" for v in node.inputs)
        is_named = node.op == "Identity" and not re.search("Identity|Switch", node.name)
        if len(earlier) != 1 or is_residual or is_named or node.op == "Merge":
            break
        node = earlier[0]
    return node


def _is_measure(node: Node) -> bool:
    """Return whether a node is no prediction, but a loss, a metric, a size, a write or a handle."""
    if "ZeroState" in node.name:  # An RNN cell's, which makes more than it uses.
        return True
    if node.op in _MEASURES or reaches_outside(node.op) or recorded_shape(Value(node)) == ():
        return True
    return is_write(node) or type_of(Value(node)) in (tensorflow().resource, tensorflow().variant)
