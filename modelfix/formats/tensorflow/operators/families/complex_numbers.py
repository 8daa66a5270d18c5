"""Arithmetic on complex numbers. The operators that only move or add them are `partwise`."""

from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.einsum import einsum
from modelfix.export.functions import atan2, matmul, where
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators.registry import Ints, lowers
from modelfix.formats.tensorflow.operators.rows import filled
from modelfix.formats.tensorflow.operators.values import Complex

_PART_TYPES = {"complex64": "float32", "complex128": "float64"}


@lowers("Complex", ignores=("Tout",))
def from_parts(onnx: Builder, real: Tensor, imag: Tensor) -> Complex:
    shape = onnx.broadcast(real.shape, imag.shape)
    return Complex(real.expand(shape), imag.expand(shape))


@lowers("Real", "Imag", ignores=("Tout",))
def part(onnx: Builder, x: Complex, *, op: str) -> Tensor:
    return x.real if op == "Real" else x.imag


@lowers("Cast", first=True)
def cast(
    onnx: Builder, x: Tensor | Complex, *, DstT: str, Truncate: Literal[False]
) -> Tensor | Complex | None:
    if DstT in _PART_TYPES:
        parts = x.parts() if isinstance(x, Complex) else [x, filled(x, x.shape)]
        return Complex(*(each.cast(_PART_TYPES[DstT]) for each in parts))
    return x.real.cast(DstT) if isinstance(x, Complex) and DstT != "bool" else None


@lowers("ZerosLike", "OnesLike")
def filled_like(onnx: Builder, x: Complex, *, op: str) -> Complex:
    return Complex(filled(x.real, x.shape, int(op == "OnesLike")), filled(x.real, x.shape))


@lowers("ComplexAbs", ignores=("Tout",))
def magnitude(onnx: Builder, x: Complex) -> Tensor:
    # In float64, the squares of float32 neither overflow nor vanish.
    return _power(_wide(x)).apply("Sqrt").cast(x.real.dtype)


@lowers("Angle", ignores=("Tout",))
def angle(onnx: Builder, x: Complex) -> Tensor:
    """Not for complex128."""
    return atan2(x.imag, x.real)


@lowers("Conj")
def conjugate(onnx: Builder, x: Complex) -> Complex:
    return Complex(x.real, -x.imag)


@lowers("ConjugateTranspose")
def conjugate_transpose(onnx: Builder, x: Tensor | Complex, order: Ints) -> Tensor | Complex:
    if isinstance(x, Tensor):
        return x.transpose(*order)
    return Complex(x.real.transpose(*order), -x.imag.transpose(*order))


@lowers("Neg")
def negative(onnx: Builder, x: Complex) -> Complex:
    return Complex(-x.real, -x.imag)


@lowers("Mul")
def multiply(onnx: Builder, x: Complex, y: Complex) -> Complex:
    return Complex(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


@lowers("Square")
def square(onnx: Builder, x: Complex) -> Complex:
    return multiply(onnx, x, x)


@lowers("Div", "RealDiv", "DivNoNan")
def divide(onnx: Builder, x: Complex, y: Complex, *, op: str) -> Complex:
    top, bottom = multiply(onnx, _wide(x), conjugate(onnx, _wide(y))), _power(_wide(y))
    parts = [each / bottom for each in top.parts()]
    if op == "DivNoNan":
        parts = [where(bottom.equals(0), 0, each) for each in parts]
    return Complex(*(each.cast(x.real.dtype) for each in parts))


@lowers("Inv", "Reciprocal")
def reciprocal(onnx: Builder, x: Complex) -> Complex:
    return divide(onnx, Complex(x.real.like(1), x.real.like(0)), x, op="Div")


@lowers("Sign")
def sign(onnx: Builder, x: Complex) -> Complex:
    return divide(onnx, x, Complex(magnitude(onnx, x), x.real.like(0)), op="DivNoNan")


@lowers("Exp")
def exp(onnx: Builder, x: Complex) -> Complex:
    size = x.real.apply("Exp")
    return Complex(size * x.imag.apply("Cos"), size * x.imag.apply("Sin"))


@lowers("Cos", "Sin")
def circular(onnx: Builder, x: Complex, *, op: str) -> Complex:
    """Not for complex128."""
    cos, sin = x.real.apply("Cos"), x.real.apply("Sin")
    value, slope = (cos, -sin) if op == "Cos" else (sin, cos)
    return Complex(value * x.imag.apply("Cosh"), slope * x.imag.apply("Sinh"))


@lowers("Log")
def log(onnx: Builder, x: Complex) -> Complex:
    """Not for complex128."""
    return Complex(magnitude(onnx, x).apply("Log"), angle(onnx, x))


@lowers("Pow")
def power(onnx: Builder, x: Complex, y: Complex) -> Complex:
    """Not for complex128."""
    result, is_zero = exp(onnx, multiply(onnx, y, log(onnx, x))), _power(_wide(x)).equals(0)
    of_zero = _power(_wide(y)).equals(0).cast(x.real.dtype)
    return Complex(where(is_zero, of_zero, result.real), where(is_zero, 0, result.imag))


@lowers("Sqrt", "Rsqrt")
def root(onnx: Builder, x: Complex, *, op: str) -> Complex:
    larger = ((magnitude(onnx, x) + x.real.apply("Abs")) / 2).apply("Sqrt")
    smaller = where(larger > 0, x.imag.apply("Abs") / (larger * 2), 0)
    real, imag = where(x.real < 0, smaller, larger), where(x.real < 0, larger, smaller)
    # The reciprocal shows the sign of a zero too.
    result = Complex(real, where(1 / x.imag < 0, -imag, imag))
    return result if op == "Sqrt" else reciprocal(onnx, result)


@lowers("Equal", "NotEqual", ignores=("incompatible_shape_error",))
def equal(onnx: Builder, x: Complex, y: Complex, *, op: str) -> Tensor:
    same = x.real.equals(y.real) & x.imag.equals(y.imag)
    return same if op == "Equal" else ~same


@lowers("MatMul", ignores=("grad_a", "grad_b"))
def matrix_product(
    onnx: Builder, a: Complex, b: Complex, *, transpose_a: bool, transpose_b: bool
) -> Complex:
    x, y = _transposed(a) if transpose_a else a, _transposed(b) if transpose_b else b
    real = matmul(x.real, y.real) - matmul(x.imag, y.imag)
    return Complex(real, matmul(x.real, y.imag) + matmul(x.imag, y.real))


@lowers("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", ignores=("grad_x", "grad_y", "Tout"))
def batch_product(onnx: Builder, x: Complex, y: Complex, *, adj_x: bool, adj_y: bool) -> Complex:
    x, y = conjugate(onnx, x) if adj_x else x, conjugate(onnx, y) if adj_y else y
    return matrix_product(onnx, x, y, transpose_a=adj_x, transpose_b=adj_y)


@lowers("Einsum")
def einstein_sum(onnx: Builder, inputs: list[Complex], *, equation: str) -> Complex:
    x, *rest = inputs
    if not rest:
        return Complex(*(einsum(equation, [each]) for each in x.parts()))
    (rr, ri), (ir, ii) = ([einsum(equation, [a, b]) for b in rest[0].parts()] for a in x.parts())
    return Complex(rr - ii, ri + ir)


def _transposed(x: Complex) -> Complex:
    return Complex(*(each.move_axis(-1, -2) for each in x.parts()))


def _wide(x: Complex) -> Complex:
    return Complex(*(each.cast("float64") for each in x.parts()))


def _power(x: Complex) -> Tensor:
    return x.real * x.real + x.imag * x.imag
