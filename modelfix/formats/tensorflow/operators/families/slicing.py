"""Slices and reversals."""

from modelfix.export import functions
from modelfix.export.builder import Builder
from modelfix.export.functions import arange, concat, gather, where
from modelfix.export.sizes import Shape, larger
from modelfix.export.slicing import Bound, Key, Span, indexed, sliced, vector_of
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators.registry import Ints, lowers
from modelfix.formats.tensorflow.operators.values import as_int64, entries


@lowers("Slice", partwise=True)
def slice_(onnx: Builder, x: Tensor, begin: Shape, size: Tensor) -> Tensor:
    spans = []
    for axis, (whole, start, length) in enumerate(
        zip(x.sizes(len(begin)), begin, _bounds(size), strict=True)
    ):
        if isinstance(length, Tensor):
            length = onnx.size_from(where(length < 0, onnx.sizes([whole - start]), length))
        elif length == -1:
            length = whole - start
        for have, least in ((start, 0), (length, 0), (whole, start + length)):
            onnx.at_least(have, least, f"the slice does not lie within axis {axis}")
        if length != whole:
            spans.append(Span(axis, start, start + length, 1, length))
    return sliced(x, spans)


@lowers("StridedSlice", partwise=True)
def strided_slice(
    onnx: Builder,
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Tensor:
    items = [*zip(*map(_bounds, (begin, end, strides)), strict=True)]
    keys = list[Key]()
    for place, (start, stop, step) in enumerate(items):
        bit = 1 << place
        if ellipsis_mask & bit:
            keys.append(...)
        elif new_axis_mask & bit:
            keys.append(None)
        elif shrink_axis_mask & bit:
            keys.append(start)
        else:
            keys.append(
                slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step)
            )
    return indexed(x, keys)


@lowers("ReverseV2", partwise=True)
def reverse(onnx: Builder, x: Tensor, axes: Ints) -> Tensor:
    return functions.flip(x, axes) if axes else x


@lowers("Reverse", partwise=True)
def reverse_by_mask(onnx: Builder, x: Tensor, is_reversed: Ints) -> Tensor:
    return reverse(onnx, x, tuple(axis for axis, each in enumerate(is_reversed) if each))


@lowers("ReverseSequence", partwise=True)
def reverse_sequence(
    onnx: Builder, x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int
) -> Tensor:
    time, batch = x.axis(seq_dim), x.axis(batch_dim)
    onnx.equal(x.shape[batch], lengths.sizes(1)[0], "there is not one length for each sequence")
    onnx.used_as(lengths, "length", x.shape[time])
    order = (time, batch, *(axis for axis in range(x.rank) if axis not in (time, batch)))
    # onnxruntime fills a sequence of length 0 with zeros, and leaves one of length 1 as it is.
    least = lengths.cast("int32").maximum(1).cast("int64")
    y = onnx.op("ReverseSequence", x.transpose(*order), least, time_axis=0, batch_axis=1)
    return y.transpose(*map(order.index, range(x.rank)))


@lowers("Roll", partwise=True)
def roll(onnx: Builder, x: Tensor, shifts: Tensor, axes: Ints) -> Tensor:
    for shift, axis in zip(_bounds(shifts), axes, strict=True):
        size = x.shape[x.axis(axis)]
        if isinstance(size, int) and isinstance(shift, int):
            cut = -shift % (size or 1)
            x = concat([x.narrow(axis, cut, size), x.narrow(axis, 0, cut)], axis) if cut else x
        else:
            places = arange(onnx, size) - vector_of(onnx, [shift])
            x = gather(x, places.combine("Mod", larger(size, 1)), axis)
    return x


def _bounds(x: Tensor) -> list[Bound]:
    """Return the elements of a small integer tensor, each in the most exact form there is."""
    known = entries(x)
    flat = as_int64(x).reshape((len(known),)) if None in known else x
    return [flat.narrow(0, n, n + 1) if each is None else each for n, each in enumerate(known)]
