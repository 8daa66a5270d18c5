"""Determinants, inverses, linear systems and special matrix products."""

from functools import reduce

from modelfix.export import matrices
from modelfix.export.builder import Builder
from modelfix.export.functions import matmul
from modelfix.export.matrices import eliminated, transposed, triangle
from modelfix.export.sizes import product
from modelfix.export.tensor import Tensor
from modelfix.formats.mxnet.operators.families.reductions import at_least_1d
from modelfix.formats.mxnet.operators.registry import lowers


@lowers("_linalg_det")
def determinant(onnx: Builder, x: Tensor) -> Tensor:
    """For a single matrix the result has the shape (1,)."""
    return at_least_1d(matrices.determinant(x))


@lowers("_linalg_slogdet")
def log_determinant(onnx: Builder, x: Tensor) -> list[Tensor]:
    """For a single matrix the results have the shape (1,)."""
    return [at_least_1d(each.cast(x.dtype)) for each in eliminated(x)[1:]]


@lowers("_linalg_inverse")
def inverse(onnx: Builder, x: Tensor) -> Tensor:
    """A singular matrix gives meaningless numbers, where MXNet raises an error."""
    return matrices.inverse(x)


@lowers("_npi_tensorinv")
def tensor_inverse(onnx: Builder, x: Tensor, *, ind: int = 2) -> Tensor:
    rows, columns = x.shape[:ind], x.shape[ind:]
    return matrices.inverse(x.reshape((product(rows), product(columns)))).reshape(columns + rows)


@lowers("_npi_solve")
def solve(onnx: Builder, a: Tensor, b: Tensor) -> Tensor:
    """A singular matrix gives meaningless numbers, where MXNet raises an error."""
    if b.rank < a.rank:
        return solve(onnx, a, b.unsqueeze(-1)).squeeze(-1)
    onnx.same_shape(a.shape[:-2], b.shape[:-2])
    return eliminated(a, b)[0]


@lowers("_linalg_potrf", "_npi_cholesky")
def cholesky(onnx: Builder, x: Tensor, *, lower: bool = True) -> Tensor:
    return transposed(matrices.cholesky(transposed(x, not lower)), not lower)


@lowers("_linalg_potri")
def inverse_from_factor(onnx: Builder, x: Tensor, *, lower: bool = True) -> Tensor:
    undone = matrices.inverse(transposed(triangle(x, lower), not lower))
    return matmul(transposed(undone), undone)


@lowers("_linalg_trsm")
def triangular_solve(
    onnx: Builder,
    a: Tensor,
    b: Tensor,
    *,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1,
) -> Tensor:
    a = transposed(triangle(a, lower), transpose != rightside)
    return transposed(solve(onnx, a, transposed(b, rightside)), rightside) * alpha


@lowers("_linalg_syrk")
def gram(onnx: Builder, x: Tensor, *, transpose: bool = False, alpha: float = 1) -> Tensor:
    turned = transposed(x)
    return (matmul(turned, x) if transpose else matmul(x, turned)) * alpha


@lowers("_linalg_trmm")
def triangular_product(
    onnx: Builder,
    a: Tensor,
    b: Tensor,
    *,
    transpose: bool = False,
    rightside: bool = False,
    lower: bool = True,
    alpha: float = 1,
) -> Tensor:
    onnx.same_shape(a.shape[:-2], b.shape[:-2])
    a = transposed(triangle(a, lower), transpose)
    return (matmul(b, a) if rightside else matmul(a, b)) * alpha


@lowers("khatri_rao")
def khatri_rao(onnx: Builder, *factors: Tensor) -> Tensor:
    def by_columns(a: Tensor, b: Tensor) -> Tensor:
        columns = onnx.equal(a.sizes(2)[1], b.sizes(2)[1], "their columns differ")
        return (a.unsqueeze(1) * b).reshape((a.shape[0] * b.shape[0], columns))

    return reduce(by_columns, factors)
