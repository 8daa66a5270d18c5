"""Normalisation."""

from typing import Literal

from modelfix.export.builder import Builder
from modelfix.export.functions import reduce
from modelfix.export.sizes import larger, product
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators.registry import lowers


@lowers("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    onnx: Builder,
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: Literal["NHWC", "NCHW", "NDHWC", "NCDHW"],
    is_training: bool,
) -> list[Tensor]:
    """The outputs that are reserved for the gradient are not exported."""
    axis = 1 if data_format.startswith("NC") else -1
    # A float16 network keeps the parameters in float32, and computes in that.
    wide = x.cast(scale.dtype).move_axis(axis, 1)
    for each in (scale, offset) if is_training else (scale, offset, mean, variance):
        onnx.equal(wide.shape[1], each.sizes(1)[0], "a parameter has another length")
    if not is_training:
        y = onnx.op("BatchNormalization", wide, scale, offset, mean, variance, epsilon=epsilon)
        return [y.move_axis(1, axis).cast(x.dtype), mean, variance]

    others = [0, *range(2, x.rank)]
    centre = reduce("Mean", wide, others)
    centred = wide - centre.along(1, x.rank)
    spread = reduce("Mean", centred * centred, others)
    factor = scale / (spread + epsilon).apply("Sqrt")
    y = centred * factor.along(1, x.rank) + offset.along(1, x.rank)
    count = product(wide.shape[each] for each in others)
    statistics = [centre, spread * count / larger(count - 1, 1)]
    if (share := exponential_avg_factor) != 1:
        pairs = zip((mean, variance), statistics, strict=True)
        statistics = [old * (1 - share) + new * share for old, new in pairs]
    return [y.move_axis(1, axis).cast(x.dtype), *statistics]


@lowers("BatchNormWithGlobalNormalization")
def first_batch_norm(
    onnx: Builder,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    beta: Tensor,
    gamma: Tensor,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Tensor:
    scale = gamma if scale_after_normalization else gamma.like(1).expand(gamma.shape)
    wide = x.move_axis(-1, 1)
    y = onnx.op("BatchNormalization", wide, scale, beta, mean, variance, epsilon=variance_epsilon)
    return y.move_axis(1, -1)


@lowers("LRN")
def lrn(
    onnx: Builder, x: Tensor, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Tensor:
    x.sizes(4)
    size = 2 * depth_radius + 1
    # ONNX divides alpha by the size.
    y = x.move_axis(-1, 1).apply("LRN", size=size, alpha=alpha * size, beta=beta, bias=bias)
    return y.move_axis(1, -1)
