"""Convolutions."""

from typing import Literal, NamedTuple

from modelfix.export import functions
from modelfix.export.builder import Builder
from modelfix.export.sizes import Shape
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.mxnet.operators.registry import Ints, lowers

ChannelsFirst = Literal["NCW", "NCHW", "NCDHW"]
Layout = Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"]


class Window(NamedTuple):
    """A sliding window, with MXNet's defaults filled in."""

    kernel: Ints
    stride: Ints
    dilate: Ints
    pad: Ints

    @classmethod
    def of(cls, kernel: Ints, stride: Ints = (), dilate: Ints = (), pad: Ints = ()) -> "Window":
        """Return a window with defaults for what is empty. All parts must have one length."""
        ones = (1,) * len(kernel)
        window = cls(kernel, stride or ones, dilate or ones, pad or (0,) * len(kernel))
        if not kernel or {len(part) for part in window} != {len(kernel)}:
            raise Unsupported("its kernel, stride, dilation and padding differ in length")
        return window

    @property
    def spans(self) -> Ints:
        """The extent of the dilated kernel along each axis."""
        return tuple(d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilate, strict=True))

    def places(self, onnx: Builder, sizes: Shape, extra: Shape = ()) -> Shape:
        """Return the output's size along each axis, given `extra` padding at the far end."""
        counts = []
        for axis, size in enumerate(sizes):
            padded = size + 2 * self.pad[axis]
            onnx.at_least(padded, self.spans[axis], "the input is smaller than the kernel")
            padded += extra[axis] if extra else 0
            counts.append((padded - self.spans[axis]) // self.stride[axis] + 1)
        return tuple(counts)


def checked_bias(bias: Tensor | None, no_bias: bool, size: int) -> list[Tensor]:
    """Return the bias in a list, or an empty list, after checking it against the attributes."""
    if no_bias != (bias is None):
        raise Unsupported("its inputs disagree with no_bias")
    return [bias.onnx.parameter(bias, (size,))] if bias else []


@lowers("Convolution")
def convolution(
    onnx: Builder,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_group: int = 1,
    no_bias: bool = False,
    layout: Layout | None = None,
) -> Tensor:
    """MXNet runs the channels-last layouts on a GPU alone, so those cannot be verified."""
    window = Window.of(kernel, stride, dilate, pad)
    x.sizes(len(kernel) + 2)
    channels_last = bool(layout and layout.endswith("C"))
    if channels_last:
        x, weight = x.move_axis(-1, 1), weight.move_axis(-1, 1)
    batch, channels, *sizes = x.shape
    per_group = onnx.divided(channels, num_group, "its channels do not divide into the groups")
    y = onnx.op(
        "Conv",
        x,
        x.like(onnx.parameter(weight, (num_filter, per_group, *kernel))),
        *checked_bias(bias, no_bias, num_filter),
        shape=(batch, num_filter, *window.places(onnx, tuple(sizes))),
        kernel_shape=kernel,
        strides=window.stride,
        dilations=window.dilate,
        pads=window.pad * 2,
        group=num_group,
    )
    return y.move_axis(1, -1) if channels_last else y


@lowers("Deconvolution")
def deconvolution(
    onnx: Builder,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    adj: Ints = (),
    target_shape: Ints = (),
    num_group: int = 1,
    no_bias: bool = True,
    layout: ChannelsFirst | None = None,
) -> Tensor:
    """Not with a stride and a dilation on one axis, where MXNet's CPU kernel goes wrong."""
    window = Window.of(kernel, stride, dilate, pad)
    if any(min(pair) > 1 for pair in zip(window.stride, window.dilate, strict=True)):
        raise Unsupported("MXNet's own kernel is wrong for a stride together with a dilation")
    batch, channels, *sizes = x.sizes(len(kernel) + 2)
    whole = [s * (n - 1) + k for n, s, k in zip(sizes, window.stride, window.spans, strict=True)]
    pads, adj = window.pad, adj or (0,) * len(kernel)
    if any(target_shape):
        pads = adj = (0,) * len(kernel)
    if any(extra >= step for extra, step in zip(adj, window.stride, strict=True)):
        raise Misfit("adj must be less than the stride")
    grown = [size - 2 * cut + extra for size, cut, extra in zip(whole, pads, adj, strict=True)]
    for size in grown:
        onnx.at_least(size, 1, "the padding leaves nothing")
    y = onnx.op(
        "ConvTranspose",
        x,
        x.like(onnx.parameter(weight, (channels, num_filter // num_group, *kernel))),
        *checked_bias(bias, no_bias, num_filter),
        shape=(batch, num_filter, *grown),
        kernel_shape=kernel,
        strides=window.stride,
        dilations=window.dilate,
        pads=pads * 2,
        output_padding=adj,
        group=num_group,
    )
    if not any(target_shape):
        return y
    # target_shape overrides the padding: the unpadded result is cropped around its centre.
    for axis, target in enumerate(target_shape, start=2):
        onnx.at_least(y.shape[axis], target, "target_shape is too large")
        start = (y.shape[axis] - target + 1) // 2
        y = y.narrow(axis, start, start + target)
    return y


@lowers("Correlation")
def correlation(
    onnx: Builder,
    first: Tensor,
    second: Tensor,
    *,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Tensor:
    onnx.same_shape(first.sizes(4), second.shape)
    first, second = (functions.pad(x, [pad_size] * 2, [pad_size] * 2) for x in (first, second))
    height, width = (size - 2 * max_displacement for size in first.shape[2:])

    def shifted(x: Tensor, down: int, right: int) -> Tensor:
        top, left = max_displacement + down, max_displacement + right
        return x.narrow(2, top, top + height).narrow(3, left, left + width)

    reach = max_displacement // stride2 * stride2
    functions.check_unrolled((2 * reach // stride2 + 1) ** 2, "shifts")
    shifts, centre, maps = range(-reach, reach + 1, stride2), shifted(first, 0, 0), []
    for other in (shifted(second, down, right) for down in shifts for right in shifts):
        match = centre * other if is_multiply else (centre - other).apply("Abs")
        maps.append(functions.reduce("Mean", match, [1], keep=True))
    window = Window.of((kernel_size,) * 2, (stride1,) * 2)
    shape = (first.shape[0], len(maps), *window.places(onnx, (height, width)))
    return functions.concat(maps, 1).apply(
        "AveragePool", shape=shape, kernel_shape=window.kernel, strides=window.stride
    )
