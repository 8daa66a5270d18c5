"""Fake quantization, in the same order of steps as TensorFlow's kernels.

ONNX's QuantizeLinear cannot be used, because it rounds halves differently.
"""

from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import reduce, where
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators.registry import lowers
from modelfix.formats.tensorflow.operators.rows import extreme

RoundMode = Literal["HALF_TO_EVEN", "HALF_UP"]


@lowers("FakeQuantWithMinMaxArgs", decisive=1)
def fake_quant_args(
    onnx: Builder, x: Tensor, *, op: str, min: float, max: float, num_bits: int, narrow_range: bool
) -> Tensor:
    low, high = x.like(min), x.like(max)
    return fake_quant(onnx, x, low, high, op=op, num_bits=num_bits, narrow_range=narrow_range)


@lowers("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel", decisive=1)
def fake_quant(
    onnx: Builder,
    x: Tensor,
    low: Tensor,
    high: Tensor,
    *,
    op: str,
    num_bits: int,
    narrow_range: bool,
) -> Tensor:
    first, last = int(narrow_range), 2**num_bits - 1
    # A range of no width gives zeros.
    is_empty = high.equals(low)
    width = where(is_empty, 1, high - low)
    step, inverse = width / (last - first), (last - first) / width
    zero = ((first - low / step).clip(first, last) + 0.5).apply("Floor")
    low, high = ((end - zero) * step for end in (first, last))
    offset = (-low * inverse + 0.5).apply("Floor")
    shifted = x.clip(low, high) - low
    scaled = shifted / step if op.endswith("Vars") else shifted * inverse
    levels: Tensor = (scaled - offset + 0.5).apply("Floor")
    return levels * where(is_empty, 0, step)


@lowers("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4", decisive=1)
def quantize_and_dequantize(
    onnx: Builder,
    x: Tensor,
    low: Tensor,
    high: Tensor,
    *,
    signed_input: bool,
    num_bits: int,
    range_given: bool,
    round_mode: RoundMode = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Tensor:
    if not range_given:
        axes = [each for each in range(x.rank) if each != axis]
        low, high = (reduce(op, x, axes, keep=True) for op in ("Min", "Max"))
    elif axis != -1:
        low, high = (end.along(x.axis(axis), x.rank) for end in (low, high))
    half = 2 ** (num_bits - 1)
    first, last = (narrow_range - half, half - 1) if signed_input else (0, 2 * half - 1)
    # The scale is the largest with which both ends still fit.
    from_low, from_high = (
        where(end * level > 0, level / end, extreme(x.dtype, "max"))
        for end, level in ((low, first), (high, last))
    )
    is_low = from_low < from_high
    step = where(is_low, low / first, high / last)
    if range_given:
        x = x.clip(where(is_low, low, step * first), where(is_low, step * last, high))
    scaled = x * from_low.minimum(from_high)
    if round_mode == "HALF_UP":
        return (scaled + 0.5).apply("Floor") * step
    return scaled.apply("Round") * step


@lowers("QuantizeAndDequantizeV3", decisive=1)
def quantize_and_dequantize_v3(
    onnx: Builder,
    x: Tensor,
    low: Tensor,
    high: Tensor,
    num_bits: int,
    *,
    signed_input: bool,
    range_given: bool,
    narrow_range: bool,
    axis: int,
) -> Tensor:
    return quantize_and_dequantize(
        onnx,
        x,
        low,
        high,
        signed_input=signed_input,
        num_bits=num_bits,
        range_given=range_given,
        narrow_range=narrow_range,
        axis=axis,
    )
