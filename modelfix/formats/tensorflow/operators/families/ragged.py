"""Operators on ragged tensors, which are given as their values and how those split into rows."""

from collections.abc import Sequence

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, gather, stack
from modelfix.export.sizes import Dim, is_never_negative, larger, product
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.tensorflow.operators import rows
from modelfix.formats.tensorflow.operators.registry import lowers
from modelfix.formats.tensorflow.operators.values import from_dims

# For each value of one ragged axis: its row, and its position in that row.
Level = tuple[Tensor, Tensor]


@lowers("RaggedRange")
def ragged_range(
    onnx: Builder, starts: Tensor, limits: Tensor, deltas: Tensor, *, Tsplits: str
) -> list[Tensor]:
    steps = (limits - starts).cast("float64") if not starts.is_float else limits - starts
    lengths = (steps / deltas.cast(steps.dtype)).apply("Ceil").maximum(0).cast("int64").flatten()
    splits = rows.splits_of(lengths)
    row, position = rows.rows_of(splits)
    start, delta = (gather(each.expand(lengths.shape), row) for each in (starts, deltas))
    return [splits.cast(Tsplits), start + position.cast(starts.dtype) * delta]


@lowers("RaggedGather", ignores=("OUTPUT_RAGGED_RANK",))
def ragged_gather(
    onnx: Builder, nested_splits: list[Tensor], values: Tensor, indices: Tensor
) -> list[Tensor]:
    onnx.used_as(indices, "index", nested_splits[0].count - 1)
    # The inner axes of the indices become rows of one length.
    results = [
        rows.splits_of(onnx.scalar(size, "int64").expand((product(indices.shape[:axis]),)))
        for axis, size in enumerate(indices.shape)
        if axis
    ]
    chosen = indices.flatten()
    for splits in nested_splits:
        results.append(rows.splits_of(gather(rows.lengths_of(splits), chosen)))
        row, position = rows.rows_of(results[-1])
        chosen = gather(gather(splits.cast("int64"), chosen), row) + position
    return [*(each.cast(nested_splits[0].dtype) for each in results), gather(values, chosen)]


def _coordinates(levels: Sequence[Level]) -> list[Tensor]:
    """Return the coordinates of each value, on the first axis and on each ragged one."""
    found = [*levels[0]]
    for row, position in levels[1:]:
        found = [*(gather(each, row) for each in found), position]
    return found


def _levels(nested_splits: Sequence[Tensor], values: Tensor) -> list[Level]:
    totals = [*(each.count - 1 for each in nested_splits[1:]), values.shape[0]]
    return [*map(rows.rows_of, nested_splits, totals)]


@lowers("RaggedTensorToSparse")
def ragged_to_sparse(onnx: Builder, nested_splits: list[Tensor], values: Tensor) -> list[Tensor]:
    levels, inner = _levels(nested_splits, values), values.shape[1:]
    shape = [nested_splits[0].count - 1, *(rows.extent(position) for _, position in levels), *inner]
    value, *within = rows.unravel(arange(onnx, values.count), values.shape)
    points = [*(gather(each, value) for each in _coordinates(levels)), *within]
    return [stack(points, 1), values.flatten(), from_dims(onnx, shape)]


@lowers("RaggedTensorToTensor")
def ragged_to_tensor(
    onnx: Builder,
    shape: Tensor,
    values: Tensor,
    default: Tensor,
    partitions: list[Tensor],
    *,
    row_partition_types: tuple[str, ...],
) -> Tensor:
    """Its rows are given by their splits, or by their number and each value's row."""
    first, *others = row_partition_types
    if {first, *others} == {"ROW_SPLITS"}:
        count, levels = partitions[0].count - 1, _levels(partitions, values)
    elif first == "FIRST_DIM_SIZE" and set(others) == {"VALUE_ROWIDS"}:
        count, ids = onnx.size_from(partitions[0]), [each.cast("int64") for each in partitions[1:]]
        row_counts = [count, *(each.count for each in ids[:-1])]
        levels = [*zip(ids, map(rows.positions_of, ids, row_counts), strict=True)]
    else:
        raise Unsupported(f"row_partition_types={list(row_partition_types)} is not supported")
    sizes = [count, *(rows.extent(position) for _, position in levels), *values.shape[1:]]
    if shape.rank:
        sizes = [*map(_stated_or, rows.signed_sizes(shape), sizes)]
    outer, inner = tuple(sizes[: len(levels) + 1]), values.shape[1:]
    onnx.same_shape(tuple(sizes[len(outer) :]), inner)
    points, table = _coordinates(levels), default.expand((product(outer), *inner))
    is_valid = rows.is_inside(points, outer)
    return rows.scatter_valid(table, rows.ravel(points, outer), is_valid, values).reshape(
        outer + inner
    )


def _stated_or(stated: Dim, needed: Dim) -> Dim:
    """Return a stated size, or `needed` if that is -1."""
    if is_never_negative(stated):
        return stated
    is_open = larger(stated * -1, 0)
    return stated + is_open * (needed + 1)
