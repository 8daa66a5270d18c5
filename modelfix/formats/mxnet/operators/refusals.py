"""Make the findings that say why a graph cannot be exported, and which flag gets around it."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from modelfix.core.faults import INPUT_SHAPE, UNSUPPORTED_ATTRIBUTE, UNSUPPORTED_OPERATOR
from modelfix.core.findings import Finding, counted, listed
from modelfix.core.graph import Graph, Node, Role, downstream
from modelfix.core.weight_faults import wrong_shapes
from modelfix.export.sizes import SizeSpace
from modelfix.export.tensor import Misfit, Unsupported
from modelfix.formats.mxnet.graph.kinds import canonical
from modelfix.formats.mxnet.operators.families import LOWERINGS
from modelfix.formats.mxnet.operators.not_lowered import reason_not_lowered
from modelfix.formats.mxnet.operators.search import Attempt, search
from modelfix.formats.mxnet.operators.tracing import Fault, Trace, Tracer


def unknown_operators(graph: Graph) -> list[Node]:
    """Return the nodes whose operator has no lowering, those in subgraphs included."""
    nodes = (node for inner in graph.with_subgraphs() for node in inner.nodes)
    return [node for node in nodes if not node.is_variable and canonical(node.op) not in LOWERINGS]


def operator_label(node: Node) -> str:
    """Return a node's operator for a message, with the `op_type` of a custom operator."""
    kind = node.attributes.get("op_type")
    return f"{node.op} ({kind})" if kind else node.op


def operator_findings(whole: Graph, tracer: Tracer) -> Iterator[Finding]:
    """Yield findings for the operators that have no lowering.

    Those that an output needs are an error. Those elsewhere in the `whole` graph are a warning.
    """
    on_path = {node.origin for node in tracer.unknown}
    aside = [node for node in unknown_operators(whole) if node.origin not in on_path]
    yield from _operators(tracer.inference.graph, tracer.unknown, on_path=True)
    yield from _operators(whole, aside, on_path=False)


def _operators(graph: Graph, nodes: list[Node], on_path: bool) -> Iterator[Finding]:
    if not nodes:
        return
    kinds = defaultdict(list)
    for node in nodes:
        kinds[operator_label(node), reason_not_lowered(canonical(node.op))].append(node.name)
    lines = listed([f"{op} at {listed(names)}: {why}" for (op, why), names in kinds.items()], "\n")
    names, count = [node.name for node in nodes], counted(len(kinds), "operator")
    if not on_path:
        message = f"{count} with no ONNX form, off the path to the outputs\n{lines}"
        yield UNSUPPORTED_OPERATOR.unfixed(message, names, "warning")
    else:
        message = f"{count} with no ONNX form\n{lines}\n{_cut_advice(graph, nodes)}"
        yield UNSUPPORTED_OPERATOR.unfixed(message, names)


def attribute_findings(graph: Graph, faults: Sequence[Fault]) -> Iterator[Finding]:
    """Yield one finding for all the nodes whose lowering raised `Unsupported`, if there are any."""
    if refused := [fault for fault in faults if isinstance(fault.error, Unsupported)]:
        nodes = [fault.node for fault in refused]
        lines = listed([f"{f.node.name} ({f.node.op}): {f.error}" for f in refused], "\n")
        message = f"{counted(len(nodes), 'node')} cannot be exported\n{lines}\n"
        yield UNSUPPORTED_ATTRIBUTE.unfixed(
            message + _cut_advice(graph, nodes), [n.name for n in nodes]
        )


def shape_findings(tracer: Tracer, attempt: Attempt) -> Iterator[Finding]:
    """Yield findings that say why no input shapes fit the graph.

    The user's `--input` is blamed if the graph fits without it. Otherwise the findings name the
    weights of the wrong shape and the nodes that reject their inputs.
    """
    feeds = tracer.inference.feeds
    sized = attempt.sized(attempt.choice)
    trace = tracer.trace(SizeSpace(), sized)
    misfits = [fault for fault in trace.faults if isinstance(fault.error, Misfit)]
    weights = {name: how for name, (_, how) in trace.onnx.wrong_weights.items()}
    causes = [f"{fault.node.name} ({fault.node.op}) {fault.error}" for fault in misfits]
    lines = listed([*(f"{name} {how}" for name, how in weights.items()), *causes], "\n")
    names = [fault.node.name for fault in misfits]
    if any(feed.sizes or feed.dtype for feed in feeds):
        unaided = search(tracer, [replace(feed, sizes=None, dtype=None) for feed in feeds])
        if not unaided.stops:
            flags = input_flags(unaided.sized(unaided.choice))
            message = f"the inputs that were given do not fit\n{lines}\nThese would: {flags}"
            yield INPUT_SHAPE.unfixed(message, names)
            return
    if weights:
        yield wrong_shapes(weights)
    if misfits or not weights:
        message = (
            f"no input shape was found that fits the graph\n{lines}\n"
            f"If the graph is sound, put the right sizes into: {input_flags(sized)}"
        )
        yield INPUT_SHAPE.unfixed(message, names)


def open_size_findings(graph: Graph, trace: Trace) -> Iterator[Finding]:
    """Yield a finding for the sizes that the file leaves out and that the trace could not infer."""
    if any(node.role is Role.PARAMETER and not node.weight for node in graph.nodes):
        return  # The open sizes are those of missing weights, which have their own finding.
    if names := list(dict.fromkeys(trace.onnx.open_sizes.values())):
        flags = " ".join(f"--input {shlex.quote(name + '=SIZES')}" for name in names)
        message = (
            f"the graph leaves a size of {listed(names)} open, and nothing settles it\n"
            f"Give the shape, and a value with --set if it is not to be fed: {flags}"
        )
        yield INPUT_SHAPE.unfixed(message, names)


def input_flags(inputs: dict[str, tuple[tuple[int, ...], str]]) -> str:
    """Return the `--input` flags that ask for these shapes and types, quoted for a shell."""
    texts = []
    for name, (shape, dtype) in inputs.items():
        suffix = "" if dtype == "float32" else f":{dtype}"
        texts.append(f"{name}={','.join(map(str, shape))}{suffix}")
    return " ".join(f"--input {shlex.quote(text)}" for text in texts)


def _cut_advice(graph: Graph, obstacles: list[Node]) -> str:
    """Return advice on exporting the part of the graph before or after the `obstacles`."""
    blocked = downstream(graph, obstacles)
    before = [
        f"--output {shlex.quote(source.name + (f':{port}' if port else ''))}"
        for node in graph.nodes
        if node in blocked
        for source, port in node.inputs
        if source not in blocked and not source.is_variable
    ]
    advice = "To export what comes after, name its output with --input"
    if before:
        advice = f"To export what comes before: {' '.join([*dict.fromkeys(before)][:4])}\n{advice}"
    return advice
