"""Make a flat copy of a Keras model for inference, cut between its inputs and outputs."""

from modelfix.core.faults import RANDOM_AT_INFERENCE
from modelfix.core.findings import Finding, Refusal, listed
from modelfix.core.graph import Graph, Node, Role, Value, upstream
from modelfix.core.input_request import InputRequest
from modelfix.core.interface import Feed, Fetch, Inference, Place
from modelfix.core.lookup import Lookup
from modelfix.core.options import Options
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import Call, Layer, call_of, network_of, with_bodies
from modelfix.formats.keras.prepare.flattening import flattened
from modelfix.formats.keras.prepare.states import expose_states


def prepare(model: KerasModel, options: Options) -> Inference:
    """Return a copy of the graph for inference. Raise `Refusal` if a flag names no layer."""
    graph = flattened(model)
    inputs = network_of(graph).inputs
    state_inputs, state_outputs = expose_states(graph)
    lookup = Lookup(graph)
    requests = {request.name: request for request in options.inputs}
    flags = dict.fromkeys(options.constants, "--set") | dict.fromkeys(requests, "--input")
    cuts = {value: name for name, flag in flags.items() if (value := lookup.find(flag, name))}
    asked = [(name, lookup.find("--output", name)) for name in options.outputs]
    if any(finding.blocks for finding in lookup.findings):
        raise Refusal(*lookup.findings)
    fetches = [Fetch(name, value, _place(value)) for name, value in asked if value] or [
        Fetch(_output_name(value), value, _place(value, head))
        for head, value in enumerate(graph.outputs)
    ]

    places = {node: _place(Value(node), head) for head, node in enumerate(inputs)} | state_inputs
    names = {value.node: name for value, name in cuts.items() if value.node.is_variable}
    for value, variable in _cut(graph, cuts).items():
        places[variable] = _place(value)
    needed = upstream(fetch.value.node for fetch in fetches)
    fetches += [fetch for fetch in state_outputs if fetch.value.node in needed]
    feeds = []
    for node in (node for node in places if node in needed):
        name = names.get(node, node.name)
        request = requests.get(name, InputRequest(name))
        sizes = request.sizes or node.shape
        dtype = request.dtype or node.dtype
        feeds.append(Feed(name, node, places[node], sizes, dtype, options.constants.get(name)))

    notes = []
    if unused := [node.name for node in inputs if node not in needed]:
        notes.append(f"The outputs do not need {listed(unused)}: left out")
    if states := [node.name for node in state_inputs if node in needed]:
        notes.append(f"Feed zeros to {listed(states)} at first, and then each one's _next")
    graph.nodes = [node for node in graph.nodes if node in needed]
    graph.outputs = [fetch.value for fetch in fetches]
    return Inference(graph, feeds, fetches, notes, [*lookup.findings, *_training_calls(graph)])


def _output_name(value: Value) -> str:
    return value.node.name + (f"_output{value.port}" if value.port else "")


def _place(value: Value, head: int | None = None) -> Place:
    """Return where a value is in the source file, which is how the reference finds it."""
    node = value.node
    while node.origin is None:  # A node that a repair put in.
        node = node.inputs[0].node
    return Place(node.origin, value.port, head)


def _cut(graph: Graph, cuts: dict[Value, str]) -> dict[Value, Node]:
    """Put an input in the place of each inner tensor among the `cuts`, and return those inputs."""
    variables = {
        value: Node("InputLayer", name, Role.INPUT, native=Call(Layer("InputLayer", {})))
        for value, name in cuts.items()
        if not value.node.is_variable
    }
    for node in graph.nodes:
        node.inputs = [Value(variables[v]) if v in variables else v for v in node.inputs]
    graph.nodes[:0] = variables.values()
    return variables


def _training_calls(graph: Graph) -> list[Finding]:
    """Return a finding for the noise that a call with `training=True` keeps on in `predict`."""
    forced = [
        node.name
        for inner in with_bodies(graph)
        for node in inner.nodes
        if call_of(node).kwargs.get("training") is True and _is_noisy(call_of(node).layer)
    ]
    if not forced:
        return []
    message = (
        f"noise that training=True keeps on in predict() is removed: {listed(forced)}\n"
        "The export gives the result without it"
    )
    return [RANDOM_AT_INFERENCE.unfixed(message, forced)]


def _is_noisy(layer: Layer) -> bool:
    return any(
        each.class_name.startswith("Random")
        or any(each.config.get(key) for key in ("rate", "stddev", "dropout", "recurrent_dropout"))
        for each in layer.with_inner()
    )
