"""Reductions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import reduce, where
from modelfix.export.sizes import product
from modelfix.export.tensor import Tensor
from modelfix.formats.mxnet.operators.registry import DType, Ints, lowers

Reduction = Callable[[Tensor, Sequence[int], bool], Tensor]


def _skipping_nan(op: str, neutral: float) -> Reduction:
    """Return a reduction that counts each NaN as `neutral`."""
    return lambda x, axes, keep: reduce(
        op, where(x.apply("IsNaN", dtype="bool"), neutral, x), axes, keep
    )


def _classic(op: str, reduction: Reduction) -> None:
    """Register a reduction with MXNet's own attributes, where `exclude` inverts the axes."""

    @lowers(op)
    def lowering(
        onnx: Builder,
        x: Tensor,
        *,
        axis: Ints | None = None,
        keepdims: bool = False,
        exclude: bool = False,
    ) -> Tensor:
        named = {*map(x.axis, axis or ())}
        axes = [each for each in range(x.rank) if not named or (each in named) != exclude]
        return at_least_1d(reduction(x, axes, keepdims))


def _numpy(op: str, reduction: Reduction) -> None:
    """Register a reduction of MXNet's numpy mode."""

    @lowers(op)
    def lowering(
        onnx: Builder,
        x: Tensor,
        *,
        axis: Ints | None = None,
        dtype: DType | None = None,
        keepdims: bool = False,
        initial: None = None,
    ) -> Tensor:
        if op == "_npi_mean" and not x.is_float:
            x = x.cast("float32")
        x = x.cast(dtype or ("int64" if x.dtype == "bool" else x.dtype))
        return reduction(x, numpy_axes(x, axis), keepdims)


for _name, _numpy_name in (
    *(("sum", "_np_sum"), ("mean", "_npi_mean"), ("prod", "_np_prod")),
    *(("max", "_np_max"), ("min", "_np_min")),
):
    _classic(_name, partial(reduce, _name.title()))
    _numpy(_numpy_name, partial(reduce, _name.title()))
_classic("nansum", _skipping_nan("Sum", 0))
_classic("nanprod", _skipping_nan("Prod", 1))


@lowers("norm")
def norm(
    onnx: Builder,
    x: Tensor,
    *,
    ord: Literal[1, 2] = 2,
    axis: Ints | None = None,
    out_dtype: DType | None = None,
    keepdims: bool = False,
) -> Tensor:
    y = reduce(f"L{ord}", x, axis or range(x.rank), keepdims)
    return at_least_1d(y).cast(out_dtype or x.dtype)


@lowers("moments")
def moments(onnx: Builder, x: Tensor, *, axes: Ints, keepdims: bool = False) -> list[Tensor]:
    mean = reduce("Mean", x, axes, keepdims)
    return [at_least_1d(mean), at_least_1d(variance(onnx, x, axis=axes, keepdims=keepdims))]


@lowers("_npi_var")
def variance(
    onnx: Builder,
    x: Tensor,
    *,
    axis: Ints | None = None,
    dtype: None = None,
    ddof: int = 0,
    keepdims: bool = False,
) -> Tensor:
    axes = numpy_axes(x, axis)
    centred = x - reduce("Mean", x, axes, keep=True)
    count = product(x.shape[x.axis(each)] for each in axes)
    return reduce("Sum", centred * centred, axes, keepdims) / (count - ddof)


@lowers("_npi_std")
def deviation(
    onnx: Builder,
    x: Tensor,
    *,
    axis: Ints | None = None,
    dtype: None = None,
    ddof: int = 0,
    keepdims: bool = False,
) -> Tensor:
    return variance(onnx, x, axis=axis, ddof=ddof, keepdims=keepdims).apply("Sqrt")


@lowers("_np_cumsum")
def cumulative_sum(
    onnx: Builder, x: Tensor, *, axis: int | None = None, dtype: DType | None = None
) -> Tensor:
    x = (x.flatten() if axis is None else x).cast(dtype or x.dtype)
    return onnx.op("CumSum", x, onnx.scalar(x.axis(axis or 0), "int64"))


def at_least_1d(x: Tensor) -> Tensor:
    """Return `x`, with the shape (1,) if it is a scalar.

    Outside numpy mode MXNet has no scalars.
    """
    return x.reshape(x.shape or (1,))


def numpy_axes(x: Tensor, axis: Ints | None) -> Ints:
    """Return the axes that a reduction of numpy mode covers. None stands for all."""
    return (*range(x.rank),) if axis is None else axis
