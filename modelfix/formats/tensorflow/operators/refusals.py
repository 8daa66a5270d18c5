"""Make the findings that say why a graph cannot be exported, and which flags get around it."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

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


def _cut_advice(graph: Graph, refused: Mapping[Node, Unsupported]) -> str:
    """Return the flags that export the part of the graph before the refused nodes, or after."""
    obstacles = {n for n in graph.nodes if any(inner in refused for inner in with_bodies([n]))}
    blocked = downstream(graph, obstacles)
    fed = downstream(graph, (node for node in graph.nodes if node.role is Role.INPUT))
    entering = (value for node in graph.nodes if node in blocked for value in node.inputs)
    sound = _first_back((v for v in entering if v.node not in blocked), fed, _is_plain)
    before = _flags("--output", (value for value in sound if not value.node.is_variable))

    def follows_obstacle(value: Value) -> bool:
        """Where an obstacle gives a list, the cut is at the first tensor that is made of that."""
        strange = (each for each in value.node.inputs if not _is_plain(each))
        is_first = value.node in obstacles or any(each.node in blocked for each in strange)
        return _is_plain(value) and is_first

    after = _flags("--input", _first_back(graph.outputs, blocked, follows_obstacle))
    lines = [
        f"To export what comes before: {before}" if before else "",
        f"To export what comes after: {after}" if after else "",
    ]
    generic = "Export the part before with --output, or the part after with --input"
    return "\n".join(filter(None, lines)) or generic


def _first_back(
    start: Iterable[Value], within: set[Node], accepts: Callable[[Value], bool]
) -> Iterator[Value]:
    """Yield the first accepted tensor on each way back from `start` through the nodes `within`."""
    pending = [*dict.fromkeys(start)]
    seen = set(pending)
    for value in (value for value in pending if value.node in within):
        if accepts(value):
            yield value
        else:
            pending += (each for each in dict.fromkeys(value.node.inputs) if each not in seen)
            seen.update(value.node.inputs)


def _is_plain(value: Value) -> bool:
    """Return whether a flag can name a tensor, and an export can take or give it."""
    dtype = type_of(value)
    return bool(value.node.origin and dtype.is_numpy_compatible and not dtype.is_complex)


def _flags(flag: str, values: Iterable[Value]) -> str:
    """Return a flag for each of the tensors, quoted for a shell."""
    names = dict.fromkeys(
        node.origin.name + (f":{port}" if port else "") for node, port in values if node.origin
    )
    words = shlex.join(word for name in [*names][:_MOST_FLAGS] for word in (flag, name))
    return words + (" ..." if len(names) > _MOST_FLAGS else "")
