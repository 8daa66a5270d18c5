"""Find the `--input` and `--output` flags that cut a graph around nodes that cannot be exported."""

import shlex
from collections.abc import Callable, Container, Iterable, Iterator

from modelfix.core.graph import Graph, Node, Role, Value, downstream
from modelfix.formats.tensorflow.graph.calls import with_bodies
from modelfix.formats.tensorflow.graph.nodes import type_of

_MOST_FLAGS = 8


def cut_advice(graph: Graph, refused: Container[Node]) -> str:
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
