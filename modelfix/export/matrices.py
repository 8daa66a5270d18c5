"""Determinants, inverses and linear systems. ONNX has only Det, so the rest are float64 loops."""

from modelfix.export.functions import arange, concat, full, gather, gather_along, repeat, where
from modelfix.export.sizes import Dim
from modelfix.export.tensor import Misfit, Tensor


def side_of(x: Tensor) -> Dim:
    """Require the last two axes to have one size, and return it."""
    if x.rank < 2:
        raise Misfit("it needs matrices")
    return x.onnx.equal(x.shape[-1], x.shape[-2], "the matrices must be square")


def eliminated(a: Tensor, b: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Run Gauss-Jordan elimination with partial pivoting.

    Return the solution of `a x = b`, and the sign and the logarithm of the determinant.
    """
    onnx, side = a.onnx, side_of(a)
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
        side, [table, *(full(onnx, ones, start, "float64") for start in (1, 0))], step
    )
    solution = table.narrow(-1, side, table.shape[-1]).cast(a.dtype)
    return solution, sign.squeeze(-1, -2), logarithm.squeeze(-1, -2)


def transposed(x: Tensor, is_wanted: bool = True) -> Tensor:
    return x.move_axis(-1, -2) if is_wanted else x


def triangle(x: Tensor, lower: bool) -> Tensor:
    """Return the matrices with zeros above the diagonal if `lower`, and else below it."""
    column = arange(x.onnx, side_of(x))
    return where(column <= column.unsqueeze(1) if lower else column >= column.unsqueeze(1), x, 0)


def determinant(x: Tensor) -> Tensor:
    side_of(x)
    if x.dtype != "float64":
        return x.apply("Det", shape=x.shape[:-2])
    _, sign, logarithm = eliminated(x)
    return sign * logarithm.apply("Exp")


def inverse(x: Tensor) -> Tensor:
    index = arange(x.onnx, side_of(x))
    return eliminated(x, index.equals(index.unsqueeze(1)).cast(x.dtype))[0]


def cholesky(x: Tensor) -> Tensor:
    """Return the lower triangular factor, from the lower triangle of `x`."""
    onnx, side, wide = x.onnx, side_of(x), x.cast("float64")
    column = arange(onnx, side)

    def step(k: Tensor, rest: Tensor, factor: Tensor) -> list[Tensor]:
        values = gather(rest, k.unsqueeze(0), -1)
        values = values / gather(values, k.unsqueeze(0), -2).apply("Sqrt")
        values = where(column.unsqueeze(1) >= k, values, 0)
        return [rest - values * transposed(values), where(column.equals(k), values, factor)]

    return repeat(side, [wide, full(onnx, x.shape, 0, "float64")], step)[1].cast(x.dtype)
