"""Make the findings that say why a graph cannot be exported, and which flags get around it."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping

from modelfix.core.faults import INPUT_SHAPE, UNSUPPORTED_ATTRIBUTE, UNSUPPORTED_OPERATOR
from modelfix.core.findings import Finding, counted, listed, shape_text
from modelfix.core.graph import Graph, Node
from modelfix.export.sizes import SizeSpace
from modelfix.export.tensor import Misfit, Unsupported
from modelfix.formats.tensorflow.graph.calls import with_bodies
from modelfix.formats.tensorflow.graph.cuts import cut_advice
from modelfix.formats.tensorflow.operators.search import Attempt
from modelfix.formats.tensorflow.operators.tracing import NoLowering, Tracer


def unsupported_findings(
    graph: Graph, refused: Mapping[Node, Unsupported], reported: Container[Node] = ()
) -> Iterator[Finding]:
    """Yield a finding for all operators that have no lowering, and one for all other refusals.

    The `reported` nodes are not named again, but the advice cuts around them too.
    """
    advice = cut_advice(graph, refused) if refused else ""
    refused = {node: error for node, error in refused.items() if node not in reported}
    unknown, others = defaultdict(list), defaultdict(list)
    holders = {inner: node for node in graph.nodes for inner in with_bodies([node])}
    for node, error in refused.items():
        holder = holders[node].name
        name = node.name if holders[node] is node else f"{node.name} in {holder}"
        if isinstance(error, NoLowering):
            unknown[node.op].append(name)
        else:
            others[node.op, str(error)].append(name)
    if unknown:
        lines = [f"{op} ({listed(names[:3])})" for op, names in unknown.items()]
        message = "\n".join([f"{counted(len(unknown), 'operator')} with no ONNX form", *lines])
        names = [holders[n].name for n, e in refused.items() if isinstance(e, NoLowering)]
        yield UNSUPPORTED_OPERATOR.unfixed(f"{message}\n{advice}", names)
    if others:
        lines = [f"{op} ({listed(names[:3])}): {why}" for (op, why), names in others.items()]
        names = [holders[n].name for n, e in refused.items() if not isinstance(e, NoLowering)]
        message = "\n".join([f"{counted(len(names), 'node')} cannot be exported", *lines])
        yield UNSUPPORTED_ATTRIBUTE.unfixed(f"{message}\n{advice}", names)


def shape_finding(tracer: Tracer, attempt: Attempt) -> Finding:
    """Return the finding that no input shapes fit, with the nodes that reject the best ones."""
    sized = [*zip(attempt.feeds, attempt.sized(), strict=True)]
    faults = tracer.trace(SizeSpace(), sized).faults
    misfits = {node: error for node, error in faults.items() if isinstance(error, Misfit)}
    inputs = listed([f"{feed.name} {shape_text(shape)}" for feed, shape in sized])
    lines = [
        f"the graph does not work out for {inputs or 'its constants'}",
        listed([f"{node.name} ({node.op}) {error}" for node, error in misfits.items()], "\n"),
        "Give each input's shape, with letters for free sizes: --input NAME=N,H,W,3",
    ]
    return INPUT_SHAPE.unfixed("\n".join(filter(None, lines)), [node.name for node in misfits])
