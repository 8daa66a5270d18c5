"""Quantize the float weights of a fused operator, as MXNet does when it first runs one."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from modelfix.export.arrays import Array, LazyWeight, array_of
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.mxnet.operators.ranges import (
    SMALLEST_SCALE,
    STEPS,
    Quantized,
    Range,
    dequantized,
)

# MXNet coarsens a channel's weights until its bias takes no more steps than this.
_LARGEST_BIAS = 2**30
_EPS = float(np.float32(1e-3))


class Filters:
    """A weight and a bias, with a BatchNorm folded in. They are computed as they are written.

    `parameters` are the layer's weight, and its bias if it has one. `statistics` are the four
    parameters of the BatchNorm, and `norm` its attributes. `data_scale` is the input's scale.
    """

    def __init__(
        self,
        parameters: Sequence[Tensor],
        statistics: Sequence[Tensor],
        norm: Mapping[str, Any],
        data_scale: Tensor,
        is_per_channel: bool,
        groups: int = 1,
    ) -> None:
        if not all(each.weight for each in (*parameters, *statistics)):
            raise Unsupported("its weights must be stored, to be quantized")
        self._weight, *biases = parameters
        self._onnx, self._channels = self._weight.onnx, self._weight.shape[:1]
        self._biases = [self._onnx.parameter(each, self._channels) for each in biases]
        self._statistics = [self._onnx.parameter(each, self._channels) for each in statistics]
        self._norm, self._data_scale, self._groups = norm, data_scale.values, groups
        self._scale_shape = self._channels if is_per_channel else ()
        self._integers = self._stored("quantized", self._weight.shape, "int8", self._rounded)

    @cached_property
    def real(self) -> list[Tensor]:
        """The dequantized weight, and the bias if there is one."""
        scale = self._stored("scale", self._scale_shape, "float32", self._scales)
        weight = dequantized(self._integers, scale)
        if not (self._biases or self._statistics):
            return [weight]
        if (data_scale := self._data_scale) is None:
            return [weight, self._stored("bias", self._channels, "float32", self._bias)]

        def step() -> Array:
            return np.asarray(np.maximum(self._scales() * data_scale, SMALLEST_SCALE))

        steps = self._stored(
            "bias", self._channels, "int32", lambda: _nearest(self._bias() / step(), "int32")
        )
        scale = self._stored("bias_scale", self._scale_shape, "float32", step)
        return [weight, dequantized(steps, scale)]

    @property
    def as_one(self) -> Quantized:
        """The weight with the range of all its values."""
        reach = self._stored("reach", (), "float32", lambda: np.abs(self._folded()).max())
        return Quantized(self._integers, Range.around_zero(reach))

    def _stored(self, role: str, shape: Any, dtype: str, read: Callable[[], Array]) -> Tensor:
        name, weight = f"{self._weight.name}_{role}", LazyWeight.of(shape, dtype, read)
        return Tensor(self._onnx, shape, dtype, name, weight=weight)

    def _gains(self) -> Array:
        """Return what the BatchNorm multiplies each channel by."""
        gamma, _, _, variance = map(_values, self._statistics)
        top = 1 if self._norm.get("fix_gamma", True) else gamma
        return np.asarray(
            top / np.sqrt(variance.astype("float64") + self._norm.get("eps", _EPS)), "float32"
        )

    def _folded(self) -> Array:
        """Return the weight with the BatchNorm in it, as one row for each channel."""
        weight = _values(self._weight)
        rows = weight.reshape(len(weight), -1)
        return rows * self._gains()[:, None] if self._statistics else rows

    def _bias(self) -> Array:
        bias = _values(self._biases[0]) if self._biases else np.zeros(1, "float32")
        if not self._statistics:
            return bias
        _, beta, mean, _ = map(_values, self._statistics)
        return np.asarray(beta + self._gains() * (bias - mean))

    def _factors(self) -> Array:
        """Return how many steps make 1, in float32 as MXNet has it.

        The largest weight lands on a half step, so the last bit decides which way it is rounded.
        """
        reach = np.abs(self._folded()).max(1 if self._scale_shape else None)
        with np.errstate(divide="ignore", over="ignore"):
            factors = np.float32(STEPS["int8"]) / reach
            if self._scale_shape and self._data_scale is not None:
                factors = np.minimum(factors, _LARGEST_BIAS * self._data_scale / abs(self._bias()))
        return np.asarray(np.minimum(factors, 1 / SMALLEST_SCALE), "float32")

    def _scales(self) -> Array:
        return 1 / self._factors()

    def _rounded(self) -> Array:
        rows, factors = self._folded(), self._factors().reshape(-1, 1)
        if self._scale_shape and self._groups > 1:
            # MXNet rounds the whole of group n with the scale of channel n.
            factors = factors[: self._groups].repeat(len(rows) // self._groups, 0)
        return _nearest(rows * factors, "int8")


def _values(x: Tensor) -> Array:
    assert x.weight
    return array_of(x.weight).astype("float32", copy=False)


def _nearest(values: Array, dtype: str) -> Array:
    limits = np.iinfo(dtype)
    return np.clip(np.rint(values).astype("float64"), limits.min, limits.max).astype(dtype)
