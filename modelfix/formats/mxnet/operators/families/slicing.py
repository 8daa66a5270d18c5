"""Slices, crops, flips and padding."""

import re
from itertools import zip_longest
from typing import Literal

from modelfix.export import functions
from modelfix.export.builder import Builder
from modelfix.export.functions import BEFORE_THE_START, concat, flip, reduce
from modelfix.export.sizes import Dim, larger, smaller
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.mxnet.operators.families.reshaping import swap_axes
from modelfix.formats.mxnet.operators.registry import Ints, lowers

Bounds = tuple[int | None, ...]


@lowers("slice")
def strided_slice(
    onnx: Builder, x: Tensor, *, begin: Bounds, end: Bounds, step: Bounds = ()
) -> Tensor:
    for axis, (start, stop, stride) in enumerate(zip_longest(begin, end, step)):
        size = x.shape[x.axis(axis)]
        if start is None and stop is None and stride in (None, 1):
            continue
        stride = 1 if stride is None else stride
        if stride > 0:
            first, last = _bound(start, size, 0, 0), _bound(stop, size, size, 0)
        else:
            first = smaller(_bound(start, size, size - 1, -1), size - 1)
            last = _bound(stop, size, -1, -1)
        distance = last - first if stride > 0 else first - last
        onnx.at_least(distance, 1, f"the slice of axis {axis} is empty")
        # ONNX counts and clamps as Python does, so it gets the bounds as they were written.
        open_start, open_stop = (0, 2**63 - 1) if stride > 0 else (-1, BEFORE_THE_START)
        bounds = (open_start if start is None else start, open_stop if stop is None else stop)
        vectors = [onnx.sizes([number]) for number in (*bounds, axis, stride)]
        count = (distance + abs(stride) - 1) // abs(stride)
        x = onnx.op("Slice", x, *vectors, shape=x.with_size(axis, count))
    return x


def _bound(given: int | None, size: Dim, default: Dim, lowest: int) -> Dim:
    """Return a slice's bound, counted from the front and clamped to `lowest`..`size`."""
    if given is None:
        return default
    if given < 0:
        return larger(size + given, lowest)
    return smaller(given, size) if given else 0


@lowers("slice_axis")
def slice_axis(onnx: Builder, x: Tensor, *, axis: int, begin: int, end: int | None) -> Tensor:
    size = x.shape[x.axis(axis)]
    start = size + begin if begin < 0 else begin
    stop = size
    if end is not None:
        stop = size + end if end < 0 else end
    return window(x, axis, start, stop - start)


def window(x: Tensor, axis: int, start: Dim, length: Dim) -> Tensor:
    """Return `length` entries of an axis from `start` on, and require that they all exist."""
    for size, least in ((start, 0), (length, 1), (x.shape[x.axis(axis)], start + length)):
        x.onnx.at_least(size, least, f"the slice does not lie within axis {axis}")
    return x.narrow(axis, start, start + length)


@lowers("slice_like")
def slice_like(onnx: Builder, x: Tensor, like: Tensor, *, axes: Ints = ()) -> Tensor:
    for axis in map(x.axis, axes or range(len(like.sizes(x.rank)))):
        x = window(x, axis, 0, like.shape[like.axis(axis)])
    return x


@lowers("Crop")
def crop(
    onnx: Builder,
    x: Tensor,
    like: Tensor | None = None,
    *,
    offset: Ints = (0, 0),
    h_w: Ints = (0, 0),
    center_crop: bool = False,
) -> Tensor:
    x.sizes(4)
    for axis, start, length in zip((2, 3), offset, like.sizes(4)[2:] if like else h_w, strict=True):
        x = window(x, axis, (x.shape[axis] - length) // 2 if center_crop else start, length)
    return x


@lowers("reverse")
def reverse(onnx: Builder, x: Tensor, *, axis: Ints) -> Tensor:
    return flip(x, axis)


@lowers("_npi_flip")
def numpy_flip(onnx: Builder, x: Tensor, *, axis: Ints | None) -> Tensor:
    return flip(x, range(x.rank) if axis is None else axis)


@lowers("_npi_rot90")
def rotate(onnx: Builder, x: Tensor, *, k: int = 1, axes: Ints | None = None) -> Tensor:
    first, second = axes or (0, 1)
    for _ in range(k % 4):
        x = swap_axes(onnx, flip(x, [second]), dim1=first, dim2=second)
    return x


@lowers("_np_roll")
def roll(onnx: Builder, x: Tensor, *, shift: Ints, axis: Ints | None = None) -> Tensor:
    if axis is None:
        return roll(onnx, x.flatten(), shift=shift, axis=(0,)).reshape(x.shape)
    for each, steps in zip(axis, shift * len(axis) if len(shift) == 1 else shift, strict=True):
        size = x.shape[x.axis(each)]
        # The cut is at size - steps % size. Adding a multiple of the size keeps the dividend from
        # being negative, where ONNX's Div would round the other way.
        turns = (size * abs(steps) + steps) // size
        cut = size - (size * abs(steps) + steps - turns * size)
        x = concat([x.narrow(each, cut, size), x.narrow(each, 0, cut)], each)
    return x


@lowers("Pad")
def pad(
    onnx: Builder,
    x: Tensor,
    *,
    mode: Literal["constant", "edge", "reflect"],
    pad_width: Ints,
    constant_value: float = 0,
) -> Tensor:
    if len(pad_width) % 2 or min(pad_width) < 0:
        raise Unsupported("pad_width needs two numbers for each axis, none negative")
    before, after = pad_width[::2], pad_width[1::2]
    for size, widest in zip(x.sizes(len(before)), map(max, before, after), strict=True):
        if mode == "reflect" and widest:
            onnx.at_least(size, widest + 1, "there is too little to reflect")
    return functions.pad(x, before, after, constant_value, mode)


@lowers("_npi_pad")
def numpy_pad(
    onnx: Builder,
    x: Tensor,
    *,
    pad_width: str,
    mode: Literal["constant", "edge", "reflect", "symmetric", "maximum", "minimum"] = "constant",
    constant_value: float = 0,
    reflect_type: Literal["even"] = "even",
) -> Tensor:
    """A mirrored margin must not be wider than what it mirrors."""
    widths = tuple(map(int, re.findall(r"-?\d+", pad_width)))
    if mode in ("constant", "edge", "reflect"):
        return pad(onnx, x, mode=mode, pad_width=widths, constant_value=constant_value)
    sides = zip(x.sizes(len(widths) // 2), widths[::2], widths[1::2], strict=True)
    for axis, (size, before, after) in enumerate(sides):
        if mode == "symmetric":
            onnx.at_least(size, max(before, after), "there is too little to mirror")
            parts = x.narrow(axis, 0, before), x.narrow(axis, size - after, size)
            head, tail = (flip(part, [axis]) for part in parts)
        else:
            extreme = reduce(mode[:3].title(), x, [axis], keep=True)
            head, tail = (extreme.expand(x.with_size(axis, n)) for n in (before, after))
        x = concat([part for part in (head, x, tail) if part.shape[axis] != 0], axis)
    return x
