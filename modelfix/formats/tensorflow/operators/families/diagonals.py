"""Diagonals and bands of matrices.

Diagonal `d` holds the entries (i, i + d). A band of diagonals is packed into a matrix with the
highest first, where `align` says to which side the shorter ones are moved.
"""

from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, gather, where
from modelfix.export.sizes import Dim, larger, product, smaller
from modelfix.export.tensor import Misfit, Tensor
from modelfix.formats.tensorflow.operators.registry import lowers
from modelfix.formats.tensorflow.operators.rows import signed_sizes

Align = Literal["LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"]


class _Band:
    """The diagonals from `low` to `high`. `is_packed` unless it is one, which has no axis."""

    def __init__(self, onnx: Builder, k: Tensor | None, align: Align) -> None:
        self._onnx, self._align = onnx, align
        ends = signed_sizes(k) if k else [0]
        self.low, self.high = ends[0], ends[-1]
        self.is_packed = self.low != self.high
        self.count = self.high - self.low + 1
        if self.is_packed and not isinstance(self.count, int):
            # Equal ends would change the rank. This index is then out of range, and stops the run.
            gaps = gather(arange(onnx, self.count - 1), onnx.constant(-1, "int64"))
            self.count = onnx.size_from(gaps + 2)

    def length(self, height: Dim, width: Dim) -> Dim:
        """Return the length of the band's longest diagonal."""
        return smaller(height + smaller(self.high, 0), width - larger(self.low, 0))

    def spans(self, d: Tensor, height: Dim, width: Dim) -> tuple[Tensor, Tensor]:
        """Return where each diagonal starts in its packed row, and its length."""
        length = (d.minimum(0) + height).minimum(d.like(width) - d.maximum(0))
        above, below = (side == "RIGHT" for side in self._align.split("_"))
        is_right = where(d > 0, d.like(above), below) > 0
        # The main diagonal is never shorter than another.
        return where(is_right, d.like(self.length(height, width)) - length, 0), length

    def unpacked(self, packed: Tensor, height: Dim, width: Dim, rest: Tensor) -> Tensor:
        """Return the matrices that have these diagonals, and `rest` elsewhere."""
        column = arange(self._onnx, width).unsqueeze(0)
        d = column - arange(self._onnx, height).unsqueeze(1)
        start, _ = self.spans(d, height, width)
        is_inside = (d >= self.low) & (d <= self.high)
        place = (d.like(self.high) - d) * packed.shape[-1] + column - d.maximum(0) + start
        flat = packed.flatten(packed.rank - 1 - self.is_packed)
        return where(is_inside, gather(flat, where(is_inside, place, 0), -1), rest)


@lowers("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_diag(
    onnx: Builder,
    diagonals: Tensor,
    k: Tensor | None = None,
    num_rows: Tensor | None = None,
    num_cols: Tensor | None = None,
    padding: Tensor | None = None,
    *,
    align: Align = "LEFT_LEFT",
) -> Tensor:
    """If the two ends of `k` are known only at run time, they must differ."""
    band, length = _Band(onnx, k, align), diagonals.shape[diagonals.axis(-1)]
    if band.is_packed:
        onnx.equal(diagonals.shape[-2], band.count, "the number of diagonals differs from k's")
    height, width = (signed_sizes(size)[0] if size else -1 for size in (num_rows, num_cols))
    # A size of -1 is the least that fits. If both are -1, the matrix is square.
    is_square = larger(larger(height, width) * -1, 0)
    least = length - smaller(band.high, 0), length + larger(band.low, 0)
    side = is_square * larger(*least)
    height, width = (
        larger(larger(n, m), side) for n, m in zip((height, width), least, strict=True)
    )
    return band.unpacked(diagonals, height, width, padding or diagonals.like(0))


@lowers("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def matrix_set_diag(
    onnx: Builder,
    x: Tensor,
    diagonals: Tensor,
    k: Tensor | None = None,
    *,
    align: Align = "LEFT_LEFT",
) -> Tensor:
    band, (*_, height, width) = _Band(onnx, k, align), x.shape
    band.is_packed = diagonals.rank == x.rank
    onnx.equal(diagonals.shape[-1], band.length(height, width), "the diagonals do not fit")
    return band.unpacked(diagonals, height, width, x)


@lowers("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part(
    onnx: Builder,
    x: Tensor,
    k: Tensor | None = None,
    padding: Tensor | None = None,
    *,
    align: Align = "LEFT_LEFT",
) -> Tensor:
    """If the two ends of `k` are known only at run time, they must differ."""
    band, (*_, height, width) = _Band(onnx, k, align), x.shape
    d = onnx.scalar(band.high, "int64")
    if band.is_packed:
        d = d - arange(onnx, band.count).unsqueeze(1)
    start, length = band.spans(d, height, width)
    step = arange(onnx, band.length(height, width)) - start
    is_inside = (step >= 0) & (step < length)
    place = (step - d.minimum(0)) * width + step + d.maximum(0)
    found = gather(x.flatten(x.rank - 2), where(is_inside, place, 0), -1)
    return where(is_inside, found, padding or x.like(0))


@lowers("Diag")
def diag(onnx: Builder, x: Tensor) -> Tensor:
    return matrix_diag(onnx, x.flatten()).reshape(x.shape * 2)


@lowers("DiagPart")
def diag_part(onnx: Builder, x: Tensor) -> Tensor:
    half = onnx.same_shape(x.shape[: x.rank // 2], x.shape[x.rank // 2 :])
    return gather(x.flatten(), arange(onnx, product(half)) * (product(half) + 1)).reshape(half)


@lowers("MatrixBandPart", partwise=True)
def matrix_band_part(onnx: Builder, x: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    if x.rank < 2:
        raise Misfit("it needs matrices")
    lower, upper = lower.cast("int64"), upper.cast("int64")
    d = arange(onnx, x.shape[-1]) - arange(onnx, x.shape[-2]).unsqueeze(1)
    return where(((lower < 0) | (-d <= lower)) & ((upper < 0) | (d <= upper)), x, 0)
