"""Functions of one tensor, element by element."""

import math
from collections.abc import Callable

from modelfix.export.builder import Builder
from modelfix.export.functions import full, where
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.tensorflow.operators.registry import lowers
from modelfix.formats.tensorflow.operators.values import PLAIN_TYPES


@lowers(
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Erf", "Exp", "Log"),
    *("Neg", "Sin", "Sinh", "Sqrt", "Tan"),
)
def same_name(onnx: Builder, x: Tensor, *, op: str) -> Tensor:
    return x.apply(op)


@lowers("Ceil", "Floor", "Rint", "Round", decisive=1)
def rounded(onnx: Builder, x: Tensor, *, op: str) -> Tensor:
    return x.apply("Round" if op == "Rint" else op) if x.is_float else x


@lowers("Sign", decisive=1)
def sign(onnx: Builder, x: Tensor) -> Tensor:
    return (
        where(x.apply("IsNaN", dtype="bool"), x, x.apply("Sign")) if x.is_float else x.apply("Sign")
    )


@lowers("Square")
def square(onnx: Builder, x: Tensor) -> Tensor:
    return x * x


@lowers("Inv", "Reciprocal")
def reciprocal(onnx: Builder, x: Tensor) -> Tensor:
    return x.apply("Reciprocal") if x.is_float else 1 / x


@lowers("Rsqrt")
def rsqrt(onnx: Builder, x: Tensor) -> Tensor:
    return x.apply("Sqrt").apply("Reciprocal")


@lowers("Log1p")
def log1p(onnx: Builder, x: Tensor) -> Tensor:
    # log(1 + x), times a ratio that undoes the rounding of 1 + x for a small x.
    def compute(x: Tensor) -> Tensor:
        shifted = x + 1
        kept = shifted - 1
        # Where nothing was rounded the ratio is 1, also for infinity, where the division gives NaN.
        ratio = where(kept.equals(x), 1, x / kept)
        return where(kept.equals(0), x, shifted.apply("Log") * ratio)

    return in_float32(compute, x)


@lowers("Expm1")
def expm1(onnx: Builder, x: Tensor) -> Tensor:
    # Near 0, exp(x) - 1 loses its digits, and tanh(x / 2) * (exp(x) + 1) does not.
    power = x.apply("Exp")
    return where(x.apply("Abs") < 0.5, (x * 0.5).apply("Tanh") * (power + 1), power - 1)


@lowers("Erfc")
def erfc(onnx: Builder, x: Tensor) -> Tensor:
    """Results below 1e-7 are not precise."""
    return 1 - x.apply("Erf")


@lowers("IsNan")
def is_nan(onnx: Builder, x: Tensor) -> Tensor:
    return x.apply("IsNaN", dtype="bool")


@lowers("IsInf")
def is_inf(onnx: Builder, x: Tensor) -> Tensor:
    return x.apply("IsInf", dtype="bool")


@lowers("IsFinite")
def is_finite(onnx: Builder, x: Tensor) -> Tensor:
    return x.apply("Abs") < math.inf


@lowers("LogicalNot")
def logical_not(onnx: Builder, x: Tensor) -> Tensor:
    return ~x


@lowers("Cast")
def cast(onnx: Builder, x: Tensor, *, DstT: str, Truncate: bool) -> Tensor:
    """`Truncate` is not covered between floats."""
    if DstT == "bfloat16" and not Truncate:
        return x.cast("float32")  # The tracer rounds it, as it does every bfloat16 result.
    if DstT not in PLAIN_TYPES or "str" in (DstT, x.dtype):
        raise Unsupported(f"a cast from {x.dtype} to {DstT} is not exported")
    if Truncate and x.is_float and DstT.startswith("float") and DstT < x.dtype:
        raise Unsupported("Truncate=True is not supported")
    return x.cast(DstT)


@lowers("ZerosLike", "OnesLike")
def filled_like(onnx: Builder, x: Tensor, *, op: str) -> Tensor:
    if x.dtype == "str":
        return onnx.constant(b"", "str").expand(x.shape)
    return full(onnx, x.shape, int(op == "OnesLike"), x.dtype)


def in_float32(compute: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Return `compute(x)`, which for float16 is computed in float32 and rounded once."""
    return compute(x.cast("float32")).cast(x.dtype) if x.dtype == "float16" else compute(x)
