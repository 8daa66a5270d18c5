"""Recognise the step of an LSTM, a GRU or a plain RNN by what it computes."""

from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from modelfix.core.graph import Node, Value
from modelfix.export.arrays import Array
from modelfix.formats.tensorflow.graph.nodes import attribute
from modelfix.formats.tensorflow.operators.recurrence.step_values import (
    Activation,
    Affine,
    Columns,
    NotALayer,
    StepValues,
)

_SIGMOID, _TANH = Activation("Sigmoid"), Activation("Tanh")


class Recognised(NamedTuple):
    """A cell in ONNX's terms. `states` are h and, for an LSTM, c. The `gates` are in ONNX's order.

    A GRU that resets after the product with its state has that product's bias in `reset_bias`.
    """

    op: str
    states: list[Columns]
    gates: list[Affine]
    activations: list[Activation]
    peepholes: Array | None = None
    reset_bias: Array | None = None

    def attributes(self) -> dict[str, Any]:
        """Return the attributes of the ONNX node, other than its size and direction."""
        found: dict[str, Any] = {"activations": [each.name for each in self.activations]}
        if slopes := [float(each.slope) for each in self.activations if each.slope]:
            found |= {"activation_alpha": slopes, "activation_beta": [0.0] * len(slopes)}
        if self.reset_bias is not None:
            found["linear_before_reset"] = 1
        return found


def recognise(
    step: StepValues, new: Columns, updates: Mapping[Columns, Columns]
) -> Recognised | None:
    """Return the cell whose new h is `new`, if any. `updates` maps each state to its new value."""
    for h in (state for state, result in updates.items() if result == new):
        for match in (_block_cell, _lstm, _gru, _plain):
            try:
                cell = match(step, h, updates)
            except NotALayer:
                continue
            # Another state may only keep the output, and have the same new value.
            if any(np.ndim(gate.terms.get(h, 0)) == 2 for gate in cell.gates):
                return cell
    return None


def _gate(step: StepValues, x: Columns) -> tuple[Activation, Affine]:
    if not (found := step.activation(x)):
        raise NotALayer
    return found[0], step.affine(found[1])


def _plain(step: StepValues, h: Columns, updates: Mapping[Columns, Columns]) -> Recognised:
    activation, sums = step.activation(updates[h]) or (Activation("Affine", 1), updates[h])
    return Recognised("RNN", [h], [step.affine(sums)], [activation])


def _lstm(step: StepValues, h: Columns, updates: Mapping[Columns, Columns]) -> Recognised:
    """Match h = o * activation(c), where c = f * c + i * g."""
    for show, shown in _factors(step, updates[h]):
        last, new_c = step.activation(shown) or (None, None)
        c = next((state for state, result in updates.items() if result == new_c), None)
        if not (last and c):
            continue
        terms = step.polynomial(updates[c])
        kept = [term - {c} for term in terms if c in term]
        entering = [term for term in terms if c not in term]
        if [*terms.values()] != [1, 1] or [*map(len, kept + entering)] != [1, 2]:
            continue
        for enter, candidate in permutations(sorted(entering[0], key=_place)):
            kinds, gates = zip(
                *(_gate(step, x) for x in (enter, show, *kept[0], candidate)), strict=True
            )
            if len(set(kinds[:3])) == 1:
                return _with_peepholes(h, c, updates[c], gates, [kinds[0], kinds[3], last])
    raise NotALayer


def _with_peepholes(
    h: Columns, c: Columns, new_c: Columns, gates: Sequence[Affine], kinds: list[Activation]
) -> Recognised:
    gates = [Affine({**gate.terms}, gate.bias) for gate in gates]
    none = np.zeros(c.width, "float32")
    peepholes = [gate.terms.pop(x, none) for gate, x in zip(gates, (c, new_c, c), strict=False)]
    if any(each.ndim == 2 for each in peepholes):
        raise NotALayer
    joined = np.concatenate(peepholes)
    return Recognised("LSTM", [h, c], gates, kinds, joined if joined.any() else None)


def _gru(step: StepValues, h: Columns, updates: Mapping[Columns, Columns]) -> Recognised:
    """Match h = z * h + (1 - z) * n, where a second gate resets the h that n is made from."""
    terms = step.polynomial(updates[h])
    others = frozenset[Columns]().union(*terms) - {h}
    for z, n in permutations(others) if len(others) == 2 else ():
        keeps = {frozenset([z, h]): 1, frozenset([n]): 1, frozenset([z, n]): -1}
        replaces = {frozenset([z, h]): -1, frozenset([h]): 1, frozenset([z, n]): 1}
        if terms not in (keeps, replaces):
            continue
        (kind, update), (last, candidate) = _gate(step, z), _gate(step, n)
        if terms == replaces and kind != _SIGMOID:
            continue
        update = update if terms == keeps else update.scaled(-1)  # 1 - sigmoid(x) is sigmoid(-x).
        for product, factor in candidate.terms.items():
            rest = Affine(
                {k: x for k, x in candidate.terms.items() if k != product}, candidate.bias
            )
            for r, recalled in _factors(step, product) if h not in rest.terms else ():
                if (step.activation(r) or [None])[0] != kind:
                    continue
                gates, inner = [update, _gate(step, r)[1]], step.affine(recalled)
                if recalled == h:
                    rest.terms[h] = factor
                    return Recognised("GRU", [h], [*gates, rest], [kind, last])
                if factor.ndim == 1 and inner.terms.keys() == {h}:
                    inner = inner.scaled(factor)
                    rest.terms[h] = inner.terms[h]
                    return Recognised("GRU", [h], [*gates, rest], [kind, last], None, inner.bias)
    raise NotALayer


def _factors(step: StepValues, x: Columns) -> list[tuple[Columns, ...]]:
    """Return the two factors of a product in either order, or nothing if `x` is no product."""
    node = x.value.node
    if node.op != "Mul":
        return []
    return [*permutations([step.operand(x, value) for value in node.inputs])]


def _place(x: Columns) -> tuple[str, int, int]:
    return x.value.node.name, x.value.port, x.start


def _block_cell(step: StepValues, h: Columns, updates: Mapping[Columns, Columns]) -> Recognised:
    """Match the operators that are a whole cell."""
    node, port = updates[h].value
    if (node.op, port) == ("GRUBlockCell", 3) and step.whole(node.inputs[1]) == h:
        both, own, both_bias, own_bias = _weights(step, node, 2)
        reset, update = _block_gates(step, node, h, both, both_bias)
        gates = [update, reset, *_block_gates(step, node, h, own, own_bias)]
        return Recognised("GRU", [h], gates, [_SIGMOID, _TANH])
    if (node.op, port) != ("LSTMBlockCell", 6) or attribute(node, "cell_clip") > 0:
        raise NotALayer
    c, given_h = map(step.whole, node.inputs[1:3])
    if given_h != h or updates.get(c) != step.whole(Value(node, 1)):
        raise NotALayer
    matrix, to_enter, to_keep, to_show, bias = _weights(step, node, 3)
    enter, candidate, keep, show = _block_gates(step, node, h, matrix, bias)
    keep = Affine(keep.terms, keep.bias + attribute(node, "forget_bias"))
    has_peepholes = attribute(node, "use_peephole")
    peepholes = np.concatenate([to_enter, to_show, to_keep]) if has_peepholes else None
    gates = [enter, show, keep, candidate]
    return Recognised("LSTM", [h, c], gates, [_SIGMOID, _TANH, _TANH], peepholes)


def _weights(step: StepValues, node: Node, first: int) -> list[Array]:
    weights = [each for each in map(step.fixed, node.inputs[first:]) if each is not None]
    if len(weights) < len(node.inputs) - first:
        raise NotALayer
    return weights


def _block_gates(
    step: StepValues, node: Node, h: Columns, matrix: Array, bias: Array
) -> list[Affine]:
    """Return the gates of a matrix whose rows are for the input, and then for h."""
    x, count = step.whole(node.inputs[0]), len(bias) // h.width
    return [
        step.product(x, each[: x.width]).plus(Affine({h: each[x.width :]}, own))
        for each, own in zip(np.split(matrix, count, 1), np.split(bias, count), strict=True)
    ]
