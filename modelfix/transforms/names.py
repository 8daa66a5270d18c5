"""Questions about names: which repeat, which are free, and what they have in common."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile

from modelfix.core.graph import Graph, Model, Node


def same_named(nodes: Iterable[Node]) -> list[list[Node]]:
    """Return the groups of two or more nodes that share a name."""
    groups = defaultdict(list)
    for node in nodes:
        groups[node.name].append(node)
    return [group for group in groups.values() if len(group) > 1]


def common_scope(names: Sequence[str]) -> str:
    """Return the whole words that all the names start with: `net` for `net_a` and `net_b`."""
    if len(set(names)) == 1:
        return names[0]
    words = [re.split(r"(?<=[_/.])", name) for name in names]
    shared = takewhile(lambda column: len(set(column)) == 1, zip(*words, strict=False))
    return "".join(column[0] for column in shared).rstrip("_/.")


class Namespace:
    """The names in use in one graph. It hands out new names that collide with none of them."""

    def __init__(self, model: Model, graph: Graph) -> None:
        self._model = model
        self._taken = {weight.key for weight in model.weights}
        self._last_number: Counter[tuple[str, str]] = Counter()
        for node in graph.nodes:
            self._taken.update(self.claims(node, node.name))

    def claims(self, node: Node, name: str) -> list[str]:
        """Return the names that `node` would occupy if it were called `name`, its outputs' too."""
        return [name, *self._model.output_names(node, name)]

    def suffix(self, nodes: Sequence[Node], word: str = "") -> str:
        """Return the first of `_<word>2`, `_<word>3`... that gives every node a free name.

        The new names count as taken from then on. The nodes are not renamed.
        """
        series = (nodes[0].name, word)
        while True:
            self._last_number[series] += 1
            suffix = f"_{word}{self._last_number[series] + 1}"
            wanted = [claim for node in nodes for claim in self.claims(node, node.name + suffix)]
            if self._taken.isdisjoint(wanted):
                self._taken.update(wanted)
                return suffix
