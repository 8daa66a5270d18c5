"""Operations that make, cut, join and rearrange tensors."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from modelfix.export import functions
from modelfix.export.functions import (
    check_unrolled,
    concat,
    flip,
    full,
    gather,
    gather_along,
    where,
)
from modelfix.export.sizes import Dim, Shape, Size, larger, product
from modelfix.export.slicing import indexed
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.keras.operators.families.arithmetic import as_tensor, checked_dtype, promoted
from modelfix.formats.keras.operators.families.reductions import axes_of
from modelfix.formats.keras.operators.registry import Ints, Sizes, lowers
from modelfix.formats.keras.operators.site import Site


def dims(value: Any) -> Shape:
    """Return an argument that holds sizes. Raise `Unsupported` if they depend on the data."""
    if isinstance(value, Sizes):
        return value.sizes
    value = value.tolist() if isinstance(value, np.ndarray) else value
    sizes = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(size, int | Size) for size in sizes):
        raise Unsupported("its sizes are not whole numbers that follow from the inputs' shapes")
    return sizes


def _are_sizes(values: Sequence[Any]) -> bool:
    return not any(isinstance(each, Tensor | float) for each in values)


def reshaped(x: Tensor, sizes: Shape) -> Tensor:
    """Return `x` in a shape in which one size may be -1."""
    known, why = product(size for size in sizes if size != -1), "the numbers of values differ"
    if -1 not in sizes:
        x.onnx.equal(x.count, known, why)
    rest = x.onnx.divided(x.count, known, why) if -1 in sizes else 1
    return x.reshape([rest if size == -1 else size for size in sizes])


def repeated(x: Tensor, axis: int, count: Dim) -> Tensor:
    """Return `x` with each entry along an axis repeated."""
    if count == 1:
        return x
    axis, spread = x.axis(axis), x.unsqueeze(x.axis(axis) + 1)
    return spread.expand(spread.with_size(axis + 1, count)).reshape(
        x.with_size(axis, x.shape[axis] * count)
    )


@lowers("ops.Shape")
def shape_of(site: Site, x: Tensor) -> Sizes:
    return Sizes(x.shape)


@lowers("ops.Rank")
def rank_of(site: Site, x: Tensor) -> int:
    return x.rank


@lowers("ops.GetItem")
def get_item(site: Site, x: Any, key: Any) -> Any:
    """For numbers, slices, `None` and `...`."""
    parts = [*key] if isinstance(key, list | tuple) else [key]
    if isinstance(x, Sizes) and len(parts) == 1:
        chosen = x.sizes[parts[0]]
        return Sizes(chosen) if isinstance(chosen, tuple) else chosen

    def checked(part: Any) -> Any:
        if isinstance(part, slice):
            return slice(*map(checked, (part.start, part.stop, part.step)))
        if part is None or part is Ellipsis or isinstance(part, int | Size):
            return part
        raise Unsupported("an index must be a number, or follow from the inputs' shapes")

    return indexed(as_tensor(site, x), [*map(checked, parts)])


@lowers("ops.Reshape")
def reshape(site: Site, x: Any, *, newshape: Any) -> Tensor:
    return reshaped(as_tensor(site, x), dims(newshape))


@lowers("ops.ExpandDims")
def expand_dims(site: Site, x: Any, *, axis: int | Ints) -> Tensor:
    y, axes = as_tensor(site, x), (axis,) if isinstance(axis, int) else axis
    for each in sorted(each % (y.rank + len(axes)) for each in axes):
        y = y.unsqueeze(each)
    return y


@lowers("ops.Squeeze")
def squeeze(site: Site, x: Tensor, *, axis: int | Ints | None = None) -> Tensor:
    """Without `axis`, only if no size is dynamic."""
    if axis is not None:
        return x.squeeze(*axes_of(x, axis))
    if not all(isinstance(size, int) for size in x.shape):
        raise Unsupported("without an axis its rank depends on the sizes: fix them with --input")
    return x.squeeze(*(each for each, size in enumerate(x.shape) if size == 1))


@lowers("ops.Transpose")
def transpose(site: Site, x: Any, *, axes: Ints | None = None) -> Tensor:
    y = as_tensor(site, x)
    return y.transpose(*axes or reversed(range(y.rank)))


@lowers("ops.Swapaxes")
def swap_axes(site: Site, x: Tensor, *, axis1: int, axis2: int) -> Tensor:
    swapped = {x.axis(axis1): axis2, x.axis(axis2): axis1}
    return x.transpose(*(swapped.get(axis, axis) for axis in range(x.rank)))


@lowers("ops.Moveaxis")
def move_axis(site: Site, x: Tensor, *, source: int, destination: int) -> Tensor:
    return x.move_axis(source, destination)


@lowers("ops.Concatenate")
def concatenate(site: Site, xs: Any, *, axis: int = 0) -> Tensor | Sizes:
    if any(isinstance(each, Sizes) for each in xs) and _are_sizes(xs):
        return Sizes(tuple(size for each in xs for size in dims(each)))
    return concat(promoted(site, *xs), axis)


@lowers("ops.Stack")
def stack(site: Site, x: Any, *, axis: int = 0) -> Tensor | Sizes:
    if all(isinstance(each, int | Size) for each in x):
        return Sizes(tuple(x))
    return functions.stack(promoted(site, *x), axis)


@lowers("ops.Split")
def split(site: Site, x: Tensor, *, indices_or_sections: int | Ints, axis: int = 0) -> list[Tensor]:
    size, count = x.shape[x.axis(axis)], indices_or_sections
    if isinstance(count, int):
        check_unrolled(count, "parts")
        return functions.split(
            x, axis, [site.onnx.divided(size, count, "it does not divide")] * count
        )
    before = [slice(None)] * x.axis(axis)
    return [indexed(x, [*before, slice(*pair)]) for pair in pairwise([0, *count, None])]


@lowers("ops.Unstack")
def unstack(site: Site, x: Any, *, num: int | None = None, axis: int = 0) -> list[Any]:
    if isinstance(x, Sizes):
        return [*x.sizes]
    count = site.onnx.equal(
        x.shape[x.axis(axis)], num or x.shape[axis], "num is not the axis's size"
    )
    if not isinstance(count, int):
        raise Unsupported("its axis must have a fixed size")
    check_unrolled(count, "parts")
    return [x.at(axis, index) for index in range(count)]


@lowers("ops.Tile")
def tile(site: Site, x: Any, *, repeats: Any) -> Tensor:
    y, counts = as_tensor(site, x), dims(repeats)
    y, counts = (
        y.reshape((1,) * (len(counts) - y.rank) + y.shape),
        (1,) * (y.rank - len(counts)) + counts,
    )
    shape = [size * count for size, count in zip(y.shape, counts, strict=True)]
    return site.onnx.op("Tile", y, site.onnx.sizes(counts), shape=shape)


@lowers("ops.Repeat")
def repeat(site: Site, x: Tensor, *, repeats: Any, axis: int | None = None) -> Tensor:
    """With one count for all entries."""
    (count,) = dims(repeats)
    return repeated(x.flatten() if axis is None else x, axis or 0, count)


@lowers("ops.BroadcastTo")
def broadcast_to(site: Site, x: Any, *, shape: Any) -> Tensor:
    y = as_tensor(site, x)
    return y.expand(site.onnx.same_shape(site.onnx.broadcast(y.shape, dims(shape)), dims(shape)))


@lowers("ops.Flip")
def reverse(site: Site, x: Tensor, *, axis: int | Ints | None = None) -> Tensor:
    return flip(x, axes_of(x, axis))


@lowers("ops.Roll")
def roll(site: Site, x: Tensor, *, shift: int | Ints, axis: int | Ints) -> Tensor:
    axes = (axis,) if isinstance(axis, int) else axis
    for each, step in zip(
        axes, (shift,) * len(axes) if isinstance(shift, int) else shift, strict=True
    ):
        size = x.shape[x.axis(each)]
        x = gather(x, (functions.arange(site.onnx, size) - step).combine("Mod", size), each)
    return x


@lowers("ops.Pad")
def pad(
    site: Site,
    x: Tensor,
    constant_values: float | None = None,
    *,
    pad_width: Any,
    mode: Literal["constant", "reflect", "symmetric"] = "constant",
) -> Tensor:
    pairs = [dims(each) for each in pad_width]
    before, after = zip(*(pairs * x.rank if len(pairs) == 1 else pairs), strict=True)
    if len(before) != x.rank:
        raise Misfit("it needs a pair of widths for each axis")
    if mode == "constant":
        return functions.pad(x, before, after, constant_values or 0)
    for axis, (front, back) in enumerate(zip(before, after, strict=True)):
        size = x.shape[axis]
        site.onnx.at_least(size - (mode == "reflect"), larger(front, back), "it pads too much")
        if mode == "symmetric" and (front or back):
            mirrored = flip(x, [axis])
            x = concat(
                [mirrored.narrow(axis, size - front, size), x, mirrored.narrow(axis, 0, back)], axis
            )
    return x if mode == "symmetric" else functions.pad(x, before, after, mode="reflect")


@lowers("ops.Take", "ops.TakeAlongAxis")
def take(site: Site, x: Any, indices: Any, *, axis: int | None = None) -> Tensor:
    table, places = as_tensor(site, x), as_tensor(site, indices, "int64")
    table = table.flatten() if axis is None else table
    site.onnx.used_as(places, "index", table.shape[table.axis(axis or 0)])
    return (gather if site.layer.class_name == "Take" else gather_along)(table, places, axis or 0)


@lowers("ops.Tril", "ops.Triu")
def triangle(site: Site, x: Tensor, *, k: int = 0) -> Tensor:
    rows, columns = (functions.arange(site.onnx, size) for size in x.shape[-2:])
    ahead = columns - rows.unsqueeze(1)
    return where(ahead <= k if site.layer.class_name == "Tril" else ahead >= k, x, 0)


@lowers("ops.ZerosLike", "ops.OnesLike", "ops.FullLike")
def full_like(site: Site, x: Tensor, fill_value: Any = None, *, dtype: str | None = None) -> Tensor:
    value = int(site.layer.class_name == "OnesLike") if fill_value is None else fill_value
    return as_tensor(site, value, checked_dtype(dtype or x.dtype)).expand(x.shape)


@lowers("ops.Full")
def filled(site: Site, fill_value: float, *, shape: Any, dtype: str | None = None) -> Tensor:
    return full(site.onnx, dims(shape), fill_value, checked_dtype(dtype or "float32"))


@lowers("ops.Arange")
def arange(
    site: Site, start: Any, stop: Any = None, step: Any = None, *, dtype: str | None = None
) -> Tensor:
    """For whole numbers, upwards."""
    first, last, stride = dims([0, start, step or 1] if stop is None else [start, stop, step or 1])
    site.onnx.at_least(stride, 1, "it must count upwards")
    counted = functions.arange(site.onnx, (last - first + stride - 1) // stride)
    return (counted * stride + first).cast(checked_dtype(dtype or "int32"))
