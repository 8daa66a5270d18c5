"""Normalisation, with stored statistics or with those of the input."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from modelfix.export.functions import full, reduce
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.keras.operators.families.reductions import axes_of, unit_length
from modelfix.formats.keras.operators.registry import Ints, lowers
from modelfix.formats.keras.operators.site import Site

_TRAINING_KEYS = ("momentum", "synchronized", "renorm", "renorm_clipping", "renorm_momentum")
# Whether a layer has these weights is settled when they are read.
_AFFINE_KEYS = ("center", "scale")
_LEAST_DEVIATION = 1e-7


def _spread(site: Site, role: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Return a weight that has a value for each place along `axes`, shaped to broadcast to `x`."""
    wide = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    stored = site.layer.weights[role].shape
    weight = site.weight(role, wide if len(stored) == x.rank else [x.shape[a] for a in axes])
    return weight.reshape(wide[min(axes, default=x.rank) :])


def _standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    centred = x - reduce("Mean", x, axes, keep=True)
    return centred / (reduce("Mean", centred * centred, axes, keep=True) + epsilon).apply("Sqrt")


def _affine(site: Site, y: Tensor, axes: Sequence[int]) -> Tensor:
    if site.has("gamma"):
        y = y * _spread(site, "gamma", y, axes)
    return y + _spread(site, "beta", y, axes) if site.has("beta") else y


@lowers("BatchNormalization", keeps_mask=True, ignores=(*_TRAINING_KEYS, *_AFFINE_KEYS, "fused"))
def batch_normalization(
    site: Site,
    x: Tensor,
    *,
    axis: int | Ints = -1,
    epsilon: float = 1e-3,
    trainable: bool = True,
    training: bool | None = None,
    mask: Any = None,
) -> Tensor:
    """A call with `training=True` takes the batch's statistics, as in Keras, but with no mask."""
    x, axes = site.floats(x), axes_of(x, axis)
    if training and trainable:
        if mask or site.layer.config.get("renorm"):
            raise Unsupported("training=True is not exported with a mask, or with renorm")
        others = [each for each in range(x.rank) if each not in axes]
        return _affine(site, _standardized(x, others, epsilon), axes)
    if len(axes) > 1 or axes == [0]:
        mean, variance = (_spread(site, f"moving_{k}", x, axes) for k in ("mean", "variance"))
        return _affine(site, (x - mean) / (variance + epsilon).apply("Sqrt"), axes)
    shape = (x.shape[axes[0]],)
    y = site.onnx.op(
        "BatchNormalization",
        x.move_axis(axes[0], 1),
        site.optional("gamma", shape) or _filled(site, shape, 1, x.dtype),
        site.optional("beta", shape) or _filled(site, shape, 0, x.dtype),
        site.weight("moving_mean", shape),
        site.weight("moving_variance", shape),
        epsilon=epsilon,
    )
    return y.move_axis(1, axes[0])


def _filled(site: Site, shape: Sequence[Any], value: float, dtype: str) -> Tensor:
    if all(isinstance(size, int) for size in shape):
        return site.onnx.constant(np.full(shape, value), dtype)
    return full(site.onnx, shape, value, dtype)


@lowers("LayerNormalization", keeps_mask=True, ignores=_AFFINE_KEYS)
def layer_normalization(
    site: Site,
    x: Tensor,
    *,
    axis: int | Ints = -1,
    epsilon: float = 1e-3,
    rms_scaling: bool = False,
) -> Tensor:
    x, axes = site.floats(x), axes_of(x, axis)
    if rms_scaling:
        centred = x - reduce("Mean", x, axes, keep=True)
        deviation = (reduce("Mean", centred * centred, axes, keep=True) + epsilon).apply("Sqrt")
        return _affine(site, x / deviation, axes)
    return _affine(site, _standardized(x, axes, epsilon), axes)


@lowers("GroupNormalization", keeps_mask=True, ignores=_AFFINE_KEYS)
def group_normalization(
    site: Site, x: Tensor, *, groups: int = 32, axis: int = -1, epsilon: float = 1e-3
) -> Tensor:
    x, axis = site.floats(x), x.axis(axis)
    first = x.move_axis(axis, 1)
    count = first.shape[1] if groups == -1 else groups
    size = site.onnx.divided(first.shape[1], count, "its channels do not divide into the groups")
    grouped = first.reshape((x.shape[0], count, size, *first.shape[2:]))
    y = _standardized(grouped, range(2, grouped.rank), epsilon).reshape(first.shape)
    return _affine(site, y.move_axis(1, axis), [axis])


@lowers("RMSNormalization")
def rms_normalization(
    site: Site, x: Tensor, *, axis: int | Ints = -1, epsilon: float = 1e-6
) -> Tensor:
    x, axes = site.floats(x), axes_of(x, axis)
    y = x / (reduce("Mean", x * x, axes, keep=True) + epsilon).apply("Sqrt")
    return y * site.weight("scale", [x.shape[each] for each in axes])


@lowers("UnitNormalization", keeps_mask=True)
def unit_normalization(site: Site, x: Tensor, *, axis: int | Ints = -1) -> Tensor:
    return unit_length(site.floats(x), axes_of(x, axis), 1e-24)


@lowers("Normalization", keeps_mask=True)
def normalization(
    site: Site,
    x: Tensor,
    *,
    axis: int | Ints | None = -1,
    mean: Any = None,
    variance: Any = None,
    invert: bool = False,
) -> Tensor:
    x, axes = site.floats(x), [] if axis is None else axes_of(x, axis)
    if mean is None:
        centre, spread = (_spread(site, role, x, axes) for role in ("mean", "variance"))
    else:
        wide = [size if each in axes else 1 for each, size in enumerate(x.shape)]
        kept = [x.shape[each] for each in axes]
        centre, spread = (
            site.onnx.constant(each, x.dtype).expand(kept).reshape(wide)
            for each in (mean, variance)
        )
    deviation = spread.apply("Sqrt").maximum(_LEAST_DEVIATION)
    return x * deviation + centre if invert else (x - centre) / deviation


@lowers("Rescaling", keeps_mask=True)
def rescaling(site: Site, x: Tensor, *, scale: Any, offset: Any = 0.0) -> Tensor:
    x = site.floats(x)
    y = x * site.onnx.constant(scale, x.dtype)
    return y + site.onnx.constant(offset, x.dtype) if np.any(offset) else y
