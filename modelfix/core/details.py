"""What the HTML report shows of a graph: its renames, and the part around each finding."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from modelfix.core.findings import Finding
from modelfix.core.graph import Graph, Model, Node
from modelfix.core.results import DrawnNode

# A drawing starts from this many of a finding's nodes, and grows by some steps up to a size.
MARKED_NODES, STEPS, DRAWN_NODES = 4, 2, 14
# Only this many findings get a drawing.
DRAWINGS = 30


def renames(model: Model) -> tuple[tuple[str, str], ...]:
    """Return the old and the new name of each node and weight that was renamed."""
    pairs = [(model.source_name(n), n.name) for graph in model.graphs() for n in graph.nodes]
    pairs += [(weight.stored_key, weight.key) for weight in model.weights]
    return tuple(dict.fromkeys((old, new) for old, new in pairs if old != new))


def drawings(
    models: Sequence[Model], findings: Sequence[Finding]
) -> tuple[tuple[DrawnNode, ...], ...]:
    """Return the nodes to draw for each finding, from the first graph that has any that it names.

    A drawing is empty if no graph has such a node, or if the finding is not among the first
    `DRAWINGS`.
    """
    graphs = [(model, graph) for model in models for graph in model.graphs()]
    index_of = cache(_Index)

    def draw(finding: Finding) -> tuple[DrawnNode, ...]:
        for model, graph in graphs:
            if drawing := index_of(model, graph).around(finding.nodes):
                return drawing
        return ()

    return tuple(
        draw(finding) if number < DRAWINGS else () for number, finding in enumerate(findings)
    )


class _Index:
    """Finds a graph's nodes by their old or new names, and their neighbours."""

    def __init__(self, model: Model, graph: Graph) -> None:
        self._position = {node: place for place, node in enumerate(graph.nodes)}
        self._readers = graph.readers()
        self._named = defaultdict(list)
        for node in graph.nodes:
            in_file = node.origin.name if node.origin else node.name
            for name in {node.name, model.source_name(node), in_file}:
                self._named[name].append(node)

    def around(self, names: Sequence[str]) -> tuple[DrawnNode, ...]:
        """Return the named nodes and their surroundings in the graph's order, ready to draw."""
        marked = list(dict.fromkeys(n for name in names for n in self._named.get(name, ())))
        shown = dict.fromkeys(marked[:MARKED_NODES])
        for _ in range(STEPS):
            near = [each for node in shown for each in self._neighbours(node) if each not in shown]
            shown |= dict.fromkeys(near[: DRAWN_NODES - len(shown)])
        places = {n: place for place, n in enumerate(sorted(shown, key=self._position.__getitem__))}
        at_fault = set(marked)
        return tuple(
            DrawnNode(
                node.name,
                node.role.name.lower() if node.is_variable else node.op,
                tuple({places[v.node] for v in node.inputs if places.get(v.node, place) < place}),
                node in at_fault,
            )
            for node, place in places.items()
        )

    def _neighbours(self, node: Node) -> list[Node]:
        near = [*(value.node for value in node.inputs), *(each for each, _ in self._readers[node])]
        # Weights would crowd out the flow of data.
        return [each for each in near if each in self._position and not each.weight]
