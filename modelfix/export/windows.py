"""Convolutions and pooling with TensorFlow's kinds of padding, on tensors with channels first."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from modelfix.export import functions
from modelfix.export.builder import Builder
from modelfix.export.sizes import Dim, Shape, larger
from modelfix.export.tensor import Misfit, Tensor

Ints = tuple[int, ...]
# SAME gives one place for each stride. Otherwise: the padding before and after each axis.
Padding = Literal["SAME", "VALID"] | tuple[tuple[Dim, Dim], ...]


class Window(NamedTuple):
    """A sliding window. Each tuple has an entry for each spatial axis."""

    kernel: Ints
    strides: Ints
    dilations: Ints
    padding: Padding

    @property
    def spans(self) -> Ints:
        """The extent of the dilated kernel along each axis."""
        return tuple(d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilations, strict=True))

    def pads(self, sizes: Shape) -> tuple[Shape, Shape]:
        """Return the padding before each axis of these sizes, and after it."""
        if self.padding == "VALID":
            return (0,) * len(sizes), (0,) * len(sizes)
        if self.padding != "SAME":
            return tuple(a for a, _ in self.padding), tuple(b for _, b in self.padding)
        totals = [
            0 if span == 1 else larger((size - 1) // stride * stride + span - size, 0)
            for size, span, stride in zip(sizes, self.spans, self.strides, strict=True)
        ]
        return tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)

    def places(self, onnx: Builder, sizes: Shape) -> Shape:
        """Return the output's size along each axis."""
        if min(*self.kernel, *self.strides, *self.dilations) < 1:
            raise Misfit("its kernel, strides and dilations must be positive")
        if self.padding == "SAME":
            return tuple((n + s - 1) // s for n, s in zip(sizes, self.strides, strict=True))
        counts = []
        for size, before, after, span, stride in zip(
            sizes, *self.pads(sizes), self.spans, self.strides, strict=True
        ):
            onnx.at_least(size + before + after, span, "the input is smaller than the kernel")
            counts.append((size + before + after - span) // stride + 1)
        return tuple(counts)

    def attributes(self, sizes: Shape) -> dict[str, Any] | None:
        """Return the attributes of an ONNX node that pads by itself, or None if it cannot."""
        before, after = self.pads(sizes)
        common = {"kernel_shape": self.kernel, "strides": self.strides}
        if max(self.dilations) > 1:
            common["dilations"] = self.dilations
        if all(isinstance(size, int) and size >= 0 for size in (*before, *after)):
            return {**common, "pads": before + after}
        # onnxruntime's own SAME takes no dilation, and goes wrong if a stride skips values.
        skips = any(k < s for k, s in zip(self.kernel, self.strides, strict=True))
        if self.padding == "SAME" and max(self.dilations) == 1 and not skips:
            return {**common, "auto_pad": "SAME_UPPER"}
        return None

    def padded(self, x: Tensor, value: float) -> tuple[Tensor, dict[str, Any]]:
        """Return what an ONNX node is to slide over, and that node's attributes."""
        if (attributes := self.attributes(x.shape[2:])) is not None:
            return x, attributes
        x = functions.pad(x, *self.pads(x.shape[2:]), value)
        return self._replace(padding="VALID").padded(x, value)


def convolve(x: Tensor, kernel: Tensor, window: Window, groups: int = 1) -> Tensor:
    """Return the convolution of `x` with a kernel of the shape (out, in / groups, ...)."""
    onnx, (batch, channels, *sizes) = x.onnx, x.sizes(kernel.rank)
    onnx.equal(channels, kernel.shape[1] * groups, "the kernel takes other channels")
    onnx.divided(kernel.shape[0], groups, "the filters do not divide into the groups")
    shape = (batch, kernel.shape[0], *window.places(onnx, tuple(sizes)))
    x, attributes = window.padded(x, 0)
    return onnx.op("Conv", x, x.like(kernel), shape=shape, group=groups, **attributes)


def convolve_transposed(
    x: Tensor, kernel: Tensor, window: Window, sizes: Shape, groups: int = 1
) -> Tensor:
    """Return the transpose of the convolution that takes the spatial `sizes` to those of `x`.

    The kernel has the shape (in, out / groups, ...).
    """
    onnx, (batch, channels, *given) = x.onnx, x.sizes(kernel.rank)
    onnx.equal(channels, kernel.shape[0], "the kernel takes other channels")
    onnx.same_shape(window.places(onnx, sizes), tuple(given))
    whole = [s * (n - 1) + k for n, s, k in zip(given, window.strides, window.spans, strict=True)]
    before = window.pads(sizes)[0]
    if window.padding == "SAME":  # The same, in a form that is a number more often.
        before = tuple(larger(full - size, 0) // 2 for full, size in zip(whole, sizes, strict=True))
    after = [full - cut - size for full, cut, size in zip(whole, before, sizes, strict=True)]
    lead, inputs = (batch, kernel.shape[1] * groups), (x, x.like(kernel))
    attributes: dict[str, Any] = {"group": groups, "kernel_shape": window.kernel}
    attributes |= {"strides": window.strides, "dilations": window.dilations}
    if all(isinstance(size, int) for size in (*before, *after)):
        attributes["pads"] = (*before, *(larger(size, 0) for size in after))
        attributes["output_padding"] = [larger(size * -1, 0) for size in after]
        return onnx.op("ConvTranspose", *inputs, shape=(*lead, *sizes), **attributes)
    y = onnx.op("ConvTranspose", *inputs, shape=(*lead, *whole), **attributes)
    return functions.pad(y, [size * -1 for size in before], [size * -1 for size in after])


def max_pool(x: Tensor, window: Window) -> Tensor:
    """Return the largest value in each window. The padding does not count."""
    shape = (*x.shape[:2], *window.places(x.onnx, x.sizes(len(window.kernel) + 2)[2:]))
    x, attributes = window.padded(x, -math.inf if x.is_float else int(np.iinfo(x.dtype).min))
    return x.apply("MaxPool", shape=shape, **attributes)


def average_pool(x: Tensor, window: Window) -> Tensor:
    """Return the mean of each window. The padding does not count."""
    places = window.places(x.onnx, x.sizes(len(window.kernel) + 2)[2:])

    def pooled(each: Tensor) -> Tensor:
        padded, attributes = window.padded(each, 0)
        if padded is not each:
            # onnxruntime merges a Pad into the pooling, and must then count the zeros too.
            attributes["count_include_pad"] = 1
        return padded.apply("AveragePool", shape=(*each.shape[:2], *places), **attributes)

    if window.attributes(x.shape[2:]) is not None:
        return pooled(x)
    return pooled(x) / pooled(functions.full(x.onnx, (1, 1, *x.shape[2:]), 1, x.dtype))
