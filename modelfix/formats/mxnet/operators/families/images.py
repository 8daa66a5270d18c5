"""Resizing, and the preprocessing that is sometimes exported with a network."""

from fractions import Fraction
from functools import reduce
from typing import Literal

import numpy as np

from modelfix.export.builder import Builder
from modelfix.export.functions import concat, flip
from modelfix.export.sizes import Dim, Shape
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.mxnet.operators.families.convolution import deconvolution
from modelfix.formats.mxnet.operators.families.slicing import window
from modelfix.formats.mxnet.operators.registry import Floats, Ints, lowers

# MXNet keeps a resized height or width in 16 bits.
LARGEST_SIDE = 2**15


@lowers("UpSampling")
def upsampling(
    onnx: Builder,
    *inputs: Tensor,
    scale: int,
    sample_type: Literal["nearest", "bilinear"],
    num_filter: int = 0,
    multi_input_mode: Literal["concat", "sum"] = "concat",
) -> Tensor:
    if sample_type == "bilinear":
        x, weight = inputs
        kernel, stride, pad = ((size, size) for size in (2 * scale - scale % 2, scale, scale // 2))
        return deconvolution(
            onnx,
            x,
            weight,
            kernel=kernel,
            stride=stride,
            pad=pad,
            num_filter=num_filter,
            num_group=num_filter,
        )
    height, width = (size * scale for size in inputs[0].sizes(4)[2:])
    enlarged = []
    for x in inputs:
        factor = onnx.divided(height, x.sizes(4)[2], "their heights are no multiples of each other")
        onnx.equal(x.shape[3] * factor, width, "their proportions differ")
        factors = onnx.sizes([1, 1, factor, factor]).cast("float32")
        enlarged.append(
            onnx.op(
                "Resize",
                *(x, None, factors),
                shape=(*x.shape[:2], height, width),
                mode="nearest",
                coordinate_transformation_mode="asymmetric",
                nearest_mode="floor",
            )
        )
    return concat(enlarged, 1) if multi_input_mode == "concat" else reduce(Tensor.__add__, enlarged)


@lowers("_contrib_BilinearResize2D")
def bilinear_resize(
    onnx: Builder,
    x: Tensor,
    like: Tensor | None = None,
    *,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: Literal[
        "size", "odd_scale", "like", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"
    ] = "size",
    align_corners: bool = True,
) -> Tensor:
    old, scales = x.sizes(4)[2:], (scale_height, scale_width)
    if (mode == "like") != (like is not None):
        raise Unsupported("only mode=like takes a second input, and it must")
    new: Shape = like.sizes(4)[2:] if like else (height, width)
    if mode == "odd_scale":
        new = tuple(_scaled(n - n % 2, by) + n % 2 for n, by in zip(old, scales, strict=True))
    elif mode.startswith("to_"):
        step = 1 if mode.endswith("up") else -1
        parity = 1 if "odd" in mode else 0
        # A size of the wrong parity moves by one step. It may be symbolic, so no `if` can test it.
        new = tuple(size + (size + parity) % 2 * step for size in old)
    elif mode == "size" and scale_height is not None:
        new = tuple(map(_scaled, old, scales))
    for size in new:
        onnx.at_least(size, 1, "nothing would be left")
    shape = (*x.shape[:2], *new)
    return onnx.op(
        "Resize",
        *(x, None, None, onnx.sizes(shape)),
        shape=shape,
        mode="linear",
        coordinate_transformation_mode="align_corners" if align_corners else "pytorch_half_pixel",
    )


def _scaled(size: Dim, scale: float | None) -> Dim:
    """Return `size * scale` as MXNet computes it: in float32, and rounded down.

    A symbolic size is scaled by a fraction instead. Raise `Unsupported` unless that gives MXNet's
    result for every size that MXNet can take.
    """
    if scale is None:
        raise Unsupported("it needs both scale_height and scale_width")
    if isinstance(size, int):
        return int(np.float32(scale) * np.float32(size))
    fraction, sides = Fraction(scale).limit_denominator(1000), np.arange(LARGEST_SIDE)
    in_mxnet = (np.float32(scale) * sides.astype(np.float32)).astype(np.int64)
    differing = np.flatnonzero(in_mxnet != sides * fraction.numerator // fraction.denominator)
    if len(differing):
        raise Unsupported(
            f"the scale {scale} needs a fixed height and width: give them with --input"
        )
    return size * fraction.numerator // fraction.denominator


@lowers("_image_to_tensor")
def to_tensor(onnx: Builder, image: Tensor) -> Tensor:
    return _image(image).cast("float32").move_axis(-1, -3) / 255


@lowers("_image_normalize")
def normalize(onnx: Builder, x: Tensor, *, mean: Floats = (0,), std: Floats = (1,)) -> Tensor:
    means, deviations = (onnx.constant(each, x.dtype).along(0, 3) for each in (mean, std))
    return (_image(x) - means) / deviations


@lowers("_image_resize")
def resize_image(
    onnx: Builder,
    image: Tensor,
    *,
    size: Ints,
    keep_ratio: Literal[False] = False,
    interp: Literal[1] = 1,
) -> Tensor:
    """Bilinear, and of floats only: OpenCV rounds bytes in its own way."""
    if not _image(image).is_float:
        raise Unsupported("its image must be float32")
    # A single number stands for both sides.
    width, height = (size * 2)[:2]
    planes = image.move_axis(-1, -3)
    planes = planes.unsqueeze(0) if image.rank == 3 else planes
    shape = (*planes.shape[:2], height, width)
    resized = onnx.op("Resize", planes, None, None, onnx.sizes(shape), shape=shape, mode="linear")
    return (resized.squeeze(0) if image.rank == 3 else resized).move_axis(-3, -1)


@lowers("_image_crop")
def crop_image(onnx: Builder, image: Tensor, *, x: int, y: int, width: int, height: int) -> Tensor:
    return window(window(_image(image), -3, y, height), -2, x, width)


@lowers("_image_flip_left_right")
def mirror(onnx: Builder, image: Tensor) -> Tensor:
    image.sizes(3)
    return flip(image, [1])


@lowers("_image_flip_top_bottom")
def upside_down(onnx: Builder, image: Tensor) -> Tensor:
    image.sizes(3)
    return flip(image, [0])


def _image(x: Tensor) -> Tensor:
    """Return `x`, after checking that it has the rank of an image or of a batch of images."""
    if x.rank not in (3, 4):
        raise Misfit("it needs an image, or a batch of them")
    return x
