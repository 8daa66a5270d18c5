"""Sampling between pixels: spatial transformers and deformable convolution."""

import math
from typing import Literal

import numpy as np

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, check_unrolled, full, gather, matmul, stack
from modelfix.export.sizes import Dim
from modelfix.export.tensor import Tensor
from modelfix.formats.mxnet.operators.families.convolution import Window, checked_bias
from modelfix.formats.mxnet.operators.registry import Ints, lowers


def sample(images: Tensor, image: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Return `images` (count, height, width, channels) interpolated bilinearly at `y` and `x`.

    `image` is the index of the image to read. It and the coordinates broadcast, and the result has
    the channels as one more axis. Pixels outside an image count as 0.
    """
    count, height, width, channels = images.shape
    pixels = images.reshape((count * height * width, channels))

    def neighbours(place: Tensor, size: Dim) -> list[tuple[Tensor, Tensor]]:
        """Return the index and the weight of the pixel on either side of a coordinate."""
        below = place.apply("Floor")
        shares = ((below, 1 - (place - below)), (below + 1, place - below))
        return [
            (at.clip(0, size - 1).cast("int64"), share * ((at >= 0) & (at < size)).cast(at.dtype))
            for at, share in shares
        ]

    rows, columns = neighbours(y, height), neighbours(x, width)
    first, second, third, fourth = (
        gather(pixels, (image * height + row) * width + column) * (down * across).unsqueeze(-1)
        for row, down in rows
        for column, across in columns
    )
    return first + second + third + fourth


@lowers("BilinearSampler")
def bilinear_sampler(onnx: Builder, images: Tensor, grid: Tensor) -> Tensor:
    batch, _, height, width = images.sizes(4)
    onnx.same_shape(grid.sizes(4)[:2], (batch, 2))
    x, y = ((grid.at(1, axis) + 1) * (size - 1) / 2 for axis, size in enumerate((width, height)))
    return sample(images.move_axis(1, 3), arange(onnx, batch).along(0, 3), y, x).move_axis(3, 1)


@lowers("GridGenerator")
def grid_generator(
    onnx: Builder,
    x: Tensor,
    *,
    transform_type: Literal["affine", "warp"],
    target_shape: Ints = (0, 0),
) -> Tensor:
    if transform_type == "warp":
        onnx.equal(x.sizes(4)[1], 2, "a flow has 2 channels")
        moved = (
            (x.at(1, part) + arange(onnx, x.shape[axis], x.dtype).along(axis - 1, 3))
            / (x.like(x.shape[axis] - 1) / 2)
            for part, axis in enumerate((3, 2))
        )
        return stack(moved, 1) - 1
    onnx.equal(x.sizes(2)[1], 6, "an affine transform has 6 numbers")
    height, width = target_shape
    down, across = (
        (arange(onnx, size, "float64") * (2 / max(size - 1, 1)) - 1).cast(x.dtype).along(axis, 2)
        for axis, size in enumerate(target_shape)
    )
    planes = across, down, full(onnx, (1, 1), 1, x.dtype)
    points = stack((plane.expand(target_shape) for plane in planes), 0).flatten(1)
    return matmul(x.reshape((x.shape[0], 2, 3)), points).reshape((x.shape[0], 2, height, width))


@lowers("SpatialTransformer")
def spatial_transformer(
    onnx: Builder,
    images: Tensor,
    transforms: Tensor,
    *,
    target_shape: Ints,
    transform_type: Literal["affine"],
    sampler_type: Literal["bilinear"],
) -> Tensor:
    grid = grid_generator(onnx, transforms, transform_type="affine", target_shape=target_shape)
    return bilinear_sampler(onnx, images, grid)


def _register_deformable(op: str, modulated: bool) -> None:
    @lowers(op, ignores=("im2col_step",))
    def deformable(
        onnx: Builder,
        x: Tensor,
        offset: Tensor,
        *rest: Tensor,
        kernel: Ints,
        num_filter: int,
        stride: Ints = (),
        dilate: Ints = (),
        pad: Ints = (),
        num_group: int = 1,
        num_deformable_group: int = 1,
        no_bias: bool = False,
        layout: Literal["NCHW"] | None = None,
    ) -> Tensor:
        """Two spatial axes only."""
        mask = rest[0] if modulated else None
        weight, *bias = rest[1:] if modulated else rest
        window = Window.of(kernel, stride, dilate, pad)
        patches = _patches(x, offset, mask, window, num_deformable_group)
        batch, channels, taps, rows, columns = patches.shape
        depth = onnx.divided(channels, num_group, "its channels do not divide into the groups")
        weight = onnx.parameter(weight, (num_filter, depth, *kernel))
        y = matmul(
            weight.reshape((num_group, num_filter // num_group, depth * taps)),
            patches.reshape((batch, num_group, depth * taps, rows * columns)),
        ).reshape((batch, num_filter, rows, columns))
        for vector in checked_bias(bias[0] if bias else None, no_bias, num_filter):
            y += vector.along(1, 4)
        return y


_register_deformable("_contrib_DeformableConvolution", modulated=False)
_register_deformable("_contrib_ModulatedDeformableConvolution", modulated=True)


def _patches(x: Tensor, offset: Tensor, mask: Tensor | None, window: Window, groups: int) -> Tensor:
    """Return the input value under each tap (position) of the kernel, after the offsets.

    The result has the shape (batch, channels, taps, rows, columns).
    """
    onnx, (batch, channels, height, width) = x.onnx, x.sizes(4)
    places, taps = window.places(onnx, (height, width)), math.prod(window.kernel)
    check_unrolled(taps, "taps")
    depth = onnx.divided(channels, groups, "its channels do not divide into the offsets' groups")
    onnx.same_shape(offset.shape, (batch, groups * taps * 2, *places))
    offset = offset.reshape((batch * groups, taps, 2, *places))
    coordinates = []
    for axis, tap in enumerate(np.indices(window.kernel)):
        shift = offset.at(2, axis)
        start = arange(onnx, places[axis], x.dtype).along(axis + 1, 3) * window.stride[axis]
        within = onnx.constant(tap.ravel() * window.dilate[axis] - window.pad[axis], x.dtype)
        coordinates.append(shift + (start + within.along(0, 3)))
    y, across = coordinates
    if mask:
        onnx.same_shape(mask.shape, (batch, groups * taps, *places))
        share = mask.reshape(y.shape)
    else:
        # Without a mask, MXNet reads 0 outside the image, but repeats the last row and column for
        # coordinates that lie less than one pixel beyond them.
        share = ((y >= 0) & (y < height) & (across >= 0) & (across < width)).cast(x.dtype)
        y, across = y.minimum(height - 1), across.minimum(width - 1)
    images = x.reshape((batch * groups, depth, height, width)).move_axis(1, 3)
    values = sample(images, arange(onnx, batch * groups).along(0, 4), y, across)
    return (values * share.unsqueeze(-1)).move_axis(4, 1).reshape((batch, channels, taps, *places))
