"""Find the inputs that do nothing but set a dropout's rate."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np

from modelfix.core.graph import Graph, Node, Value
from modelfix.formats.tensorflow.graph.calls import (
    copied,
    drop_control_edges,
    every_node,
    outer_values,
    prune,
)
from modelfix.formats.tensorflow.graph.constants import Constants
from modelfix.formats.tensorflow.graph.kinds import GATES, IDENTITIES, RESHAPES, SWITCHES
from modelfix.formats.tensorflow.graph.nodes import type_of
from modelfix.formats.tensorflow.prepare.draws import Draws, Mask

_DIVISIONS = ("RealDiv", "Div", "DivNoNan")
_PASSING = IDENTITIES | GATES | RESHAPES | {"Cast"}
# Two rates, at which a mask's mean and the scaling beside it must give the same factor.
_TRIED = (0.3, 0.6)


def rate_inputs(graph: Graph, taken: set[Node]) -> tuple[dict[Node, float], set[Node]]:
    """Return the inputs that only set a dropout's rate, and the subset that is not rescaled.

    The first maps each input to the value at which nothing is dropped. The `taken` inputs are
    skipped.

    Where a dropout rescales, its rate does not change its mean, so any rate would do. Where it does
    not, the rate is a factor of the result, and only a default or the user can settle it.
    """
    draws, outer, found = Draws(graph), outer_values(graph), dict[Node, float]()
    for mask in draws.masks(every_node(graph)):
        inputs = draws.rates(mask)
        if not taken.isdisjoint(inputs):
            continue
        trials = [[found[node]] if node in found else [1.0, 0.0] for node in inputs]
        for values in product(*trials):
            given = dict(zip(inputs, values, strict=True))
            if mask.share_kept(_constants(outer, given)) == 1:
                found |= given
                break
    if not found or not graph.outputs:  # Without outputs, the graph still has its gradients.
        return found, set()
    needed, copies = copied(graph)
    drop_control_edges(needed)
    prune(needed)
    uses = {node: _Uses(needed, copies[node]) for node in found}
    own = [node for node in found if not uses[node].has_others]
    unscaled = {node for node in own if not uses[node].scalings and node.op == "Placeholder"}
    return {n: found[n] for n in own if uses[n].cancels or n in unscaled}, unscaled


def _constants(outer: Mapping[Value, Value], given: Mapping[Node, float]) -> Constants:
    arrays = {
        Value(n): np.array(v).astype(type_of(Value(n)).as_numpy_dtype) for n, v in given.items()
    }
    return Constants({**outer, **arrays})


class _Uses:
    """Finds what a rate input is used for, by computing the graph's constants at two rates.

    `scalings` are the nodes that rescale by it beside a mask. `cancels` says whether masks and
    scalings together give the same mean at both rates. `has_others` says whether anything else
    depends on it.
    """

    def __init__(self, graph: Graph, rate: Node) -> None:
        draws, outer = Draws(graph), outer_values(graph)
        self._readers = defaultdict[Node, list[tuple[Node, int]]](list)
        for inner in graph.with_subgraphs():
            self._readers |= inner.readers()
        masks = [mask for mask in draws.masks(every_node(graph)) if rate in draws.rates(mask)]
        partners = {node: 0.5 for mask in masks for node in draws.rates(mask)}
        self._tried = [_constants(outer, partners | {rate: value}) for value in _TRIED]
        self.scalings: set[Node] = set()
        factors = [pair for mask in masks for pair in self._factors(mask)]
        self.cancels = all(math.isclose(*pair, rel_tol=1e-2) for pair in factors)

        own = self.scalings.union(*({m.node, m.node.inputs[0].node} for m in masks))
        self.has_others = any(map(self._varies, graph.outputs)) or any(
            # TensorFlow itself puts a condition on the rate around a dropout.
            self._varies(value) and not (node.op in SWITCHES and slot)
            for node in every_node(graph)
            if node not in own and not node.subgraphs and self._tried[0].of(Value(node)) is None
            for slot, value in enumerate(node.inputs)
        )

    def _values(self, value: Value) -> list[float] | None:
        """Return a scalar's value at each of the two rates, or None if it is no constant."""
        values = [constants.scalar(value) for constants in self._tried]
        return None if None in values else values

    def _varies(self, value: Value) -> bool:
        """Return whether a tensor is a constant that differs between the two rates."""
        first, second = (constants.of(value) for constants in self._tried)
        return first is not None and second is not None and not np.array_equal(first, second)

    def _scaled(self, node: Node, slot: int, factors: list[float]) -> list[float] | None:
        """Return the factors after a node, or None if it does not scale its input at `slot`."""
        if node.op != "Mul" and (node.op not in _DIVISIONS or slot):
            return None
        factor = node.inputs[1 - slot]
        by = self._values(factor) if self._varies(factor) else None
        if not by:
            return None
        self.scalings.add(node)
        return [
            f * b if node.op == "Mul" else f / (b or math.nan)
            for f, b in zip(factors, by, strict=True)
        ]

    def _factors(self, mask: Mask) -> Iterator[list[float]]:
        """Yield the mean factor, at both rates, wherever a masked tensor goes on to other work."""
        shares = [mask.share_kept(constants) or math.nan for constants in self._tried]
        pending = [(mask.node, shares, False)]
        for node, factors, is_applied in pending:
            if not self._readers[node]:
                yield factors
            for reader, slot in self._readers[node]:
                if reader.op in _PASSING and not slot:
                    pending.append((reader, factors, is_applied))
                elif scaled := self._scaled(reader, slot, factors):
                    pending.append((reader, scaled, is_applied))
                elif not is_applied and reader.op in ("Mul", "Select", "SelectV2"):
                    data = reader.inputs[1 - slot].node
                    before = self._scaled(data, 0, factors) or self._scaled(data, 1, factors)
                    pending.append((reader, before or factors, True))
                elif reader.op not in ("Shape", "ShapeN", "ZerosLike"):
                    yield factors
