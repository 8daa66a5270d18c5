"""Resizing images, by every method."""

from modelfix.export import resizing
from modelfix.export.builder import Builder
from modelfix.export.sizes import Shape
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators.registry import lowers

_METHODS = {
    "ResizeBicubic": resizing.bicubic,
    "ResizeBilinear": resizing.bilinear,
    "ResizeNearestNeighbor": resizing.nearest,
}


@lowers(*_METHODS)
def resize(
    onnx: Builder,
    images: Tensor,
    size: Shape,
    *,
    op: str,
    align_corners: bool,
    half_pixel_centers: bool,
) -> Tensor:
    return _METHODS[op](images, size, align_corners, half_pixel_centers)


@lowers("ResizeArea")
def resize_area(onnx: Builder, images: Tensor, size: Shape, *, align_corners: bool) -> Tensor:
    return resizing.area(images, size, align_corners)


@lowers("ScaleAndTranslate")
def scale_and_translate(
    onnx: Builder,
    images: Tensor,
    size: Shape,
    scale: Tensor,
    translation: Tensor,
    *,
    kernel_type: resizing.KernelType,
    antialias: bool,
) -> Tensor:
    return resizing.scale_and_translate(images, size, scale, translation, kernel_type, antialias)
