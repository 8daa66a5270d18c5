"""Arithmetic, comparison and logic on two tensors, or on a tensor and a number."""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from modelfix.export.builder import Builder
from modelfix.export.functions import atan2, where
from modelfix.export.tensor import Tensor
from modelfix.formats.mxnet.operators.families.statistics import any_true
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


def _bitwise(op: str) -> Formula:
    def formula(a: Tensor, b: Tensor) -> Tensor:
        if a.dtype == "bool":
            return a.combine(op, b)
        a.onnx.needs_opset(18, "a bitwise operator on integers")
        return a.combine(f"Bitwise{op}", b)

    return formula


def _least_common_multiple(a: Tensor, b: Tensor) -> Tensor:
    onnx, shape = a.onnx, a.onnx.broadcast(a.shape, b.shape)
    sizes = [each.cast("int64").apply("Abs").expand(shape) for each in (a, b)]
    kinds = [(shape, "int64")] * 2
    # Euclid's algorithm, until every remainder is 0.
    with onnx.body([((), "int64"), ((), "bool"), *kinds]) as body:
        larger, smaller = body.inputs[2:]
        rest = _modulo(larger, smaller)
        goes_on = any_true(onnx, rest)
        body.outputs = [goes_on, where(smaller.equals(0), larger, smaller), rest]
    divisor, _ = onnx.multi("Loop", [None, onnx.scalar(True, "bool"), *sizes], kinds, body=body)
    return (sizes[0] / divisor.maximum(1) * sizes[1]).cast(a.dtype)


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
_NUMPY_FORMULAS: dict[str, Formula] = {
    "arctan2": atan2,
    "copysign": lambda a, b: where((a < 0).combine("Xor", b < 0), -a, a),
    "ldexp": lambda a, b: a * b.like(2).combine("Pow", b),
    "lcm": _least_common_multiple,
    **{f"bitwise_{op.lower()}": _bitwise(op) for op in ("And", "Or", "Xor")},
}
# The operators that do not commute. Each has a reversed form too, such as _rminus_scalar.
_ORDERED = ("sub", "div", "mod", "power", "arctan2", "copysign", "ldexp")
_SCALAR_NAMES = {"add": "plus", "sub": "minus"}
_NUMPY_NAMES = {
    "sub": "subtract",
    "mul": "multiply",
    "div": "true_divide",
    "lesser": "less",
    "lesser_equal": "less_equal",
    **{name: name for name in ("add", "mod", "power", "hypot")},
    **{name: name for name in ("equal", "not_equal", "greater", "greater_equal")},
}


def _is_decisive(name: str) -> bool:
    return name in _TESTS or name in ("mod", "copysign", "arctan2")


def _register_classic(name: str, formula: Formula) -> None:
    """Register a binary operator on equal shapes, broadcasting, and with a scalar."""

    def compute(a: Tensor, b: Tensor) -> Tensor:
        return formula(a, a.like(b)).cast(a.dtype)

    @lowers(
        f"elemwise_{name}" if name in ("add", "sub", "mul", "div") else f"_{name}",
        decisive=_is_decisive(name),
    )
    def same_shape(onnx: Builder, a: Tensor, b: Tensor) -> Tensor:
        shape = onnx.same_shape(a.shape, b.shape)
        y = compute(a, b)
        y.shape = shape
        return y

    @lowers(f"broadcast_{name}", decisive=_is_decisive(name))
    def broadcasting(onnx: Builder, a: Tensor, b: Tensor) -> Tensor:
        return compute(a, b)

    _register_scalar(name, compute, "_", _SCALAR_NAMES.get(name, name))


def _register_numpy(name: str, formula: Formula) -> None:
    """Register a binary operator of numpy mode, on two tensors and with a scalar."""
    own_name = _NUMPY_NAMES.get(name, name)

    @lowers(f"_npi_{own_name}", decisive=_is_decisive(name))
    def promoting(onnx: Builder, a: Tensor, b: Tensor) -> Tensor:
        # A float operand decides the type. Two integers are divided as float32.
        floats = [x.dtype for x in (a, b) if x.is_float]
        if not floats and name == "div":
            floats = ["float32"]
        dtype = np.result_type(*floats or (a.dtype, b.dtype)).name
        return formula(a.cast(dtype), b.cast(dtype))

    if name != "hypot":  # With a scalar, that is an alias of the classic operator.
        _register_scalar(name, formula, "_npi_", own_name)


def _register_scalar(name: str, formula: Formula, prefix: str, own_name: str) -> None:
    """Register an operator with a scalar on the right, and on the left if the order matters."""

    def register(turn: str) -> None:
        @lowers(f"{prefix}{turn}{own_name}_scalar", decisive=_is_decisive(name))
        def scalar(onnx: Builder, x: Tensor, *, scalar: float = 1, is_int: bool = True) -> Tensor:
            if not x.is_float and own_name == "true_divide":
                x = x.cast("float32")
            elif x.dtype == "bool" or not (x.is_float or is_int):
                x = x.cast("int64" if is_int else "float64")
            return formula(x.like(scalar), x) if turn else formula(x, x.like(scalar))

    for turn in ("", "r") if name in _ORDERED else ("",):
        register(turn)


for _name, _formula in (_FORMULAS | _TESTS).items():
    _register_classic(_name, _formula)
    if _name in _NUMPY_NAMES:
        _register_numpy(_name, _formula)
for _name, _formula in _NUMPY_FORMULAS.items():
    _register_numpy(_name, _formula)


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


@lowers("_npi_where_scalar2")
def where_numbers(onnx: Builder, condition: Tensor, *, x: float = 0, y: float = 0) -> Tensor:
    return where(condition.cast("bool"), onnx.constant(x, "float32"), y)
