"""What the sparse, ragged, segment and text operators share: selecting, counting and scattering.

These work on lists whose length depends on the data, and may be zero.
"""

from collections.abc import Sequence
from functools import reduce as fold
from typing import Any, Literal

import numpy as np

from modelfix.export.functions import arange, concat, gather, reduce, stack, top, where
from modelfix.export.sizes import Dim, Shape, larger, product
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators.values import entries, from_dims

Reduction = Literal["none", "add", "mul", "min", "max"]


def filled(model: Tensor, shape: Sequence[Dim], value: float | bytes = 0) -> Tensor:
    """Return a tensor of `shape` and of the model's type, full of `value`. A text's 0 is empty."""
    return model.onnx.constant(value or b"" if model.dtype == "str" else value, model.dtype).expand(
        shape
    )


def extreme(dtype: str, end: str) -> float:
    """Return the "min" or "max" finite value of a type."""
    limits = np.finfo(dtype) if dtype.startswith("float") else np.iinfo(dtype)
    value: float = getattr(limits, end)
    return value


def signed_sizes(x: Tensor) -> list[Dim]:
    """Return the elements of a small integer tensor as sizes, which may be negative."""

    def measured(place: int) -> Dim:
        value = x.flatten().narrow(0, place, place + 1)
        return x.onnx.size_from(value.maximum(0)) - x.onnx.size_from((-value).maximum(0))

    return [measured(place) if size is None else size for place, size in enumerate(entries(x))]


def compress(keep: Tensor, *tensors: Tensor) -> list[Tensor]:
    """Return the entries of each tensor that `keep` marks. Its axes, which lead, become one."""
    onnx, count, marks = keep.onnx, keep.onnx.measured(), keep.flatten()
    results = []
    for x in tensors:
        inner = x.shape[keep.rank :]
        rows = x.expand((*keep.shape, *inner)).reshape((keep.count, *inner))
        results.append(onnx.op("Compress", rows, marks, shape=(count, *inner), axis=0))
    return results


def cumsum(x: Tensor, axis: int = 0, exclusive: bool = False) -> Tensor:
    """Return the running sum of an int64 tensor, or the running count of a boolean one."""
    return x.onnx.op(
        "CumSum", x.cast("int64"), x.onnx.scalar(axis, "int64"), exclusive=int(exclusive)
    )


def scatter(target: Tensor, rows: Tensor, updates: Tensor, how: Reduction = "none") -> Tensor:
    """Return `target` with each of `updates` put into, or combined with, one of its rows.

    Rows may repeat, and are applied in order. onnxruntime's ScatterND races on those.
    """
    onnx, shape = target.onnx, (rows.count, *target.shape[1:])
    if how != "none":
        onnx.needs_opset(16 if how in ("add", "mul") else 18, f"scattering with {how}")
        if target.dtype == "float16":
            wide = scatter(target.cast("float32"), rows, updates.cast("float32"), how)
            return wide.cast("float16")
    places = rows.cast("int64").flatten().along(0, target.rank).expand(shape)
    updates = updates.reshape(shape) if updates.rank else updates.expand(shape)
    attributes: dict[str, Any] = {} if how == "none" else {"reduction": how}
    return onnx.op("ScatterElements", target, places, updates, **attributes)


def scatter_valid(
    target: Tensor, rows: Tensor, is_valid: Tensor, updates: Tensor, how: Reduction = "none"
) -> Tensor:
    """Return what `scatter` would, without the updates that are not valid."""
    count = target.shape[0]
    spare = concat([target, filled(target, (1, *target.shape[1:]))], 0)
    return scatter(spare, where(is_valid, rows.cast("int64"), count), updates, how).narrow(
        0, 0, count
    )


def counts(rows: Tensor, row_count: Dim) -> Tensor:
    """Return how often each row occurs."""
    ones = rows.onnx.constant(1, "int64")
    return scatter(filled(ones, (row_count,)), rows, ones, "add")


def splits_of(lengths: Tensor) -> Tensor:
    """Return where each row starts, and then where the last ends."""
    return concat([lengths.onnx.sizes([0]), cumsum(lengths)], 0)


def lengths_of(splits: Tensor) -> Tensor:
    """Return the length of each row, from where the rows start and end."""
    splits, count = splits.cast("int64"), splits.count
    return splits.narrow(0, 1, count) - splits.narrow(0, 0, count - 1)


def rows_of(splits: Tensor, total: Dim | None = None) -> tuple[Tensor, Tensor]:
    """Return for each of `total` values its row, and its position in that row."""
    onnx, splits, count = splits.onnx, splits.cast("int64"), splits.count
    if total is None:
        total = onnx.size_from(splits.narrow(0, count - 1, count))
    rows = cumsum(counts(splits.narrow(0, 1, count), total + 1)).narrow(0, 0, total)
    return rows, arange(onnx, total) - gather(splits, rows)


def positions_of(rows: Tensor, row_count: Dim) -> Tensor:
    """Return each value's position in its row. The rows must be sorted."""
    return arange(rows.onnx, rows.count) - gather(splits_of(counts(rows, row_count)), rows)


def extent(indices: Tensor) -> Dim:
    """Return the least size of an axis that holds all these indices."""
    padded = concat([indices.cast("int64").flatten() + 1, indices.onnx.sizes([0])], 0)
    return indices.onnx.size_from(reduce("Max", padded, [0]))


def sparse_rows(rows: Tensor, values: Tensor, row_count: Dim) -> list[Tensor]:
    """Return the indices, values and shape of the sparse matrix with these sorted rows."""
    positions = positions_of(rows, row_count)
    shape = from_dims(rows.onnx, [row_count, extent(positions)])
    return [stack([rows, positions], 1), values, shape]


def ravel(coordinates: Sequence[Tensor], shape: Shape) -> Tensor:
    """Return the flat index of each point."""
    first, *rest = (each.cast("int64") for each in coordinates)
    steps = zip(rest, shape[1:], strict=True)
    return fold(lambda flat, step: flat * step[1] + step[0], steps, first)


def unravel(flat: Tensor, shape: Shape) -> list[Tensor]:
    """Return the coordinates of each flat index."""
    shape = tuple(larger(size, 1) for size in shape)  # Even for no index, 0 is no divisor.
    return [
        (flat / product(shape[axis + 1 :])).combine("Mod", size) for axis, size in enumerate(shape)
    ]


def is_inside(coordinates: Sequence[Tensor], shape: Shape) -> Tensor:
    """Return whether each point lies in a tensor of this shape."""
    tests = ((at >= 0) & (at < size) for at, size in zip(coordinates, shape, strict=True))
    return fold(Tensor.__and__, tests)


def sorting_order(keys: Tensor) -> Tensor:
    """Return the indices of a stable, ascending sort of a vector."""
    return top(keys, keys.count, largest=False)[1]
