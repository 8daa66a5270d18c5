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


@lowers("_npi_hstack", ignores=("dim",))
def stack_horizontally(onnx: Builder, *parts: Tensor) -> Tensor:
    return concat([*map(at_least_1d, parts)], int(parts[0].rank > 1))


@lowers("_npi_vstack")
def stack_vertically(onnx: Builder, *parts: Tensor) -> Tensor:
    return concat(matrices(onnx, *parts), 0)


@lowers("_npi_dstack", ignores=("dim",))
def stack_in_depth(onnx: Builder, *parts: Tensor) -> Tensor:
    return concat(volumes(onnx, *parts), 2)


@lowers("_npi_column_stack")
def stack_columns(onnx: Builder, *parts: Tensor) -> Tensor:
    return concat([x.reshape((x.count, 1)) if x.rank < 2 else x for x in parts], 1)


@lowers("_np_atleast_1d")
def vectors(onnx: Builder, *parts: Tensor) -> list[Tensor]:
    return [*map(at_least_1d, parts)]


@lowers("_np_atleast_2d")
def matrices(onnx: Builder, *parts: Tensor) -> list[Tensor]:
    return [x.reshape((1,) * (2 - x.rank) + x.shape) for x in parts]


@lowers("_np_atleast_3d")
def volumes(onnx: Builder, *parts: Tensor) -> list[Tensor]:
    return [x.unsqueeze(2) if x.rank == 2 else x for x in matrices(onnx, *parts)]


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
    size = x.shape[x.axis(axis)]
    if sections:
        functions.check_unrolled(sections, "outputs")
        onnx.at_least(size, sections, "a part would be empty")
        # Where the axis does not divide evenly, the first parts are one longer.
        sizes = [(size + sections - 1 - part) // sections for part in range(sections)]
        return _parts(x, axis, sizes, squeeze_axis)
    edges: list[Dim] = [*indices, size]
    for start, stop in pairwise(edges):
        onnx.at_least(stop - start, 1, "a part would be empty")
    sizes = [stop - start for start, stop in pairwise(edges)]
    return _parts(x.narrow(axis, edges[0], edges[-1]), axis, sizes, squeeze_axis)


def _register_split(op: str, own_axis: int) -> None:
    @lowers(op, ignores=("axis",))
    def along_one_axis(
        onnx: Builder, x: Tensor, *, indices: Ints, squeeze_axis: bool = False, sections: int = 0
    ) -> list[Tensor]:
        axis = 0 if x.rank == own_axis == 1 else own_axis
        return split_v2(
            onnx, x, indices=indices, axis=axis, squeeze_axis=squeeze_axis, sections=sections
        )


_register_split("_npi_hsplit", 1)
_register_split("_npi_dsplit", 2)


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
