"""Output layers, losses, and operators that act in training alone."""

from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import reduce, where
from modelfix.export.tensor import Tensor
from modelfix.formats.mxnet.operators.families.activations import sigmoid
from modelfix.formats.mxnet.operators.families.indexing import pick
from modelfix.formats.mxnet.operators.registry import lowers

_GRADIENT = ("grad_scale", "normalization")


@lowers("_copy", "_np_copy", "_copyto", "BlockGrad", "make_loss")
@lowers("MakeLoss", ignores=(*_GRADIENT, "valid_thresh"))
@lowers("cast_storage", ignores=("stype",))
@lowers("_contrib_gradientmultiplier", ignores=("scalar", "is_int"))
def identity(onnx: Builder, x: Tensor) -> Tensor:
    return x


@lowers("Dropout", ignores=("p", "axes"))
def dropout(
    onnx: Builder, x: Tensor, *, mode: Literal["training", "always"] = "training"
) -> Tensor:
    """`mode=always` is removed too, with a warning."""
    return x


@lowers("LinearRegressionOutput", "MAERegressionOutput", ignores=("grad_scale",))
@lowers("SVMOutput", ignores=("margin", "regularization_coefficient", "use_linear"))
def plain_output(onnx: Builder, x: Tensor, label: Tensor | None = None) -> Tensor:
    return x


@lowers("LogisticRegressionOutput", ignores=("grad_scale",))
def logistic_output(onnx: Builder, x: Tensor, label: Tensor | None = None) -> Tensor:
    return sigmoid(x)


@lowers(
    "SoftmaxOutput", ignores=(*_GRADIENT, "ignore_label", "use_ignore", "out_grad", "smooth_alpha")
)
def softmax_output(
    onnx: Builder,
    x: Tensor,
    label: Tensor | None = None,
    *,
    multi_output: bool = False,
    preserve_shape: bool = False,
) -> Tensor:
    """Above two axes it normalises all but the first, as MXNet's own kernel does."""
    if multi_output or preserve_shape:
        return x.apply("Softmax", axis=x.axis(1 if multi_output else -1))
    return x.flatten(1).apply("Softmax", axis=1).reshape(x.shape)


@lowers("smooth_l1")
def smooth_l1(onnx: Builder, x: Tensor, *, scalar: float = 1) -> Tensor:
    size, knee = x.apply("Abs"), 1 / scalar**2
    return where(size > knee, size - 0.5 * knee, x * x * (0.5 / knee))


@lowers("softmax_cross_entropy")
def softmax_cross_entropy(onnx: Builder, x: Tensor, label: Tensor) -> Tensor:
    x.sizes(2)
    chance = pick(onnx, x.apply("Softmax", axis=1), label)
    return -reduce("Sum", chance.maximum(1e-8).apply("Log"), [0], keep=True)
