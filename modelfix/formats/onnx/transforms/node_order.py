"""Sort the nodes so that each comes after those that it reads."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from modelfix.core.faults import BROKEN_GRAPH
from modelfix.core.findings import Finding, Refusal, Rule, counted, listed
from modelfix.core.graph import Graph, Node
from modelfix.core.options import Options
from modelfix.formats.onnx.graph.kinds import sources
from modelfix.transforms.steps import step

if TYPE_CHECKING:
    from modelfix.formats.onnx.importer import OnnxModel

RULE = Rule(
    "MF131",
    "node-order",
    """A node stands before one that it reads.

ONNX requires each node to follow its inputs, and the checker and most converters stop there.
modelfix moves up the nodes that come too late, and leaves the others in their order.""",
)


@step(RULE, order=110)
def sort_nodes(model: OnnxModel, options: Options) -> Iterator[Finding]:
    """Sort each graph topologically, and yield a finding for each that changed."""
    for graph in model.graphs():
        order, moved = _sorted(graph)
        if moved:
            graph.nodes = order
            message = f"moved {counted(len(moved), 'node')} before their readers: {listed(moved)}"
            yield RULE.fixed(message, moved)


def _sorted(graph: Graph) -> tuple[list[Node], list[str]]:
    """Return the nodes in topological order, and the names of those that had to move up.

    Raises `Refusal` for a cycle.
    """
    waiting, order, moved = set(graph.nodes), [], []
    for start in (node for node in graph.nodes if node in waiting):
        # A depth-first search. `path` is its stack: each node with the sources yet to visit.
        path = {start: iter(sources(start))}
        while path:
            node = next(reversed(path))
            source = next((each for each in path[node] if each in waiting), None)
            if source in path:
                names = [each.name for each in path][list(path).index(source) :]
                message = f"nodes read one another in a cycle: {listed(names)}\nExport it again"
                raise Refusal(BROKEN_GRAPH.unfixed(message, names))
            if source:
                path[source] = iter(sources(source))
                moved.append(source.name)
            else:
                path.popitem()
                waiting.remove(node)
                order.append(node)
    return order, moved
