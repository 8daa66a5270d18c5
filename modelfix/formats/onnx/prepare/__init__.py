"""Cut an ONNX graph as the flags ask. Without flags, the graph stays whole.

`foreign` does the same for an export that `validate` is given, which is never repaired.
"""

import copy
import difflib
from dataclasses import replace

from onnx import ValueInfoProto, defs

from modelfix.core.faults import RANDOM_AT_INFERENCE, UNSUPPORTED_OPERATOR, WRONG_OPTION
from modelfix.core.findings import Finding, Refusal, Severity, listed
from modelfix.core.graph import Graph, Node, Role, Value
from modelfix.core.input_request import InputRequest
from modelfix.core.interface import Feed, Fetch, Inference, Place
from modelfix.core.options import Options
from modelfix.formats.onnx.graph.kinds import draws, reached
from modelfix.formats.onnx.graph.records import (
    GraphRecord,
    graph_record,
    node_record,
    tensor_name,
    values_of,
)
from modelfix.formats.onnx.transforms.opsets.removed import REMOVED

# onnxruntime's own operators, which onnx has no schema for.
_RUNTIME_DOMAINS = ("com.microsoft", "com.ms.")


def prepare(whole: Graph, functions: set[str], options: Options) -> Inference:
    """Return a copy of the graph, cut as the options ask, with its inputs and outputs.

    `functions` are the operators that the model defines itself. Raises `Refusal` if a flag names no
    tensor or node.
    """
    requests = {request.name: request for request in options.inputs}
    flags = dict.fromkeys(options.constants, "--set") | dict.fromkeys(requests, "--input")
    found = _look_up(whole, [*flags.items(), *((name, "--output") for name in options.outputs)])
    cuts = {found[name]: name for name in flags}
    if options.outputs:
        fetches = [Fetch(name, found[name], _place(found[name])) for name in options.outputs]
    else:
        fetches = [
            Fetch(tensor_name(value), value, _place(value, head))
            for head, value in enumerate(whole.outputs)
        ]
    is_cut = bool(options.outputs) or any(not value.node.is_variable for value in cuts)
    needed = _needed([fetch.value for fetch in fetches], cuts)
    unknown = [node for node in whole.nodes if unknown_operators(node, functions)]
    if not is_cut:
        # Keep unneeded nodes too, except unknown operators and their readers: those would stop
        # onnxruntime from loading the file.
        needed |= set(whole.nodes) - reached(whole, set(unknown) - needed)
    graph, variables = _copy(whole, needed, cuts, [fetch.value for fetch in fetches])
    feeds = []
    for value, variable in variables.items():
        name = cuts.get(value, variable.name)
        request, constant = requests.get(name, InputRequest(name)), options.constants.get(name)
        feeds.append(
            Feed(variable.name, variable, _place(value), request.sizes, request.dtype, constant)
        )
    drawing = [node for node in graph.nodes if draws(node)]
    random = reached(graph, drawing)
    fetches = [
        replace(fetch, value=value, is_random=value.node in random)
        for fetch, value in zip(fetches, graph.outputs, strict=True)
    ]
    findings = _operator_findings(unknown, needed, functions, options.validate and options.onnx)
    if names := [node.name for node in drawing]:
        message = (
            f"the graph draws random numbers: {listed(names)}\n"
            "What depends on them cannot be compared. To feed them instead, name them with --input"
        )
        findings.append(RANDOM_AT_INFERENCE.unfixed(message, names))
    unused = [n.name for n in whole.variables if n.role is Role.INPUT and Value(n) not in variables]
    notes = []
    if unused:
        notes.append(f"The outputs do not need {listed(unused)}: left out")
    return Inference(graph, feeds, fetches, notes, findings)


def unknown_operators(node: Node, functions: set[str]) -> set[str]:
    """Return the operators in a node and its subgraphs that onnxruntime is not known to have.

    `functions` are the operators that the model defines itself, which count as known.
    """
    inner = (each for sub in node.subgraphs for g in sub.with_subgraphs() for each in g.nodes)
    return {
        each.op
        for each in (node, *inner)
        if not each.is_variable
        and not defs.has(each.op)
        and not defs.has(node_record(each).proto.op_type, node_record(each).proto.domain)
        and not each.op.startswith(_RUNTIME_DOMAINS)
        and each.op not in functions
        and each.op not in REMOVED
    }


def _place(value: Value, head: int | None = None) -> Place:
    """Return where a value is in the source file, which is how the reference finds it."""
    while value.node.origin is None:  # A copy that a transform put in.
        value = value.node.inputs[0]
    return Place(value.node.origin, value.port, head)


def _look_up(graph: Graph, asked: list[tuple[str, str]]) -> dict[str, Value]:
    """Return the value for each name in `asked`, which holds pairs of a name and its flag.

    A name is that of a tensor, before or after the repair, or that of a node, which stands for its
    first output. Unknown names raise `Refusal`.
    """
    if not asked:
        return {}
    values = [value for node in graph.nodes for value in values_of(node)]
    known = {node_record(v.node).label: v for v in reversed(values) if not v.node.is_variable}
    known |= graph_record(graph).named | {tensor_name(value): value for value in values}
    faults = []
    for name, flag in asked:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, cutoff=0.5)
            advice = (
                f"The nearest: {listed(nearest)}" if nearest else "`modelfix inspect` lists names"
            )
            message = f"{flag} {name}: the graph has no tensor or node of that name\n{advice}"
            faults.append(WRONG_OPTION.unfixed(message))
    if faults:
        raise Refusal(*faults)
    return {name: known[name] for name, _ in asked}


def _reads(node: Node) -> list[Value]:
    """Return a node's inputs, and the values of its graph that its subgraphs read at any depth."""
    graphs = [graph for sub in node.subgraphs for graph in sub.with_subgraphs()]
    inner: list[Value] = []
    for graph in graphs:
        inner += graph.outputs
        inner += [value for each in graph.nodes for value in each.inputs]
    around = set(node.control_inputs)
    return [*node.inputs, *(value for value in inner if value.node in around)]


def _needed(outputs: list[Value], cuts: dict[Value, str]) -> set[Node]:
    """Return the nodes that the outputs need. The search stops at the cuts."""
    needed, pending = set(), list(outputs)
    while pending:
        value = pending.pop()
        if value.node not in needed and (value not in cuts or value.node.is_variable):
            needed.add(value.node)
            pending += _reads(value.node)
    return needed


def _copy(
    whole: Graph, needed: set[Node], cuts: dict[Value, str], outputs: list[Value]
) -> tuple[Graph, dict[Value, Node]]:
    """Return a graph of the `needed` nodes, and its inputs by the values that they stand for.

    Subgraphs are shared, not copied. That works because they are written by tensor names, which the
    copies keep.
    """
    read = {*outputs, *(value for node in needed for value in _reads(node))}
    inputs = (Value(n) for n in whole.variables if n.role is Role.INPUT and n in needed)
    variables = {
        value: Node("Input", tensor_name(value), Role.INPUT, origin=value.node.origin)
        for value in (*inputs, *(value for value in cuts if value in read))
    }
    copies = {value.node: node for value, node in variables.items() if value.node.is_variable}

    def moved(value: Value) -> Value:
        if value in variables:
            return Value(variables[value])
        return Value(copies[value.node], value.port) if value.node in copies else value

    for original, node in copies.items():
        node.shape, node.dtype = original.shape, original.dtype
    for node in whole.nodes:
        if node in needed and node not in copies:
            around = [copies[each] for each in node.control_inputs if each in copies]
            copies[node] = replace(node, inputs=[*map(moved, node.inputs)], control_inputs=around)
            if any(value in variables for value in values_of(node)):
                _step_aside(copies[node], {v.port for v in variables if v.node is node})
    old = graph_record(whole)
    declared = {copies[node]: info for node, info in old.inputs.items() if node in copies}
    declared |= {node: ValueInfoProto() for node in variables.values() if node not in declared}
    infos = dict(zip(whole.outputs, old.outputs, strict=True))
    named = {name: moved(value) for name, value in old.named.items() if value not in cuts}
    ends = [infos.get(value, ValueInfoProto()) for value in outputs]
    nodes = list(dict.fromkeys([*variables.values(), *copies.values()]))
    record = GraphRecord(declared, ends, old.value_info, named)
    return Graph(nodes, [*map(moved, outputs)], record), variables


def _step_aside(node: Node, ports: set[int]) -> None:
    """Rename a node's outputs at `ports`, because new graph inputs take over their names.

    The node itself stays, since its other outputs are still needed.
    """
    record = copy.copy(node_record(node))
    record.outputs = [
        f"{name}_replaced" if port in ports else name for port, name in enumerate(record.outputs)
    ]
    node.native = record
    if record.main in ports:
        node.name += "_replaced"


def _operator_findings(
    unknown: list[Node], needed: set[Node], functions: set[str], is_run: bool
) -> list[Finding]:
    """Return one finding for the unknown operators that are needed, and one for the others.

    The first is an error if the model is to be run. All else is a warning.
    """
    findings = []
    for is_needed in (True, False):
        if nodes := [node for node in unknown if (node in needed) == is_needed]:
            ops = listed(sorted({op for n in nodes for op in unknown_operators(n, functions)}))
            names = [node.name for node in nodes]
            advice = (
                "Cut around it with --output or --input, or repair without a proof: --no-validate"
                if is_needed
                else "The outputs do not need it, so it is left out"
            )
            message = f"onnxruntime does not know the operator {ops}\n{listed(names)}\n{advice}"
            severity: Severity = "error" if is_needed and is_run else "warning"
            findings.append(UNSUPPORTED_OPERATOR.unfixed(message, names, severity))
    return findings
