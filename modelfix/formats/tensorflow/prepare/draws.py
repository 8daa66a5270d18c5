"""Find the random draws that differ from run to run, and the dropout masks among them."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from modelfix.core.graph import Graph, Node, Value
from modelfix.formats.tensorflow.graph.calls import outer_values
from modelfix.formats.tensorflow.graph.constants import Constants
from modelfix.formats.tensorflow.graph.kinds import SETTABLE, VARIABLES, is_random
from modelfix.formats.tensorflow.graph.variables import source_of
from modelfix.formats.tensorflow.prepare.state import writes_of

_UNIFORM = ("RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2")
_SEEDED = re.compile("Stateless.*(Uniform|Normal|Multinomial)")
_MOST_RATE_INPUTS = 4


class Mask(NamedTuple):
    """A dropout mask: `node` compares a uniform `draw` with `threshold`.

    The threshold is the share of values kept if `is_share_kept`, and otherwise the share dropped.
    """

    node: Node
    draw: Node
    threshold: Value
    is_share_kept: bool

    def share_kept(self, constants: Constants) -> float | None:
        """Return the share of values that the mask keeps, or None if that is no constant."""
        share: float | None = constants.scalar(self.threshold)
        return share if share is None or self.is_share_kept else 1 - share


class Draws:
    """Finds the random draws and dropout masks of one graph, its subgraphs included."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._outer = graph, outer_values(graph)

    def is_draw(self, node: Node) -> bool:
        """Return whether a node gives other random numbers on each run.

        A stateless draw does so only if its seed does. With a fixed seed it is part of the model.
        """
        if not _SEEDED.match(node.op):
            return is_random(node)
        seeding = self.behind(node.inputs[1:])
        return any(is_random(n) or n.op.startswith("Rng") or n in self._written for n in seeding)

    def masks(self, nodes: Iterable[Node]) -> list[Mask]:
        """Return the nodes that turn a uniform draw into zeros and ones."""
        found = []
        for node in nodes:
            if node.op == "Floor" and (total := node.inputs[0].node).op in ("Add", "AddV2"):
                for value, threshold in (total.inputs, total.inputs[::-1]):
                    if draw := self._unit_draw(value):
                        found.append(Mask(node, draw, threshold, True))
            elif node.op.startswith(("Greater", "Less")) and (
                draw := self._unit_draw(node.inputs[0])
            ):
                found.append(Mask(node, draw, node.inputs[1], node.op.startswith("Less")))
        return found

    def rates(self, mask: Mask) -> list[Node]:
        """Return the scalar placeholders that a mask's threshold is computed from.

        The list is empty if the threshold also depends on a variable or a larger tensor, or on too
        many placeholders.
        """
        sources = [n for n in self.behind([mask.threshold]) if n.op in SETTABLE | VARIABLES]
        if len(sources) > _MOST_RATE_INPUTS or any(n.shape or n.op in VARIABLES for n in sources):
            return []
        return sorted(sources, key=lambda node: node.name)

    def behind(self, values: Iterable[Value]) -> set[Node]:
        """Return all that the values are computed from, also outside their branch or loop."""
        seen, pending = set[Node](), [*values]
        while pending:
            if (node := source_of(pending.pop(), self._outer)) not in seen:
                seen.add(node)
                pending += node.inputs
        return seen

    @cached_property
    def _written(self) -> set[Node]:
        return set(writes_of(self._graph))

    def _unit_draw(self, value: Value) -> Node | None:
        """Return the node that draws a tensor uniformly from 0 to 1, or None if it is no such draw.

        `tf.random.uniform` puts a Mul and an Add after the draw for its bounds. They must change
        nothing.
        """
        node, constants = source_of(value, self._outer), Constants(self._outer)
        for ops, neutral in ((("Add", "AddV2"), 0), (("Mul",), 1)):
            if node.op in ops and node.inputs[0].node.op.startswith(("Mul", "Random", "Stateless")):
                if constants.scalar(node.inputs[1]) != neutral:
                    return None
                node = node.inputs[0].node
        return node if node.op in _UNIFORM and self.is_draw(node) else None
