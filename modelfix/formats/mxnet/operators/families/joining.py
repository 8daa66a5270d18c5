"""Joining, splitting and repeating."""

from itertools import pairwise

from modelfix.export import functions
from modelfix.export.builder import Builder
from modelfix.export.functions import concat, split
from modelfix.export.sizes import Dim
from modelfix.export.tensor import Tensor
from modelfix.formats.mxnet.operators.families.reductions import at_least_1d
from modelfix.formats.mxnet.operators.registry import Ints, lowers


@lowers("Concat", "_rnn_param_concat")
def concatenate(onnx: Builder, *parts: Tensor, dim: int = 1) -> Tensor:
    return concat(parts, dim)


@lowers("_npi_concatenate")
def numpy_concatenate(onnx: Builder, *parts: Tensor, axis: int | None = 0) -> Tensor:
    return concat([part.flatten() for part in parts], 0) if axis is None else concat(parts, axis)


@lowers("stack", "_npi_stack")
def stack(onnx: Builder, *parts: Tensor, axis: int = 0) -> Tensor:
    return functions.stack(parts, axis)


@lowers("SliceChannel")
def slice_channel(
    onnx: Builder, x: Tensor, *, num_outputs: int, axis: int = 1, squeeze_axis: bool = False
) -> list[Tensor]:
    functions.check_unrolled(num_outputs, "outputs")
    size = x.shape[x.axis(axis)]
    if squeeze_axis:
        size = onnx.equal(size, num_outputs, f"axis {axis} must have size {num_outputs}")
    each = onnx.divided(size, num_outputs, f"axis {axis} does not split into {num_outputs}")
    return _parts(x, axis, [each] * num_outputs, squeeze_axis)


@lowers("_split_v2")
def split_v2(
    onnx: Builder,
    x: Tensor,
    *,
    indices: Ints,
    axis: int = 1,
    squeeze_axis: bool = False,
    sections: int = 0,
) -> list[Tensor]:
    """With `sections`, the axis must divide evenly."""
    if sections:
        return slice_channel(onnx, x, num_outputs=sections, axis=axis, squeeze_axis=squeeze_axis)
    edges: list[Dim] = [*indices, x.shape[x.axis(axis)]]
    for start, stop in pairwise(edges):
        onnx.at_least(stop - start, 1, "a part would be empty")
    sizes = [stop - start for start, stop in pairwise(edges)]
    return _parts(x.narrow(axis, edges[0], edges[-1]), axis, sizes, squeeze_axis)


@lowers("tile")
def tile(onnx: Builder, x: Tensor, *, reps: Ints) -> Tensor:
    x = x.reshape((1,) * (len(reps) - x.rank) + x.shape)
    reps = (1,) * (x.rank - len(reps)) + reps
    shape = [size * times for size, times in zip(x.shape, reps, strict=True)]
    return onnx.op("Tile", x, onnx.sizes(reps), shape=shape)


@lowers("repeat")
def repeat(onnx: Builder, x: Tensor, *, repeats: int, axis: int | None = None) -> Tensor:
    x, axis = (x.flatten(), 0) if axis is None else (x, x.axis(axis))
    spread = x.unsqueeze(axis + 1)
    repeated = spread.expand(spread.with_size(axis + 1, repeats))
    return repeated.reshape(x.with_size(axis, x.shape[axis] * repeats))


def _parts(x: Tensor, axis: int, sizes: list[Dim], squeezed: bool) -> list[Tensor]:
    parts = split(x, axis, sizes)
    return [at_least_1d(part.squeeze(axis)) for part in parts] if squeezed else parts
