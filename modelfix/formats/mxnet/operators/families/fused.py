"""The operators that MXNet's MKL-DNN backend fuses from several, in float or in int8.

Each keeps the operators that it replaced as a subgraph, which holds their attributes.
"""

from collections.abc import Sequence

from modelfix.export.builder import Builder
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.mxnet.operators import ranges
from modelfix.formats.mxnet.operators.families.attention import self_scores, self_values
from modelfix.formats.mxnet.operators.families.quantized import product_sums
from modelfix.formats.mxnet.operators.fused_weights import Filters
from modelfix.formats.mxnet.operators.ranges import (
    STEPS,
    WHOLE_STEPS,
    Quantized,
    Range,
    folded,
    in_range,
)
from modelfix.formats.mxnet.operators.registry import Layer, Subgraph, lowers

# These attributes repeat what the subgraph holds.
_SUMMARY = (
    *("with_bn", "with_sum", "with_act", "with_postsum_act"),
    *("with_eltwise", "with_relu", "with_postsum_relu"),
)
_NEVER_NEGATIVE = ("relu", "sigmoid", "softrelu", "clip", "square", "sqrt", "exp", "abs")


@lowers("_sg_mkldnn_conv", ignores=_SUMMARY)
def fused_convolution(
    onnx: Builder,
    x: Tensor,
    *inputs: Tensor,
    quantized: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    subgraphs: Sequence[Subgraph] = (),
) -> list[Tensor]:
    """In int8, only with the activations for which MXNet is right: relu, leaky and clip."""
    convolution, *later = _layers(subgraphs, "Convolution")
    norm = later.pop(0) if later and later[0].op == "BatchNorm" else None
    own_count = 1 if convolution.attributes.get("no_bias") else 2
    count = own_count + (4 if norm else 0)
    own, statistics, rest = inputs[:own_count], inputs[own_count:count], inputs[count:]
    if not quantized:
        y = _applied(convolution, x, *own)
        return [_followed(_applied(norm, y, *statistics) if norm else y, later, rest)]

    has_sum = any(layer.op == "elemwise_add" for layer in later)
    data, *terms = Quantized.several([x, *rest], 1 + has_sum)
    limits = Range.calibrated(onnx, min_calib_range, max_calib_range)
    kinds = [*map(_kind, later)]
    if not {"elemwise_add", "relu", "leaky", "clip"}.issuperset(kinds):
        raise Unsupported("MXNet applies this activation to the integers, which is wrong")
    if kinds == ["clip"]:  # MXNet leaves it to the output's range to cut off.
        later = []
    groups, settings = convolution.attributes.get("num_group", 1), norm.attributes if norm else {}
    filters = Filters(own, statistics, settings, data.scale, bool(limits), groups)
    y = convolution.lower(data.real, *filters.real, no_bias=len(filters.real) == 1)
    y = _followed(y, later, [term.real for term in terms])
    if not limits:
        return product_sums(y, data, filters.as_one)
    dtype = "uint8" if kinds and kinds[-1] in _NEVER_NEGATIVE else "int8"
    if not terms or terms[0].integers.dtype == dtype:
        return in_range(y, limits, dtype)
    # MXNet writes the sum over its other term, in that term's type, and then reads it as `dtype`.
    scale = limits.scale(STEPS[dtype])
    if dtype == "uint8":
        return in_range(y.minimum(folded("Mul", scale, WHOLE_STEPS["int8"])), limits, dtype)
    return limits.beside(ranges.quantized(y, scale, "uint8").cast(dtype))


@lowers("_sg_mkldnn_fully_connected", ignores=_SUMMARY)
def fused_dense(
    onnx: Builder,
    *inputs: Tensor,
    quantized: bool = False,
    enable_float_output: bool = False,
    channel_wise_quantize: bool | None = None,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    subgraphs: Sequence[Subgraph] = (),
) -> list[Tensor]:
    dense, *later = _layers(subgraphs, "FullyConnected")
    if not quantized:
        return [_followed(_applied(dense, *inputs), later)]
    count = 2 if dense.attributes.get("no_bias") else 3
    if channel_wise_quantize:
        (data,) = Quantized.several([inputs[0], *inputs[count:]], 1)
        weight, parameters = None, Filters(inputs[1:count], (), {}, data.scale, True).real
    else:
        data, weight, *biases = Quantized.several(inputs, count)
        parameters = [each.real for each in (weight, *biases)]
    y, kinds = _followed(_applied(dense, data.real, *parameters), later), [*map(_kind, later)]
    if enable_float_output:
        return [y]
    if limits := Range.calibrated(onnx, min_calib_range, max_calib_range):
        # MXNet takes the leaky ReLU for one that is never negative too.
        is_unsigned = kinds and kinds[-1] in (*_NEVER_NEGATIVE, "leaky")
        return in_range(y, limits, "uint8" if is_unsigned else "int8")
    if weight is None or not {"relu", "leaky", "abs"}.issuperset(kinds):
        raise Unsupported("it has no calibrated range, which MXNet needs for it too")
    return product_sums(y, data, weight)


@lowers("_sg_mkldnn_selfatt_qk")
def fused_scores(
    onnx: Builder,
    *inputs: Tensor,
    heads: int,
    quantized: bool = False,
    enable_float_output: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    subgraphs: Sequence[Subgraph] = (),
) -> list[Tensor]:
    if not quantized:
        return [self_scores(onnx, inputs[0], heads=heads)]
    (x,) = Quantized.several(inputs, 1)
    limits = Range.calibrated(onnx, min_calib_range, max_calib_range)
    return _attention_outputs(
        self_scores(onnx, x.real, heads=heads), x, x, limits, enable_float_output
    )


@lowers("_sg_mkldnn_selfatt_valatt")
def fused_values(
    onnx: Builder,
    *inputs: Tensor,
    heads: int,
    quantized: bool = False,
    enable_float_output: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
    subgraphs: Sequence[Subgraph] = (),
) -> list[Tensor]:
    if not quantized:
        return [self_values(onnx, inputs[0], inputs[1], heads=heads)]
    x, attention = Quantized.several(inputs, 2)
    y = self_values(onnx, x.real, attention.real, heads=heads)
    limits = Range.calibrated(onnx, min_calib_range, max_calib_range)
    return _attention_outputs(y, x, attention, limits, enable_float_output)


def _attention_outputs(
    y: Tensor, one: Quantized, other: Quantized, limits: Range | None, stays_float: bool
) -> list[Tensor]:
    if stays_float:
        return [y]
    return in_range(y, limits, "int8") if limits else product_sums(y, one, other)


def _layers(subgraphs: Sequence[Subgraph], first_op: str) -> list[Layer]:
    layers = [layer for subgraph in subgraphs for layer in subgraph.layers]
    if not layers or layers[0].op != first_op:
        raise Unsupported(f"its subgraph does not start with a {first_op}")
    return layers


def _kind(layer: Layer) -> str:
    """Return an activation's type, or the name of any other operator."""
    return str(layer.attributes.get("act_type", "leaky" if layer.op == "LeakyReLU" else layer.op))


def _followed(y: Tensor, layers: Sequence[Layer], terms: Sequence[Tensor] = ()) -> Tensor:
    """Return `y` after the activations, and the sum with `terms`, that were fused in behind it."""
    for layer in layers:
        y = _applied(layer, y, *terms) if layer.op == "elemwise_add" else _applied(layer, y)
    return y


def _applied(layer: Layer, *inputs: Tensor) -> Tensor:
    if layer.input_count != len(inputs):
        raise Unsupported(f"its inputs do not fit the {layer.op} in its subgraph")
    result: Tensor = layer.lower(*inputs)
    return result
