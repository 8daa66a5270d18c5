"""Operators on padded sequences, whose first two axes are time and batch."""

from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, flip, gather_along, where
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.mxnet.operators.registry import lowers


@lowers("SequenceMask")
def sequence_mask(
    onnx: Builder,
    x: Tensor,
    length: Tensor | None = None,
    *,
    use_sequence_length: bool = False,
    value: float = 0,
    axis: Literal[0, 1] = 0,
) -> Tensor:
    lengths = _lengths(x, length, use_sequence_length, axis)
    return where(_times(x, axis) < lengths, x, value) if lengths else x


@lowers("SequenceLast")
def sequence_last(
    onnx: Builder,
    x: Tensor,
    length: Tensor | None = None,
    *,
    use_sequence_length: bool = False,
    axis: Literal[0, 1] = 0,
) -> Tensor:
    if lengths := _lengths(x, length, use_sequence_length, axis):
        return gather_along(x, lengths - 1, axis).squeeze(axis)
    return x.narrow(axis, x.shape[axis] - 1, x.shape[axis]).squeeze(axis)


@lowers("SequenceReverse")
def sequence_reverse(
    onnx: Builder,
    x: Tensor,
    length: Tensor | None = None,
    *,
    use_sequence_length: bool = False,
    axis: Literal[0] = 0,
) -> Tensor:
    if lengths := _lengths(x, length, use_sequence_length, axis):
        times = _times(x, axis)
        return gather_along(x, where(times < lengths, lengths - 1 - times, times), axis)
    return flip(x, [axis])


def _times(x: Tensor, axis: int) -> Tensor:
    """Return the index of each time step, shaped to broadcast against `x`."""
    return arange(x.onnx, x.shape[axis]).along(axis, x.rank)


def _lengths(x: Tensor, length: Tensor | None, expected: bool, axis: int) -> Tensor | None:
    """Return the sequences' lengths, shaped to broadcast against `x`, or None if it has none."""
    if x.rank < 2:
        raise Misfit("it needs axes for time and batch")
    if expected != (length is not None):
        raise Unsupported("its inputs disagree with use_sequence_length")
    if length is None:
        return None
    x.onnx.same_shape(length.shape, (x.shape[1 - axis],))
    x.onnx.used_as(length, "length", x.shape[axis])
    return length.cast("int64").along(1 - axis, x.rank)
