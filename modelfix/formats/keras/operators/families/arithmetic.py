"""Element-wise operations. An operand is a tensor, a number, an array or a size."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from modelfix.export.functions import where
from modelfix.export.sizes import Size
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.keras.graph.records import leaves
from modelfix.formats.keras.operators.registry import Sizes, lowers
from modelfix.formats.keras.operators.site import Site

_KINDS = "buif"


def as_tensor(site: Site, value: Any, dtype: str | None = None) -> Tensor:
    """Return an operand as a tensor. Numbers get TensorFlow's types, int32 and float32."""
    if isinstance(value, Tensor):
        return value.cast(dtype or value.dtype)
    if isinstance(value, Size):
        return site.onnx.scalar(value, dtype or "int32")
    if isinstance(value, Sizes) or leaves(value, Size):
        sizes = value.sizes if isinstance(value, Sizes) else value
        return site.onnx.sizes(sizes).cast(dtype or "int32")
    array = np.asarray(value)
    if array.dtype.kind not in _KINDS:
        raise Misfit(f"{value!r:.40} is no number")
    return site.onnx.constant(
        array, dtype or {"b": "bool", "f": "float32"}.get(array.dtype.kind, "int32")
    )


def promoted(site: Site, *operands: Any) -> list[Tensor]:
    """Return the operands in one type. A number takes a tensor's, unless its kind is higher."""

    def rank(pair: tuple[Any, Tensor]) -> tuple[int, bool, int]:
        if pair[1].dtype == "str":
            raise Unsupported("it is not exported for strings")
        kind = np.dtype(pair[1].dtype)
        level = max(_KINDS.index(kind.kind), 2) if kind.kind != "b" else 0
        return level, isinstance(pair[0], Tensor), kind.itemsize

    _, widest = max(((each, as_tensor(site, each)) for each in operands), key=rank)
    return [as_tensor(site, each, widest.dtype) for each in operands]


def _real(x: Tensor) -> Tensor:
    return x if x.is_float else x.cast("float32")


def _modulo(x: Tensor, y: Tensor) -> Tensor:
    """Return the remainder with the divisor's sign, as Python does."""
    if not x.is_float:
        return x.combine("Mod", y)
    rest = x.combine("Mod", y, fmod=1)
    return where(rest * y < 0, rest + y, rest)


_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    "Divide": lambda x, y: _real(x) / _real(y),
    "TrueDivide": lambda x, y: _real(x) / _real(y),
    "DivideNoNan": lambda x, y: where(y.equals(0), 0, _real(x) / _real(y)),
    "FloorDivide": lambda x, y: (x / y).apply("Floor") if x.is_float else (x - _modulo(x, y)) / y,
    "Mod": _modulo,
    "Power": lambda x, y: x.combine("Pow", y),
    "Maximum": Tensor.maximum,
    "Minimum": Tensor.minimum,
    "Equal": Tensor.equals,
    "NotEqual": lambda x, y: ~x.equals(y),
    "Less": operator.lt,
    "LessEqual": operator.le,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "LogicalAnd": lambda x, y: x.cast("bool") & y.cast("bool"),
    "LogicalOr": lambda x, y: x.cast("bool") | y.cast("bool"),
    "LogicalXor": lambda x, y: x.cast("bool").combine("Xor", y.cast("bool")),
}
# What stays a size if both operands are sizes.
_ON_SIZES: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    "FloorDivide": operator.floordiv,
}


@lowers(*(f"ops.{name}" for name in _BINARY))
def binary(site: Site, x1: Any, x2: Any) -> Any:
    kind = site.layer.class_name
    if kind in _ON_SIZES and isinstance(x1, int | Size) and isinstance(x2, int | Size):
        return _ON_SIZES[kind](x1, x2)
    return _BINARY[kind](*promoted(site, x1, x2))


def _log1p(x: Tensor) -> Tensor:
    """Correct `log(1 + x)` for what the sum rounds away."""
    total = x + 1
    return where(total.equals(1), x, total.apply("Log") * (x / (total - 1)))


_KEEPING_TYPE = {"Abs": "Abs", "Absolute": "Abs", "Negative": "Neg", "Sign": "Sign"}
_ON_REALS: dict[str, str | Callable[[Tensor], Tensor]] = {
    **{name: name for name in ("Exp", "Log", "Sqrt", "Erf", "Reciprocal")},
    **{name: name for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh")},
    **{f"Arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "Rsqrt": lambda x: 1 / x.apply("Sqrt"),
    "Log2": lambda x: x.apply("Log") / math.log(2),
    "Log10": lambda x: x.apply("Log") / math.log(10),
    "Log1p": _log1p,
    "Expm1": lambda x: (x / 2).apply("Tanh") * (x.apply("Exp") + 1),
    "Isnan": lambda x: x.apply("IsNaN", dtype="bool"),
}


@lowers(*(f"ops.{name}" for name in (*_KEEPING_TYPE, *_ON_REALS)))
def unary(site: Site, x: Tensor) -> Tensor:
    kind, x = site.layer.class_name, as_tensor(site, x)
    if kind in _KEEPING_TYPE:
        return x.apply(_KEEPING_TYPE[kind])
    how = _ON_REALS[kind]
    return _real(x).apply(how) if isinstance(how, str) else how(_real(x))


@lowers("ops.Floor", "ops.Ceil", "ops.Round", decisive=True)
def rounded(site: Site, x: Tensor, *, decimals: int = 0) -> Tensor:
    x, op = as_tensor(site, x), site.layer.class_name
    if op == "Round" and not x.is_float and decimals >= 0:
        return x
    y = (_real(x) * 10.0**decimals).apply(op) / 10.0**decimals if decimals else _real(x).apply(op)
    return y.cast(x.dtype) if op == "Round" else y


@lowers("ops.Square")
def square(site: Site, x: Any) -> Tensor:
    return as_tensor(site, x) * as_tensor(site, x)


@lowers("ops.LogicalNot")
def logical_not(site: Site, x: Any) -> Tensor:
    return ~as_tensor(site, x, "bool")


@lowers("ops.Clip")
def clip(site: Site, x: Any, *, x_min: Any, x_max: Any) -> Tensor:
    x, low, high = promoted(site, x, x_min, x_max)
    return Tensor.clip(x, low, high)


@lowers("ops.Where")
def select(site: Site, condition: Any, x1: Any = None, x2: Any = None) -> Tensor:
    """Only with three arguments."""
    if x1 is None or x2 is None:
        raise Unsupported("it is exported only with three arguments")
    return where(as_tensor(site, condition, "bool"), *promoted(site, x1, x2))


@lowers("ops.Cast", "ops.ConvertToTensor", ignores=("sparse", "ragged"))
def cast(site: Site, x: Any, *, dtype: str | None = None) -> Any:
    if isinstance(x, int | Size | Sizes) and dtype in ("int32", "int64"):
        return x
    return as_tensor(site, x, checked_dtype(dtype) if dtype else None)


def checked_dtype(name: str) -> str:
    """Return the name of a type of numbers. Raise `Unsupported` for any other."""
    whole = (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
    if name not in ("bool", "float16", "float32", "float64", *whole):
        raise Unsupported(f"the type {name} is not exported")
    return name


@lowers("ops.StopGradient", "ops.Copy")
def identity(site: Site, x: Any) -> Any:
    return x
