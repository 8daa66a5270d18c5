"""Operators that take indices, or give them."""

from modelfix.export import functions
from modelfix.export.builder import Builder
from modelfix.export.functions import arange, where
from modelfix.export.sizes import Dim
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.tensorflow.operators.registry import lowers


@lowers("Gather", "GatherV2", ignores=("validate_indices",), partwise=True)
def gather(
    onnx: Builder, x: Tensor, indices: Tensor, axis: int = 0, *, batch_dims: int = 0
) -> Tensor:
    shared = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    axis = x.axis(axis)
    onnx.used_as(indices, "index", x.shape[axis])
    if not shared:
        return functions.gather(
            x, indices.cast("int64") if "int16" in indices.dtype else indices, axis
        )
    if not 0 < shared <= min(axis, indices.rank):
        raise Misfit("batch_dims does not fit")
    batch = onnx.same_shape(x.shape[:shared], indices.shape[:shared])
    # GatherND picks along the first axis after the batch, so the picked axes are moved afterwards.
    moved, picked = x.move_axis(axis, shared), indices.rank - shared
    shape = (*batch, *indices.shape[shared:], *moved.shape[shared + 1 :])
    places = indices.cast("int64").unsqueeze(-1)
    y = onnx.op("GatherND", moved, places, shape=shape, batch_dims=shared)
    between = range(indices.rank, axis + picked)
    order = [*range(shared), *between, *range(shared, indices.rank), *range(axis + picked, y.rank)]
    return y.transpose(*order)


@lowers("GatherNd", ignores=("bad_indices_policy",), partwise=True)
def gather_nd(onnx: Builder, x: Tensor, indices: Tensor) -> Tensor:
    """An index out of range is an error, whatever `bad_indices_policy` says."""
    depth = indices.shape[indices.axis(-1)]
    if not isinstance(depth, int):
        raise Unsupported("the length of its indices is known only at run time")
    if depth > x.rank:
        raise Misfit("the indices have too many axes")
    for size in x.shape[:depth]:
        onnx.used_as(indices, "index", size)
    shape = (*indices.shape[:-1], *x.shape[depth:])
    return onnx.op("GatherND", x, indices.cast("int64"), shape=shape) if depth else x.expand(shape)


@lowers("OneHot", partwise=True)
def one_hot(
    onnx: Builder, indices: Tensor, depth: Dim, on: Tensor, off: Tensor, *, axis: int
) -> Tensor:
    # ONNX's OneHot would count a negative index from the end. Here it marks an unknown word.
    onnx.used_as(indices, "index", depth)
    column = indices.cast("int64").unsqueeze(axis)
    return where(column.equals(arange(onnx, depth).along(column.axis(axis), column.rank)), on, off)


@lowers("Where")
def true_places(onnx: Builder, x: Tensor) -> Tensor:
    shape = (x.rank, onnx.measured())
    return x.cast("bool").apply("NonZero", shape=shape, dtype="int64").transpose(1, 0)
