"""Windows of images and volumes: as patches, and as maxima with their places."""

from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, gather, pad
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.export.windows import Window
from modelfix.formats.tensorflow.operators.families.convolution import window_of
from modelfix.formats.tensorflow.operators.registry import Ints, lowers
from modelfix.formats.tensorflow.operators.rows import ravel, unravel

Padding = Literal["SAME", "VALID"]


def _window(x: Tensor, sizes: Ints, strides: Ints, padding: Padding, rates: Ints = ()) -> Window:
    x.sizes(len(sizes))
    if (sizes[0], sizes[-1]) != (1, 1):
        raise Unsupported("its windows reach across examples or channels")
    return window_of("NHWC" if x.rank == 4 else "NDHWC", sizes[1:-1], strides, padding, rates)


@lowers("ExtractImagePatches", "ExtractVolumePatches", partwise=True)
def extract_patches(
    onnx: Builder, x: Tensor, *, ksizes: Ints, strides: Ints, padding: Padding, rates: Ints = ()
) -> Tensor:
    window, sizes = _window(x, ksizes, strides, padding, rates), x.shape[1:-1]
    counts = window.places(onnx, sizes)
    before, after = window.pads(sizes)
    x = pad(x, (*before, 0), (*after, 0))
    for axis in reversed(range(len(sizes))):
        starts = arange(onnx, counts[axis]).unsqueeze(1) * window.strides[axis]
        x = gather(x, starts + arange(onnx, window.kernel[axis]) * window.dilations[axis], axis + 1)
    # Each axis is now two: the windows, and the places in a window.
    last = x.rank - 1
    return x.transpose(0, *range(1, last, 2), *range(2, last, 2), last).flatten(len(sizes) + 1)


@lowers("MaxPoolWithArgmax", decisive=1)
def max_pool_with_argmax(
    onnx: Builder,
    x: Tensor,
    *,
    ksize: Ints,
    strides: Ints,
    padding: Padding,
    Targmax: str,
    include_batch_in_index: bool,
) -> list[Tensor]:
    window, sizes = _window(x, ksize, strides, padding), x.shape[1:-1]
    before, after = window.pads(sizes)
    # ONNX gives no index for a window that holds nothing but its type's lowest value.
    planes = (x if x.is_float else x.cast("float64")).transpose(0, 3, 1, 2)
    planes = pad(planes, before, after, float("-inf"))
    shape = (*planes.shape[:2], *window.places(onnx, sizes))
    kinds = [(shape, planes.dtype), (shape, "int64")]
    maxima, places = onnx.multi(
        "MaxPool", [planes], kinds, kernel_shape=ksize[1:3], strides=strides[1:3]
    )
    image, channel, row, column = unravel(places, planes.shape)
    point = [image, row - before[0], column - before[1], channel]
    first = 0 if include_batch_in_index else 1
    places = ravel(point[first:], x.shape[first:])
    return [each.transpose(0, 2, 3, 1) for each in (maxima.cast(x.dtype), places.cast(Targmax))]
