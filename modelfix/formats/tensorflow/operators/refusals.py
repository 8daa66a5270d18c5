"""Make the findings that say why a graph cannot be exported, and which flags get around it."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from modelfix.core.faults import INPUT_SHAPE, UNSUPPORTED_ATTRIBUTE, UNSUPPORTED_OPERATOR
from modelfix.core.findings import Finding, counted, listed, shape_text
from modelfix.core.graph import Graph, Node, Role, Value, downstream
from modelfix.export.sizes import SizeSpace
from modelfix.export.tensor import Misfit, Unsupported
from modelfix.formats.tensorflow.graph.calls import with_bodies
from modelfix.formats.tensorflow.graph.nodes import type_of
from modelfix.formats.tensorflow.operators.search import Attempt
from modelfix.formats.tensorflow.operators.tracing import NoLowering, Tracer

_MOST_FLAGS = 8


def unsupported_findings(graph: Graph, refused: Mapping[Node, Unsupported]) -> Iterator[Finding]:
    """Yield a finding for all operators that have no lowering, and one for all other refusals."""
    advice = _cut_advice(graph, refused) if refused else ""
    unknown, others = defaultdict(list), defaultdict(list)
    for node, error in refused.items():
        if isinstance(error, NoLowering):
            unknown[node.op].append(node.name)
        else:
            others[node.op, str(error)].append(node.name)
    if unknown:
        lines = [f"{op} ({listed(names[:3])})" for op, names in unknown.items()]
        message = "\n".join([f"{counted(len(unknown), 'operator')} with no ONNX form", *lines])
        names = [name for names in unknown.values() for name in names]
        yield UNSUPPORTED_OPERATOR.unfixed(f"{message}\n{advice}", names)
    if others:
        lines = [f"{op} ({listed(names[:3])}): {why}" for (op, why), names in others.items()]
        names = [name for names in others.values() for name in names]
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


def _cut_advice(graph: Graph, refused: Mapping[Node, Unsupported]) -> str:
    """Return the flags that export the part of the graph before the refused nodes, or after."""
    obstacles = [n for n in graph.nodes if any(inner in refused for inner in with_bodies([n]))]
    blocked = downstream(graph, obstacles)
    fed = downstream(graph, (node for node in graph.nodes if node.role is Role.INPUT))
    computed = {node for node in fed - blocked if not node.is_variable}
    edges = [(value, node) for node in graph.nodes if node in blocked for value in node.inputs]
    before = _flags("--output", (value for value, _ in edges if value.node in computed))
    # What the outputs reach last, on their way back, before they meet an obstacle.
    pending, seen, cuts = [*graph.outputs], set(graph.outputs), []
    for value in pending:
        if value.node in obstacles or (value.node in blocked and _can_be_cut(value, obstacles)):
            cuts.append(value)
        elif value.node in blocked:
            pending += (each for each in value.node.inputs if each not in seen)
            seen.update(value.node.inputs)
    after = _flags("--input", cuts)
    lines = [
        f"To export what comes before: {before}" if before else "",
        f"To export what comes after: {after}" if after else "",
    ]
    generic = "Export the part before with --output, or the part after with --input"
    return "\n".join(filter(None, lines)) or generic


def _can_be_cut(value: Value, obstacles: list[Node]) -> bool:
    """Return whether a value is the first plain tensor that is computed from an obstacle's list."""
    sources = (each for each in value.node.inputs if each.node in obstacles)
    return _is_plain(value) and any(not _is_plain(each) for each in sources)


def _is_plain(value: Value) -> bool:
    dtype = type_of(value)
    return bool(value.node.origin and dtype.is_numpy_compatible and not dtype.is_complex)


def _flags(flag: str, values: Iterable[Value]) -> str:
    """Return a flag for each of the tensors that a flag can name, quoted for a shell."""
    names = dict.fromkeys(
        node.origin.name + (f":{port}" if port else "")
        for node, port in filter(_is_plain, values)
        if node.origin
    )
    words = shlex.join(word for name in [*names][:_MOST_FLAGS] for word in (flag, name))
    return words + (" ..." if len(names) > _MOST_FLAGS else "")
