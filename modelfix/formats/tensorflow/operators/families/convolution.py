"""Convolutions and their transposes."""

from functools import reduce
from itertools import product
from math import inf, prod
from typing import Literal, TypeVar

from modelfix.export import functions
from modelfix.export.builder import Builder
from modelfix.export.sizes import Shape
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.export.windows import Padding, Window, convolve, convolve_transposed
from modelfix.formats.tensorflow.operators.registry import Ints, lowers

Item = TypeVar("Item")
Layout = Literal["NHWC", "NCHW", "NDHWC", "NCDHW"]
Pad = Literal["SAME", "VALID", "EXPLICIT"]


@lowers("Conv2D", "Conv3D", "DepthwiseConv2dNative", ignores=("use_cudnn_on_gpu",))
def convolution(
    onnx: Builder,
    x: Tensor,
    kernel: Tensor,
    *,
    op: str,
    strides: Ints,
    padding: Pad,
    data_format: Layout,
    dilations: Ints,
    explicit_paddings: Ints = (),
) -> Tensor:
    """Where the number of channels is free, it is taken to be the kernel's: there are no groups."""
    sizes = kernel.sizes(len(data_format))[:-2]
    window = window_of(data_format, sizes, strides, padding, dilations, explicit_paddings)
    y = convolved(channels_first(x, data_format), kernel, window, "Depthwise" in op)
    return laid_out(y, data_format)


@lowers("Conv")
def any_convolution(
    onnx: Builder,
    x: Tensor,
    kernel: Tensor,
    *,
    strides: Ints,
    padding: Pad,
    explicit_paddings: Ints,
    data_format: Literal["CHANNELS_FIRST", "CHANNELS_LAST"],
    dilations: Ints,
    batch_dims: Literal[1],
    groups: int,
) -> Tensor:
    spatial = "S" * (kernel.rank - 2)
    layout = f"NC{spatial}" if data_format == "CHANNELS_FIRST" else f"N{spatial}C"
    window = window_of(layout, kernel.shape[:-2], strides, padding, dilations, explicit_paddings)
    return laid_out(convolve(channels_first(x, layout), _turned(kernel), window, groups), layout)


@lowers(
    *("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput"),
    ignores=("use_cudnn_on_gpu",),
)
def transposed_convolution(
    onnx: Builder,
    target: Shape,
    kernel: Tensor,
    x: Tensor,
    *,
    op: str,
    strides: Ints,
    padding: Pad,
    data_format: Layout,
    dilations: Ints,
    explicit_paddings: Ints = (),
) -> Tensor:
    sizes = kernel.sizes(len(data_format))[:-2]
    window = window_of(data_format, sizes, strides, padding, dilations, explicit_paddings)
    x, channels = channels_first(x, data_format), kernel.shape[-2]
    if len(target) != len(sizes):  # It may also give the spatial sizes alone.
        if len(target) != x.rank:
            raise Misfit("the result's shape has another rank")
        onnx.equal(target[0], x.shape[0], "the result has another batch size")
        channels, target = target[data_format.index("C")], _spatial(data_format, target)
    kernel, groups = _grouped(kernel, channels, "Depthwise" in op)
    return laid_out(convolve_transposed(x, kernel, window, target, groups), data_format)


@lowers("Dilation2D")
def dilation(
    onnx: Builder,
    x: Tensor,
    kernel: Tensor,
    *,
    strides: Ints,
    rates: Ints,
    padding: Literal["SAME", "VALID"],
) -> Tensor:
    """Floats only."""
    if not x.is_float:
        raise Unsupported(f"it is not lowered for {x.dtype}")
    window = window_of("NHWC", kernel.sizes(3)[:2], strides, padding, rates)
    functions.check_unrolled(prod(window.kernel), "taps")
    places = window.places(onnx, x.sizes(4)[1:3])
    before, after = window.pads(x.shape[1:3])
    x = functions.pad(x, (*before, 0), (*after, 0), -inf)

    def tap(*offsets: int) -> Tensor:
        starts = [offset * rate for offset, rate in zip(offsets, window.dilations, strict=True)]
        spans = [(count - 1) * step + 1 for count, step in zip(places, window.strides, strict=True)]
        stops = [start + span for start, span in zip(starts, spans, strict=True)]
        bounds = [onnx.sizes(each) for each in (starts, stops, (1, 2), window.strides)]
        seen = onnx.op("Slice", x, *bounds, shape=(x.shape[0], *places, x.shape[3]))
        return seen + kernel.at(0, offsets[0]).at(0, offsets[1])

    return reduce(Tensor.maximum, (tap(*each) for each in product(*map(range, window.kernel))))


def window_of(
    layout: str,
    kernel: Shape,
    strides: Ints,
    padding: Pad,
    dilations: Ints = (),
    explicit: Ints = (),
) -> Window:
    """Return the window that attributes describe, which have an entry for each axis of `layout`."""
    sizes = tuple(size for size in kernel if isinstance(size, int))
    if len(sizes) < len(kernel):
        raise Unsupported("the size of its kernel is known only at run time")
    dilations = dilations or (1,) * len(layout)
    for each in (strides, dilations):
        if len(each) != len(layout) or prod(each) != prod(_spatial(layout, each)):
            raise Unsupported("it strides or dilates along the batch or the channels")
    pads: Padding = (
        _spatial(layout, tuple(zip(explicit[::2], explicit[1::2], strict=True)))
        if padding == "EXPLICIT"
        else padding
    )
    return Window(sizes, _spatial(layout, strides), _spatial(layout, dilations), pads)


def convolved(x: Tensor, kernel: Tensor, window: Window, is_depthwise: bool) -> Tensor:
    """Return the convolution of `x`, with channels first, and a kernel in TensorFlow's layout."""
    kernel, groups = _grouped(kernel, x.shape[1], is_depthwise)
    return convolve(x, kernel, window, groups)


def channels_first(x: Tensor, layout: str) -> Tensor:
    """Return a tensor of this layout, such as NHWC, with its channels on axis 1."""
    x.sizes(len(layout))
    return x.move_axis(layout.index("C"), 1)


def laid_out(x: Tensor, layout: str) -> Tensor:
    """Return a tensor that has its channels on axis 1 in this layout."""
    return x.move_axis(1, layout.index("C"))


def _spatial(layout: str, values: tuple[Item, ...]) -> tuple[Item, ...]:
    return values[2:] if layout[1] == "C" else values[1:-1]


def _grouped(kernel: Tensor, channels: object, is_depthwise: bool) -> tuple[Tensor, int]:
    """Return a kernel in ONNX's layout, and the number of groups for so many channels."""
    *sizes, taken, filters = kernel.shape
    if not is_depthwise:
        if isinstance(channels, int) and isinstance(taken, int) and channels >= taken > 0:
            return _turned(kernel), channels // taken
        return _turned(kernel), 1
    groups = taken if isinstance(taken, int) else channels
    if not isinstance(groups, int):
        raise Unsupported("the number of its channels is known only at run time")
    return _turned(kernel.reshape((*sizes, 1, groups * filters))), groups


def _turned(kernel: Tensor) -> Tensor:
    return kernel.transpose(-1, -2, *range(kernel.rank - 2))
