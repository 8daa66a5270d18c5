"""Diagonals and triangles of matrices."""

import math
from functools import reduce as fold

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, gather, pad, reduce, stack, where
from modelfix.export.matrices import side_of
from modelfix.export.sizes import Dim, smaller
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.mxnet.operators.families.reductions import at_least_1d
from modelfix.formats.mxnet.operators.registry import lowers


@lowers("_np_diagonal")
def diagonal(
    onnx: Builder, x: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1
) -> Tensor:
    """The diagonal must not be empty."""
    pair = x.axis(axis1), x.axis(axis2)
    x = x.transpose(*(axis for axis in range(x.rank) if axis not in pair), *pair)
    rows, columns = x.shape[-2:]
    down, right = max(-offset, 0), max(offset, 0)
    count = smaller(rows - down, columns - right)
    onnx.at_least(count, 1, "the diagonal is empty")
    places = arange(onnx, count) * (columns + 1) + (columns * down + right)
    return gather(x.flatten(x.rank - 2), places, -1)


@lowers("_np_diagflat")
def diagonal_matrix(onnx: Builder, x: Tensor, *, k: int = 0) -> Tensor:
    return make_diagonal(onnx, x.flatten(), offset=k)


@lowers("_np_diag", "diag")
def diag(onnx: Builder, x: Tensor, *, k: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    if x.rank == 1:
        return make_diagonal(onnx, x, offset=k)
    return diagonal(onnx, x, offset=k, axis1=axis1, axis2=axis2)


@lowers("_np_trace")
def trace(onnx: Builder, x: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return reduce("Sum", diagonal(onnx, x, offset=offset, axis1=axis1, axis2=axis2), [-1])


@lowers("_npi_diag_indices_from")
def diagonal_indices(onnx: Builder, x: Tensor) -> Tensor:
    size = fold(lambda a, b: onnx.equal(a, b, "its sizes differ"), x.shape)
    return stack([arange(onnx, size)] * x.rank, 0)


@lowers("_npi_tril")
def lower_triangle(onnx: Builder, x: Tensor, *, k: int = 0) -> Tensor:
    # A vector stands for each row of a square matrix.
    rows = x.shape[0] if x.rank == 1 else x.shape[x.axis(-2)]
    return where(arange(onnx, x.shape[-1]) <= arange(onnx, rows).unsqueeze(1) + k, x, 0)


@lowers("_linalg_extractdiag")
def extract_diagonal(onnx: Builder, x: Tensor, *, offset: int = 0) -> Tensor:
    side_of(x)
    return diagonal(onnx, x, offset=offset, axis1=-2, axis2=-1)


@lowers("_linalg_makediag")
def make_diagonal(onnx: Builder, x: Tensor, *, offset: int = 0) -> Tensor:
    places = arange(onnx, x.shape[x.axis(-1)])
    square = where(places.unsqueeze(1).equals(places), x.unsqueeze(-1), 0)
    down, right = max(-offset, 0), max(offset, 0)
    return pad(square, [down, right], [right, down])


@lowers("_linalg_extracttrian")
def extract_triangle(onnx: Builder, x: Tensor, *, offset: int = 0, lower: bool = True) -> Tensor:
    """The matrices' size must be fixed."""
    side = _fixed(side_of(x))
    onnx.at_least(side, abs(offset) + 1, "the triangle is empty")
    # An upper triangle is packed by columns, as the lower one of the transpose.
    x = x if _is_lower(offset, lower) else x.move_axis(-1, -2)
    places = _lower_mask(onnx, side, abs(offset)).flatten()
    count = math.comb(side - abs(offset) + 1, 2)
    return onnx.op(
        "Compress", x.flatten(x.rank - 2), places, shape=(*x.shape[:-2], count), axis=x.rank - 2
    )


@lowers("_linalg_maketrian")
def make_triangle(onnx: Builder, x: Tensor, *, offset: int = 0, lower: bool = True) -> Tensor:
    """The matrices' size must be fixed."""
    count = _fixed(x.shape[x.axis(-1)])
    rows = math.isqrt(2 * count)
    onnx.equal(math.comb(rows + 1, 2), count, "its values do not fill a triangle")
    side = rows + abs(offset)
    inside = _lower_mask(onnx, side, abs(offset))
    numbers = onnx.op("CumSum", inside.flatten().cast("int64"), onnx.scalar(0, "int64"))
    # Each place in the triangle has its number from 1 on. The others read a zero, put in front.
    y = gather(pad(x, [1], [0]), where(inside, numbers.reshape(inside.shape), 0), -1)
    return y if _is_lower(offset, lower) else y.move_axis(-1, -2)


@lowers("_linalg_sumlogdiag")
def sum_log_diagonal(onnx: Builder, x: Tensor) -> Tensor:
    return at_least_1d(reduce("Sum", extract_diagonal(onnx, x).apply("Log"), [-1]))


def _fixed(size: Dim) -> int:
    if not isinstance(size, int):
        raise Unsupported("the size of its matrices must be fixed, with --input")
    return size


def _is_lower(offset: int, lower: bool) -> bool:
    """Return which triangle is meant. An offset other than 0 decides that, by its sign."""
    return offset < 0 if offset else lower


def _lower_mask(onnx: Builder, side: Dim, below: int) -> Tensor:
    """Return a square mask of the triangle that starts `below` rows under the diagonal."""
    return arange(onnx, side) <= arange(onnx, side).unsqueeze(1) - below
