"""Reading images at computed coordinates: crops and projective transforms."""

from collections.abc import Callable
from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, gather, round_half_away, where
from modelfix.export.sizes import Dim, Shape
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators.registry import lowers
from modelfix.formats.tensorflow.operators.rows import is_inside, ravel

Reader = Callable[[Tensor, Tensor], Tensor]


def _reader(images: Tensor, image: Tensor, outside: Tensor | None) -> Reader:
    """Return a function from whole rows and columns to the pixels there, of the images `image`.

    Beyond an image it gives `outside`, or without that the nearest pixel.
    """
    count, height, width, channels = images.sizes(4)
    pixels = images.reshape((count * height * width, channels))

    def read(y: Tensor, x: Tensor) -> Tensor:
        # A comparison, unlike a clip, also turns NaN into an index.
        row, column = (where(at > 0, at.minimum(n - 1), 0) for at, n in ((y, height), (x, width)))
        found = gather(pixels, ravel([image, row, column], (count, height, width)))
        if not outside:
            return found
        return where(is_inside([y, x], (height, width)).unsqueeze(-1), found, outside)

    return read


def _interpolated(read: Reader, y: Tensor, x: Tensor) -> Tensor:
    """Return the bilinear interpolation of the four pixels around each point, in float32."""
    top, left = y.apply("Floor"), x.apply("Floor")

    def between(one: Tensor, other: Tensor, share: Tensor) -> Tensor:
        share = share.unsqueeze(-1)
        return (1 - share) * one.cast("float32") + share * other.cast("float32")

    upper, lower = (between(read(r, left), read(r, left + 1), x - left) for r in (top, top + 1))
    return between(upper, lower, y - top)


@lowers("CropAndResize")
def crop_and_resize(
    onnx: Builder,
    images: Tensor,
    boxes: Tensor,
    owners: Tensor,
    size: Shape,
    *,
    method: Literal["bilinear", "nearest"],
    extrapolation_value: float,
) -> Tensor:
    count, height, width, _ = images.sizes(4)
    onnx.equal(boxes.sizes(2)[0], owners.sizes(1)[0], "each box needs the index of its image")
    onnx.used_as(owners, "index", count)
    top, left, bottom, right = (side.unsqueeze(1) for side in boxes.columns(4))

    def places(start: Tensor, stop: Tensor, old: Dim, new: Dim) -> Tensor:
        gaps = start.like(new - 1)
        spread = start * (old - 1) + arange(onnx, new, "float32") * (
            (stop - start) * (old - 1) / gaps
        )
        return where(gaps > 0, spread, (start + stop) * 0.5 * (old - 1))

    rows, columns = size
    y = places(top, bottom, height, rows).unsqueeze(2)
    x = places(left, right, width, columns).unsqueeze(1)
    read = _reader(images, owners.reshape((boxes.shape[0], 1, 1)), None)
    if method == "nearest":
        crops = read(round_half_away(y), round_half_away(x)).cast("float32")
    else:
        crops = _interpolated(read, y, x)
    is_within = (y >= 0) & (y <= height - 1) & (x >= 0) & (x <= width - 1)
    return where(is_within.unsqueeze(3), crops, extrapolation_value)


@lowers("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def projective_transform(
    onnx: Builder,
    images: Tensor,
    transforms: Tensor,
    size: Shape,
    fill_value: Tensor | None = None,
    *,
    interpolation: Literal["NEAREST", "BILINEAR"],
    fill_mode: Literal["CONSTANT", "NEAREST", "REFLECT", "WRAP"],
) -> Tensor:
    count, height, width, channels = images.sizes(4)
    onnx.broadcast(transforms.sizes(2)[:1], (count,))
    a = [each.along(0, 3) for each in transforms.columns(8)]
    row, column = (arange(onnx, n, "float32").along(axis, 3) for axis, n in enumerate(size, 1))
    depth = a[6] * column + a[7] * row + 1
    x = _folded((a[0] * column + a[1] * row + a[2]) / depth, width, fill_mode)
    y = _folded((a[3] * column + a[4] * row + a[5]) / depth, height, fill_mode)
    fill = fill_value.cast(images.dtype) if fill_value else images.like(0)
    read = _reader(images, arange(onnx, count).along(0, 3), fill)
    if interpolation == "NEAREST":
        warped = read(round_half_away(y), round_half_away(x))
    else:
        warped = _interpolated(read, y, x).cast(images.dtype)
    shape = (count, *size, channels)
    return onnx.op("Identity", where(depth.equals(0).unsqueeze(3), fill, warped), shape=shape)


def _folded(at: Tensor, size: Dim, mode: str) -> Tensor:
    """Return the coordinate in the image that stands for one outside it."""
    if mode == "CONSTANT":
        return at
    length, distance = at.like(size), at.apply("Abs")
    if mode == "REFLECT":
        near = distance - (distance / (length * 2)).apply("Floor") * (length * 2)
        before = where(near > length, length * 2 - near, near - 1)
        at = where(at < 0, before, where(near >= length, length * 2 - near - 1, near))
    elif mode == "WRAP":
        # TensorFlow counts the turns in lengths that are one pixel short.
        turns = (distance / (length - 1).maximum(1)).apply("Floor")
        at = where(
            at < 0, at + length * (turns + 1), where(at > length - 1, at - length * turns, at)
        )
    return at.clip(0, length - 1)
