"""A tensor of the graph that is being built. Its methods and operators add ONNX nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import NDArray

from modelfix.core.graph import Weight
from modelfix.export.sizes import Dim, Shape, Size, product

if TYPE_CHECKING:
    from modelfix.export.builder import Builder

Operand: TypeAlias = "Tensor | float | Size"


class Misfit(Exception):
    """The operator cannot take inputs of these shapes or types, in the source framework either."""


class Unsupported(Exception):
    """The source framework could run this, but its ONNX form does not cover it."""


class NeedsOpset(Unsupported):
    """The ONNX form needs a later `opset` than the export has."""

    def __init__(self, opset: int, what: str) -> None:
        super().__init__(f"{what} needs --opset {opset} or later")
        self.opset = opset


@dataclass(eq=False, slots=True)
class Tensor:
    """A symbolic tensor: an input, a node's output, a stored `weight` or constant `values`.

    A method that would change nothing may return the tensor itself. A tensor is always true, so `if
    bias:` asks whether an optional input is there. `==` compares identity; `equals` compares
    values.
    """

    onnx: Builder = field(repr=False)
    shape: Shape
    dtype: str
    name: str = ""
    # The inputs whose values this holds, unchanged but for their arrangement and type.
    fed_by: frozenset[str] = frozenset()
    weight: Weight | None = None
    values: NDArray[Any] | None = None
    # What is known of a small tensor of sizes: for each element a `Dim`, or None.
    entries: NDArray[Any] | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Dim:
        """The number of elements."""
        return product(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def is_stored(self) -> bool:
        """Whether this is a weight or a constant."""
        return self.weight is not None or self.values is not None

    def sizes(self, rank: int) -> Shape:
        """Return the shape. Raise `Misfit` unless the tensor has this rank."""
        if self.rank != rank:
            raise Misfit(f"it needs {rank} axes")
        return self.shape

    def axis(self, axis: int) -> int:
        """Return a possibly negative axis as counted from the front. Raise `Misfit` if absent."""
        if not -self.rank <= axis < self.rank:
            raise Misfit(f"there is no axis {axis}")
        return axis % self.rank

    def with_size(self, axis: int, size: Dim) -> Shape:
        """Return this tensor's shape with the size of one axis replaced."""
        axis = self.axis(axis)
        return (*self.shape[:axis], size, *self.shape[axis + 1 :])

    def apply(self, op: str, **attributes: Any) -> Tensor:
        """Return the result of an ONNX operator whose only input is this tensor.

        The result has this tensor's shape and type, unless `shape` or `dtype` is passed.
        """
        return self.onnx.op(op, self, **attributes)

    def cast(self, dtype: str) -> Tensor:
        """Return the tensor in another type. A constant is converted at once, without a node."""
        if dtype == self.dtype:
            return self
        if self.values is not None:
            return self.onnx.constant(self.values, dtype)
        return self.apply("Cast", dtype=dtype, to=dtype)

    def reshape(self, shape: Sequence[Dim]) -> Tensor:
        """Return the tensor in another shape. The caller must see that the element counts agree."""
        if tuple(shape) == self.shape:
            return self
        if 0 in shape or self.onnx.space.is_measured(*shape):
            # The tensor may be empty, and then ONNX's codes mean other things or nothing.
            self.onnx.needs_opset(14, "reshaping a tensor that may be empty")
            return self.onnx.op("Reshape", self, self.onnx.sizes(shape), shape=shape, allowzero=1)
        # ONNX's own codes, 0 to keep a size and -1 for the rest, spare work at run time.
        codes: list[Dim] = [
            0 if isinstance(size, Size) and self.shape[axis : axis + 1] == (size,) else size
            for axis, size in enumerate(shape)
        ]
        if sum(isinstance(code, Size) for code in codes) == 1:
            codes = [-1 if isinstance(code, Size) else code for code in codes]
        return self.onnx.op("Reshape", self, self.onnx.sizes(codes), shape=shape)

    def flatten(self, start: int = 0) -> Tensor:
        """Return the tensor with the axes from `start` on merged into one."""
        return self.reshape((*self.shape[:start], product(self.shape[start:])))

    def transpose(self, *order: int) -> Tensor:
        """Return the tensor with its axes in this order."""
        order = tuple(map(self.axis, order))
        if sorted(order) != list(range(self.rank)):
            raise Misfit(f"the order of axes names {len(order)} of {self.rank}")
        if order == tuple(range(self.rank)):
            return self
        return self.apply("Transpose", shape=[self.shape[axis] for axis in order], perm=order)

    def move_axis(self, source: int, target: int) -> Tensor:
        """Return the tensor with one axis moved, as numpy's `moveaxis` does."""
        order = [axis for axis in range(self.rank) if axis != self.axis(source)]
        order.insert(self.axis(target), self.axis(source))
        return self.transpose(*order)

    def unsqueeze(self, axis: int) -> Tensor:
        """Return the tensor with a new axis of size 1."""
        if not -self.rank - 1 <= axis <= self.rank:
            raise Misfit(f"there is no axis {axis}")
        axis %= self.rank + 1
        shape = (*self.shape[:axis], 1, *self.shape[axis:])
        return self.onnx.op("Unsqueeze", self, self.onnx.sizes([axis]), shape=shape)

    def squeeze(self, *axes: int) -> Tensor:
        """Return the tensor without these axes, which must have size 1."""
        gone = sorted(set(map(self.axis, axes)))
        for axis in gone:
            self.onnx.equal(self.shape[axis], 1, f"axis {axis} must have size 1")
        shape = [size for axis, size in enumerate(self.shape) if axis not in gone]
        return self.onnx.op("Squeeze", self, self.onnx.sizes(gone), shape=shape) if gone else self

    def along(self, axis: int, rank: int) -> Tensor:
        """Return this vector with `rank` axes, all of size 1 but `axis`, for broadcasting."""
        return self.reshape([self.count if each == axis else 1 for each in range(rank)])

    def narrow(self, axis: int, start: Dim, stop: Dim) -> Tensor:
        """Return the slice `start:stop` of one axis. The bounds must lie within the axis."""
        if start == 0 and stop == self.shape[self.axis(axis)]:
            return self
        bounds = [self.onnx.sizes([number]) for number in (start, stop, self.axis(axis))]
        return self.onnx.op("Slice", self, *bounds, shape=self.with_size(axis, stop - start))

    def at(self, axis: int, index: int) -> Tensor:
        """Return the slice at one index of an axis, without that axis."""
        return self.narrow(axis, index, index + 1).squeeze(axis)

    def columns(self, count: int) -> list[Tensor]:
        """Return the slices at each index of the last axis, which must have size `count`."""
        self.onnx.equal(self.shape[self.axis(-1)], count, f"the last axis must have size {count}")
        return [self.at(-1, index) for index in range(count)]

    def expand(self, shape: Sequence[Dim]) -> Tensor:
        """Return the tensor broadcast to `shape`."""
        if tuple(shape) == self.shape:
            return self
        return self.onnx.op("Expand", self, self.onnx.sizes(shape), shape=shape)

    def like(self, operand: Operand) -> Tensor:
        """Return the operand as a tensor of this tensor's type.

        A number or a size is converted. A tensor of another type raises `Misfit`.
        """
        if not isinstance(operand, Tensor):
            return self.onnx.scalar(operand, self.dtype)
        if operand.dtype != self.dtype:
            raise Misfit(f"their types differ: {self.dtype} and {operand.dtype}")
        return operand

    def combine(
        self, op: str, other: Operand, dtype: str | None = None, **attributes: Any
    ) -> Tensor:
        """Return the result of a binary ONNX operator on this tensor and `other`, broadcast."""
        other = self.like(other)
        shape = self.onnx.broadcast(self.shape, other.shape)
        return self.onnx.op(op, self, other, shape=shape, dtype=dtype, **attributes)

    def equals(self, other: Operand) -> Tensor:
        return self.combine("Equal", other, "bool")

    def minimum(self, other: Operand) -> Tensor:
        return self.combine("Min", other)

    def maximum(self, other: Operand) -> Tensor:
        return self.combine("Max", other)

    def clip(self, low: Operand, high: Operand) -> Tensor:
        return self.minimum(high).maximum(low)

    def __add__(self, other: Operand) -> Tensor:
        return self.combine("Add", other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.combine("Sub", other)

    def __rsub__(self, other: float) -> Tensor:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Tensor:
        return self.combine("Mul", other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self.combine("Div", other)

    def __rtruediv__(self, other: float) -> Tensor:
        return self.like(other) / self

    def __neg__(self) -> Tensor:
        return self.apply("Neg")

    def __lt__(self, other: Operand) -> Tensor:
        return self.combine("Less", other, "bool")

    def __le__(self, other: Operand) -> Tensor:
        return self.combine("LessOrEqual", other, "bool")

    def __gt__(self, other: Operand) -> Tensor:
        return self.combine("Greater", other, "bool")

    def __ge__(self, other: Operand) -> Tensor:
        return self.combine("GreaterOrEqual", other, "bool")

    def __and__(self, other: Tensor) -> Tensor:
        return self.combine("And", other)

    def __or__(self, other: Tensor) -> Tensor:
        return self.combine("Or", other)

    def __invert__(self) -> Tensor:
        return self.apply("Not")
