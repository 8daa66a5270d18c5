"""Cut an MXNet graph between its inputs and outputs, leaving out labels and losses.

What only inference allows belongs here, and what leaves a model trainable in `transforms`.
"""

from collections.abc import Iterator
from dataclasses import replace

from modelfix.core.faults import RANDOM_AT_INFERENCE, WRONG_OPTION
from modelfix.core.findings import Finding, Refusal, listed
from modelfix.core.graph import Graph, Model, Node, Role, Value, downstream, upstream
from modelfix.core.input_request import InputRequest
from modelfix.core.interface import Feed, Fetch, Inference, Place
from modelfix.core.lookup import Lookup
from modelfix.core.options import Options
from modelfix.core.results import Assumption
from modelfix.formats.mxnet.graph.kinds import canonical, current_attributes
from modelfix.formats.mxnet.graph.training import (
    inference_inputs,
    is_loss,
    labels,
    needing,
    predictions,
)

_DRAWING = ("_random_", "_sample_", "_npi_normal", "_npi_uniform")


def prepare(model: Model, options: Options) -> Inference:
    """Return a copy of the graph for inference, with its inputs and outputs.

    Raises `Refusal` if a flag names no node, or if no output can be computed without labels.
    """
    lookup = Lookup(model.graph)
    requests = {request.name: request for request in options.inputs}
    flags = dict.fromkeys(options.constants, "--set") | dict.fromkeys(requests, "--input")
    cuts = {value: name for name, flag in flags.items() if (value := lookup.find(flag, name))}
    asked = []
    for name in options.outputs:
        if output := lookup.find("--output", name):
            asked.append(Fetch(name, output, _place(output)))
    if any(finding.blocks for finding in lookup.findings):
        raise Refusal(*lookup.findings)

    notes: list[str] = []
    fetches = asked or _default_outputs(model.graph, cuts, notes)
    graph, variables = _copy(model.graph, cuts, [fetch.value for fetch in fetches])
    feeds = []
    for value, variable in variables.items():
        name = cuts.get(value, variable.name)
        request, constant = requests.get(name, InputRequest(name)), options.constants.get(name)
        feeds.append(Feed(name, variable, _place(value), request.sizes, request.dtype, constant))
    # The inputs that `--input` names come first, in the user's order.
    order = {name: place for place, name in enumerate(requests)}
    feeds.sort(key=lambda feed: order.get(feed.name, len(order)))
    kept = {feed.name for feed in feeds}
    inputs = (node.name for node in model.graph.variables if node.role is Role.INPUT)
    if unused := [name for name in dict.fromkeys([*inputs, *flags]) if name not in kept]:
        notes.append(f"The outputs do not need {listed(unused)}: left out")

    draws = [node for node in graph.nodes if _draws(node)]
    random = downstream(graph, draws)
    fetches = [
        replace(fetch, value=value, is_random=value.node in random)
        for fetch, value in zip(fetches, graph.outputs, strict=True)
    ]
    findings = [*lookup.findings, *_randomness(graph, draws)]
    assumptions = [*_stored_inputs(model, [feed for feed in feeds if feed.name not in flags])]
    return Inference(graph, feeds, fetches, notes, findings, assumptions)


def _stored_inputs(model: Model, feeds: list[Feed]) -> Iterator[Assumption]:
    """Yield an assumption for each input that also has a tensor in the weights file."""
    keys = {weight.key for weight in model.weights}
    for name in (feed.name for feed in feeds if feed.name in keys):
        choice = f"{name} is an input, though the weights file holds a tensor of that name"
        yield Assumption(choice, ("--input", name), (name,))


def _place(value: Value, head: int | None = None) -> Place:
    """Return where a value is in the source file, which is how the reference finds it."""
    while value.node.origin is None:  # A copy that a transform put in.
        value = value.node.inputs[0]
    return Place(value.node.origin, value.port, head)


def output_name(value: Value) -> str:
    """Return the export's name for a value: its node's, with `_output<N>` after port 0."""
    return value.node.name + (f"_output{value.port}" if value.port else "")


def _default_outputs(graph: Graph, cuts: dict[Value, str], notes: list[str]) -> list[Fetch]:
    """Return the heads that need no label, and say in `notes` which were left out.

    If some were left out and only losses remain, the predictions that go into the losses are added.
    """
    supervised = needing(graph, (node for node in labels(graph) if Value(node) not in cuts))
    fetches = [
        Fetch(output_name(value), value, _place(value, head))
        for head, value in enumerate(graph.outputs)
        if value.node not in supervised
    ]
    dropped = [output_name(value) for value in graph.outputs if value.node in supervised]
    if not dropped:
        return fetches
    notes.append(f"A training graph. These heads need labels, and are left out: {listed(dropped)}")
    if all(is_loss(fetch.value.node) for fetch in fetches):
        kept = {fetch.value for fetch in fetches}
        found = [value for value in predictions(graph, supervised) if value not in kept]
        fetches += [Fetch(output_name(value), value, _place(value)) for value in found]
        notes.append(f"Exported what goes into the losses: {listed([*map(output_name, found)])}")
    if not fetches:
        message = "every head needs a label, and no prediction was found\nName one with --output"
        raise Refusal(WRONG_OPTION.unfixed(message, dropped))
    return fetches


def _copy(
    graph: Graph, cuts: dict[Value, str], outputs: list[Value]
) -> tuple[Graph, dict[Value, Node]]:
    """Return a copy of the graph between the cuts and the outputs, and that copy's inputs.

    The inputs are keyed by the values of the original graph that they stand for.
    """
    variables = {
        value: replace(value.node, role=Role.INPUT, weight=None)
        if value.node.is_variable
        else Node("null", name, Role.INPUT)
        for value, name in cuts.items()
    }
    by_name = {value.node.name: variables[value] for value in cuts if value.node.is_variable}
    copies: dict[Node, Node] = {}

    def moved(value: Value) -> Value:
        return Value(variables[value]) if value in cuts else Value(copies[value.node], value.port)

    for node in graph.nodes:
        if not node.is_variable:
            inputs = [moved(value) for value in inference_inputs(node)]
            attributes = current_attributes(node, graph)
            copies[node] = replace(node, inputs=inputs, control_inputs=[], attributes=attributes)
            continue
        # Twins that were left unmerged are still fed by name.
        if node.name not in by_name:
            by_name[node.name] = replace(node)
            if node.role is Role.INPUT:
                variables[Value(node)] = by_name[node.name]
        copies[node] = by_name[node.name]
    heads = [moved(value) for value in outputs]
    needed = upstream(head.node for head in heads)
    nodes = [n for n in dict.fromkeys([*variables.values(), *copies.values()]) if n in needed]
    return Graph(nodes, heads), {value: node for value, node in variables.items() if node in needed}


def _draws(node: Node) -> bool:
    """Return whether a node, or any node in its subgraphs, draws random numbers."""
    within = [
        inner for graph in node.subgraphs for g in graph.with_subgraphs() for inner in g.nodes
    ]
    return any(canonical(each.op).startswith(_DRAWING) for each in (node, *within))


def _randomness(graph: Graph, draws: list[Node]) -> list[Finding]:
    """Return findings for dropout that is on at inference, and for the nodes in `draws`."""
    always = [
        node.name
        for inner in graph.with_subgraphs()
        for node in inner.nodes
        if canonical(node.op) == "Dropout" and node.attributes.get("mode") == "always"
    ]
    findings = []
    if always:
        message = f"dropout that is active at inference too is removed: {listed(always)}"
        findings.append(RANDOM_AT_INFERENCE.unfixed(message, always))
    if names := [node.name for node in draws]:
        message = (
            f"the export draws random numbers, as the source does: {listed(names)}\n"
            "What depends on them cannot be compared. To feed them instead, name them with --input"
        )
        findings.append(RANDOM_AT_INFERENCE.unfixed(message, names))
    return findings
