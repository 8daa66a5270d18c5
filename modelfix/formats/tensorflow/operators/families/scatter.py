"""Scattering, segments and counts. Indices may repeat in all of them."""

from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, check_unrolled, concat, gather, stack
from modelfix.export.sizes import Dim, Shape, product
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.tensorflow.operators import rows
from modelfix.formats.tensorflow.operators.registry import lowers
from modelfix.formats.tensorflow.operators.rows import Reduction, filled

Policy = Literal["", "DEFAULT", "ERROR", "IGNORE"]
_REDUCTIONS: dict[str, Reduction] = {
    **dict.fromkeys(("Add", "Sub", "Sum", "Mean", "SqrtN"), "add"),
    "Update": "none",
    "Prod": "mul",
    "Min": "min",
    "Max": "max",
}


def _kind(op: str) -> str:
    return next(kind for kind in _REDUCTIONS if kind in op)


@lowers("ScatterNd", partwise=True)
def scatter_nd(
    onnx: Builder, indices: Tensor, updates: Tensor, shape: Shape, *, bad_indices_policy: Policy
) -> Tensor:
    return _scattered(filled(updates, shape), indices, updates, "add", bad_indices_policy)


@lowers(
    *(f"TensorScatter{kind}" for kind in ("Update", "Add", "Sub")),
    "ScatterNdNonAliasingAdd",
    partwise=True,
)
@lowers("TensorScatterMin", "TensorScatterMax")
def tensor_scatter(
    onnx: Builder,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    op: str,
    bad_indices_policy: Policy,
) -> Tensor:
    updates = 0 - updates if op.endswith("Sub") else updates
    return _scattered(x, indices, updates, _REDUCTIONS[_kind(op)], bad_indices_policy)


def _scattered(x: Tensor, indices: Tensor, updates: Tensor, how: Reduction, policy: str) -> Tensor:
    indices = indices.unsqueeze(1) if indices.rank == 1 else indices
    depth = indices.shape[-1]
    if not isinstance(depth, int) or not depth:
        raise Unsupported("its indices must have a fixed number of coordinates, at least one")
    outer, inner = x.shape[:depth], x.shape[depth:]
    x.onnx.same_shape(updates.shape, (*indices.shape[:-1], *inner))
    if depth == 1:
        x.onnx.used_as(indices, "index", outer[0])
    points = indices.columns(depth)
    table, flat = x.reshape((product(outer), *inner)), rows.ravel(points, outer)
    if policy == "IGNORE":
        is_valid = rows.is_inside(points, outer)
        return rows.scatter_valid(table, flat, is_valid, updates, how).reshape(x.shape)
    return rows.scatter(table, flat, updates, how).reshape(x.shape)


@lowers(*(f"UnsortedSegment{kind}" for kind in ("Sum", "Prod", "Min", "Max")))
def unsorted_segments(onnx: Builder, x: Tensor, ids: Tensor, count: Dim, *, op: str) -> Tensor:
    onnx.same_shape(ids.shape, x.shape[: ids.rank])
    onnx.used_as(ids, "index", count)
    how = _REDUCTIONS[_kind(op)]
    empty = filled(x, (count, *x.shape[ids.rank :]), _neutral(how, x.dtype))
    return rows.scatter_valid(empty, ids, rows.is_inside([ids], (count,)), x, how)


@lowers(*(f"Segment{kind}" for kind in ("Sum", "Prod", "Min", "Max", "Mean")))
def segments(onnx: Builder, x: Tensor, ids: Tensor, *, op: str) -> Tensor:
    onnx.same_shape(ids.shape, x.shape[:1])
    return _sorted_segments(x, ids, rows.extent(ids), _kind(op))


@lowers(
    *(
        f"SparseSegment{kind}{end}"
        for kind in ("Sum", "Mean", "SqrtN")
        for end in ("", "WithNumSegments")
    ),
    ignores=("sparse_gradient",),
)
def sparse_segments(
    onnx: Builder, x: Tensor, indices: Tensor, ids: Tensor, count: Dim | None = None, *, op: str
) -> Tensor:
    onnx.same_shape(ids.shape, indices.shape)
    onnx.used_as(indices, "index", x.shape[0])
    count = rows.extent(ids) if count is None else count
    return _sorted_segments(gather(x, indices), ids, count, _kind(op))


def _neutral(how: Reduction, dtype: str) -> float:
    if how in ("min", "max"):
        return rows.extreme(dtype, "max" if how == "min" else "min")
    return int(how == "mul")


def _sorted_segments(x: Tensor, ids: Tensor, count: Dim, kind: str) -> Tensor:
    how, shape = _REDUCTIONS[kind], (count, *x.shape[1:])
    start = filled(x, shape, int(how == "mul"))
    if how in ("min", "max"):  # These start from a member, and an empty segment stays 0.
        start = rows.scatter(start, ids, x)
    total = rows.scatter(start, ids, x, how)
    if kind not in ("Mean", "SqrtN"):
        return total
    sizes = rows.counts(ids, count).maximum(1).cast(x.dtype).along(0, x.rank)
    return total / (sizes if kind == "Mean" else sizes.apply("Sqrt"))


@lowers("Bincount", "DenseBincount")
def bincount(
    onnx: Builder, x: Tensor, size: Dim, weights: Tensor, *, op: str, binary_output: bool = False
) -> Tensor:
    if x.rank < 2 or op == "Bincount":
        return _bins(x, None, 1, size, weights, binary_output).squeeze(0)
    count, _ = x.sizes(2)
    return _bins(x, arange(onnx, count).unsqueeze(1), count, size, weights, binary_output)


@lowers("RaggedBincount")
def ragged_bincount(
    onnx: Builder, splits: Tensor, x: Tensor, size: Dim, weights: Tensor, *, binary_output: bool
) -> Tensor:
    owners, _ = rows.rows_of(splits, x.count)
    return _bins(x.flatten(), owners, splits.count - 1, size, weights, binary_output)


@lowers("SparseBincount")
def sparse_bincount(
    onnx: Builder,
    indices: Tensor,
    x: Tensor,
    shape: Shape,
    size: Dim,
    weights: Tensor,
    *,
    binary_output: bool,
) -> Tensor:
    if len(shape) == 1:
        return _bins(x, None, 1, size, weights, binary_output).squeeze(0)
    return _bins(x, indices.at(1, 0), shape[0], size, weights, binary_output)


def _bins(
    x: Tensor, owners: Tensor | None, count: Dim, size: Dim, weights: Tensor, is_binary: bool
) -> Tensor:
    """Return `count` histograms of `size` bins. `owners` says which each value belongs to."""
    x.onnx.used_as(x, "index", size)
    x = x.cast("int64")
    amounts = weights.like(1) if is_binary or weights.count == 0 else weights
    flat = owners * size + x if owners else x
    empty, is_valid = filled(weights, (count * size,)), rows.is_inside([x], (size,))
    bins = rows.scatter_valid(empty, flat, is_valid, amounts, "none" if is_binary else "add")
    return bins.reshape((count, size))


@lowers("HistogramFixedWidth", decisive=1)
def histogram(onnx: Builder, x: Tensor, ends: Tensor, count: Dim, *, dtype: str) -> Tensor:
    low, high = ends.columns(2)
    step = high.cast("float64") / count - low.cast("float64") / count
    places = ((x.maximum(low) - low).cast("float64") / step).minimum(count - 1)
    return rows.counts(places.cast("int64"), count).cast(dtype)


@lowers("DynamicPartition", partwise=True)
def dynamic_partition(
    onnx: Builder, x: Tensor, partitions: Tensor, *, num_partitions: int
) -> list[Tensor]:
    check_unrolled(num_partitions, "partitions")
    onnx.same_shape(partitions.shape, x.shape[: partitions.rank])
    onnx.used_as(partitions, "index", num_partitions)
    return [rows.compress(partitions.equals(number), x)[0] for number in range(num_partitions)]


@lowers("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(onnx: Builder, indices: list[Tensor], parts: list[Tensor]) -> Tensor:
    inner = parts[0].shape[indices[0].rank :]
    places = concat([each.flatten() for each in indices], 0)
    pairs = zip(indices, parts, strict=True)
    values = concat([part.reshape((each.count, *inner)) for each, part in pairs], 0)
    return rows.scatter(filled(values, (rows.extent(places), *inner)), places, values)


@lowers("InvertPermutation")
def invert_permutation(onnx: Builder, x: Tensor) -> Tensor:
    return rows.scatter(x, x, arange(onnx, x.sizes(1)[0], x.dtype))


@lowers("UnravelIndex")
def unravel_index(onnx: Builder, indices: Tensor, shape: Shape) -> Tensor:
    if indices.rank > 1:
        raise Misfit("its indices must be a vector or a scalar")
    onnx.used_as(indices, "index", product(shape))
    return stack(rows.unravel(indices, shape), 0)
