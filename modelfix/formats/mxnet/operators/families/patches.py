"""The patches that a sliding window sees, as columns and back."""

import math

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, full, gather, pad
from modelfix.export.sizes import Shape, product
from modelfix.export.tensor import Tensor
from modelfix.formats.mxnet.operators.families.convolution import Window
from modelfix.formats.mxnet.operators.registry import Ints, lowers


@lowers("im2col")
def to_columns(
    onnx: Builder, x: Tensor, *, kernel: Ints, stride: Ints = (), dilate: Ints = (), pad: Ints = ()
) -> Tensor:
    window = Window.of(kernel, stride, dilate, pad)
    batch, channels, *sizes = x.sizes(len(kernel) + 2)
    places = _places(onnx, window, tuple(sizes))
    columns = gather(_padded(x, window).flatten(2), places, 2)
    return columns.reshape((batch, channels * places.shape[0], places.shape[1]))


@lowers("col2im")
def from_columns(
    onnx: Builder,
    x: Tensor,
    *,
    output_size: Ints,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
) -> Tensor:
    """Needs opset 16."""
    onnx.needs_opset(16, "adding values up by their index")
    window, (batch, rows, count) = Window.of(kernel, stride, dilate, pad), x.sizes(3)
    places = _places(onnx, window, output_size)
    onnx.equal(count, places.shape[1], "it has another number of patches than output_size")
    channels = onnx.divided(rows, math.prod(kernel), "its rows do not divide into patches")
    blank = _padded(full(onnx, (batch, channels, *output_size), 0, x.dtype), window)
    values = x.reshape((batch, channels, places.count))
    inputs = blank.flatten(2), places.flatten().expand(values.shape), values
    y = onnx.op("ScatterElements", *inputs, axis=2, reduction="add").reshape(blank.shape)
    for axis, (margin, size) in enumerate(zip(window.pad, output_size, strict=True), start=2):
        y = y.narrow(axis, margin, margin + size)
    return y


def _padded(x: Tensor, window: Window) -> Tensor:
    return pad(x, window.pad, window.pad)


def _places(onnx: Builder, window: Window, sizes: Shape) -> Tensor:
    """Return where each tap of each patch lies in the padded, flattened image: (taps, patches)."""
    rank, counts = len(sizes), window.places(onnx, sizes)
    places = onnx.scalar(0, "int64")
    for axis, size in enumerate(sizes):
        taps = arange(onnx, window.kernel[axis]).along(axis, 2 * rank) * window.dilate[axis]
        starts = arange(onnx, counts[axis]).along(rank + axis, 2 * rank) * window.stride[axis]
        places = places * (size + 2 * window.pad[axis]) + taps + starts
    return places.reshape((math.prod(window.kernel), product(counts)))
