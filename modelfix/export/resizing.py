"""TensorFlow's methods of resizing images, which are (batch, height, width, channels).

Coordinates are computed in float32, as its kernels do. All results but `nearest`'s are float32.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, gather, reduce, round_half_away, where
from modelfix.export.sizes import Dim, Shape, larger
from modelfix.export.tensor import Misfit, Tensor

# Returns, for an axis with its old and its new size, the pixels that each new one is made of and
# their weights. Both are (new size, taps).
Taps = Callable[[int, Dim, Dim], tuple[Tensor, Tensor]]
# The bicubic kernel looks its weights up in a table with this many steps to a pixel.
_CUBIC_STEPS = 1024
_LEAST_TOTAL_WEIGHT = 1000 * 2.0**-126


def _axes(images: Tensor, size: Shape) -> list[tuple[int, Dim, Dim]]:
    """Return the two spatial axes, each with its old and its new size."""
    if len(size) != 2:
        raise Misfit("the size must be a height and a width")
    _, height, width, _ = images.sizes(4)
    for each in (height, width, *size):
        images.onnx.at_least(each, 1, "an image must not be empty")
    return [(1, height, size[0]), (2, width, size[1])]


def _scale(onnx: Builder, old: Dim, new: Dim, align_corners: bool) -> Tensor:
    """Return the distance between new pixels, in old ones."""
    before, after = onnx.scalar(old, "float32"), onnx.scalar(new, "float32")
    if not align_corners:
        return before / after
    return where(after > 1, (before - 1) / (after - 1), before)


def _centres(onnx: Builder, count: Dim, are_at_halves: bool) -> Tensor:
    numbers = arange(onnx, count, "float32")
    return numbers + 0.5 if are_at_halves else numbers


def _resampled(images: Tensor, size: Shape, taps: Taps) -> Tensor:
    images = images.cast("float32")
    for axis, old, new in _axes(images, size):
        places, weights = taps(axis, old, new)
        pixels = gather(images, places.clip(0, old - 1).cast("int64"), axis)
        weights = weights.unsqueeze(2).unsqueeze(3) if axis == 1 else weights.unsqueeze(2)
        images = reduce("Sum", pixels * weights, [axis + 1])
    return images


def _normalised(weights: Tensor) -> Tensor:
    total = reduce("Sum", weights, [1], keep=True)
    return where(total.apply("Abs") >= _LEAST_TOTAL_WEIGHT, weights / total, 0)


def _onnx_resize(images: Tensor, size: Shape, **attributes: str) -> Tensor:
    onnx, planes = images.onnx, images.transpose(0, 3, 1, 2)
    shape = (*planes.shape[:2], *size)
    resized = onnx.op("Resize", planes, None, None, onnx.sizes(shape), shape=shape, **attributes)
    return resized.transpose(0, 2, 3, 1)


def bilinear(images: Tensor, size: Shape, align_corners: bool, half_pixel_centers: bool) -> Tensor:
    """Return the images resized by linear interpolation."""
    _axes(images, size)
    mode = (
        "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    )
    images = images.cast("float32")
    return _onnx_resize(images, size, mode="linear", coordinate_transformation_mode=mode)


def nearest(images: Tensor, size: Shape, align_corners: bool, half_pixel_centers: bool) -> Tensor:
    """Return the images resized by taking the nearest pixel."""
    onnx = images.onnx
    axes = _axes(images, size)
    # ONNX's Resize rounds its coordinates differently, except with these factors.
    is_doubled = all(new in [old * 2**power for power in range(6)] for _, old, new in axes)
    if is_doubled and not align_corners and images.dtype == "float32":
        mode = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return _onnx_resize(images, size, mode="nearest", **mode)
    for axis, old, new in axes:
        centres = _centres(onnx, new, half_pixel_centers) * _scale(onnx, old, new, align_corners)
        places = round_half_away(centres) if align_corners else centres.apply("Floor")
        images = gather(images, places.minimum(old - 1).cast("int64"), axis)
    return images


def bicubic(images: Tensor, size: Shape, align_corners: bool, half_pixel_centers: bool) -> Tensor:
    """Return the images resized by cubic interpolation."""
    onnx = images.onnx

    def taps(_: int, old: Dim, new: Dim) -> tuple[Tensor, Tensor]:
        centres = _centres(onnx, new, half_pixel_centers) * _scale(onnx, old, new, align_corners)
        centres = (centres - 0.5 if half_pixel_centers else centres).unsqueeze(1)
        whole, offsets = centres.apply("Floor"), onnx.constant([-1, 0, 1, 2], "float32")
        fraction = ((centres - whole) * _CUBIC_STEPS).apply("Round") / _CUBIC_STEPS
        distance, places = (offsets - fraction).apply("Abs"), whole + offsets
        if not half_pixel_centers:  # This repeats the edge, and the other leaves it out.
            return places, _cubic(distance, 0, 0.75)
        return places, _normalised(
            where((places >= 0) & (places < old), _cubic(distance, 0, 0.5), 0)
        )

    return _resampled(images, size, taps)


def area(images: Tensor, size: Shape, align_corners: bool) -> Tensor:
    """Return the images resized to the mean of the area that each new pixel covers."""
    onnx = images.onnx
    factors = [old // new for _, old, new in _axes(images, size) if old == old // new * new]
    if len(factors) == 2 and all(isinstance(each, int) for each in factors) and not align_corners:
        planes = images.cast("float32").transpose(0, 3, 1, 2)
        shape = (*planes.shape[:2], *size)
        pooled = planes.apply("AveragePool", shape=shape, kernel_shape=factors, strides=factors)
        return pooled.transpose(0, 2, 3, 1)

    def taps(_: int, old: Dim, new: Dim) -> tuple[Tensor, Tensor]:
        scale, number = _scale(onnx, old, new, align_corners), arange(onnx, new, "float32")
        start, stop = ((each * scale).unsqueeze(1) for each in (number, number + 1))
        places = start.apply("Floor") + arange(onnx, old // larger(new - 1, 1) + 2, "float32")
        return places, (stop.minimum(places + 1) - start.maximum(places)).maximum(0) / scale

    return _resampled(images, size, taps)


def _cubic(x: Tensor, b: float, c: float) -> Tensor:
    """Return Mitchell and Netravali's cubic with these two parameters, at distances `x`."""
    near = (x * (2 - 1.5 * b - c) + (2 * b + c - 3)) * x * x + (1 - b / 3)
    far = ((x * (-b / 6 - c) + (b + 5 * c)) * x - (2 * b + 8 * c)) * x + (4 * b / 3 + 4 * c)
    return where(x < 1, near, where(x < 2, far, 0))


def _lanczos(x: Tensor, radius: int) -> Tensor:
    angle = x * math.pi
    wave = angle.apply("Sin") * (angle / radius).apply("Sin") * radius / (angle * angle)
    return where(x > radius, 0, where(x <= 1e-3, 1, wave))


# Each kernel's radius, and its weight at a distance.
_KERNELS: dict[str, tuple[float, Callable[[Tensor], Tensor]]] = {
    **{f"lanczos{radius}": (radius, partial(_lanczos, radius=radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda x: where(x < 1.5, (x * x * -2).apply("Exp"), 0)),
    "box": (1, lambda x: ((0.5 - x).apply("Sign") + 1) / 2),
    "triangle": (1, lambda x: (1 - x).maximum(0)),
    "keyscubic": (2, partial(_cubic, b=0, c=0.5)),
    "mitchellcubic": (2, partial(_cubic, b=1 / 3, c=1 / 3)),
}
KernelType = Literal[
    "lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"
]


def scale_and_translate(
    images: Tensor,
    size: Shape,
    scale: Tensor,
    translation: Tensor,
    kernel_type: KernelType,
    antialias: bool,
) -> Tensor:
    """Return the images resampled with a kernel. `scale` and `translation` are (down, across)."""
    onnx = images.onnx
    radius, kernel = _KERNELS[kernel_type]

    def taps(axis: int, old: Dim, new: Dim) -> tuple[Tensor, Tensor]:
        step = scale.columns(2)[axis - 1].apply("Reciprocal")
        centres = (arange(onnx, new, "float32").unsqueeze(1) + 0.5) * step
        centres = centres - step * translation.columns(2)[axis - 1]
        # To shrink without aliasing, the kernel is widened.
        widening = step.maximum(1) if antialias else step.like(1)
        reach = widening * radius
        first = (centres - reach - 0.5).apply("Ceil").clip(0, old - 1)
        last = (centres + reach - 0.5).apply("Floor").clip(0, old - 1)
        count = onnx.size_from((reach.apply("Ceil") * 2 + 1).minimum(old))
        places = first + arange(onnx, count, "float32")
        distance = ((places + 0.5 - centres) * widening.apply("Reciprocal")).apply("Abs")
        is_read = (places <= last) & (centres >= 0) & (centres <= old)
        return places, _normalised(where(is_read, kernel(distance), 0))

    return _resampled(images, size, taps)
