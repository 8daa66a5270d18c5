"""Activation functions, and the losses that are built on a softmax."""

from modelfix.export import functions
from modelfix.export.builder import Builder
from modelfix.export.functions import where
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators.families.unary import expm1, log1p
from modelfix.formats.tensorflow.operators.registry import lowers

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


@lowers("Sigmoid", "Tanh")
def same_name(onnx: Builder, x: Tensor, *, op: str) -> Tensor:
    return x.apply(op)


@lowers("Relu")
def relu(onnx: Builder, x: Tensor) -> Tensor:
    return x.apply("Relu") if x.is_float else where(x < 0, 0, x)


@lowers("Relu6")
def relu6(onnx: Builder, x: Tensor) -> Tensor:
    if not x.is_float:
        return where(x > 6, 6, relu(onnx, x))
    return onnx.op("Clip", x, x.like(0), x.like(6))


# onnxruntime has no float64 kernels for the next five, so they are spelled out for that type.


@lowers("LeakyRelu")
def leaky_relu(onnx: Builder, x: Tensor, *, alpha: float) -> Tensor:
    return where(x > 0, x, x * alpha) if x.dtype == "float64" else x.apply("LeakyRelu", alpha=alpha)


@lowers("Elu")
def elu(onnx: Builder, x: Tensor) -> Tensor:
    return where(x < 0, expm1(onnx, x), x) if x.dtype == "float64" else x.apply("Elu")


@lowers("Selu")
def selu(onnx: Builder, x: Tensor) -> Tensor:
    if x.dtype != "float64":
        return x.apply("Selu")
    return where(x < 0, expm1(onnx, x) * _SELU_ALPHA, x) * _SELU_SCALE


@lowers("Softplus")
def softplus(onnx: Builder, x: Tensor) -> Tensor:
    if x.dtype != "float64":
        return x.apply("Softplus")
    return x.apply("Relu") + log1p(onnx, (-x.apply("Abs")).apply("Exp"))


@lowers("Softsign")
def softsign(onnx: Builder, x: Tensor) -> Tensor:
    return x / (x.apply("Abs") + 1) if x.dtype == "float64" else x.apply("Softsign")


@lowers("Softmax", "LogSoftmax")
def softmax(onnx: Builder, x: Tensor, *, op: str) -> Tensor:
    return x.apply(op, axis=x.axis(-1))


@lowers("SoftmaxCrossEntropyWithLogits")
def cross_entropy(onnx: Builder, logits: Tensor, labels: Tensor) -> list[Tensor]:
    logits = logits.expand(onnx.broadcast(logits.sizes(2), labels.shape))
    loss = -functions.reduce("Sum", labels * logits.apply("LogSoftmax", axis=1), [1])
    return [loss, logits.apply("Softmax", axis=1) - labels]


@lowers("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(onnx: Builder, logits: Tensor, labels: Tensor) -> list[Tensor]:
    batch, classes = logits.sizes(2)
    onnx.equal(batch, labels.sizes(1)[0], "there is not one label for each row")
    onnx.used_as(labels, "index", classes)
    column = labels.cast("int64").unsqueeze(1)
    picked = functions.gather_along(logits.apply("LogSoftmax", axis=1), column, 1)
    hot = column.equals(functions.arange(onnx, classes)).cast(logits.dtype)
    return [-picked.squeeze(1), logits.apply("Softmax", axis=1) - hot]
