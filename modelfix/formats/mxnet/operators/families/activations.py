"""Activations and the softmax family."""

import math
from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, where
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.mxnet.operators.registry import lowers

FloatType = Literal["float16", "float32", "float64"]


@lowers("Activation")
def activation(
    onnx: Builder,
    x: Tensor,
    *,
    act_type: Literal["relu", "sigmoid", "tanh", "softrelu", "softsign"],
) -> Tensor:
    if act_type == "sigmoid":
        return sigmoid(x)
    return x.apply("Softplus" if act_type == "softrelu" else act_type.capitalize())


def sigmoid(x: Tensor) -> Tensor:
    """Return the sigmoid of `x`, spelled out with Exp if no layer comes after it."""
    # onnxruntime's Sigmoid is off by up to 1e-7, which ruins a very small output probability.
    return 1 / ((-x).apply("Exp") + 1) if x.onnx.after_last_layer else x.apply("Sigmoid")


@lowers("LeakyReLU")
def leaky_relu(
    onnx: Builder,
    x: Tensor,
    gamma: Tensor | None = None,
    *,
    act_type: Literal["leaky", "prelu", "elu", "selu", "gelu", "rrelu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Tensor:
    """`rrelu` takes the mean of its bounds as the slope, as MXNet does at inference."""
    if (act_type == "prelu") != (gamma is not None):
        raise Unsupported("only act_type=prelu takes a second input, and it must")
    if gamma:
        if gamma.rank == 1:
            axis = min(1, x.rank - 1)
            if gamma.shape != (1,):
                gamma = onnx.parameter(gamma, (x.shape[axis],))
            gamma = gamma.along(axis, x.rank)
        elif gamma.rank != 2:
            raise Unsupported("its slopes may have 2 axes at most")
        return x.combine("PRelu", gamma.reshape((*gamma.shape, *[1] * (x.rank - gamma.rank))))
    if act_type == "gelu":
        return x * 0.5 * ((x / math.sqrt(2)).apply("Erf") + 1)
    if act_type == "selu":
        return x.apply("Selu")
    if act_type == "rrelu":
        slope = (lower_bound + upper_bound) / 2
    return x.apply("Elu" if act_type == "elu" else "LeakyRelu", alpha=slope)


@lowers("hard_sigmoid")
def hard_sigmoid(onnx: Builder, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return x.apply("HardSigmoid", alpha=alpha, beta=beta)


@lowers("softmax")
def softmax(
    onnx: Builder,
    x: Tensor,
    length: Tensor | None = None,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: FloatType | None = None,
    use_length: bool | None = False,
) -> Tensor:
    if bool(use_length) != (length is not None):
        raise Unsupported("its inputs disagree with use_length")
    x, axis = _tempered(x, temperature, dtype), x.axis(axis)
    if not length:
        return x.apply("Softmax", axis=axis)
    onnx.same_shape(length.shape, (*x.shape[:axis], *x.shape[axis + 1 :]) or (1,))
    onnx.used_as(length, "length", x.shape[axis])
    limit = length.cast("int64").reshape(x.with_size(axis, 1))
    counts = arange(onnx, x.shape[axis]).along(axis, x.rank) < limit
    # Entries beyond the length get no share of the softmax, and come out as 0.
    return where(counts, where(counts, x, -math.inf).apply("Softmax", axis=axis), 0)


@lowers("softmin")
def softmin(
    onnx: Builder,
    x: Tensor,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: FloatType | None = None,
    use_length: Literal[False] | None = False,
) -> Tensor:
    return softmax(onnx, -x, axis=axis, temperature=temperature, dtype=dtype)


@lowers("log_softmax")
def log_softmax(
    onnx: Builder,
    x: Tensor,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: FloatType | None = None,
    use_length: Literal[False] | None = False,
) -> Tensor:
    return _tempered(x, temperature, dtype).apply("LogSoftmax", axis=x.axis(axis))


@lowers("SoftmaxActivation")
def softmax_activation(
    onnx: Builder, x: Tensor, *, mode: Literal["instance", "channel"] = "instance"
) -> Tensor:
    if mode == "channel" and x.rank < 3:
        raise Misfit("it needs 3 axes or more")
    return x.apply("Softmax", axis=1 if mode == "channel" else -1)


def _tempered(x: Tensor, temperature: float | None, dtype: str | None) -> Tensor:
    """Return `x` cast to `dtype` and divided by the temperature, where those are given."""
    x = x.cast(dtype or x.dtype)
    return x if temperature in (None, 1) else x / (temperature or 0)
