"""Arithmetic, comparison and logic on two tensors, or on a tensor and a number."""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from modelfix.export.builder import Builder
from modelfix.export.functions import where
from modelfix.export.tensor import Tensor
from modelfix.formats.mxnet.operators.registry import lowers

Formula = Callable[[Tensor, Tensor], Tensor]


def _modulo(a: Tensor, b: Tensor) -> Tensor:
    """Return `a` modulo `b` as MXNet does: with the sign of `b`, and 0 where `b` is 0."""
    by_zero = b.equals(0)
    rest = a.combine("Mod", where(by_zero, 1, b), fmod=int(a.is_float))
    if a.is_float:
        rest = where(rest.apply("Sign") * b.apply("Sign") < 0, rest + b, rest)
    return where(by_zero, 0, rest)


def _logic(op: str) -> Formula:
    return lambda a, b: a.cast("bool").combine(op, b.cast("bool"))


_FORMULAS: dict[str, Formula] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "mod": _modulo,
    "power": lambda a, b: a.combine("Pow", b),
    "maximum": Tensor.maximum,
    "minimum": Tensor.minimum,
    "hypot": lambda a, b: (a * a + b * b).apply("Sqrt"),
}
_TESTS: dict[str, Formula] = {
    "equal": Tensor.equals,
    "not_equal": lambda a, b: ~a.equals(b),
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "lesser": operator.lt,
    "lesser_equal": operator.le,
    "logical_and": _logic("And"),
    "logical_or": _logic("Or"),
    "logical_xor": _logic("Xor"),
}
_SCALAR_NAMES = {"add": "plus", "sub": "minus"}
_NUMPY_NAMES = {
    "sub": "subtract",
    "mul": "multiply",
    "div": "true_divide",
    "lesser": "less",
    "lesser_equal": "less_equal",
    **{
        name: name
        for name in ("add", "mod", "power", "equal", "not_equal", "greater", "greater_equal")
    },
}


def _register(name: str, formula: Formula) -> None:
    """Register every form that MXNet has of one binary operator.

    The forms are: on equal shapes, broadcasting, with a scalar, and those of numpy mode.
    """
    is_test = name in _TESTS
    decisive = is_test or name == "mod"

    def compute(a: Tensor, b: Tensor) -> Tensor:
        return formula(a, a.like(b)).cast(a.dtype)

    @lowers(
        f"elemwise_{name}" if name in ("add", "sub", "mul", "div") else f"_{name}",
        decisive=decisive,
    )
    def same_shape(onnx: Builder, a: Tensor, b: Tensor) -> Tensor:
        shape = onnx.same_shape(a.shape, b.shape)
        y = compute(a, b)
        y.shape = shape
        return y

    @lowers(f"broadcast_{name}", decisive=decisive)
    def broadcasting(onnx: Builder, a: Tensor, b: Tensor) -> Tensor:
        return compute(a, b)

    def with_number(op: str, turned: bool, numpy: bool) -> None:
        """Register a form with a scalar, which is the left operand if `turned`."""

        @lowers(op, decisive=decisive)
        def scalar(onnx: Builder, x: Tensor, *, scalar: float = 1, is_int: bool = True) -> Tensor:
            if not x.is_float and numpy and name == "div":
                x = x.cast("float32")
            elif x.dtype == "bool" or not (x.is_float or is_int):
                x = x.cast("int64" if is_int else "float64")
            operands = (x.like(scalar), x) if turned else (x, x.like(scalar))
            return formula(*operands) if numpy else compute(*operands)

    # An operator that does not commute has a reversed form too, such as _rminus_scalar.
    turns = ("", "r") if name in ("sub", "div", "mod", "power") else ("",)
    for turn in turns:
        with_number(f"_{turn}{_SCALAR_NAMES.get(name, name)}_scalar", bool(turn), numpy=False)
    if name not in _NUMPY_NAMES:
        return
    for turn in turns:
        with_number(f"_npi_{turn}{_NUMPY_NAMES[name]}_scalar", bool(turn), numpy=True)

    @lowers(f"_npi_{_NUMPY_NAMES[name]}", decisive=decisive)
    def promoting(onnx: Builder, a: Tensor, b: Tensor) -> Tensor:
        # A float operand decides the type. Two integers are divided as float32.
        floats = [x.dtype for x in (a, b) if x.is_float]
        if not floats and name == "div":
            floats = ["float32"]
        dtype = np.result_type(*floats or (a.dtype, b.dtype)).name
        return formula(a.cast(dtype), b.cast(dtype))


for _name, _formula in (_FORMULAS | _TESTS).items():
    _register(_name, _formula)


@lowers("add_n", "_grad_add")
def add_n(onnx: Builder, *terms: Tensor) -> Tensor:
    reduce(onnx.same_shape, (term.shape for term in terms))
    return reduce(Tensor.__add__, terms)


@lowers("where")
def choose(onnx: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    shape = onnx.same_shape(x.shape, y.shape)
    # A condition that is a vector chooses whole rows.
    onnx.same_shape(condition.shape, shape[:1] if condition.rank == 1 else shape)
    chosen = condition.cast("bool")
    return where(chosen.along(0, x.rank) if condition.rank == 1 else chosen, x, y)


@lowers("_npi_where")
def numpy_where(onnx: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return where(condition.cast("bool"), x, y)


@lowers("_npi_where_rscalar")
def where_else_number(onnx: Builder, condition: Tensor, x: Tensor, *, scalar: float = 0) -> Tensor:
    return where(condition.cast("bool"), x, scalar)


@lowers("_npi_where_lscalar")
def where_number(onnx: Builder, condition: Tensor, y: Tensor, *, scalar: float = 0) -> Tensor:
    return where(condition.cast("bool"), scalar, y)
