"""Pooling."""

import math
from typing import Literal

import numpy as np

from modelfix.export import functions
from modelfix.export.builder import Builder
from modelfix.export.functions import arange, full, matmul, reduce
from modelfix.export.sizes import Dim, Shape
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.mxnet.operators.families.convolution import Layout, Window
from modelfix.formats.mxnet.operators.registry import Ints, lowers


@lowers("Pooling")
def pooling(
    onnx: Builder,
    x: Tensor,
    *,
    kernel: Ints = (),
    pool_type: Literal["max", "avg", "sum", "lp"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full", "same"] = "valid",
    stride: Ints = (),
    pad: Ints = (),
    p_value: Literal[1, 2, 3] | None = None,
    count_include_pad: bool | None = None,
    layout: Layout | None = None,
) -> Tensor:
    """The convention `same` is for one axis and no `pad`, as in MXNet."""
    if x.rank not in (3, 4, 5):
        raise Misfit("it needs 3 to 5 axes")
    if pool_type == "lp" and not p_value:
        raise Unsupported("the attribute p_value is missing")
    channels_last = bool(layout and layout.endswith("C"))
    x = x.move_axis(-1, 1) if channels_last else x
    power = p_value if pool_type == "lp" and p_value else 1
    x = x.combine("Pow", power) if power > 1 else x
    if global_pool:
        y = _global(x, pool_type)
    else:
        window = Window.of(kernel, stride, (), pad)
        extra = _overhang(x, window, pooling_convention)
        if pool_type == "max":
            y = _maximum(x, window, extra)
        elif pool_type == "avg":
            y = _average(x, window, extra, count_include_pad is not False)
        else:
            y = _zero_padded_mean(x, window, extra) * math.prod(kernel)
    if power > 1:
        y = y.apply("Sign") * y.apply("Abs").combine("Pow", 1 / power)
    return y.move_axis(1, -1) if channels_last else y


@lowers("Pooling_v1")
def old_pooling(
    onnx: Builder,
    x: Tensor,
    *,
    kernel: Ints = (),
    pool_type: Literal["max", "avg", "sum"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full"] = "valid",
    stride: Ints = (),
    pad: Ints = (),
) -> Tensor:
    x.sizes(4)
    if global_pool:
        return _global(x, pool_type)
    # This version pads with zeros even for the maximum, and always divides by the whole window.
    window = Window.of(kernel, stride, (), pad)
    extra = _overhang(x, window, pooling_convention)
    if pool_type == "max":
        padded = functions.pad(x, window.pad, window.pad)
        return _maximum(padded, window._replace(pad=(0, 0)), extra)
    mean = _zero_padded_mean(x, window, extra)
    return mean if pool_type == "avg" else mean * math.prod(kernel)


@lowers("_contrib_AdaptiveAvgPooling2D")
def adaptive_average(onnx: Builder, x: Tensor, *, output_size: Ints = ()) -> Tensor:
    _, _, height, width = x.sizes(4)
    # A single number stands for both sides, and no number for global pooling.
    rows, columns = (output_size * 2)[:2] or (1, 1)
    if rows == columns == 1:
        return _global(x, "avg")

    def averaging(size: Dim, bins: int) -> Tensor:
        """Return the (bins, size) matrix that averages an axis into bins, which may overlap."""
        place, number = arange(onnx, size).unsqueeze(0), arange(onnx, bins).unsqueeze(1)
        inside = ((place + 1) * bins > number * size) & (place * bins < (number + 1) * size)
        return inside.cast(x.dtype) / reduce("Sum", inside.cast(x.dtype), [1], keep=True)

    return matmul(averaging(height, rows), matmul(x, averaging(width, columns).transpose(1, 0)))


def _global(x: Tensor, pool_type: str) -> Tensor:
    if pool_type in ("sum", "lp"):
        return reduce("Sum", x, range(2, x.rank), keep=True)
    op = "GlobalMaxPool" if pool_type == "max" else "GlobalAveragePool"
    return x.apply(op, shape=(*x.shape[:2], *[1] * (x.rank - 2)))


def _overhang(x: Tensor, window: Window, convention: str) -> Ints:
    """Return the extra padding at the far end of each axis that MXNet's `convention` implies.

    The convention `full` rounds the number of windows up. ONNX's `ceil_mode` cannot stand in for
    that, because it drops a last window that starts in the padding.
    """
    sizes = x.sizes(len(window.kernel) + 2)[2:]
    if convention == "valid":
        return (0,) * len(sizes)
    if convention == "same":  # A window starts at every stride, and is cut off at the end.
        if len(sizes) > 1 or any(window.pad):
            raise Unsupported("the convention same is for one axis and no pad")
        return (window.kernel[0] - 1,)
    return tuple(
        (k - size - 2 * p) % s if isinstance(size, int) else s - 1
        for size, k, s, p in zip(sizes, window.kernel, window.stride, window.pad, strict=True)
    )


def _ends(window: Window, extra: Ints) -> Ints:
    """Return the whole padding at the far end of each axis."""
    return tuple(pad + more for pad, more in zip(window.pad, extra, strict=True))


def _may_pad_itself(window: Window, extra: Ints) -> bool:
    """Return whether the padding can be left to the pooling node.

    onnxruntime requires a pooling node's padding to be smaller than its kernel.
    """
    return all(end < size for end, size in zip(_ends(window, extra), window.kernel, strict=True))


def _shape(x: Tensor, window: Window, extra: Ints) -> Shape:
    return (*x.shape[:2], *window.places(x.onnx, x.shape[2:], extra))


def _pool(op: str, x: Tensor, window: Window, shape: Shape, **attributes: object) -> Tensor:
    return x.apply(op, shape=shape, kernel_shape=window.kernel, strides=window.stride, **attributes)


def _zero_padded_mean(x: Tensor, window: Window, extra: Ints) -> Tensor:
    padded = functions.pad(x, window.pad, _ends(window, extra))
    return _pool("AveragePool", padded, window, _shape(x, window, extra))


def _maximum(x: Tensor, window: Window, extra: Ints) -> Tensor:
    shape, ends = _shape(x, window, extra), _ends(window, extra)
    if _may_pad_itself(window, extra):
        return _pool("MaxPool", x, window, shape, pads=window.pad + ends)
    lowest = float(np.finfo(x.dtype).min if x.is_float else np.iinfo(x.dtype).min)
    return _pool("MaxPool", functions.pad(x, window.pad, ends, lowest), window, shape)


def _average(x: Tensor, window: Window, extra: Ints, counts_padding: bool) -> Tensor:
    """Return the average pooling of `x`.

    The `extra` padding never counts towards the divisor. The window's own does if `counts_padding`.
    """
    counts_padding &= any(window.pad)
    if _may_pad_itself(window, extra) and not (counts_padding and any(extra)):
        pads, shape = window.pad + _ends(window, extra), _shape(x, window, extra)
        return _pool("AveragePool", x, window, shape, pads=pads, count_include_pad=counts_padding)
    # Pooling a mask of the cells that count gives their share of each window, to divide by.
    counted = full(x.onnx, (1, 1, *x.shape[2:]), 1, x.dtype)
    if counts_padding:
        counted = functions.pad(counted, window.pad, window.pad, 1)
    inner = window._replace(pad=(0,) * len(extra)) if counts_padding else window
    share = _zero_padded_mean(counted, inner, extra)
    return _zero_padded_mean(x, window, extra) / share.maximum(1 / math.prod(window.kernel))
