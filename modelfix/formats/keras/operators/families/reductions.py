"""Operations that sum or rank along axes."""

from collections.abc import Sequence
from typing import Any, Literal

from modelfix.export.einsum import einsum
from modelfix.export.functions import matmul, reduce, reduced_shape, top
from modelfix.export.sizes import product
from modelfix.export.tensor import Misfit, Tensor
from modelfix.formats.keras.operators.families.arithmetic import as_tensor, checked_dtype, promoted
from modelfix.formats.keras.operators.registry import Ints, Sizes, lowers
from modelfix.formats.keras.operators.site import Site


def axes_of(x: Tensor, axis: int | Sequence[int] | None) -> list[int]:
    """Return one axis, several, or for None all, in order and counted from the front."""
    if axis is None:
        return [*range(x.rank)]
    return sorted(map(x.axis, [axis] if isinstance(axis, int) else axis))


def unit_length(x: Tensor, axes: Sequence[int], least_square: float) -> Tensor:
    return x / reduce("Sum", x * x, axes, keep=True).maximum(least_square).apply("Sqrt")


@lowers(*(f"ops.{name}" for name in ("Sum", "Prod", "Max", "Amax", "Min", "Amin", "Any", "All")))
def reduction(
    site: Site,
    x: Any,
    *,
    axis: int | Ints | None = None,
    keepdims: bool = False,
    initial: float | None = None,
    dtype: None = None,
) -> Any:
    kind = site.layer.class_name
    if kind == "Prod" and isinstance(x, Sizes) and not keepdims:
        return product(x.sizes)
    x = as_tensor(site, x, "bool" if kind in ("Any", "All") else None)
    op = {"Amax": "Max", "Any": "Max", "Amin": "Min", "All": "Min"}.get(kind, kind)
    y = reduce(op, x.cast("int32") if x.dtype == "bool" else x, axes_of(x, axis), keepdims)
    if op in ("Sum", "Prod"):
        return y
    return (y if initial is None else y.combine(op, initial)).cast(x.dtype)


@lowers("ops.Mean", "ops.Var", "ops.Std", "ops.Logsumexp")
def statistic(
    site: Site, x: Tensor, *, axis: int | Ints | None = None, keepdims: bool = False
) -> Tensor:
    kind, axes, x = site.layer.class_name, axes_of(x, axis), x if x.is_float else x.cast("float32")
    if kind in ("Mean", "Logsumexp"):
        return reduce("Mean" if kind == "Mean" else "LogSumExp", x, axes, keepdims)
    centred = x - reduce("Mean", x, axes, keep=True)
    variance = reduce("Mean", centred * centred, axes, keepdims)
    return variance.apply("Sqrt") if kind == "Std" else variance


@lowers("ops.Norm")
def norm(
    site: Site,
    x: Tensor,
    *,
    ord: Literal[1, 2] | None = None,
    axis: int | None,
    keepdims: bool = False,
) -> Tensor:
    """For vectors, in the orders 1 and 2."""
    if axis is None and ord and x.rank > 1:
        raise Misfit("the norm of a matrix is not exported")
    return reduce(f"L{ord or 2}", x, axes_of(x, axis), keepdims)


@lowers("ops.Normalize")
def normalize(
    site: Site,
    x: Tensor,
    *,
    axis: int | Ints | None = -1,
    order: Literal[1, 2] = 2,
    epsilon: float | None = None,
) -> Tensor:
    least = 1e-7 if epsilon is None else epsilon
    if order == 2:
        return unit_length(x, axes_of(x, axis), least * least)
    return x / reduce("L1", x, axes_of(x, axis), keep=True).maximum(least)


@lowers("ops.Argmax", "ops.Argmin", decisive=True)
def extreme_index(
    site: Site, x: Tensor, *, axis: int | None = None, keepdims: bool = False
) -> Tensor:
    shape = reduced_shape(x, axes_of(x, axis), keepdims)
    x = x.flatten() if axis is None else x
    op, axis = "ArgMax" if site.layer.class_name == "Argmax" else "ArgMin", x.axis(axis or 0)
    y = x.apply(op, shape=reduced_shape(x, [axis], False), dtype="int64", axis=axis, keepdims=0)
    return y.reshape(shape).cast("int32")


@lowers("ops.TopK", decisive=True, ignores=("is_stable",))
def top_k(site: Site, x: Tensor, *, k: int, sorted: bool = True) -> list[Tensor]:
    site.onnx.at_least(x.shape[-1], k, "k is larger than the last axis")
    values, indices = top(x, k)
    return [values, indices.cast("int32")]


@lowers("ops.Cumsum")
def cumsum(site: Site, x: Tensor, *, axis: int | None = None, dtype: str | None = None) -> Tensor:
    x = x.cast(checked_dtype(dtype or ("int32" if x.dtype == "bool" else x.dtype)))
    x = x.flatten() if axis is None else x
    return site.onnx.op("CumSum", x, site.onnx.constant(x.axis(axis or 0), "int64"))


@lowers("ops.Matmul")
def matrix_product(site: Site, x1: Any, x2: Any) -> Tensor:
    left, right = promoted(site, x1, x2)
    return dot(site, left, right) if min(left.rank, right.rank) == 1 else matmul(left, right)


@lowers("ops.Tensordot")
def tensordot(
    site: Site, x1: Any, x2: Any, *, axes: int | tuple[int | Ints, int | Ints] = 2
) -> Tensor:
    left, right = promoted(site, x1, x2)
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    ours, theirs = (
        [*map(x.axis, [each] if isinstance(each, int) else each)]
        for x, each in zip((left, right), pair, strict=True)
    )
    left = left.transpose(*(axis for axis in range(left.rank) if axis not in ours), *ours)
    right = right.transpose(*theirs, *(axis for axis in range(right.rank) if axis not in theirs))
    rows, columns = left.shape[: left.rank - len(ours)], right.shape[len(theirs) :]
    inner = product(site.onnx.same_shape(left.shape[len(rows) :], right.shape[: len(theirs)]))
    y = matmul(left.reshape((product(rows), inner)), right.reshape((inner, product(columns))))
    return y.reshape((*rows, *columns))


@lowers("ops.Dot")
def dot(site: Site, x1: Any, x2: Any) -> Tensor:
    left, right = promoted(site, x1, x2)
    if not left.rank or not right.rank:
        return left * right
    return tensordot(site, left, right, axes=(-1, max(right.rank - 2, 0)))


@lowers("ops.Einsum")
def einsum_operation(site: Site, *operands: Any, subscripts: str) -> Tensor:
    return einsum(subscripts, promoted(site, *operands))
