"""Normalisation."""

from collections.abc import Iterable
from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import full, reduce
from modelfix.export.tensor import Misfit, Tensor
from modelfix.formats.mxnet.operators.registry import lowers

_TRAINING = (
    "momentum",
    "use_global_stats",
    "output_mean_var",
    "min_calib_range",
    "max_calib_range",
)


@lowers("BatchNorm", ignores=_TRAINING)
@lowers("_contrib_SyncBatchNorm", ignores=(*_TRAINING, "ndev", "key"))
def batch_norm(
    onnx: Builder,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    eps: float = 1e-3,
    fix_gamma: bool = True,
    axis: int = 1,
) -> Tensor:
    """The batch's own mean and variance are not exported."""
    channels = x.shape[x.axis(axis)]
    gamma, *rest = (onnx.parameter(part, (channels,)) for part in (gamma, beta, mean, variance))
    if fix_gamma:
        gamma = full(onnx, gamma.shape, 1, gamma.dtype)
    # A float16 network keeps these parameters in float32, and computes in that.
    wide = x.cast(gamma.dtype)
    wide = wide.unsqueeze(0) if x.rank == 1 else wide.move_axis(axis, 1)
    y = onnx.op("BatchNormalization", wide, gamma, *map(gamma.like, rest), epsilon=eps)
    return (y.squeeze(0) if x.rank == 1 else y.move_axis(1, axis)).cast(x.dtype)


@lowers("_contrib_BatchNormWithReLU", ignores=_TRAINING)
def batch_norm_relu(
    onnx: Builder,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    eps: float = 1e-3,
    fix_gamma: bool = True,
    axis: int = 1,
) -> Tensor:
    y = batch_norm(onnx, x, gamma, beta, mean, variance, eps=eps, fix_gamma=fix_gamma, axis=axis)
    return y.apply("Relu")


@lowers("InstanceNorm")
def instance_norm(
    onnx: Builder, x: Tensor, gamma: Tensor, beta: Tensor, *, eps: float = 1e-3
) -> Tensor:
    if x.rank < 3:
        raise Misfit("it needs 3 axes or more")
    parameters = (x.like(onnx.parameter(part, x.shape[1:2])) for part in (gamma, beta))
    return onnx.op("InstanceNormalization", x, *parameters, epsilon=eps)


@lowers("LayerNorm", ignores=("output_mean_var",))
def layer_norm(
    onnx: Builder, x: Tensor, gamma: Tensor, beta: Tensor, *, axis: int = -1, eps: float = 1e-5
) -> Tensor:
    """The mean and the deviation are not exported."""
    axis = x.axis(axis)
    gamma, beta = (x.like(onnx.parameter(part, (x.shape[axis],))) for part in (gamma, beta))
    if onnx.opset >= 17 and axis == x.rank - 1:
        return onnx.op("LayerNormalization", x, gamma, beta, epsilon=eps)
    return _standardised(x, [axis], eps) * gamma.along(axis, x.rank) + beta.along(axis, x.rank)


@lowers("GroupNorm", ignores=("output_mean_var",))
def group_norm(
    onnx: Builder, x: Tensor, gamma: Tensor, beta: Tensor, *, num_groups: int = 1, eps: float = 1e-5
) -> Tensor:
    """As in MXNet 1: one gamma and beta for each group. Mean and deviation are not exported."""
    if x.rank < 3:
        raise Misfit("it needs 3 axes or more")
    per_group = onnx.divided(x.shape[1], num_groups, "its channels do not divide into the groups")
    groups = x.reshape((x.shape[0], num_groups, per_group, *x.shape[2:])).flatten(2)
    gamma, beta = (onnx.parameter(part, (num_groups,)).along(1, 3) for part in (gamma, beta))
    return (_standardised(groups, [2], eps) * gamma + beta).reshape(x.shape)


@lowers("L2Normalization")
def l2_normalization(
    onnx: Builder,
    x: Tensor,
    *,
    eps: float = 1e-10,
    mode: Literal["instance", "channel", "spatial"] = "instance",
) -> Tensor:
    if x.rank < (2 if mode == "instance" else 3):
        raise Misfit("it has too few axes")
    axes = {"instance": range(1, x.rank), "channel": range(1, 2), "spatial": range(2, x.rank)}[mode]
    return x / (reduce("SumSquare", x, axes, keep=True) + eps).apply("Sqrt")


@lowers("LRN")
def lrn(
    onnx: Builder,
    x: Tensor,
    *,
    nsize: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    knorm: float = 2,
) -> Tensor:
    onnx.at_least(x.sizes(4)[1], nsize, "it has fewer channels than nsize")
    return x.apply("LRN", size=nsize, alpha=float(alpha), beta=float(beta), bias=float(knorm))


def _standardised(x: Tensor, axes: Iterable[int], eps: float) -> Tensor:
    """Return `x` with a mean of 0 and a variance of 1 over `axes`.

    `eps` is added to the variance.
    """
    centred = x - reduce("Mean", x, axes, keep=True)
    return centred / (reduce("Mean", centred * centred, axes, keep=True) + eps).apply("Sqrt")
