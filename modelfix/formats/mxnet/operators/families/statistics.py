"""numpy's norms, averages, percentiles, differences and tests of truth."""

from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import (
    check_unrolled,
    concat,
    full,
    gather,
    reduce,
    reduced_shape,
    round_half_away,
    top,
    where,
)
from modelfix.export.sizes import product
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.mxnet.operators.families.reductions import numpy_axes
from modelfix.formats.mxnet.operators.registry import Ints, lowers

# The values of a norm's `flag` that matter.
_FLATTENED, _FROBENIUS = -2, 1


@lowers("_npi_norm")
def norm(
    onnx: Builder,
    x: Tensor,
    *,
    ord: float = 2,
    axis: Ints | None = None,
    keepdims: bool = False,
    flag: int = -1,
) -> Tensor:
    """Not the matrix norms that need singular values: 2, -2 and `nuc`."""
    if flag == _FLATTENED:
        return reduce("L2", x, range(x.rank), keepdims) if x.rank else x.apply("Abs")
    axes, sizes = axis or (*range(x.rank),)[-2:], x.apply("Abs")
    if len(axes) == 2 and flag != _FROBENIUS:
        if abs(ord) == 2:
            raise Unsupported("this matrix norm needs singular values, which ONNX does not have")
        sums = reduce("Sum", sizes, [axes[abs(ord) != 1]], keep=True)
        return reduce("Max" if ord > 0 else "Min", sums, axes, keepdims)
    if len(axes) not in (1, 2):
        raise Misfit("it needs one axis or two")
    if ord in (1, 2):
        return reduce(f"L{ord:.0f}", x, axes, keepdims)
    if ord == 0:
        return reduce("Sum", x.cast("bool").cast(x.dtype), axes, keepdims)
    # MXNet passes over zeros, which a negative power would make infinite.
    total = reduce("Sum", where(x.equals(0), 0, sizes.combine("Pow", ord)), axes, keepdims)
    return where(total.equals(0), 0, total.combine("Pow", 1 / ord))


@lowers("_np_any", decisive=True)
def any_true(
    onnx: Builder, x: Tensor, *, axis: Ints | None = None, keepdims: bool = False
) -> Tensor:
    return reduce("Sum", x.cast("bool").cast("int64"), numpy_axes(x, axis), keepdims) > 0


@lowers("_np_all", decisive=True)
def all_true(
    onnx: Builder, x: Tensor, *, axis: Ints | None = None, keepdims: bool = False
) -> Tensor:
    return ~any_true(onnx, ~x.cast("bool"), axis=axis, keepdims=keepdims)


@lowers("_contrib_allclose", decisive=True)
def all_close(
    onnx: Builder,
    a: Tensor,
    b: Tensor,
    *,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = True,
) -> Tensor:
    onnx.same_shape(a.shape, b.shape)
    close = (a - b).apply("Abs") <= b.apply("Abs") * rtol + atol
    if equal_nan:
        close |= ~(a.equals(a) | b.equals(b))
    return all_true(onnx, close).cast("uint8")


@lowers("_npi_average", ignores=("weights",))
def average(
    onnx: Builder,
    x: Tensor,
    weights: Tensor | None = None,
    *,
    axis: Ints | None = None,
    returned: bool = False,
    weighted: bool = True,
) -> list[Tensor]:
    if weighted != (weights is not None):
        raise Unsupported("its inputs disagree with weighted")
    is_shared = weights is None or weights.rank != x.rank
    axes, weights = numpy_axes(x, axis), weights or full(onnx, x.shape, 1, x.dtype)
    if weights.rank != x.rank:
        (own,) = map(x.axis, axes)
        onnx.same_shape(weights.shape, (x.shape[own],))
        weights = weights.along(own, x.rank).expand(x.shape)
    onnx.same_shape(weights.shape, x.shape)
    total = reduce("Sum", weights, axes)
    y = reduce("Sum", x * weights, axes) / total
    # Where all results have one sum of weights, MXNet gives it once.
    return [y, total.flatten().at(0, 0) if is_shared else total]


@lowers("_npi_percentile")
def percentile(
    onnx: Builder,
    x: Tensor,
    q: Tensor | None = None,
    *,
    axis: Ints | None = None,
    interpolation: Literal["linear", "lower", "higher", "midpoint", "nearest"] = "linear",
    keepdims: bool = False,
    q_scalar: float | None = None,
) -> Tensor:
    if (q is None) == (q_scalar is None):
        raise Unsupported("it needs either a second input or q_scalar")
    axes = sorted(map(x.axis, numpy_axes(x, axis)))
    kept = [each for each in range(x.rank) if each not in axes]
    count = product(x.shape[each] for each in axes)
    columns = x.transpose(*axes, *kept).reshape((count, *(x.shape[each] for each in kept)))
    ordered, _ = top(columns.cast(x.dtype if x.is_float else "float32"), count, 0, largest=False)
    shares = q.cast("float64") if q else onnx.constant(q_scalar or 0, "float64")
    place = (shares * (count - 1) / 100).cast("float32")
    below, above = place.apply("Floor"), place.apply("Ceil")
    rounded = {"lower": below, "higher": above, "nearest": round_half_away(place)}
    place = (
        (below + above) / 2 if interpolation == "midpoint" else rounded.get(interpolation, place)
    )
    low, high = (gather(ordered, each.cast("int64")) for each in (below, above))
    weight = (place - below).cast(low.dtype).reshape((*place.shape, *[1] * len(kept)))
    y = low * (1 - weight) + high * weight
    return y.reshape((*place.shape, *reduced_shape(x, axes, keepdims)))


@lowers("_npi_diff")
def differences(onnx: Builder, x: Tensor, *, n: int = 1, axis: int = -1) -> Tensor:
    check_unrolled(n, "differences")
    onnx.at_least(x.shape[x.axis(axis)], n + 1, "no difference would be left")
    for _ in range(n):
        size = x.shape[axis]
        x = x.narrow(axis, 1, size) - x.narrow(axis, 0, size - 1)
    return x


@lowers("_npi_ediff1d")
def flat_differences(
    onnx: Builder,
    x: Tensor,
    *ends: Tensor,
    to_begin_arr_given: bool = False,
    to_end_arr_given: bool = False,
    to_begin_scalar: float | None = None,
    to_end_scalar: float | None = None,
) -> Tensor:
    if len(ends) != to_begin_arr_given + to_end_arr_given:
        raise Unsupported("its inputs disagree with its attributes")
    first = ends[0] if to_begin_arr_given else to_begin_scalar
    last = ends[-1] if to_end_arr_given else to_end_scalar
    parts = (first, differences(onnx, x.flatten()), last)
    return concat([x.like(part).flatten() for part in parts if part is not None], 0)


@lowers("_npi_polyval")
def polynomial(onnx: Builder, factors: Tensor, x: Tensor) -> Tensor:
    """The number of coefficients must be fixed."""
    (count,) = factors.sizes(1)
    if not isinstance(count, int):
        raise Unsupported("the number of its coefficients must be fixed, with --input")
    check_unrolled(count, "coefficients")
    y = full(onnx, x.shape, 0, x.dtype)
    for place in range(count):
        y = y * x + factors.at(0, place)
    return y
