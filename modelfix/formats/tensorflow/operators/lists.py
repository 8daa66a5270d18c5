"""A TensorList or a TensorArray, held as one tensor with an element in each row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from modelfix.export import functions
from modelfix.export.builder import Builder
from modelfix.export.functions import arange, concat, gather
from modelfix.export.sizes import Dim, Shape, larger, smaller
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.tensorflow.operators.rows import filled
from modelfix.formats.tensorflow.operators.values import PLAIN_TYPES, Composite, dims

# What the graph states of the elements' shape: None for an unknown size, or for an unknown rank.
Stated = tuple[Dim | None, ...] | None


@dataclass(frozen=True)
class TensorList(Composite):
    """A list of `length` tensors of one type and rank.

    `items` stacks them, and is None until the first is written. An element that was never written
    is zeros. If the elements may differ in shape, each is padded with zeros to the largest, and
    `shapes` has its own shape in a row. A list that `grows` gets longer by a write past its end.
    A list of variants holds the rows of a ragged tensor, and takes their type when it gets one.
    """

    kind = "a list of tensors"

    onnx: Builder = field(repr=False)
    dtype: str
    length: Dim
    stated: Stated = None
    items: Tensor | None = None
    shapes: Tensor | None = None
    grows: bool = False

    def __post_init__(self) -> None:
        if self.dtype not in (*PLAIN_TYPES, "variant"):
            raise Unsupported(f"a list of {self.dtype} is not exported")

    def parts(self) -> list[Tensor]:
        return [each for each in (self.items, self.shapes) if each]

    def with_parts(self, parts: Sequence[Tensor]) -> TensorList:
        if not parts:
            return self
        items, shapes = (*parts, None)[:2]
        assert items
        if shapes:
            shapes.shape = shapes.with_size(0, items.shape[0])
        return replace(self, length=items.shape[0], items=items, shapes=shapes)

    def joined(self, other: TensorList, is_visible: Callable[[Dim], bool]) -> TensorList:
        if not other.items:
            if not self.items and self.length != other.length:
                raise Unsupported("a list changes its length before anything is written to it")
            return self
        element = [size if is_visible(size) else 0 for size in other.items.shape[1:]]
        joined = self if self.items else self.holding(other.zeros((self.length, *element)))
        return joined._uneven() if other.shapes else joined

    def holding(self, items: Tensor) -> TensorList:
        """Return a list like this one whose elements are the rows of `items`."""
        return replace(self, dtype=items.dtype, length=items.shape[0], items=items, shapes=None)

    def zeros(self, shape: Sequence[Dim]) -> Tensor:
        if self.dtype == "variant":
            raise Unsupported("it reads a list before a write has told the type of its elements")
        return self.onnx.constant(b"" if self.dtype == "str" else 0, self.dtype).expand(shape)

    def stating(self, stated: Stated) -> TensorList:
        """Return the list with what another node states of its elements' shape added."""
        if stated is None or self.stated is None or len(stated) != len(self.stated):
            return replace(self, stated=self.stated if stated is None else stated)
        pairs = zip(self.stated, stated, strict=True)
        return replace(self, stated=tuple(new if old is None else old for old, new in pairs))

    def resized(self, length: Dim, is_no_shorter: bool = False) -> TensorList:
        """Return the list cut to `length` elements, or filled up to it with unwritten ones."""
        kept = self.length if is_no_shorter else smaller(length, self.length)
        parts = [_padded(x.narrow(0, 0, kept), x.with_size(0, length)) for x in self.parts()]
        return self.with_parts(parts) if parts else replace(self, length=length)

    def written(self, indices: Tensor, rows: Tensor) -> TensorList:
        """Return the list with each of the `rows` at its place in the vector `indices`."""
        this, parts = self._with_room_for(self.as_stated(rows))
        places = indices.cast("int64").unsqueeze(1)
        pairs = zip(this.parts(), parts, strict=True)
        return this.with_parts([self.onnx.op("ScatterND", x, places, new) for x, new in pairs])

    def extended(self, rows: Tensor) -> TensorList:
        """Return the list with the `rows` after its elements."""
        this, parts = self._with_room_for(self.as_stated(rows))
        return this.with_parts([concat(pair, 0) for pair in zip(this.parts(), parts, strict=True)])

    def as_stated(self, rows: Tensor, leading: int = 1) -> Tensor:
        """Return elements with the sizes that the list states, in place of symbolic ones."""
        if self.stated is None or len(self.stated) != rows.rank - leading:
            return rows
        pairs = zip(rows.shape[leading:], self.stated, strict=True)
        sizes = [b if isinstance(b, int) and not isinstance(a, int) else a for a, b in pairs]
        return rows.reshape((*rows.shape[:leading], *sizes))

    def element(self, index: Tensor) -> Tensor:
        """Return the element at a scalar index."""
        if not self.items:
            return self.zeros(self._unwritten_shape())
        x = gather(self.items, index)
        if not self.shapes:
            return x
        return self.as_stated(_cut(x, dims(gather(self.shapes, index)), 0), leading=0)

    def stacked(self, indices: Tensor | None = None) -> Tensor:
        """Return the elements at `indices`, or all, along a new first axis."""
        if not self.items:
            return self.zeros((indices.count if indices else self.length, *self._unwritten_shape()))
        items, *shapes = (gather(x, indices) if indices else x for x in self.parts())
        return self.as_stated(_cut(items, _largest(shapes[0]), 1) if shapes else items)

    def concatenated(self) -> tuple[Tensor, Tensor]:
        """Return the elements joined along their first axis, and the length of each."""
        items = self.stacked()
        count, rows, *rest = items.shape
        flat = items.reshape((count * rows, *rest))
        if not self.shapes:
            return flat, self.onnx.scalar(rows, "int64").expand((count,))
        lengths = self.shapes.narrow(1, 0, 1)
        is_real = (arange(self.onnx, rows) < lengths).reshape((count * rows,))
        shape = (self.onnx.measured(), *rest)
        return self.onnx.op("Compress", flat, is_real, shape=shape, axis=0), lengths.squeeze(1)

    def split(self, x: Tensor, lengths: Tensor) -> TensorList:
        """Return a list like this one of the consecutive parts of `x` that have these lengths."""
        onnx, column = self.onnx, lengths.cast("int64").unsqueeze(1)
        (longest,) = _largest(column)
        starts = onnx.op("CumSum", column, onnx.scalar(0, "int64"), exclusive=1)
        steps = arange(onnx, longest)
        # The padding is taken from a row of zeros after the last.
        places = functions.where(steps < column, starts + steps, onnx.scalar(x.shape[0], "int64"))
        items = gather(_padded(x, x.with_size(0, x.shape[0] + 1)), places)
        rest = onnx.sizes(x.shape[1:]).expand((column.shape[0], x.rank - 1))
        return self.with_parts([items, concat([column, rest], 1)])

    def _unwritten_shape(self) -> Shape:
        sizes = tuple(size for size in self.stated or () if size is not None)
        if self.stated is None or (len(sizes) < len(self.stated) and self.length != 0):
            raise Unsupported("it reads a list before a write has told the shape of its elements")
        return tuple(0 if size is None else size for size in self.stated)

    def _uneven(self) -> TensorList:
        """Return the list with the shape of each element."""
        assert self.items
        return self if self.shapes else replace(self, shapes=_shapes(self.items))

    def _with_room_for(self, rows: Tensor) -> tuple[TensorList, list[Tensor]]:
        """Return this list and new rows with elements of one size. The rows come as parts."""
        this = self if self.items else self.holding(filled(rows, rows.with_size(0, self.length)))
        assert this.items
        if this.items.rank != rows.rank:
            raise Unsupported("the elements of a list differ in rank")
        if rows.rank == 1 or (not this.shapes and this.items.shape[1:] == rows.shape[1:]):
            return this, [rows]
        sizes = [larger(a, b) for a, b in zip(this.items.shape[1:], rows.shape[1:], strict=True)]
        padded = replace(this._uneven(), items=_padded(this.items, (this.length, *sizes)))
        return padded, [_padded(rows, (rows.shape[0], *sizes)), _shapes(rows)]


@dataclass(frozen=True)
class Appended(Composite):
    """Stands for a list in the body of a loop that only adds one `row` to it in each step."""

    kind = TensorList.kind

    row: Tensor | None = None

    def parts(self) -> list[Tensor]:
        return []

    def with_parts(self, parts: Sequence[Tensor]) -> Appended:
        return self


def _shapes(rows: Tensor) -> Tensor:
    """Return a matrix that has the shape of a row in each of its rows."""
    return rows.onnx.sizes(rows.shape[1:]).unsqueeze(0).expand((rows.shape[0], rows.rank - 1))


def _largest(shapes: Tensor) -> Shape:
    """Return the largest size in each column. Without any row, it is 0."""
    return dims(functions.reduce("Max", functions.pad(shapes, (1, 0), (0, 0)), [0]))


def _cut(x: Tensor, sizes: Shape, first_axis: int) -> Tensor:
    for axis, size in enumerate(sizes, first_axis):
        x = x.narrow(axis, 0, size)
    return x


def _padded(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """Return `x` with zeros after it on each axis, up to `shape`."""
    if x.dtype != "str":
        extra = [new - old for old, new in zip(x.shape, shape, strict=True)]
        return functions.pad(x, [0] * x.rank, extra)
    for axis, size in enumerate(shape):  # ONNX's Pad takes no strings.
        if size != x.shape[axis]:
            blank = x.onnx.constant(b"", "str").expand(x.with_size(axis, size - x.shape[axis]))
            x = concat([x, blank], axis)
    return x
