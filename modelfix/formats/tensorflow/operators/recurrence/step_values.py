"""What one step of a loop computes, in terms that do not depend on how its graph was written.

A recurrent cell can be written with one matrix or with one for each gate, with slices before or
after an activation, and with its states apart or side by side. `StepValues` reads all of those as
the same affine maps, activations and products of ranges of columns.
"""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import NamedTuple

import numpy as np

from modelfix.core.graph import Node, Value
from modelfix.export.arrays import Array
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.graph.constants import Constants
from modelfix.formats.tensorflow.graph.nodes import attribute
from modelfix.formats.tensorflow.graph.variables import behind_identities, source_of
from modelfix.formats.tensorflow.operators.values import Operand, constant, entries

_ACTIVATIONS = ("Sigmoid", "Tanh", "Relu", "Softsign")
_SIGNS = {"Add": 1, "AddV2": 1, "AddN": 1, "BiasAdd": 1, "Sub": -1}
_MOST_TERMS = 8


class NotALayer(Exception):
    """The loop is no ONNX recurrent layer, and stays a loop."""


class Columns(NamedTuple):
    """A range of the columns of a (batch, width) tensor."""

    value: Value
    start: int
    stop: int

    @property
    def width(self) -> int:
        return self.stop - self.start


class Affine(NamedTuple):
    """The sum of `bias` and of each source times its matrix. A vector stands for a diagonal."""

    terms: dict[Columns, Array]
    bias: Array

    def plus(self, other: Affine) -> Affine:
        terms = {**self.terms}
        for source, factor in other.terms.items():
            terms[source] = dense(terms[source]) + dense(factor) if source in terms else factor
        return Affine(terms, self.bias + other.bias)

    def scaled(self, factor: Array | float) -> Affine:
        return Affine({key: each * factor for key, each in self.terms.items()}, self.bias * factor)

    def times(self, matrix: Array) -> Affine:
        terms = {
            source: each @ matrix if each.ndim == 2 else each[:, None] * matrix
            for source, each in self.terms.items()
        }
        return Affine(terms, self.bias @ matrix)


def dense(factor: Array) -> Array:
    """Return a term's matrix in full."""
    return factor if factor.ndim == 2 else np.diag(factor)


class Activation(NamedTuple):
    """ONNX's name of an activation and, for a HardSigmoid, its slope."""

    name: str
    slope: float | None = None


# For each product of factors, its coefficient.
Polynomial = dict[frozenset[Columns], float]


class StepValues:
    """Reads a loop's body. `traced` is its lowering for the first step, which gives the shapes.

    `varying` are the nodes whose values change from step to step. `outer` is the loop's
    `outer_values`. `results` are the new values of the states, which are never taken apart where
    something else is made from them.
    """

    def __init__(
        self,
        traced: Mapping[Node, list[Operand]],
        varying: Container[Node],
        outer: Mapping[Value, Value],
    ) -> None:
        self.traced, self.varying = traced, varying
        self._outer = outer
        self.results: set[Columns] = set()
        self._affines: dict[Columns, Affine] = {}

    def tensor(self, value: Value) -> Tensor:
        """Return what a value is in the first step."""
        found = self.traced.get(value.node, [])[value.port : value.port + 1]
        if not found or not isinstance(found[0], Tensor):
            raise NotALayer
        return found[0]

    def fixed(self, value: Value) -> Array | None:
        """Return a value that is the same constant in every step, or else None."""
        return None if value.node in self.varying else constant(self.tensor(value))

    def number(self, value: Value) -> float | None:
        """Return a value that is the same single number in every step, or else None."""
        array = self.fixed(value) if self.tensor(value).count == 1 else None
        return None if array is None else array.item()

    def width(self, value: Value) -> int:
        shape = self.tensor(value).shape
        if len(shape) != 2 or not isinstance(shape[1], int):
            raise NotALayer
        return shape[1]

    def whole(self, value: Value) -> Columns:
        """Return all the columns of a value."""
        return self.columns(value, 0, self.width(value))

    def columns(self, value: Value, start: int, stop: int) -> Columns:
        """Return a range of columns as it was before any slices and joins."""
        value = behind_identities(value)
        if value.node in self.varying:
            if cut := self._cut_from(value):
                return self.columns(cut[0], cut[1] + start, cut[1] + stop)
            if len(parts := self.parts(Columns(value, start, stop))) == 1:
                return parts[0]
        return Columns(value, start, stop)

    def parts(self, x: Columns) -> list[Columns]:
        """Return the ranges that were joined into this one, or else itself."""
        node = x.value.node
        if node.op != "ConcatV2" or self.number(node.inputs[-1]) not in (1, -1):
            return [x]
        found, offset = [], 0
        for value in node.inputs[:-1]:
            start, stop = max(x.start - offset, 0), min(x.stop - offset, self.width(value))
            found += self.parts(self.columns(value, start, stop)) if start < stop else []
            offset += self.width(value)
        return found

    def operand(self, x: Columns, value: Value) -> Columns:
        """Return the columns of an element-wise operator's input that `x` is computed from."""
        if self.width(value) != self.width(x.value):
            raise NotALayer
        return self.columns(value, x.start, x.stop)

    def activation(self, x: Columns) -> tuple[Activation, Columns] | None:
        """Return the activation that gives `x`, and its argument. None if `x` is something else."""
        node = x.value.node
        if node.op in _ACTIVATIONS:
            return Activation(node.op), self.operand(x, node.inputs[0])
        if node.op not in ("Maximum", "ClipByValue", "Mul", "RealDiv"):
            return None
        inner, numbers = (
            behind_identities(node.inputs[0]).node,
            [*map(self.number, node.inputs[1:])],
        )
        if node.op == "ClipByValue" and numbers == [0, 1]:
            return Activation("HardSigmoid", 1), self.operand(x, node.inputs[0])
        if (node.op, inner.op, *numbers) == ("Maximum", "Minimum", 0):
            is_unit = self.number(inner.inputs[1]) == 1
            return (
                (Activation("HardSigmoid", 1), self.operand(x, inner.inputs[0]))
                if is_unit
                else None
            )
        sixth = ("RealDiv", 6), ("Mul", float(np.float32(1 / 6)))
        if inner.op == "Relu6" and (node.op, numbers[0]) in sixth:
            return Activation("HardSigmoid", 1 / 6), self.operand(x, inner.inputs[0])
        return None

    def affine(self, x: Columns) -> Affine:
        """Return `x` as an affine map with constant weights, of whatever is no such map."""
        if x not in self._affines:
            self._affines[x] = self._affine(x) or _itself(x)
        return self._affines[x]

    def product(self, x: Columns, matrix: Array) -> Affine:
        """Return the affine map that is `x` times a matrix."""
        total, offset = Affine({}, np.zeros(matrix.shape[1], "float32")), 0
        for part in self.parts(x):
            total = total.plus(self._inner(part).times(matrix[offset : offset + part.width]))
            offset += part.width
        return total

    def polynomial(self, x: Columns) -> Polynomial:
        """Return `x` multiplied out, into element-wise products without a repeated factor."""
        node = x.value.node
        if node.op not in ("Add", "AddV2", "Sub", "Mul") or self.activation(x):
            return {frozenset([x]): 1}
        left, right = (self._polynomial_of(x, value) for value in node.inputs)
        if node.op != "Mul":
            terms = [*left.items(), *((key, n * _SIGNS[node.op]) for key, n in right.items())]
        elif any(a & b for a in left for b in right) or len(left) * len(right) > _MOST_TERMS:
            raise NotALayer
        else:
            terms = [(a | b, m * n) for a, m in left.items() for b, n in right.items()]
        total: Polynomial = {}
        for key, number in terms:
            total[key] = total.get(key, 0) + number
        return {key: number for key, number in total.items() if number}

    def _polynomial_of(self, x: Columns, value: Value) -> Polynomial:
        if (number := self.number(value)) is not None:
            return {frozenset(): number}
        operand = self.operand(x, value)
        return {frozenset([operand]): 1} if operand in self.results else self.polynomial(operand)

    def _inner(self, x: Columns) -> Affine:
        return _itself(x) if x in self.results else self.affine(x)

    def _affine(self, x: Columns) -> Affine | None:
        node = x.value.node
        if node not in self.varying or self.activation(x):
            return None
        if node.op == "MatMul" and not attribute(node, "transpose_a"):
            if (matrix := self.fixed(node.inputs[1])) is None:
                return None
            matrix = matrix.T if attribute(node, "transpose_b") else matrix
            return self.product(self.whole(node.inputs[0]), matrix[:, x.start : x.stop])
        if node.op not in _SIGNS and node.op != "Mul":
            return None
        rows = [self._row(x, value) for value in node.inputs]
        if node.op == "Mul":
            for row, other in zip(rows, node.inputs[::-1], strict=True):
                if row is not None:
                    return self._inner(self.operand(x, other)).scaled(row)
            return None
        total, *rest = (
            self._inner(self.operand(x, value)) if row is None else Affine({}, row)
            for row, value in zip(rows, node.inputs, strict=True)
        )
        for each in rest:
            total = total.plus(each.scaled(_SIGNS[node.op]))
        return total

    def _row(self, x: Columns, value: Value) -> Array | None:
        """Return a constant operand's values at these columns, if all examples share them."""
        if set(self.tensor(value).shape[:-1]) - {1} or (array := self.fixed(value)) is None:
            return None
        return np.broadcast_to(array.ravel(), self.width(x.value))[x.start : x.stop]

    def _cut_from(self, value: Value) -> tuple[Value, int] | None:
        """Return the tensor of which this is a range of columns, and where that range starts."""
        node = value.node
        if node.op == "Mul" and self._is_ones(node.inputs[1]):  # Keras's dropout, at inference.
            return (node.inputs[0], 0) if self.width(node.inputs[0]) == self.width(value) else None
        if node.op in ("Split", "SplitV"):
            source, axis = node.inputs[::-1] if node.op == "Split" else node.inputs[::2]
            if self.number(axis) in (1, -1) and self._are_fixed(node, source):
                return source, sum(self.width(Value(node, port)) for port in range(value.port))
        elif node.op in ("Slice", "StridedSlice") and self._are_fixed(node, node.inputs[0]):
            source, begin, *rest = node.inputs
            if self.tensor(source).rank != 2 or self.tensor(begin).count != 2:
                return None
            first_row, start = entries(self.tensor(begin))
            if node.op == "StridedSlice":
                masks = (
                    attribute(node, f"{k}_mask") for k in ("ellipsis", "new_axis", "shrink_axis")
                )
                if any(masks) or entries(self.tensor(rest[1])) != [1, 1]:
                    return None
                start = 0 if attribute(node, "begin_mask") & 2 else start
            has_all_rows = self.tensor(value).shape[0] == self.tensor(source).shape[0]
            if has_all_rows and first_row == 0 and isinstance(start, int):
                return source, range(self.width(source))[start:].start
        return None

    def _is_ones(self, value: Value) -> bool:
        node = source_of(value, self._outer)
        if node.op == "Fill":
            return bool(Constants(self._outer).scalar(node.inputs[1]) == 1)
        return node.op == "OnesLike"

    def _are_fixed(self, node: Node, data: Value) -> bool:
        return not any(each.node in self.varying for each in node.inputs if each != data)


def _itself(x: Columns) -> Affine:
    return Affine({x: np.ones(x.width, "float32")}, np.zeros(x.width, "float32"))
