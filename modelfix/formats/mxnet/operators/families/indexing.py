"""Looking values up by index."""

from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, full, gather, gather_along, where
from modelfix.export.sizes import Dim
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.mxnet.operators.families.reductions import at_least_1d
from modelfix.formats.mxnet.operators.registry import DType, Ints, lowers


@lowers("Embedding", ignores=("sparse_grad", "dtype", "deterministic"))
def embedding(
    onnx: Builder, indices: Tensor, table: Tensor, *, input_dim: int, output_dim: int
) -> Tensor:
    """An index out of range is clipped, as in MXNet."""
    return take(onnx, onnx.parameter(table, (input_dim, output_dim)), indices)


@lowers("take")
def take(
    onnx: Builder,
    x: Tensor,
    indices: Tensor,
    *,
    axis: int = 0,
    mode: Literal["clip", "wrap", "raise"] = "clip",
) -> Tensor:
    return gather(x, _in_range(indices, x.shape[x.axis(axis)], mode), axis)


@lowers("pick")
def pick(
    onnx: Builder,
    x: Tensor,
    indices: Tensor,
    *,
    axis: int = -1,
    keepdims: bool = False,
    mode: Literal["clip", "wrap"] = "clip",
) -> Tensor:
    axis = x.axis(axis)
    shape = x.with_size(axis, 1)
    rest = shape if indices.rank == x.rank else (*shape[:axis], *shape[axis + 1 :])
    onnx.same_shape(indices.shape, rest)
    y = gather_along(x, _in_range(indices, x.shape[axis], mode).reshape(shape), axis)
    return y if keepdims else at_least_1d(y.squeeze(axis))


@lowers("batch_take")
def batch_take(onnx: Builder, x: Tensor, indices: Tensor) -> Tensor:
    return pick(onnx, x.reshape((indices.count, x.shape[-1])), indices.flatten()).reshape(
        indices.shape
    )


@lowers("gather_nd")
def gather_nd(onnx: Builder, x: Tensor, indices: Tensor) -> Tensor:
    places = _coordinates(indices, x.shape)
    shape = (*places.shape[:-1], *x.shape[_depth(indices) :])
    return at_least_1d(onnx.op("GatherND", x, places, shape=shape))


@lowers("scatter_nd")
def scatter_nd(onnx: Builder, x: Tensor, indices: Tensor, *, shape: Ints) -> Tensor:
    """Where an index repeats, either value may be kept, as in MXNet."""
    places = _coordinates(indices, shape)
    onnx.same_shape(x.shape, (*places.shape[:-1], *shape[_depth(indices) :]))
    return onnx.op("ScatterND", full(onnx, shape, 0, x.dtype), places, x)


@lowers("one_hot")
def one_hot(
    onnx: Builder,
    indices: Tensor,
    *,
    depth: int,
    on_value: float = 1,
    off_value: float = 0,
    dtype: DType = "float32",
) -> Tensor:
    onnx.used_as(indices, "index", depth)
    hot = indices.cast("int64").unsqueeze(-1).equals(arange(onnx, depth))
    return where(hot, onnx.constant(on_value, dtype), off_value)


def _in_range(indices: Tensor, size: Dim, mode: str) -> Tensor:
    """Return the indices as int64, clipped or wrapped to lie below `size` if `mode` says so."""
    indices.onnx.used_as(indices, "index", size)
    whole = indices.cast("int64")
    if mode == "raise":
        return whole
    return whole.combine("Mod", size) if mode == "wrap" else whole.clip(0, size - 1)


def _depth(indices: Tensor) -> int:
    """Return how many coordinates each index of `gather_nd` or `scatter_nd` has."""
    depth = indices.shape[indices.axis(0)]
    if not isinstance(depth, int):
        raise Unsupported("the first size of its indices must be fixed, with --input")
    return depth


def _coordinates(indices: Tensor, shape: tuple[Dim, ...]) -> Tensor:
    """Return the indices with their coordinates along ONNX's last axis, not MXNet's first."""
    if _depth(indices) > len(shape):
        raise Misfit("the indices have more coordinates than there are axes")
    for size in shape[: _depth(indices)]:
        indices.onnx.used_as(indices, "index", size)
    return indices.cast("int64").move_axis(0, -1)
