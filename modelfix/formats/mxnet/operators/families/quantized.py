"""The int8 operators of `quantize_model`. Each becomes its float form between ONNX's pairs.

The numbers are those of MXNet 1.9.1 on a CPU, where MKL-DNN computes them.
"""

from collections.abc import Callable
from functools import reduce
from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import concat
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.mxnet.operators.families.convolution import (
    ChannelsFirst,
    Layout,
    convolution,
)
from modelfix.formats.mxnet.operators.families.indexing import embedding
from modelfix.formats.mxnet.operators.families.linear import fully_connected
from modelfix.formats.mxnet.operators.families.normalization import batch_norm
from modelfix.formats.mxnet.operators.families.pooling import pooling
from modelfix.formats.mxnet.operators.ranges import (
    STEPS,
    WHOLE_STEPS,
    Quantized,
    Range,
    Sums,
    as_sums,
    coarse_scale,
    dequantized,
    folded,
    in_range,
    quantized,
)
from modelfix.formats.mxnet.operators.registry import Ints, lowers

OutType = Literal["int8", "uint8", "auto"]


@lowers("_contrib_quantize")
def quantize_given(
    onnx: Builder,
    x: Tensor,
    low: Tensor,
    high: Tensor,
    *,
    out_type: Literal["int8", "uint8"] = "uint8",
) -> list[Tensor]:
    limits = Range.given(low, high)
    integers = quantized(x, limits.scale(WHOLE_STEPS[out_type]), out_type)
    return (Range.around_zero(limits.reach) if out_type == "int8" else limits).beside(integers)


@lowers("_contrib_quantize_v2")
def quantize(
    onnx: Builder,
    x: Tensor,
    *,
    out_type: OutType = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Tensor]:
    limits = Range.calibrated(onnx, min_calib_range, max_calib_range)
    if x.dtype in ("int8", "uint8"):  # The model is fed integers.
        end = onnx.scalar(STEPS[x.dtype], "float32")
        own = Range.around_zero(end) if x.dtype == "int8" else Range(end.like(0), end)
        return (limits or own).beside(x)
    if x.dtype != "float32":
        raise Misfit(f"it needs float32, and not {x.dtype}")
    dtype, limits = _chosen(out_type, limits), limits or Range.measured(x)
    return in_range(x, Range.around_zero(limits.reach) if dtype == "int8" else limits, dtype)


@lowers("_contrib_requantize")
def requantize(
    onnx: Builder,
    x: Tensor,
    low: Tensor,
    high: Tensor,
    *,
    out_type: OutType = "int8",
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Tensor]:
    if x.dtype != "int32":
        raise Misfit(f"it needs int32, and not {x.dtype}")
    scale = Range.given(low, high).scale(STEPS["int32"])
    real = x.real if isinstance(x, Sums) else dequantized(x, scale)
    limits = Range.calibrated(onnx, min_calib_range, max_calib_range)
    dtype, reach = _chosen(out_type, limits), (limits or Range.measured(real)).reach
    limits = Range.around_zero(reach) if dtype == "int8" else Range(reach.like(0), reach)
    return limits.beside(quantized(real, limits.scale(WHOLE_STEPS[dtype]), dtype))


@lowers("_contrib_dequantize")
def dequantize(
    onnx: Builder, x: Tensor, low: Tensor, high: Tensor, *, out_type: Literal["float32"] = "float32"
) -> Tensor:
    return Quantized.given(x, low, high).real


@lowers("_contrib_quantized_conv")
def quantized_convolution(
    onnx: Builder,
    *inputs: Tensor,
    kernel: Ints,
    num_filter: int,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_group: int = 1,
    no_bias: bool = False,
    layout: ChannelsFirst | None = None,
) -> list[Tensor]:
    """MXNet takes int8 data on a GPU alone, so that cannot be verified.

    On uint8 data its CPU kernel doubles the result and does not scale the bias. So does the export.
    """
    x, weight, *biases = Quantized.several(inputs, 2 if no_bias else 3)
    scales = [each.range.scale(WHOLE_STEPS["int8"]) for each in (x, weight)]
    scale, is_on_cpu = folded("Mul", *scales), x.integers.dtype == "uint8"
    y = convolution(
        onnx,
        *map(dequantized, (x.integers, weight.integers), scales),
        *(dequantized(b.integers, scale if is_on_cpu else coarse_scale(b)) for b in biases),
        kernel=kernel,
        num_filter=num_filter,
        stride=stride,
        dilate=dilate,
        pad=pad,
        num_group=num_group,
        no_bias=no_bias,
    )
    return as_sums(y, scale)


@lowers("_contrib_quantized_fully_connected")
def quantized_dense(
    onnx: Builder, *inputs: Tensor, num_hidden: int, no_bias: bool = False, flatten: bool = True
) -> list[Tensor]:
    x, weight, *biases = Quantized.several(inputs, 2 if no_bias else 3)
    y = fully_connected(
        onnx,
        *(each.real for each in (x, weight, *biases)),
        num_hidden=num_hidden,
        no_bias=no_bias,
        flatten=flatten,
    )
    return product_sums(y, x, weight)


def product_sums(y: Tensor, one: Quantized, other: Quantized) -> list[Tensor]:
    """Return the outputs for `y`, a product of the factors' real values that stays in int32.

    MXNet works out its range with other scales than the factors have, which enlarges it a little.
    """
    gain = 1.0
    for dtype in (one.integers.dtype, other.integers.dtype):
        gain *= STEPS[dtype] / WHOLE_STEPS[dtype]
    return as_sums(y * gain, folded("Mul", coarse_scale(one), coarse_scale(other)))


@lowers("_contrib_quantized_pooling")
def quantized_pooling(
    onnx: Builder,
    x: Tensor,
    low: Tensor,
    high: Tensor,
    *,
    kernel: Ints = (),
    pool_type: Literal["max", "avg"] = "max",
    global_pool: bool = False,
    pooling_convention: Literal["valid", "full"] = "valid",
    stride: Ints = (),
    pad: Ints = (),
    p_value: None = None,
    count_include_pad: bool | None = None,
    layout: Layout | None = None,
) -> list[Tensor]:
    def pooled(real: Tensor) -> Tensor:
        return pooling(
            onnx,
            real,
            kernel=kernel,
            pool_type=pool_type,
            global_pool=global_pool,
            pooling_convention=pooling_convention,
            stride=stride,
            pad=pad,
            count_include_pad=count_include_pad,
            layout=layout,
        )

    return _in_own_range(Quantized.given(x, low, high), pooled)


@lowers("_contrib_quantized_act")
def quantized_relu(
    onnx: Builder, x: Tensor, low: Tensor, high: Tensor, *, act_type: Literal["relu"]
) -> list[Tensor]:
    return _in_own_range(Quantized.given(x, low, high), lambda real: real.apply("Relu"))


@lowers("_contrib_quantized_flatten")
def quantized_flatten(onnx: Builder, x: Tensor, low: Tensor, high: Tensor) -> list[Tensor]:
    return Range.given(low, high).beside(x.flatten(1))


@lowers("_contrib_quantized_embedding", ignores=("sparse_grad", "dtype"))
def quantized_embedding(
    onnx: Builder,
    indices: Tensor,
    table: Tensor,
    low: Tensor,
    high: Tensor,
    *,
    input_dim: int,
    output_dim: int,
) -> list[Tensor]:
    rows = embedding(onnx, indices, table, input_dim=input_dim, output_dim=output_dim)
    return Range.given(low, high).beside(rows)


@lowers("_contrib_quantized_concat")
def quantized_concat(onnx: Builder, *inputs: Tensor, dim: int = 1) -> list[Tensor]:
    parts, zero = Quantized.several(inputs, len(inputs) // 3), onnx.scalar(0, "float32")
    low = reduce(lambda a, b: folded("Min", a, b), (part.range.low for part in parts), zero)
    high = reduce(lambda a, b: folded("Max", a, b), (part.range.high for part in parts), zero)
    dtype = "int8" if any(part.integers.dtype == "int8" for part in parts) else "uint8"
    return in_range(concat([part.real for part in parts], dim), Range(low, high), dtype)


@lowers("_contrib_quantized_elemwise_add")
def quantized_add(
    onnx: Builder,
    *inputs: Tensor,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Tensor]:
    a, b = Quantized.several(inputs, 2)
    onnx.same_shape(a.integers.shape, b.integers.shape)
    limits = Range.calibrated(onnx, min_calib_range, max_calib_range)
    is_mixed = a.integers.dtype != b.integers.dtype
    scale = folded("Div", folded("Add", a.range.reach, b.range.reach), STEPS["int32"])
    scale = limits.scale(STEPS["int8"]) if limits else scale
    # Of mixed types, MXNet first brings the uint8 term to int8, at the result's scale.
    first, second = (
        dequantized(quantized(x.real, scale, "int8"), scale)
        if is_mixed and x.integers.dtype == "uint8"
        else x.real
        for x in (a, b)
    )
    if not limits:
        return as_sums(first + second, scale)
    return in_range(first + second, limits, "int8" if is_mixed else a.integers.dtype)


@lowers("_contrib_quantized_elemwise_mul")
def quantized_multiply(
    onnx: Builder,
    *inputs: Tensor,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    enable_float_output: bool = False,
) -> list[Tensor]:
    """A product beyond the calibrated range is clipped, where MXNet's overflows."""
    a, b = Quantized.several(inputs, 2)
    onnx.same_shape(a.integers.shape, b.integers.shape)
    y, limits = a.real * b.real, Range.calibrated(onnx, min_calib_range, max_calib_range)
    if enable_float_output:
        return [y]
    if not limits:
        return product_sums(y, a, b)
    # This operator rounds towards zero.
    half_step = folded("Div", limits.scale(STEPS["int8"]), 2)
    return in_range(y - y.apply("Sign") * half_step, limits, "int8")


@lowers(
    "_contrib_quantized_batch_norm",
    ignores=("momentum", "use_global_stats", "output_mean_var", "fix_gamma"),
)
def quantized_batch_norm(
    onnx: Builder,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    low: Tensor,
    high: Tensor,
    *,
    eps: float = 1e-3,
    axis: int = 1,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> list[Tensor]:
    """As in MXNet, it needs a calibrated range, and uses gamma whatever `fix_gamma` says."""
    if not (limits := Range.calibrated(onnx, min_calib_range, max_calib_range)):
        raise Unsupported("it has no calibrated range, without which MXNet cannot run it either")
    data = Quantized.given(x, low, high)
    if x.dtype == "uint8":
        data = Quantized(in_range(data.real, data.range, "int8")[0], data.range)
    y = batch_norm(
        onnx, data.real, gamma, beta, mean, variance, eps=eps, fix_gamma=False, axis=axis
    )
    return in_range(y, limits, "int8")


def _chosen(out_type: str, limits: Range | None) -> str:
    """Return the type to quantize to. `auto` is uint8 for a calibrated range without negatives."""
    if out_type != "auto":
        return out_type
    low = limits and limits.low.values
    return "uint8" if low is not None and low >= 0 else "int8"


def _in_own_range(x: Quantized, function: Callable[[Tensor], Tensor]) -> list[Tensor]:
    return in_range(function(x.real), x.range, x.integers.dtype)
