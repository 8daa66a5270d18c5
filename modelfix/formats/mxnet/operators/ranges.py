"""MXNet's quantized tensors: integers, each with the range of real values that they stand for.

Zero is always the integer 0, so a range gives ONNX's scale, and the zero point is 0. A range that
is stored or calibrated gives a constant. One that MXNet measures as it runs is measured by nodes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from modelfix.export.arrays import array_of
from modelfix.export.builder import Builder, Step
from modelfix.export.functions import reduce
from modelfix.export.tensor import Misfit, Tensor

# How many steps reach from 0 to the end of a range. MXNet's MKL-DNN kernels count the half step
# that rounding adds, and its older ones do not.
STEPS = {"int8": 127.5, "uint8": 255.5, "int32": 2**31 - 1}
WHOLE_STEPS = {"int8": 127, "uint8": 255, "int32": 2**31 - 1}
# A range of 0 must still give a scale that can be divided by.
SMALLEST_SCALE = 1e-30

_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "Div": np.divide,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Neg": np.negative,
}


def folded(op: str, first: Tensor, *others: Tensor | float) -> Tensor:
    """Return an ONNX operator's result on scalars, as a constant if they all are."""
    operands = [first, *map(first.like, others)]
    if any(each.values is None for each in operands):
        return first.onnx.op(op, *operands)
    with np.errstate(all="ignore"):
        return first.onnx.constant(_IN_NUMPY[op](*(x.values for x in operands)), "float32")


class Range(NamedTuple):
    """The lowest and the highest real value, as float32 scalars."""

    low: Tensor
    high: Tensor

    @classmethod
    def given(cls, low: Tensor, high: Tensor) -> "Range":
        """Return the range that two inputs of an operator hold."""
        return cls(_scalar(low), _scalar(high))

    @classmethod
    def calibrated(cls, onnx: Builder, low: float | None, high: float | None) -> "Range | None":
        """Return the range that two attributes state, or None if one is not set."""
        if low is None or high is None:
            return None
        return cls(onnx.scalar(low, "float32"), onnx.scalar(high, "float32"))

    @classmethod
    def measured(cls, x: Tensor) -> "Range":
        return cls(reduce("Min", x, range(x.rank)), reduce("Max", x, range(x.rank)))

    @classmethod
    def around_zero(cls, reach: Tensor) -> "Range":
        return cls(folded("Neg", reach), reach)

    @property
    def reach(self) -> Tensor:
        """The larger distance from zero to an end."""
        return folded("Max", folded("Abs", self.low), folded("Abs", self.high))

    def scale(self, steps: float) -> Tensor:
        """Return the real value of one step, if `steps` of them reach the end of the range."""
        return folded("Max", folded("Div", self.reach, steps), SMALLEST_SCALE)

    def beside(self, integers: Tensor) -> list[Tensor]:
        """Return an operator's three outputs: the integers, and the ends as vectors."""
        ends = (
            x.reshape((1,)) if x.values is None else x.onnx.constant(x.values[None], x.dtype)
            for x in self
        )
        return [integers, *ends]


class Quantized(NamedTuple):
    """An int8 or uint8 tensor with its range."""

    integers: Tensor
    range: Range

    @classmethod
    def given(cls, integers: Tensor, low: Tensor, high: Tensor) -> "Quantized":
        if integers.dtype not in ("int8", "uint8"):
            raise Misfit(f"it needs int8 or uint8, and not {integers.dtype}")
        return cls(integers, Range.given(low, high))

    @classmethod
    def several(cls, inputs: Sequence[Tensor], count: int) -> list["Quantized"]:
        """Return `count` tensors from inputs that list them all first, and then their ranges."""
        if len(inputs) != 3 * count:
            raise Misfit(f"it needs {3 * count} inputs")
        return [*map(cls.given, inputs[:count], inputs[count::2], inputs[count + 1 :: 2])]

    @property
    def scale(self) -> Tensor:
        return self.range.scale(STEPS[self.integers.dtype])

    @property
    def real(self) -> Tensor:
        """The float32 values that the integers stand for."""
        return dequantized(self.integers, self.scale)


@dataclass(eq=False, slots=True, kw_only=True)
class Sums(Tensor):
    """The int32 result of a product that has no calibrated range, with its `real` values.

    ONNX does not quantize to int32, so the operator that reads it goes on from `real`.
    """

    real: Tensor


def quantized(x: Tensor, scale: Tensor, dtype: str) -> Tensor:
    return x.onnx.op("QuantizeLinear", x, scale, x.onnx.scalar(0, dtype), dtype=dtype)


def dequantized(integers: Tensor, scale: Tensor) -> Tensor:
    """Return the real values. A vector of scales has one for each index of the first axis."""
    onnx = integers.onnx
    zero = onnx.constant(np.zeros([n for n in scale.shape if isinstance(n, int)]), integers.dtype)
    per_axis: dict[str, Any] = {"axis": 0} if scale.rank else {}
    return onnx.op("DequantizeLinear", integers, scale, zero, dtype="float32", **per_axis)


def in_range(x: Tensor, limits: Range, dtype: str) -> list[Tensor]:
    """Return the three outputs of an operator that quantizes its real result `x` to a range."""
    return limits.beside(quantized(x, limits.scale(STEPS[dtype]), dtype))


def as_sums(x: Tensor, scale: Tensor) -> list[Tensor]:
    """Return the three outputs of an operator whose real result `x` is counted in int32 steps."""
    limits = Range.around_zero(folded("Mul", scale, STEPS["int32"]))
    if scale.values is None:  # A measured range can be 0, and then the result is too.
        x = x.clip(*limits)
    onnx, sums = x.onnx, Sums(x.onnx, x.shape, "int32", real=x)
    onnx.steps.append(
        Step("Cast", [(x / scale).apply("Round")], [sums], {"to": "int32"}, onnx.scope)
    )
    return limits.beside(sums)


def coarse_scale(x: Quantized) -> Tensor:
    """Return the scale that MXNet takes a factor to have when it works out a product's range."""
    return x.range.scale(WHOLE_STEPS[x.integers.dtype])


def _scalar(x: Tensor) -> Tensor:
    x.onnx.equal(x.count, 1, "each end of a range must be one value")
    values = array_of(x.weight) if x.weight else x.values
    if values is None:
        return x.reshape(()).cast("float32")
    return x.onnx.constant(values.reshape(()), "float32")
