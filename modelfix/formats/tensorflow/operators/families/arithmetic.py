"""Functions of several tensors that broadcast: arithmetic, comparisons, logic and selection."""

from functools import reduce
from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import atan2, where
from modelfix.export.tensor import Misfit, Tensor
from modelfix.formats.tensorflow.operators.families.unary import log1p
from modelfix.formats.tensorflow.operators.registry import lowers

_RENAMED = {
    "AddV2": "Add",
    "RealDiv": "Div",
    "LogicalAnd": "And",
    "LogicalOr": "Or",
    "GreaterEqual": "GreaterOrEqual",
    "LessEqual": "LessOrEqual",
}


@lowers("Add", "AddV2", "Sub", partwise=True)
def add(onnx: Builder, x: Tensor, y: Tensor, *, op: str) -> Tensor:
    if x.dtype == "str":
        onnx.needs_opset(20, "joining strings")
        return x.combine("StringConcat", y)
    return x.combine(_RENAMED.get(op, op), y)


@lowers("Mul", "Div", "RealDiv", "LogicalAnd", "LogicalOr")
def same_meaning(onnx: Builder, x: Tensor, y: Tensor, *, op: str) -> Tensor:
    return x.combine(_RENAMED.get(op, op), y)


@lowers("AddN", "AccumulateNV2", ignores=("shape",), partwise=True)
def add_n(onnx: Builder, inputs: list[Tensor]) -> Tensor:
    return reduce(Tensor.__add__, inputs)


@lowers("BiasAdd", "BiasAddV1")
def bias_add(
    onnx: Builder, x: Tensor, bias: Tensor, *, data_format: Literal["NHWC", "NCHW"] = "NHWC"
) -> Tensor:
    if x.rank < 2:
        raise Misfit("it needs 2 axes or more")
    axis = 1 if data_format == "NCHW" else x.rank - 1
    onnx.equal(x.shape[axis], bias.sizes(1)[0], "the bias has another length than the channels")
    return x + (bias if axis == x.rank - 1 else bias.along(0, x.rank - 1))


@lowers("Maximum", "Minimum")
def extreme(onnx: Builder, x: Tensor, y: Tensor, *, op: str) -> Tensor:
    if x.dtype in ("int64", "uint32"):  # onnxruntime compares their halves as if they had signs.
        return where(x < y if op == "Minimum" else x > y, x, y)
    return x.combine(op[:3], y)


@lowers("ClipByValue")
def clip_by_value(onnx: Builder, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return extreme(onnx, extreme(onnx, x, high, op="Minimum"), low, op="Maximum")


@lowers("SquaredDifference")
def squared_difference(onnx: Builder, x: Tensor, y: Tensor) -> Tensor:
    difference = x - y
    return difference * difference


@lowers("Pow")
def power(onnx: Builder, x: Tensor, y: Tensor) -> Tensor:
    """Integers are exact up to 2^53."""
    return x.combine("Pow", y)


@lowers("DivNoNan")
def div_no_nan(onnx: Builder, x: Tensor, y: Tensor) -> Tensor:
    return where(y.equals(0), 0, x / y)


@lowers("MulNoNan")
def mul_no_nan(onnx: Builder, x: Tensor, y: Tensor) -> Tensor:
    return where(y.equals(0), 0, x * y)


@lowers("Xdivy", "Xlogy", "Xlog1py")
def unless_zero(onnx: Builder, x: Tensor, y: Tensor, *, op: str) -> Tensor:
    if op == "Xdivy":
        return where(x.equals(0), 0, x / y)
    return where(x.equals(0), 0, x * (y.apply("Log") if op == "Xlogy" else log1p(onnx, y)))


@lowers("TruncateDiv", decisive=2)
def truncate_div(onnx: Builder, x: Tensor, y: Tensor) -> Tensor:
    quotient = x / y
    if not x.is_float:
        return quotient
    return where(quotient < 0, quotient.apply("Ceil"), quotient.apply("Floor"))


@lowers("FloorDiv", decisive=2)
def floor_div(onnx: Builder, x: Tensor, y: Tensor) -> Tensor:
    if x.is_float:
        return (x / y).apply("Floor")
    # ONNX's division truncates, which is one too much for a negative quotient with a remainder.
    quotient = x / y
    is_short = ~(quotient * y).equals(x) & (x < 0).combine("Xor", y < 0)
    return quotient - is_short.cast(x.dtype)


@lowers("Mod", "TruncateMod", decisive=2)
def truncate_mod(onnx: Builder, x: Tensor, y: Tensor) -> Tensor:
    # For integers, onnxruntime's fmod goes through float64.
    return x.combine("Mod", y, fmod=1) if x.is_float else x - x / y * y


@lowers("FloorMod", decisive=2)
def floor_mod(onnx: Builder, x: Tensor, y: Tensor) -> Tensor:
    if not x.is_float:
        return x.combine("Mod", y)
    rest = x.combine("Mod", y, fmod=1)
    return where(~rest.equals(0) & (rest < 0).combine("Xor", y < 0), rest + y, rest)


@lowers("Atan2")
def angle(onnx: Builder, y: Tensor, x: Tensor) -> Tensor:
    return atan2(y, x)


@lowers("Greater", "GreaterEqual", "Less", "LessEqual", decisive=2)
def compared(onnx: Builder, x: Tensor, y: Tensor, *, op: str) -> Tensor:
    return x.combine(_RENAMED.get(op, op), y, "bool")


@lowers("Equal", "NotEqual")
def equal(
    onnx: Builder, x: Tensor, y: Tensor, *, op: str, incompatible_shape_error: bool
) -> Tensor:
    """The shapes must broadcast, even with `incompatible_shape_error=False`."""
    same = _same_text(x, y) if x.dtype == "str" else x.equals(y)
    return same if op == "Equal" else ~same


@lowers("ApproximateEqual", decisive=2)
def approximate_equal(onnx: Builder, x: Tensor, y: Tensor, *, tolerance: float) -> Tensor:
    return (x - y).apply("Abs") < tolerance


@lowers("Select", "SelectV2", partwise=True)
def select(onnx: Builder, condition: Tensor, x: Tensor, y: Tensor, *, op: str) -> Tensor:
    if op == "Select" and condition.rank == 1 < x.rank:  # A vector chooses whole rows.
        condition = condition.along(0, x.rank)
    return where(condition, x, y)


def _same_text(x: Tensor, y: Tensor) -> Tensor:
    """Return where strings are equal. ONNX's Equal takes them only from opset 19."""
    for text, word in ((x, y), (y, x)):
        if word.values is not None and word.rank == 0:
            keys = [word.values.item()]
            text.onnx.looked_up(text, keys)
            found = text.apply(
                "LabelEncoder", dtype="int64", keys_strings=keys, values_int64s=[1], default_int64=0
            )
            return found.cast("bool")
    x.onnx.needs_opset(19, "comparing strings")
    return x.equals(y)
