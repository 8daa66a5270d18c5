"""Activations: by name in a layer's config, as layers of their own, and as operations."""

import math
from collections.abc import Callable
from typing import Any, Literal

from modelfix.export.functions import arange, reduce, split, top, where
from modelfix.export.tensor import Tensor
from modelfix.formats.keras.graph.records import OWN_FUNCTION, Layer
from modelfix.formats.keras.operators.registry import Activation, Ints, lowers
from modelfix.formats.keras.operators.site import Site

# What Keras puts in the place of a masked score.
VERY_NEGATIVE = -1e9
MaskedRows = Literal["zero", "uniform"]


def softmax(x: Tensor, axis: int | Ints = -1, op: str = "Softmax") -> Tensor:
    """Return the softmax over one axis, or over several taken together."""
    axes = [x.axis(each) for each in ((axis,) if isinstance(axis, int) else axis)]
    if len(axes) == 1:
        return x.apply(op, axis=axes[0])
    shifted = x - reduce("Max", x, axes, keep=True)
    powers = shifted.apply("Exp")
    total = reduce("Sum", powers, axes, keep=True)
    return powers / total if op == "Softmax" else shifted - total.apply("Log")


def clipped(x: Tensor, low: float, high: float) -> Tensor:
    return x.onnx.op("Clip", x, x.like(low), x.like(high))


def _hard_sigmoid(x: Tensor) -> Tensor:
    return x.apply("HardSigmoid", alpha=1 / 6, beta=0.5)


def _gelu(x: Tensor, approximate: bool = False) -> Tensor:
    if approximate:
        curve = ((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).apply("Tanh")
    else:
        curve = (x / math.sqrt(2)).apply("Erf")
    return x * (curve + 1) * 0.5


def _glu(x: Tensor, axis: int = -1) -> Tensor:
    half = x.onnx.divided(x.shape[x.axis(axis)], 2, "its axis must have an even size")
    value, gate = split(x, axis, [half, half])
    return value * gate.apply("Sigmoid")


def _sparsemax(x: Tensor, axis: int = -1) -> Tensor:
    axis = x.axis(axis)
    ranked, _ = top(x, x.shape[axis], axis)
    sums = x.onnx.op("CumSum", ranked, x.onnx.constant(axis, "int64"))
    counts = (arange(x.onnx, x.shape[axis], x.dtype) + 1).along(axis, x.rank)
    return (x - reduce("Max", (sums - 1) / counts, [axis], keep=True)).apply("Relu")


def _hard_shrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    return where(x.apply("Abs") > threshold, x, 0)


def _soft_shrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    return x - clipped(x, -threshold, threshold)


def _squareplus(x: Tensor, b: float = 4) -> Tensor:
    return (x + (x * x + b).apply("Sqrt")) / 2


_BY_NAME: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "relu": lambda x: x.apply("Relu"),
    "relu6": lambda x: clipped(x, 0, 6),
    "leaky_relu": lambda x: x.apply("LeakyRelu", alpha=0.2),
    "elu": lambda x: x.apply("Elu"),
    "celu": lambda x: x.apply("Elu"),
    "selu": lambda x: x.apply("Selu"),
    "gelu": _gelu,
    "glu": _glu,
    "silu": lambda x: x * x.apply("Sigmoid"),
    "mish": lambda x: x * x.apply("Softplus").apply("Tanh"),
    "tanh": lambda x: x.apply("Tanh"),
    "sigmoid": lambda x: x.apply("Sigmoid"),
    "log_sigmoid": lambda x: -(-x).apply("Softplus"),
    "exponential": lambda x: x.apply("Exp"),
    "softplus": lambda x: x.apply("Softplus"),
    "softsign": lambda x: x.apply("Softsign"),
    "softmax": softmax,
    "log_softmax": lambda x: softmax(x, -1, "LogSoftmax"),
    "sparsemax": _sparsemax,
    "hard_sigmoid": _hard_sigmoid,
    # That of Keras 2, where no repair can scale it into that of Keras 3.
    "old_hard_sigmoid": lambda x: x.apply("HardSigmoid", alpha=0.2, beta=0.5),
    "hard_silu": lambda x: x * _hard_sigmoid(x),
    "hard_tanh": lambda x: clipped(x, -1, 1),
    "hard_shrink": _hard_shrink,
    "soft_shrink": _soft_shrink,
    "tanh_shrink": lambda x: x - x.apply("Tanh"),
    "squareplus": _squareplus,
    "sparse_plus": lambda x: where(x <= -1, 0, where(x < 1, (x + 1) * (x + 1) / 4, x)),
    "sparse_sigmoid": lambda x: x.apply("HardSigmoid", alpha=0.5, beta=0.5),
}
_ALIASES = {"swish": "silu", "hard_swish": "hard_silu", "softmax_v2": "softmax"}


def activation_name(activation: Activation) -> str | None:
    """Return the name of a built-in activation, or None for a layer or the user's own function."""
    if isinstance(activation, dict) and activation.get("class_name") == "function":
        is_keras = str(activation.get("module")).startswith(("keras", "tensorflow"))
        activation = activation.get("config") if is_keras else activation
    if isinstance(activation, dict):
        return None
    name = _ALIASES.get(activation or "linear", activation or "linear")
    return name if name in _BY_NAME else None


def activate(site: Site, x: Tensor, activation: Activation) -> Tensor:
    """Return `x` after the activation that a layer's config names or holds."""
    if name := activation_name(activation):
        return _BY_NAME[name](x)
    described: dict[str, Any] = (
        activation if isinstance(activation, dict) else {"config": activation}
    )
    if isinstance(described.get("config"), dict):
        layer = Layer(str(described.get("class_name")), described["config"])
    else:
        layer = Layer(str(described.get("config")), {}, module=OWN_FUNCTION)
    result: Tensor = site.caller.call(layer, site.name, [x], {})[0].tensor
    return result


@lowers("Activation", keeps_mask=True)
def activation_layer(site: Site, x: Tensor, *, activation: Activation) -> Tensor:
    return activate(site, x, activation)


@lowers("ReLU", keeps_mask=True)
def relu(
    site: Site,
    x: Tensor,
    *,
    max_value: float | None = None,
    negative_slope: float = 0.0,
    threshold: float = 0.0,
) -> Tensor:
    if max_value is None and not threshold:
        return x.apply("LeakyRelu", alpha=negative_slope) if negative_slope else x.apply("Relu")
    y = where(x > threshold, x, 0) if threshold else x
    if max_value is not None:
        y = clipped(y, 0, max_value)
    return y - (threshold - x).apply("Relu") * negative_slope if negative_slope else y


@lowers("LeakyReLU", keeps_mask=True)
def leaky_relu(
    site: Site, x: Tensor, *, negative_slope: float = 0.3, alpha: float | None = None
) -> Tensor:
    return x.apply("LeakyRelu", alpha=negative_slope if alpha is None else alpha)


@lowers("ELU", keeps_mask=True)
def elu(site: Site, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x.apply("Elu", alpha=alpha)


@lowers("ThresholdedReLU", keeps_mask=True)
def thresholded_relu(site: Site, x: Tensor, *, theta: float = 1.0) -> Tensor:
    return where(x > theta, x, 0)


@lowers("PReLU", keeps_mask=True)
def prelu(site: Site, x: Tensor, *, shared_axes: int | Ints | None = None) -> Tensor:
    axes = (shared_axes,) if isinstance(shared_axes, int) else shared_axes or ()
    # Keras subtracts 1 from each axis and indexes with that, also if the axis is negative.
    shared = {(axis - 1) % (x.rank - 1) for axis in axes}
    shape = [1 if axis in shared else size for axis, size in enumerate(x.shape[1:])]
    return site.onnx.op("PRelu", site.floats(x), site.weight("alpha", shape))


def masked_softmax(x: Tensor, axis: int | Ints, mask: Tensor | None, rows: MaskedRows) -> Tensor:
    """Return the softmax of the unmasked scores. `rows` says what a row without any gives."""
    if not mask:
        return softmax(x, axis)
    mask = mask.cast("bool")
    y = softmax(where(mask, x, -3e4 if x.dtype == "float16" else VERY_NEGATIVE), axis)
    return where(mask, y, 0) if rows == "zero" else y


@lowers("Softmax", keeps_mask=True)
def softmax_layer(
    site: Site,
    x: Tensor,
    given_mask: Tensor | None = None,
    *,
    axis: int | Ints = -1,
    mask: Any = None,
    masked_rows: MaskedRows = "zero",
) -> Tensor:
    return masked_softmax(x, axis, given_mask or mask, masked_rows)


def _operation(name: str) -> None:
    function = _BY_NAME[name]

    def plain(site: Site, x: Tensor) -> Tensor:
        return function(site.floats(x))

    lowers("ops." + name.title().replace("_", ""))(plain)


for _name in (
    *("relu", "relu6", "selu", "silu", "sigmoid", "log_sigmoid", "softplus", "softsign", "tanh"),
    *("hard_sigmoid", "hard_silu", "hard_tanh", "tanh_shrink", "sparse_plus", "sparse_sigmoid"),
):
    _operation(_name)


@lowers("ops.LeakyRelu")
def leaky_relu_operation(site: Site, x: Tensor, *, negative_slope: float = 0.2) -> Tensor:
    return x.apply("LeakyRelu", alpha=negative_slope)


@lowers("ops.Elu", "ops.Celu")
def elu_operation(site: Site, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    is_plain = site.layer.class_name == "Elu"
    return x.apply("Elu", alpha=alpha) if is_plain else (x / alpha).apply("Elu") * alpha


@lowers("ops.Gelu")
def gelu(site: Site, x: Tensor, *, approximate: bool = True) -> Tensor:
    return _gelu(x, approximate)


@lowers("ops.Squareplus")
def squareplus(site: Site, x: Tensor, *, b: float = 4) -> Tensor:
    return _squareplus(x, b)


@lowers("ops.SoftShrink", "ops.HardShrink")
def shrink(site: Site, x: Tensor, *, threshold: float = 0.5) -> Tensor:
    return (_soft_shrink if site.layer.class_name == "SoftShrink" else _hard_shrink)(x, threshold)


@lowers("ops.Softmax", "ops.LogSoftmax")
def softmax_operation(site: Site, x: Tensor, *, axis: int | Ints | None = -1) -> Tensor:
    return softmax(x, tuple(range(x.rank)) if axis is None else axis, site.layer.class_name)


@lowers("ops.Glu")
def glu(site: Site, x: Tensor, *, axis: int = -1) -> Tensor:
    return _glu(x, axis)
