"""Colour spaces, and adjustments of hue, saturation and contrast."""

from modelfix.export.builder import Builder
from modelfix.export.functions import reduce, stack, where
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators.registry import lowers


def _hue_and_range(rgb: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each pixel's hue from 0 to 1, its largest channel, and how far below its least is."""
    red, green, blue = rgb.columns(3)
    value = red.maximum(green).maximum(blue)
    spread = value - red.minimum(green).minimum(blue)
    sixth = (1 / 6) / spread
    others = where(green.equals(value), sixth * (blue - red) + 1 / 3, sixth * (red - green) + 2 / 3)
    hue = where(spread > 0, where(red.equals(value), sixth * (green - blue), others), 0)
    return where(hue < 0, hue + 1, hue), value, spread


def _rgb(hue: Tensor, value: Tensor, spread: Tensor) -> Tensor:
    red, green, blue = ((hue * 6 - centre).apply("Abs") for centre in (3, 2, 4))
    shares = stack([red - 1, 2 - green, 2 - blue], -1).clip(0, 1)
    return value.unsqueeze(-1) - spread.unsqueeze(-1) * (1 - shares)


def _saturation(value: Tensor, spread: Tensor) -> Tensor:
    return where(value > 0, spread / value, 0)


@lowers("RGBToHSV")
def rgb_to_hsv(onnx: Builder, images: Tensor) -> Tensor:
    hue, value, spread = _hue_and_range(images)
    return stack([hue, _saturation(value, spread), value], -1)


@lowers("HSVToRGB")
def hsv_to_rgb(onnx: Builder, images: Tensor) -> Tensor:
    hue, saturation, value = images.columns(3)
    return _rgb(hue, value, saturation * value)


@lowers("AdjustHue")
def adjust_hue(onnx: Builder, images: Tensor, delta: Tensor) -> Tensor:
    hue, value, spread = _hue_and_range(images.cast("float32"))
    hue = hue + delta
    return _rgb(hue - hue.apply("Floor"), value, spread).cast(images.dtype)


@lowers("AdjustSaturation")
def adjust_saturation(onnx: Builder, images: Tensor, scale: Tensor) -> Tensor:
    hue, value, spread = _hue_and_range(images.cast("float32"))
    saturation = (_saturation(value, spread) * scale).clip(0, 1)
    return _rgb(hue, value, saturation * value).cast(images.dtype)


@lowers("AdjustContrastv2")
def adjust_contrast(onnx: Builder, images: Tensor, factor: Tensor) -> Tensor:
    mean = reduce("Mean", images, [-3, -2], keep=True)
    return (images - mean) * factor.cast(images.dtype) + mean
