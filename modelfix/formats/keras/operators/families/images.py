"""Resizing, cropping, and other operations on images."""

from typing import Any, Literal

import numpy as np

from modelfix.export import resizing
from modelfix.export.functions import pad, reduce, where
from modelfix.export.sizes import Dim, Shape, larger, smaller
from modelfix.export.tensor import Tensor
from modelfix.formats.keras.operators.families.arrays import dims, repeated
from modelfix.formats.keras.operators.families.convolution import channel_axis
from modelfix.formats.keras.operators.families.reshaping import per_axis
from modelfix.formats.keras.operators.registry import DataFormat, Ints, lowers
from modelfix.formats.keras.operators.site import Site

Method = Literal[
    "nearest", "bilinear", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"
]
# Where an output pixel is sampled. Keras 3 has the first alone.
Coordinates = Literal["half_pixel", "asymmetric", "align_corners"]


def _resized(
    x: Tensor, sizes: Shape, method: Method, coordinates: Coordinates, antialias: bool = False
) -> Tensor:
    """Resize images that have their channels last, as `tf.image.resize` does."""
    if method == "area":
        return resizing.area(x, sizes, align_corners=False)
    if method == "nearest" or (method in ("bilinear", "bicubic") and not antialias):
        how = {"nearest": resizing.nearest, "bilinear": resizing.bilinear}.get(
            method, resizing.bicubic
        )
        return how(x, sizes, coordinates == "align_corners", coordinates == "half_pixel")
    kernel: Any = {"bilinear": "triangle", "bicubic": "keyscubic"}.get(method, method)
    new, old = (x.onnx.sizes(each).cast("float32") for each in (sizes, x.sizes(4)[1:3]))
    shift = x.onnx.constant([0, 0], "float32")
    return resizing.scale_and_translate(x, sizes, new / old, shift, kernel, antialias)


def _centre(x: Tensor, sizes: Shape) -> Tensor:
    for axis, size in enumerate(sizes, start=2):
        start = (x.shape[axis] - size) // 2
        x = x.narrow(axis, start, start + size)
    return x


def _in_proportion(x: Tensor, height: Dim, width: Dim) -> tuple[Dim, Dim]:
    """Return the height that the image's width asks for, and the width that its height does."""
    return x.shape[3] * height // width, x.shape[2] * width // height


@lowers("UpSampling2D")
def up_sampling(
    site: Site,
    x: Tensor,
    *,
    size: int | Ints = 2,
    data_format: DataFormat = None,
    interpolation: Method = "nearest",
    coordinates: Coordinates = "half_pixel",
) -> Tensor:
    factors, x = per_axis(site, size), x.move_axis(channel_axis(data_format), -1)
    sizes = tuple(n * factor for n, factor in zip(x.sizes(4)[1:3], factors, strict=True))
    if interpolation == "nearest" and any(factor & (factor - 1) for factor in factors):
        y = repeated(repeated(x, 1, factors[0]), 2, factors[1])
    else:
        y = _resized(x, sizes, interpolation, coordinates)
    return y.move_axis(-1, channel_axis(data_format))


@lowers("ops.Resize")
def resize(
    site: Site,
    images: Tensor,
    *,
    size: Any,
    interpolation: Method = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: Literal["constant"] = "constant",
    fill_value: float = 0.0,
    data_format: DataFormat = None,
    coordinates: Coordinates = "half_pixel",
) -> Tensor:
    x = images.unsqueeze(0) if images.rank == 3 else images
    x, sizes = x.move_axis(channel_axis(data_format), 1), dims(size)
    pairs = [*zip(x.sizes(4)[2:], _in_proportion(x, *sizes), strict=True)]
    if crop_to_aspect_ratio:
        x = _centre(x, tuple(larger(smaller(*pair), 1) for pair in pairs))
    elif pad_to_aspect_ratio:
        margins = [larger(wanted - has, 0) // 2 for has, wanted in pairs]
        x = pad(x, margins, margins, fill_value)
    y = _resized(x.move_axis(1, -1), sizes, interpolation, coordinates, antialias)
    y = y.move_axis(-1, channel_axis(data_format))
    return y.squeeze(0) if images.rank == 3 else y


@lowers("Resizing", passes_to=resize)
def resizing_layer(
    site: Site, x: Tensor, *, height: int, width: int, size: None = None, **keywords: Any
) -> Tensor:
    return site.floats(resize(site, site.floats(x), size=(height, width), **keywords))


@lowers("CenterCrop")
def center_crop(
    site: Site, x: Tensor, *, height: int, width: int, data_format: DataFormat = None
) -> Tensor:
    """An image of dynamic size must be no smaller than the crop."""
    first = site.floats(x).move_axis(channel_axis(data_format), 1)
    pairs = [*zip(first.sizes(4)[2:], (height, width), strict=True)]
    if any(isinstance(has, int) and has < wanted for has, wanted in pairs):
        keywords: dict[str, Any] = {"crop_to_aspect_ratio": True, "data_format": data_format}
        return resize(site, site.floats(x), size=(height, width), **keywords)
    for has, wanted in pairs:
        site.onnx.at_least(has, wanted, "the image is smaller than the crop")
    return _centre(first, (height, width)).move_axis(1, channel_axis(data_format))


@lowers("AutoContrast", ignores=("data_format",))
def auto_contrast(site: Site, x: Tensor, *, value_range: tuple[float, float] = (0, 255)) -> Tensor:
    x, (least, most) = site.floats(x), value_range
    low, high = (reduce(op, x, [1, 2], keep=True) for op in ("Min", "Max"))
    return where(high > low, (x - low) / (high - low) * (most - least) + least, x)


@lowers("ops.DepthToSpace", "ops.SpaceToDepth")
def blocks(site: Site, x: Tensor, *, block_size: int, data_format: DataFormat = None) -> Tensor:
    onnx, x, op = site.onnx, x.move_axis(channel_axis(data_format), 1), site.layer.class_name
    (batch, channels, *sizes), why = x.sizes(4), "its sizes do not divide into blocks"
    if op == "DepthToSpace":
        shape = (onnx.divided(channels, block_size**2, why), *(n * block_size for n in sizes))
    else:
        shape = (channels * block_size**2, *(onnx.divided(n, block_size, why) for n in sizes))
    return x.apply(op, shape=(batch, *shape), blocksize=block_size).move_axis(
        1, channel_axis(data_format)
    )


@lowers("ops.RGBToGrayscale")
def grayscale(site: Site, images: Tensor, *, data_format: DataFormat = None) -> Tensor:
    axis = images.axis(-3 if data_format == "channels_first" else -1)
    shares = site.onnx.constant(np.array([0.2989, 0.5870, 0.1140]), images.dtype)
    return reduce("Sum", images * shares.along(axis, images.rank), [axis], keep=True)
