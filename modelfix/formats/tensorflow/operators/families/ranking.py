"""Sorting, searching in sorted values, and distinct values."""

from modelfix.export.builder import Builder
from modelfix.export.functions import (
    arange,
    concat,
    gather,
    gather_along,
    pad,
    reduce,
    repeat,
    top,
    where,
)
from modelfix.export.sizes import Dim
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators import rows
from modelfix.formats.tensorflow.operators.registry import Floats, Ints, lowers


@lowers("TopKV2", ignores=("sorted",), decisive=1)
def top_k(onnx: Builder, x: Tensor, k: Dim, *, index_type: str) -> list[Tensor]:
    """The results are sorted even with `sorted=False`, which leaves their order open."""
    onnx.at_least(x.shape[x.axis(-1)], k, f"it has fewer than {k} values to choose from")
    values, indices = top(x, k)
    indices = indices.cast(index_type)
    onnx.rankings[indices] = x, -1
    return [values, indices]


@lowers("NthElement")
def nth_element(onnx: Builder, x: Tensor, n: Dim, *, reverse: bool) -> Tensor:
    return top(x, n + 1, largest=reverse)[0].narrow(-1, n, n + 1).squeeze(-1)


@lowers("InTopKV2", decisive=1)
def in_top_k(onnx: Builder, scores: Tensor, targets: Tensor, k: Tensor) -> Tensor:
    _, classes = scores.sizes(2)
    onnx.used_as(targets, "index", classes)
    is_class = rows.is_inside([targets], (classes,))
    own = gather_along(scores, where(is_class, targets, 0).unsqueeze(1), 1)
    better, finite = (
        reduce("Sum", marks.cast("int64"), [1])
        for marks in (scores > own, scores.apply("Abs") < float("inf"))
    )
    return is_class & (better < k.cast("int64")) & finite.equals(classes)


@lowers("InTopK", decisive=1)
def first_in_top_k(onnx: Builder, scores: Tensor, targets: Tensor, *, k: int) -> Tensor:
    return in_top_k(onnx, scores, targets, onnx.constant(k, "int64"))


def distinct(x: Tensor, axis: int = 0, is_sorted: bool = False) -> list[Tensor]:
    """Return the distinct slices of `x`, the place of each slice among them, and their counts."""
    onnx, count = x.onnx, x.onnx.measured()
    wide = x if x.dtype == "str" else x.cast("float64" if x.is_float else "int64")
    shapes = (count,), (x.shape[axis],), (count,)
    kinds = [(x.with_size(axis, count), wide.dtype), *((shape, "int64") for shape in shapes)]
    attributes = {"axis": axis} if x.rank > 1 else {}
    found, _, places, repeats = onnx.multi(
        "Unique", [wide], kinds, sorted=int(is_sorted), **attributes
    )
    found = found.cast(x.dtype)
    found.fed_by = x.fed_by
    return [found, places, repeats]


@lowers("Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2")
def unique(onnx: Builder, x: Tensor, axis: Ints = (), *, op: str, out_idx: str) -> list[Tensor]:
    """The values must not be NaN."""
    if not axis:
        x.sizes(1)
    found, places, repeats = distinct(x, x.axis(axis[0] if axis else 0))
    return [found, places.cast(out_idx), repeats.cast(out_idx)][: 3 if "Counts" in op else 2]


@lowers("ListDiff")
def list_diff(onnx: Builder, x: Tensor, y: Tensor, *, out_idx: str) -> list[Tensor]:
    (count,) = x.sizes(1)
    found, places, _ = distinct(concat([x, y], 0))
    in_y = rows.counts(places.narrow(0, count, places.count), found.count)
    is_kept = gather(in_y, places.narrow(0, 0, count)).equals(0)
    return rows.compress(is_kept, x, arange(onnx, count, out_idx))


@lowers("LowerBound", "UpperBound", decisive=2)
def search_sorted(onnx: Builder, table: Tensor, x: Tensor, *, op: str, out_type: str) -> Tensor:
    batch, length = table.sizes(2)
    onnx.equal(batch, x.sizes(2)[0], "their numbers of rows differ")
    padded = pad(table, [0], [1])

    def halve(_: Tensor, low: Tensor, high: Tensor) -> list[Tensor]:
        middle = (low + high) / 2
        found = gather_along(padded, middle, 1)
        is_before = (found < x if op == "LowerBound" else ~(x < found)) & (low < high)
        return [where(is_before, middle + 1, low), where(is_before, high, middle)]

    ends = [onnx.scalar(end, "int64").expand(x.shape) for end in (0, length)]
    steps = length.bit_length() if isinstance(length, int) else 32
    return repeat(steps, ends, halve)[0].cast(out_type)


@lowers("Bucketize", decisive=1)
def bucketize(onnx: Builder, x: Tensor, *, boundaries: Floats) -> Tensor:
    dtype = "float64" if x.dtype == "float64" else "float32"
    is_below = x.cast(dtype).unsqueeze(-1) < onnx.constant(boundaries, dtype)
    return reduce("Sum", (~is_below).cast("int32"), [-1])
