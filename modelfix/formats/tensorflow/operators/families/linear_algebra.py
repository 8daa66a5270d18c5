"""Determinants, inverses and linear systems."""

from modelfix.export import matrices
from modelfix.export.builder import Builder
from modelfix.export.functions import stack
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators.registry import lowers


@lowers("MatrixDeterminant")
def determinant(onnx: Builder, x: Tensor) -> Tensor:
    return matrices.determinant(x)


@lowers("LogMatrixDeterminant")
def log_determinant(onnx: Builder, x: Tensor) -> list[Tensor]:
    return [each.cast(x.dtype) for each in matrices.eliminated(x)[1:]]


@lowers("MatrixInverse")
def inverse(onnx: Builder, x: Tensor, *, adjoint: bool) -> Tensor:
    """A singular matrix gives meaningless numbers, where TensorFlow raises an error."""
    return matrices.inverse(matrices.transposed(x, adjoint))


@lowers("MatrixSolve")
def solve(onnx: Builder, a: Tensor, b: Tensor, *, adjoint: bool) -> Tensor:
    """A singular matrix gives meaningless numbers, where TensorFlow raises an error."""
    return matrices.eliminated(matrices.transposed(a, adjoint), b)[0]


@lowers("MatrixTriangularSolve")
def triangular_solve(onnx: Builder, a: Tensor, b: Tensor, *, lower: bool, adjoint: bool) -> Tensor:
    return solve(onnx, matrices.triangle(a, lower), b, adjoint=adjoint)


@lowers("Cholesky")
def cholesky(onnx: Builder, x: Tensor) -> Tensor:
    return matrices.cholesky(x)


@lowers("Cross")
def cross(onnx: Builder, a: Tensor, b: Tensor) -> Tensor:
    onnx.same_shape(a.shape, b.shape)
    (ax, ay, az), (bx, by, bz) = a.columns(3), b.columns(3)
    return stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], -1)
