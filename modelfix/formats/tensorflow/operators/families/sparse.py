"""Operators on sparse tensors, which are given as their indices, their values and their shape."""

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, concat, gather, reduce, stack, where
from modelfix.export.sizes import Shape, larger, product, smaller
from modelfix.export.tensor import Misfit, Tensor
from modelfix.formats.tensorflow.operators import rows
from modelfix.formats.tensorflow.operators.families.ranking import distinct
from modelfix.formats.tensorflow.operators.registry import Ints, lowers
from modelfix.formats.tensorflow.operators.rows import filled
from modelfix.formats.tensorflow.operators.values import dims, entries, from_dims


def _flat(indices: Tensor, shape: Shape) -> Tensor:
    if not shape:
        return filled(indices, indices.shape[:1])
    return rows.ravel(indices.columns(len(shape)), shape)


@lowers("SparseToDense", ignores=("validate_indices",))
def sparse_to_dense(
    onnx: Builder, indices: Tensor, shape: Shape, values: Tensor, default: Tensor
) -> Tensor:
    points = indices if indices.rank == 2 else indices.reshape((indices.count, 1))
    dense = default.expand((product(shape),))
    return rows.scatter(dense, _flat(points, shape), values).reshape(shape)


@lowers("SparseTensorDenseAdd")
def add_to_dense(
    onnx: Builder, indices: Tensor, values: Tensor, shape: Shape, dense: Tensor
) -> Tensor:
    shape = onnx.same_shape(shape, dense.shape)
    return rows.scatter(dense.flatten(), _flat(indices, shape), values, "add").reshape(shape)


@lowers("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv")
def combine_with_dense(
    onnx: Builder, indices: Tensor, values: Tensor, shape: Shape, dense: Tensor, *, op: str
) -> Tensor:
    if dense.rank:
        # The remainder is 0 on an axis that broadcasts.
        points = indices.narrow(1, len(shape) - dense.rank, len(shape))
        flat = _flat(points.combine("Mod", onnx.sizes(dense.shape)), dense.shape)
        dense = gather(dense.flatten(), flat)
    return onnx.op(op[-3:], values, dense)


@lowers("SparseTensorDenseMatMul")
def times_dense(
    onnx: Builder,
    indices: Tensor,
    values: Tensor,
    shape: Shape,
    dense: Tensor,
    *,
    adjoint_a: bool,
    adjoint_b: bool,
) -> Tensor:
    step = -1 if adjoint_a else 1
    (row, column), (height, width) = indices.columns(2)[::step], shape[::step]
    dense = dense.transpose(1, 0) if adjoint_b else dense
    onnx.equal(width, dense.sizes(2)[0], "the sizes to be summed over differ")
    terms = gather(dense, column) * values.reshape((column.count, 1))
    return rows.scatter(filled(dense, (height, dense.shape[1])), row, terms, "add")


@lowers(*(f"SparseReduce{kind}{end}" for kind in ("Sum", "Max") for end in ("", "Sparse")))
def sparse_reduce(
    onnx: Builder,
    indices: Tensor,
    values: Tensor,
    shape: Shape,
    axes: Ints,
    *,
    op: str,
    keep_dims: bool,
) -> Tensor | list[Tensor]:
    gone = {range(len(shape))[axis] for axis in axes}
    kept = [axis for axis in range(len(shape)) if axis not in gone]
    sizes = tuple(shape[axis] for axis in kept)
    flat = _flat(gather(indices, onnx.sizes(kept), 1), sizes)
    result = tuple(1 if a in gone else n for a, n in enumerate(shape) if keep_dims or a in kept)

    def reduced(places: Tensor, empty: Tensor) -> Tensor:
        if "Sum" in op:
            return rows.scatter(empty, places, values, "add")
        return rows.scatter(rows.scatter(empty, places, values), places, values, "max")

    if not op.endswith("Sparse"):
        return reduced(flat, filled(values, (product(sizes),))).reshape(result)
    present, places, _ = distinct(flat, is_sorted=True)
    points = stack(rows.unravel(present, result), 1) if result else filled(flat, (present.count, 0))
    return [points, reduced(places, filled(values, present.shape)), from_dims(onnx, result)]


@lowers("SparseSoftmax")
def sparse_softmax(onnx: Builder, indices: Tensor, values: Tensor, shape: Shape) -> Tensor:
    groups, group, _ = distinct(_flat(indices.narrow(1, 0, len(shape) - 1), shape[:-1]))
    # TensorFlow gives the results in the order of the sorted indices.
    order = rows.sorting_order(_flat(indices, shape))
    group, values = gather(group, order), gather(values, order)
    lowest = filled(values, groups.shape, float("-inf"))
    powers = (values - gather(rows.scatter(lowest, group, values, "max"), group)).apply("Exp")
    return powers / gather(rows.scatter(filled(values, groups.shape), group, powers, "add"), group)


@lowers("SparseReorder")
def sparse_reorder(onnx: Builder, indices: Tensor, values: Tensor, shape: Shape) -> list[Tensor]:
    order = rows.sorting_order(_flat(indices, shape))
    return [gather(indices, order), gather(values, order)]


@lowers("SparseReshape")
def sparse_reshape(onnx: Builder, indices: Tensor, shape: Shape, wanted: Tensor) -> list[Tensor]:
    if None in (sizes := entries(wanted)):
        rest = reduce("Prod", wanted, [0]).apply("Abs").maximum(1)
        new = dims(where(wanted < 0, wanted.like(product(shape)) / rest, wanted))
    else:
        stated = product(size for size in sizes if size is not None and size != -1)
        new = tuple(product(shape) // stated if n is None or n == -1 else n for n in sizes)
    return [stack(rows.unravel(_flat(indices, shape), new), 1), from_dims(onnx, new)]


@lowers("SparseSlice")
def sparse_slice(
    onnx: Builder, indices: Tensor, values: Tensor, shape: Shape, start: Shape, size: Shape
) -> list[Tensor]:
    new = tuple(larger(smaller(n - a, b), 0) for n, a, b in zip(shape, start, size, strict=True))
    moved = indices - onnx.sizes(start)
    is_kept = rows.is_inside(moved.columns(len(shape)), new)
    return [*rows.compress(is_kept, moved, values), from_dims(onnx, new)]


@lowers("SparseConcat")
def sparse_concat(
    onnx: Builder,
    indices: list[Tensor],
    values: list[Tensor],
    shapes: list[Tensor],
    *,
    concat_dim: int,
) -> list[Tensor]:
    sizes = [dims(each) for each in shapes]
    axis, shifted = range(len(sizes[0]))[concat_dim], []
    offset = [0 * size for size in sizes[0]]
    for points, own in zip(indices, sizes, strict=True):
        shifted.append(points + onnx.sizes(offset))
        offset[axis] += own[axis]
    shape = (*sizes[0][:axis], offset[axis], *sizes[0][axis + 1 :])
    joined = sparse_reorder(onnx, concat(shifted, 0), concat(values, 0), shape)
    return [*joined, from_dims(onnx, shape)]


@lowers("SparseAdd")
def sparse_add(
    onnx: Builder,
    a_indices: Tensor,
    a_values: Tensor,
    a_shape: Shape,
    b_indices: Tensor,
    b_values: Tensor,
    b_shape: Shape,
    threshold: Tensor,
) -> list[Tensor]:
    shape = onnx.same_shape(a_shape, b_shape)
    flat = _flat(concat([a_indices, b_indices], 0), shape)
    present, places, repeats = distinct(flat, is_sorted=True)
    terms = concat([a_values, b_values], 0)
    sums = rows.scatter(filled(terms, present.shape), places, terms, "add")
    # The threshold applies only where both have an entry.
    present, sums = rows.compress((repeats < 2) | (sums.apply("Abs") >= threshold), present, sums)
    return [stack(rows.unravel(present, shape), 1), sums, from_dims(onnx, shape)]


@lowers("SparseFillEmptyRows")
def fill_empty_rows(
    onnx: Builder, indices: Tensor, values: Tensor, shape: Shape, default: Tensor
) -> list[Tensor]:
    if not shape:
        raise Misfit("it needs at least one axis")
    is_empty = rows.counts(indices.at(1, 0), shape[0]).equals(0)
    (added,) = rows.compress(is_empty, arange(onnx, shape[0]))
    starts = added.unsqueeze(1) * onnx.sizes([1, *[0] * (len(shape) - 1)])
    points = concat([indices, starts], 0)
    order = rows.sorting_order(points.at(1, 0))
    moved_to = rows.scatter(order, order, arange(onnx, order.count)).narrow(0, 0, indices.shape[0])
    values = gather(concat([values, default.expand(added.shape)], 0), order)
    return [gather(points, order), values, is_empty, moved_to]
