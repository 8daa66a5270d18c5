"""Indexing as in numpy, with bounds that may be symbolic or known only at run time."""

from collections.abc import Sequence
from types import EllipsisType
from typing import NamedTuple

from modelfix.export.builder import Builder
from modelfix.export.functions import BEFORE_THE_START, concat, gather, where
from modelfix.export.sizes import Dim, Size, is_never_negative, larger, smaller
from modelfix.export.tensor import Misfit, Tensor

_AFTER_THE_END = 2**63 - 1
# A number or a symbolic size, or an int64 vector of length 1 if only a run knows it.
Bound = Dim | Tensor
# One index, a slice of bounds, a new axis, or all the axes that are not named.
Key = Bound | slice | None | EllipsisType


class Span(NamedTuple):
    """What ONNX's Slice takes of one axis, and how many elements that is."""

    axis: int
    start: Bound
    stop: Bound
    step: Bound
    length: Dim


def indexed(x: Tensor, keys: Sequence[Key]) -> Tensor:
    """Return `x[keys]`, as numpy's basic indexing does."""
    named = sum(key is not None and key is not ... for key in keys)
    if named > x.rank or sum(key is ... for key in keys) > 1:
        raise Misfit("the slice has too many axes or ellipses")
    axis, spans, picks, new_axes = 0, list[Span](), list[tuple[int, Bound]](), list[int]()
    for key in keys:
        if isinstance(key, EllipsisType):
            axis += x.rank - named
        elif key is None:
            new_axes.append(axis - len(picks) + len(new_axes))
        elif isinstance(key, slice):
            spans.append(_span(x, axis, key.start, key.stop, 1 if key.step is None else key.step))
            axis += 1
        else:
            picks.append((axis, key))
            axis += 1
    x = sliced(x, [each for each in spans if each.step != 1 or each.length != x.shape[each.axis]])
    for axis, index in reversed(picks):
        x = _picked(x, axis, index)
    for axis in new_axes:
        x = x.unsqueeze(axis)
    return x


def vector_of(onnx: Builder, bounds: Sequence[Bound]) -> Tensor:
    """Return the bounds as one int64 vector."""
    sizes = [each for each in bounds if not isinstance(each, Tensor)]
    if len(sizes) == len(bounds):
        return onnx.sizes(sizes)
    return concat([each if isinstance(each, Tensor) else onnx.sizes([each]) for each in bounds], 0)


def sliced(x: Tensor, spans: Sequence[Span]) -> Tensor:
    """Return the part of `x` that the spans take, with one node."""
    if not spans:
        return x
    axes, starts, stops, steps, lengths = zip(*spans, strict=True)
    changed = dict(zip(axes, lengths, strict=True))
    shape = [changed.get(axis, size) for axis, size in enumerate(x.shape)]
    vectors = [vector_of(x.onnx, each) for each in (starts, stops, axes, steps)]
    return x.onnx.op("Slice", x, *vectors, shape=shape)


def _picked(x: Tensor, axis: int, index: Bound) -> Tensor:
    if isinstance(index, Tensor):
        return gather(x, index.reshape(()), axis)
    if isinstance(index, int):
        x.onnx.at_least(x.shape[axis], max(index + 1, -index), f"axis {axis} has no index {index}")
    return gather(x, x.onnx.scalar(index, "int64"), axis)


def _span(x: Tensor, axis: int, start: Bound | None, stop: Bound | None, step: Bound) -> Span:
    """Return Python's slice `start:stop:step` of an axis, for ONNX's Slice."""
    onnx, size = x.onnx, x.shape[axis]
    if step == 0:
        raise Misfit("a stride is 0")
    length = _length(size, start, stop, step)
    if isinstance(step, int):
        first, last = (0, _AFTER_THE_END) if step > 0 else (-1, BEFORE_THE_START)
        start, stop = first if start is None else start, last if stop is None else stop
        if step > 0 or (isinstance(start, int) and start >= -1):
            return Span(axis, start, stop, step, onnx.measured() if length is None else length)
        if length == 0:
            return Span(axis, 0, 0, 1, 0)
        if isinstance(length, int):
            return Span(axis, start, stop, step, length)
    is_backward = vector_of(onnx, [step]) < 0
    if start is None:
        start = where(is_backward, onnx.sizes([-1]), 0)
    if stop is None:
        stop = where(is_backward, onnx.sizes([BEFORE_THE_START]), onnx.sizes([_AFTER_THE_END]))
    # Backward from before the start, Python takes nothing, and ONNX the first element.
    is_empty = is_backward & (vector_of(onnx, [start]) < onnx.sizes([size * -1]))
    stop = where(is_empty, 0, vector_of(onnx, [stop]))
    return Span(axis, start, stop, step, onnx.measured() if length is None else length)


def _length(size: Dim, start: Bound | None, stop: Bound | None, step: Bound) -> Dim | None:
    """Return how many elements a slice takes, or None if only a run can tell."""
    if not isinstance(step, int):
        return None
    # Backward, every place is counted from one before the start, so that none is negative.
    shift = int(step < 0)
    first = size * shift if start is None else _clamped(start, size, shift)
    last = size * (1 - shift) if stop is None else _clamped(stop, size, shift)
    if first is None or last is None:
        return None
    if start == 0 and step > 0:
        distance = last
    elif stop is None and step > 0 and isinstance(start, int):
        distance = larger(size - start, 0) if start > 0 else smaller(-start, size)
    else:
        distance = first - last if shift else last - first
        distance = distance if is_never_negative(distance) else larger(distance, 0)
    return (distance + abs(step) - 1) // abs(step)


def _clamped(bound: Bound, size: Dim, shift: int) -> Dim | None:
    """Return a bound, counted from the front, plus `shift`, and kept from 0 to `size`."""
    if isinstance(bound, int) and bound < 0:
        return larger(size + bound + shift, 0)
    if isinstance(bound, int) and bound >= 2**31 - 1:  # It stands for the end.
        return size
    if isinstance(bound, Tensor) or (isinstance(bound, Size) and not is_never_negative(bound)):
        return None
    return smaller(bound + shift, size) if bound + shift != 0 else 0
