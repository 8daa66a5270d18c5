"""Determinants, inverses and linear systems. ONNX has only Det, so the rest are float64 loops."""

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, concat, gather, gather_along, stack, where
from modelfix.export.sizes import Dim
from modelfix.export.tensor import Misfit, Tensor
from modelfix.formats.tensorflow.operators.registry import lowers
from modelfix.formats.tensorflow.operators.rows import filled, repeat


def _side(x: Tensor) -> Dim:
    if x.rank < 2:
        raise Misfit("it needs matrices")
    return x.onnx.equal(x.shape[-1], x.shape[-2], "the matrices must be square")


def _eliminated(a: Tensor, b: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Run Gauss-Jordan elimination with partial pivoting.

    Return the solution of `a x = b`, and the sign and the logarithm of the determinant.
    """
    onnx, side = a.onnx, _side(a)
    table = a
    if b:
        onnx.equal(b.shape[b.axis(-2)], side, "their numbers of rows differ")
        batch = onnx.broadcast(a.shape[:-2], b.shape[:-2])
        table = concat([each.expand((*batch, *each.shape[-2:])) for each in (a, b)], -1)
    table, row = table.cast("float64"), arange(onnx, side).unsqueeze(1)
    ones = (*table.shape[:-2], 1, 1)

    def step(k: Tensor, table: Tensor, sign: Tensor, logarithm: Tensor) -> list[Tensor]:
        at = k.unsqueeze(0)
        sizes = where(row >= k, gather(table, at, -1).apply("Abs"), -1)
        best = onnx.op("ArgMax", sizes, shape=ones, dtype="int64", axis=-2)
        chosen = gather_along(table, best, -2)
        table = where(row.equals(best), gather(table, at, -2), table)
        pivot = gather(chosen, at, -1)
        chosen = chosen / where(pivot.equals(0), 1, pivot)
        return [
            where(row.equals(k), chosen, table - gather(table, at, -1) * chosen),
            where(best.equals(k), sign, -sign) * pivot.apply("Sign"),
            logarithm + pivot.apply("Abs").apply("Log"),
        ]

    table, sign, logarithm = repeat(
        side, [table, filled(table, ones, 1), filled(table, ones)], step
    )
    solution = table.narrow(-1, side, table.shape[-1]).cast(a.dtype)
    return solution, sign.squeeze(-1, -2), logarithm.squeeze(-1, -2)


def _transposed(x: Tensor, is_wanted: bool = True) -> Tensor:
    return x.move_axis(-1, -2) if is_wanted else x


@lowers("MatrixDeterminant")
def determinant(onnx: Builder, x: Tensor) -> Tensor:
    _side(x)
    if x.dtype != "float64":
        return x.apply("Det", shape=x.shape[:-2])
    _, sign, logarithm = _eliminated(x)
    return sign * logarithm.apply("Exp")


@lowers("LogMatrixDeterminant")
def log_determinant(onnx: Builder, x: Tensor) -> list[Tensor]:
    return [each.cast(x.dtype) for each in _eliminated(x)[1:]]


@lowers("MatrixInverse")
def inverse(onnx: Builder, x: Tensor, *, adjoint: bool) -> Tensor:
    """A singular matrix gives meaningless numbers, where TensorFlow raises an error."""
    index = arange(onnx, _side(x))
    return solve(onnx, x, index.equals(index.unsqueeze(1)).cast(x.dtype), adjoint=adjoint)


@lowers("MatrixSolve")
def solve(onnx: Builder, a: Tensor, b: Tensor, *, adjoint: bool) -> Tensor:
    """A singular matrix gives meaningless numbers, where TensorFlow raises an error."""
    return _eliminated(_transposed(a, adjoint), b)[0]


@lowers("MatrixTriangularSolve")
def triangular_solve(onnx: Builder, a: Tensor, b: Tensor, *, lower: bool, adjoint: bool) -> Tensor:
    column = arange(onnx, _side(a))
    is_read = column <= column.unsqueeze(1) if lower else column >= column.unsqueeze(1)
    return solve(onnx, where(is_read, a, 0), b, adjoint=adjoint)


@lowers("Cholesky")
def cholesky(onnx: Builder, x: Tensor) -> Tensor:
    side, wide = _side(x), x.cast("float64")
    column = arange(onnx, side)

    def step(k: Tensor, rest: Tensor, factor: Tensor) -> list[Tensor]:
        values = gather(rest, k.unsqueeze(0), -1)
        values = values / gather(values, k.unsqueeze(0), -2).apply("Sqrt")
        values = where(column.unsqueeze(1) >= k, values, 0)
        return [rest - values * _transposed(values), where(column.equals(k), values, factor)]

    return repeat(side, [wide, filled(wide, x.shape)], step)[1].cast(x.dtype)


@lowers("Cross")
def cross(onnx: Builder, a: Tensor, b: Tensor) -> Tensor:
    onnx.same_shape(a.shape, b.shape)
    (ax, ay, az), (bx, by, bz) = a.columns(3), b.columns(3)
    return stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], -1)
