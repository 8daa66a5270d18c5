"""Replace the calls of a layer by other layers and operations."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from modelfix.core.faults import BROKEN_GRAPH
from modelfix.core.findings import Refusal
from modelfix.core.graph import Graph, Node, Origin, Role, Value
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.operations import operation
from modelfix.formats.keras.graph.records import (
    Call,
    Layer,
    Network,
    Slot,
    call_node,
    call_of,
    filled,
    layer_of,
    layers_in,
    network_of,
)
from modelfix.formats.keras.graph.weights import KerasWeight


class Draft:
    """The new nodes that stand for one call. `args` and `kwargs` are that call's, with `Value`s.

    All calls of a shared layer get the same new layers, so its weights stay shared.
    """

    def __init__(self, node: Node, shared: dict[tuple[Layer, str], Layer] | None = None) -> None:
        self.node, self.old = node, layer_of(node)
        call = call_of(node)
        self.args: list[Any] = filled(call.args, node.inputs)
        self.kwargs: dict[str, Any] = filled(call.kwargs, node.inputs)
        self.made: list[Node] = []
        self._shared = {} if shared is None else shared

    def call(self, layer: Layer, label: str, /, *args: Any, **kwargs: Any) -> Value:
        """Call a layer, and return its first output. `label` ends the new node's name."""
        self.made.append(call_node(layer, f"{self.node.name}_{label}", args, kwargs))
        return Value(self.made[-1])

    def op(self, kind: str, /, *args: Any, **config: Any) -> Value:
        """Apply one of `keras.ops`."""
        return self.call(operation(kind, **config), kind.lower(), *args)

    def layer(
        self,
        kind: str,
        label: str,
        x: Any,
        weights: Mapping[str, KerasWeight] | None = None,
        **config: Any,
    ) -> Value:
        """Call a new layer on `x`. It is trainable if the old one was, and has its type."""
        inherited = {
            key: self.old.config[key] for key in ("trainable", "dtype") & self.old.config.keys()
        }
        layer = Layer(kind, dict(sorted(inherited.items())) | config, weights=dict(weights or {}))
        return self.call(self.shared(label, layer) if weights else layer, label, x)

    def penalties(self) -> dict[str, Any]:
        """Return the old layer's regularizers that mean the same for a reshaped weight."""
        keys = ("kernel_regularizer", "bias_regularizer")
        return {key: self.old.config[key] for key in keys if self.old.config.get(key)}

    def shared(self, label: str, layer: Layer) -> Layer:
        """Return `layer`, or the one that an earlier call of the old layer made under `label`."""
        return self._shared.setdefault((self.old, label), layer)

    def inline(self, body: Graph, given: Sequence[Value], has_scope: bool = True) -> list[Value]:
        """Copy a graph's nodes, and return its outputs. The copies have no origins."""
        values = dict(zip(network_of(body).inputs, given, strict=True))
        copies: dict[Node, Node] = {}

        def moved(value: Value) -> Value:
            return values.get(value.node) or Value(copies[value.node], value.port)

        for node in (node for node in body.nodes if not node.is_variable):
            call = call_of(node)
            args, kwargs = filled([call.args, call.kwargs], [*map(moved, node.inputs)])
            if self.old.is_model and self.kwargs.get("training") is not None:
                kwargs |= {} if call.layer.is_operation else {"training": self.kwargs["training"]}
            name = f"{self.node.name}_{node.name}" if has_scope else node.name
            copies[node] = call_node(call.layer, name, args, kwargs)
            self.made.append(copies[node])
            if self.old.config.get("trainable") is False and not call.layer.is_operation:
                call.layer.config["trainable"] = False
        return [*map(moved, body.outputs)]


Build = Callable[[Draft], Value | Sequence[Value]]


def rewrite(model: KerasModel, applies: Callable[[Node], object], build: Build) -> list[str]:
    """Replace each call that a repair `applies` to by what `build` returns. Return their names.

    A layer inside TimeDistributed is first given a model of its own, which can hold several.
    """
    for wrapper in model.layers():
        if wrapper.class_name == "TimeDistributed" and not wrapper.inner["layer"].is_model:
            held = _as_model(wrapper.inner["layer"])
            if held.body and applies(held.body.nodes[-1]):
                wrapper.inner["layer"] = held
    shared: dict[tuple[Layer, str], Layer] = {}
    changed = []
    for graph in model.graphs()[::-1]:
        changed += rewrite_graph(graph, applies, build, shared)
    return changed


def rewrite_graph(
    graph: Graph,
    applies: Callable[[Node], object],
    build: Build,
    shared: dict[tuple[Layer, str], Layer] | None = None,
) -> list[str]:
    """Do the same as `rewrite`, in one graph."""
    moved: dict[Value, Value] = {}
    nodes, changed = [], []

    def successor(value: Value) -> Value:
        if value not in moved and Value(value.node) in moved:
            message = f"the model reads output {value.port} of {value.node.name}, which lacks it"
            raise Refusal(BROKEN_GRAPH.unfixed(f"{message}\nSave the model again from its source"))
        return moved.get(value, value)

    for node in graph.nodes:
        node.inputs = [*map(successor, node.inputs)]
        if node.is_variable or not applies(node):
            nodes.append(node)
            continue
        draft = Draft(node, shared)
        results = build(draft)
        outputs = _named(draft, [results] if isinstance(results, Value) else [*results])
        moved |= {Value(node, port): value for port, value in enumerate(outputs)}
        nodes += draft.made
        changed.append(node.name)
    if changed:
        fresh = set(nodes) - set(graph.nodes)
        graph.nodes, graph.outputs = nodes, [*map(successor, graph.outputs)]
        _make_unique(graph, fresh)
    return changed


def _named(draft: Draft, outputs: list[Value]) -> list[Value]:
    """Give the node of the first output the old node's name and origin. Probes find it by those."""
    first = outputs[0]
    has_same_ports = all(v.port == port for port, v in enumerate(outputs) if v.node is first.node)
    if first.node not in draft.made or not has_same_ports:
        outputs[0] = first = draft.call(Layer("Identity", {}), "identity", first)
    first.node.name, first.node.origin = draft.node.name, draft.node.origin
    for port, value in enumerate(outputs):
        is_own = value.node in draft.made and value.node is not first.node
        if is_own and not value.port and not layer_of(value.node).weights:
            value.node.name = f"{draft.node.name}_output{port}"
    return outputs


def insert_missing(graph: Graph) -> None:
    """Put the nodes that a graph reads, and does not list, before their first readers."""
    listed, nodes = set(graph.nodes), dict[Node, None]()

    def add(node: Node) -> None:
        for value in node.inputs:
            if value.node not in listed and value.node not in nodes:
                add(value.node)
        nodes[node] = None

    for node in graph.nodes:
        add(node)
    graph.nodes = [*nodes]
    _make_unique(graph, nodes.keys() - listed)


def _make_unique(graph: Graph, fresh: Iterable[Node]) -> None:
    """Number the new nodes whose name is taken, and bring the list of layers up to date."""
    unplaced = {node for node in fresh if not node.origin}
    taken = {node.name for node in graph.nodes if node not in unplaced}
    for node in (node for node in graph.nodes if node in unplaced):
        names = (f"{node.name}_{number}" if number > 1 else node.name for number in count(1))
        node.name = next(name for name in names if name not in taken)
        taken.add(node.name)
    network_of(graph).layers = [x for x in layers_in(graph) if x.class_name != "InputLayer"]


def _as_model(layer: Layer) -> Layer:
    name = str(layer.config.get("name", "layer"))
    start = Node("InputLayer", f"{name}_input", Role.INPUT, native=Call(Layer("InputLayer", {})))
    node = call_node(layer, name, [Value(start)])
    body = Graph([start, node], [Value(node)], Network([start], Slot(0), Slot(0), [layer]))
    return Layer("Sequential", {"name": f"{name}_model"}, body=body)


def keep_origins(model: KerasModel, draft: Draft, body: Graph) -> None:
    """Give the nodes that `Draft.inline` copied from a nested model their places in the file."""
    outer = draft.node.origin
    inner = [node for node in body.nodes if not node.is_variable]
    for node, copy in zip(inner, draft.made, strict=True):
        if outer and node.origin:
            position = len(model.routes)
            model.routes[position] = (
                model.routes[outer.position] + model.routes[node.origin.position]
            )
            copy.origin = Origin(position, node.origin.name)


def reclass(model: KerasModel, classes: Mapping[Layer, str]) -> None:
    """Change the class of layers, and with it the `op` of their nodes."""
    for layer, class_name in classes.items():
        layer.class_name = class_name
    for node in (node for graph in model.graphs() for node in graph.nodes):
        node.op = layer_of(node).op


def changed_copy(layer: Layer, **config: Any) -> Layer:
    """Return a layer with the same weights, and some other settings."""
    return replace(layer, config=layer.config | config, weights=dict(layer.weights))


def names_of(layers: Iterable[Layer]) -> list[str]:
    """Return the names that layers have in the source file."""
    return [*dict.fromkeys(str(layer.config.get("name", layer.class_name)) for layer in layers)]
