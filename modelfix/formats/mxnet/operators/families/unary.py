"""Functions of one tensor, element by element."""

import math
import sys
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from modelfix.export.builder import Builder
from modelfix.export.functions import round_half_away, where
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.mxnet.operators.families.activations import sigmoid
from modelfix.formats.mxnet.operators.registry import DType, lowers

Formula = Callable[[Tensor], Tensor]


def _onnx(op: str) -> Formula:
    return partial(Tensor.apply, op=op)


def _cube_root(x: Tensor) -> Tensor:
    return x.apply("Sign") * x.apply("Abs").combine("Pow", 1 / 3)


def _truncate(x: Tensor) -> Tensor:
    return x.apply("Sign") * x.apply("Abs").apply("Floor")


def _round_half_down(x: Tensor) -> Tensor:
    below, above = x.apply("Floor"), x.apply("Ceil")
    return where(x - below <= above - x, below, above)


def _in_double(formula: Formula) -> Formula:
    """Return the formula computed in float64, for the digits that float32 loses next to 1."""
    return lambda x: formula(x.cast("float64")).cast(x.dtype)


# Each of these is also there for numpy mode, with _npi_ before its name.
_SHARED: dict[str, Formula] = {
    **{name: _onnx(name.title()) for name in ("exp", "log", "sqrt", "sign", "reciprocal")},
    **{name: _onnx(name.title()) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": _onnx(f"A{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "negative": _onnx("Neg"),
    "square": lambda x: x * x,
    "cbrt": _cube_root,
    "expm1": _in_double(lambda x: x.apply("Exp") - 1),
    "log1p": _in_double(lambda x: (x + 1).apply("Log")),
    "log2": lambda x: x.apply("Log") / math.log(2),
    "log10": lambda x: x.apply("Log") / math.log(10),
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
}
_SMOOTH: dict[str, Formula] = {
    **_SHARED,
    **{f"_npi_{name}": formula for name, formula in _SHARED.items()},
    **dict.fromkeys(("abs", "_npi_absolute"), _onnx("Abs")),
    **dict.fromkeys(("relu", "_npx_relu"), _onnx("Relu")),
    **dict.fromkeys(("sigmoid", "_npx_sigmoid"), sigmoid),
    "softsign": _onnx("Softsign"),
    "erf": _onnx("Erf"),
    "rsqrt": lambda x: 1 / x.apply("Sqrt"),
    "rcbrt": lambda x: 1 / _cube_root(x),
    "_contrib_sign_ste": _onnx("Sign"),
    "_contrib_div_sqrt_dim": lambda x: x / x.like(x.shape[-1]).apply("Sqrt"),
    "logical_not": lambda x: (~x.cast("bool")).cast(x.dtype),
    "_npi_logical_not": lambda x: ~x.cast("bool"),
    "_npi_isnan": lambda x: x.apply("IsNaN", dtype="bool"),
    "_npi_isinf": lambda x: x.apply("Abs").equals(math.inf),
    "_npi_isposinf": lambda x: x.equals(math.inf),
    "_npi_isneginf": lambda x: x.equals(-math.inf),
    "_npi_bitwise_not": lambda x: ~x if x.dtype == "bool" else (-1 - x.cast("int64")).cast(x.dtype),
    "_npi_isfinite": lambda x: x.apply("Abs") < math.inf,
}
_ROUNDING: dict[str, Formula] = {
    **dict.fromkeys(("floor", "_npi_floor"), _onnx("Floor")),
    **dict.fromkeys(("ceil", "_npi_ceil"), _onnx("Ceil")),
    **dict.fromkeys(("trunc", "fix", "_npi_trunc", "_npi_fix"), _truncate),
    **dict.fromkeys(("rint", "_npi_rint"), _round_half_down),
    **dict.fromkeys(("round", "_contrib_round_ste"), round_half_away),
}


def _register(op: str, formula: Formula, rounds: bool) -> None:
    @lowers(op, decisive=rounds or "sign" in op.split("_"))
    def elementwise(onnx: Builder, x: Tensor) -> Tensor:
        return x if rounds and not x.is_float else formula(x)


for _op, _formula in (_SMOOTH | _ROUNDING).items():
    _register(_op, _formula, rounds=_op in _ROUNDING)


@lowers("_npi_around", decisive=True)
def around(onnx: Builder, x: Tensor, *, decimals: int = 0) -> Tensor:
    if not x.is_float:
        if decimals < 0:
            raise Unsupported("integers are not rounded to tens")
        return x
    # MXNet shifts by one digit at a time, and each shift rounds.
    shift, back = (Tensor.__mul__, Tensor.__truediv__)[:: 1 if decimals > 0 else -1]
    tens = [10] * min(abs(decimals), sys.float_info.max_10_exp)
    return reduce(back, tens, reduce(shift, tens, x).apply("Round"))


@lowers("_npi_nan_to_num", ignores=("copy",))
def nan_to_num(
    onnx: Builder,
    x: Tensor,
    *,
    nan: float = 0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Tensor:
    if not x.is_float:
        return x
    largest = float(np.finfo(x.dtype).max)
    y = where(x.equals(x), x, nan)
    y = where(y.equals(math.inf), largest if posinf is None else posinf, y)
    return where(y.equals(-math.inf), -largest if neginf is None else neginf, y)


@lowers("Cast", "amp_cast", decisive=True)
def cast(onnx: Builder, x: Tensor, *, dtype: DType) -> Tensor:
    return x.cast(dtype)


@lowers("amp_multicast")
def multicast(
    onnx: Builder, *tensors: Tensor, num_outputs: int, cast_narrow: bool = False
) -> list[Tensor]:
    # The names sort by width: float16, float32, float64.
    dtype = (min if cast_narrow else max)(tensor.dtype for tensor in tensors if tensor.is_float)
    return [tensor.cast(dtype) for tensor in tensors]


@lowers("clip")
def clip(onnx: Builder, x: Tensor, *, a_min: float, a_max: float) -> Tensor:
    return onnx.op("Clip", x, x.like(a_min), x.like(a_max))


@lowers("_contrib_quadratic")
def quadratic(onnx: Builder, x: Tensor, *, a: float = 0, b: float = 0, c: float = 0) -> Tensor:
    return x * (x * a + b) + c
