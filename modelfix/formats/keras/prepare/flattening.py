"""Copy a model's graph with the layers of its nested models in line."""

from dataclasses import dataclass, field, replace

from modelfix.core.faults import BROKEN_GRAPH
from modelfix.core.findings import Refusal
from modelfix.core.graph import Graph, Node, Origin, Value
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import (
    Layer,
    Network,
    Route,
    call_node,
    call_of,
    filled,
    leaves,
    network_of,
)


@dataclass(eq=False)
class FlatNetwork(Network):
    """`routes` has the whole way through the file to each origin's position."""

    routes: dict[int, Route] = field(default_factory=dict)


def routes_of(graph: Graph) -> dict[int, Route]:
    """Return the routes of a graph that `flattened` made."""
    assert isinstance(graph.native, FlatNetwork)
    return graph.native.routes


def flattened(model: KerasModel) -> Graph:
    """Return the copy. A layer of a nested model is called `model/layer` in it.

    The call of a nested model stays, as a node that hands that model's outputs on.
    """
    own = network_of(model.graph)
    network = FlatNetwork([], own.input_form, own.output_form)
    flat = Graph([], [], network)

    def origin(node: Node, outer: Route | None) -> Origin | None:
        if outer is None or not node.origin:
            return None
        position = len(network.routes)
        network.routes[position] = (*outer, *model.routes[node.origin.position])
        return Origin(position, node.origin.name)

    def copy(
        graph: Graph, given: list[Value], scope: str, outer: Route | None, training: object
    ) -> list[Value]:
        fed = dict(zip(network_of(graph).inputs, given, strict=True))
        copies: dict[Node, Node] = {}

        def moved(value: Value) -> Value:
            return fed.get(value.node) or Value(copies[value.node], value.port)

        for node in (node for node in graph.nodes if not node.is_variable):
            call, name, place = call_of(node), scope + node.name, origin(node, outer)
            args, kwargs = filled([call.args, call.kwargs], [*map(moved, node.inputs)])
            if training:
                kwargs["training"] = True
            layer = call.layer
            if layer.is_model and layer.body:
                route = network.routes[place.position] if place else None
                passed = _passed(name, layer.body, args, kwargs)
                args = copy(layer.body, passed, f"{name}/", route, kwargs.get("training"))
                layer, kwargs = Layer(layer.class_name, {}), {}
            copies[node] = call_node(layer, name, args, kwargs, place)
            flat.nodes.append(copies[node])
        return [*map(moved, graph.outputs)]

    network.inputs = [replace(node, origin=origin(node, ())) for node in own.inputs]
    flat.nodes += network.inputs
    flat.outputs = copy(model.graph, [*map(Value, network.inputs)], "", (), None)
    return flat


def _passed(name: str, body: Graph, args: list[object], kwargs: dict[str, object]) -> list[Value]:
    """Return the tensors that a call gives to a nested model's inputs."""
    inputs = network_of(body).inputs
    first = args[0] if args else kwargs.get("inputs")
    if isinstance(first, dict) and not isinstance(network_of(body).input_form, dict):
        first = [first.get(node.origin.name if node.origin else node.name) for node in inputs]
    values: list[Value] = leaves(first, Value)
    if len(values) != len(inputs):
        message = (
            f"{name} has {len(inputs):,} inputs, and is called with {len(values):,}\n"
            "Save the model again from its source"
        )
        raise Refusal(BROKEN_GRAPH.unfixed(message, [name]))
    return values
