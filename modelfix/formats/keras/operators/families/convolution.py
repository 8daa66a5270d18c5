"""Convolutions of all ranks and kinds."""

from typing import Any, Literal

from modelfix.export.tensor import Misfit, Tensor
from modelfix.export.windows import Window, convolve, convolve_transposed
from modelfix.formats.keras.operators.families.activations import activate
from modelfix.formats.keras.operators.families.reshaping import per_axis
from modelfix.formats.keras.operators.registry import Activation, DataFormat, Ints, lowers, ranks
from modelfix.formats.keras.operators.site import Site

Padding = Literal["valid", "same", "causal"]


def channel_axis(data_format: DataFormat) -> int:
    return 1 if data_format == "channels_first" else -1


def window_of(
    site: Site, kernel: int | Ints, padding: str, strides: int | Ints, dilations: int | Ints = 1
) -> Window:
    """Return a layer's sliding window. Causal padding is all in front."""
    window = Window(
        per_axis(site, kernel), per_axis(site, strides), per_axis(site, dilations), "VALID"
    )
    if padding == "causal":
        return window._replace(padding=tuple((span - 1, 0) for span in window.spans))
    return window._replace(padding="SAME") if padding == "same" else window


def convolved(
    x: Tensor, kernel: Tensor, bias: Tensor | None, window: Window, groups: int = 1
) -> Tensor:
    """Convolve a tensor that has its channels first with a kernel of the shape (..., in, out)."""
    return _biased(convolve(x, _channels_first(kernel), window, groups), bias)


def _channels_first(kernel: Tensor) -> Tensor:
    return kernel.transpose(-1, -2, *range(kernel.rank - 2))


def _biased(y: Tensor, bias: Tensor | None) -> Tensor:
    """Add a bias to the result of the last node, which is a convolution that can take it."""
    step = y.onnx.steps[-1]
    if bias and step.op.startswith("Conv"):
        step.inputs = [*step.inputs, bias]
    elif bias:
        return y + bias.along(1, y.rank)
    return y


def _input(site: Site, x: Tensor, data_format: DataFormat) -> Tensor:
    x.sizes(site.rank + 2)
    return site.floats(x).move_axis(channel_axis(data_format), 1)


def _output(site: Site, y: Tensor, data_format: DataFormat, activation: Activation) -> Tensor:
    return activate(site, y.move_axis(1, channel_axis(data_format)), activation)


@lowers(*ranks("Conv{}D"), ignores=("use_bias",))
def convolution(
    site: Site,
    x: Tensor,
    *,
    filters: int,
    kernel_size: int | Ints,
    strides: int | Ints = 1,
    padding: Padding = "valid",
    data_format: DataFormat = None,
    dilation_rate: int | Ints = 1,
    groups: int = 1,
    activation: Activation = None,
) -> Tensor:
    x, window = (
        _input(site, x, data_format),
        window_of(site, kernel_size, padding, strides, dilation_rate),
    )
    per_group = site.onnx.divided(x.shape[1], groups, "its channels do not divide into the groups")
    kernel = site.weight("kernel", (*window.kernel, per_group, filters))
    y = convolved(x, kernel, site.optional("bias", (filters,)), window, groups)
    return _output(site, y, data_format, activation)


def _depthwise(
    site: Site, x: Tensor, role: str, window: Window, multiplier: int, has_bias: bool
) -> Tensor:
    kernel = site.weight(role, (*window.kernel, x.shape[1], multiplier))
    channels = kernel.shape[-2]
    if not isinstance(channels, int):
        raise Misfit("its number of channels must be fixed")
    bias = site.optional("bias", (channels * multiplier,)) if has_bias else None
    return convolved(
        x, kernel.reshape((*window.kernel, 1, channels * multiplier)), bias, window, channels
    )


@lowers(*ranks("DepthwiseConv{}D", "12"), ignores=("use_bias", "groups", "filters"))
def depthwise_convolution(
    site: Site,
    x: Tensor,
    *,
    kernel_size: int | Ints,
    strides: int | Ints = 1,
    padding: Padding = "valid",
    depth_multiplier: int = 1,
    data_format: DataFormat = None,
    dilation_rate: int | Ints = 1,
    activation: Activation = None,
) -> Tensor:
    window = window_of(site, kernel_size, padding, strides, dilation_rate)
    y = _depthwise(site, _input(site, x, data_format), "kernel", window, depth_multiplier, True)
    return _output(site, y, data_format, activation)


@lowers(*ranks("SeparableConv{}D", "12"), ignores=("use_bias", "groups"))
def separable_convolution(
    site: Site,
    x: Tensor,
    *,
    filters: int,
    kernel_size: int | Ints,
    strides: int | Ints = 1,
    padding: Padding = "valid",
    depth_multiplier: int = 1,
    data_format: DataFormat = None,
    dilation_rate: int | Ints = 1,
    activation: Activation = None,
) -> Tensor:
    x, window = (
        _input(site, x, data_format),
        window_of(site, kernel_size, padding, strides, dilation_rate),
    )
    y = _depthwise(site, x, "depthwise_kernel", window, depth_multiplier, False)
    kernel = site.weight("pointwise_kernel", (*[1] * site.rank, y.shape[1], filters))
    y = convolved(y, kernel, site.optional("bias", (filters,)), window_of(site, 1, "valid", 1))
    return _output(site, y, data_format, activation)


@lowers(*ranks("Conv{}DTranspose"), ignores=("use_bias",))
def transposed_convolution(
    site: Site,
    x: Tensor,
    *,
    filters: int,
    kernel_size: int | Ints,
    strides: int | Ints = 1,
    padding: Literal["valid", "same"] = "valid",
    output_padding: int | Ints | None = None,
    data_format: DataFormat = None,
    dilation_rate: int | Ints = 1,
    groups: Literal[1] = 1,
    activation: Activation = None,
) -> Tensor:
    x, window = (
        _input(site, x, data_format),
        window_of(site, kernel_size, padding, strides, dilation_rate),
    )
    extras: Any = (
        output_padding if isinstance(output_padding, tuple) else [output_padding] * site.rank
    )
    sizes = []
    for size, span, stride, extra in zip(
        x.shape[2:], window.spans, window.strides, extras, strict=True
    ):
        if extra is None:
            last = stride if padding == "same" else max(span, stride)
        else:
            last = (span % 2 if padding == "same" else span) + extra
        sizes.append((size - 1) * stride + last)
    kernel = site.weight("kernel", (*window.kernel, filters, x.shape[1]))
    bias = site.optional("bias", (filters,))
    y = convolve_transposed(x, _channels_first(kernel), window, tuple(sizes))
    return _output(site, _biased(y, bias), data_format, activation)
