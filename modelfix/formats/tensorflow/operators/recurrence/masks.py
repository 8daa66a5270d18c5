"""Masks, which make some examples skip some steps. Sequences are (time, batch, width)."""

from functools import cached_property

from modelfix.export.functions import arange, concat, gather, reduce, top, where
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators.rows import cumsum


class Mask:
    """`valid` is (time, batch). It `is_prefix` if each example's valid steps are its first.

    ONNX's layers take only lengths. For any other mask, the valid steps are moved to the front.
    """

    def __init__(self, valid: Tensor, is_prefix: bool) -> None:
        self.valid, self._is_prefix = valid, is_prefix
        self.lengths = reduce("Sum", valid.cast("int32"), [0])

    def packed(self, x: Tensor) -> Tensor:
        """Return a sequence with each example's valid steps first."""
        if self._is_prefix:
            return x
        return _at_times(x, top(self.valid.cast("float32"), x.shape[0], axis=0)[1])

    def unpacked(self, x: Tensor) -> Tensor:
        """Undo `packed`. The steps that are not valid hold any values."""
        return x if self._is_prefix else _at_times(x, (self._done - 1).maximum(0))

    def held(self, x: Tensor, start: Tensor) -> Tensor:
        """Return `x`, in which a step that is not valid repeats the one before, or `start`."""
        return _at_times(concat([start.unsqueeze(0), self.packed(x)], 0), self._done)

    def chosen(self, x: Tensor, otherwise: Tensor) -> Tensor:
        """Return `x` at the valid steps, and `otherwise` at the others."""
        return where(self.valid.unsqueeze(2), x, otherwise)

    @cached_property
    def _done(self) -> Tensor:
        return cumsum(self.valid)


def _at_times(x: Tensor, times: Tensor) -> Tensor:
    """Return, for each example, the steps of `x` that its column of `times` lists."""
    count, batch, width = x.shape
    return gather(x.reshape((count * batch, width)), times * batch + arange(x.onnx, batch))
