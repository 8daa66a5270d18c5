"""Operators that are no longer in ONNX, or only ever were in onnxruntime, as standard ones.

A function's signature is the operator's schema: inputs by position, and attributes by keyword, with
their defaults. It writes nodes of opset `WRITTEN_FOR`, with the numbers that onnxruntime gives.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from modelfix.formats.onnx.transforms.opsets.drafts import CannotConvert, Draft

WRITTEN_FOR = 10
# The experimental operators ended with this opset.
_LAST_EXPERIMENTAL = 9
_TO_THE_END = 2**63 - 1

Rewrite = Callable[..., Any]


class Removed(NamedTuple):
    """An operator's rewrite, and the opsets at which the operator had that meaning."""

    rewrite: Rewrite
    opsets: range


REMOVED: dict[str, Removed] = {}


def _rewrites(
    op: str, first: int = 1, last: int = _LAST_EXPERIMENTAL
) -> Callable[[Rewrite], Rewrite]:
    def register(rewrite: Rewrite) -> Rewrite:
        REMOVED[op] = Removed(rewrite, range(first, last + 1))
        return rewrite

    return register


@_rewrites("Scale")
def _scale(new: Draft, x: str, *, scale: float = 1.0) -> str:
    return new.add("Mul", x, new.constant(scale))


@_rewrites("Affine")
def _affine(new: Draft, x: str, *, alpha: float = 1.0, beta: float = 0.0) -> None:
    new.add("Add", _scale(new, x, scale=alpha), new.constant(beta))


@_rewrites("ImageScaler")
def _image_scaler(new: Draft, x: str, *, scale: float = 1.0, bias: Sequence[float] = ()) -> None:
    scaled = _scale(new, x, scale=scale)
    if bias:
        new.add("Add", scaled, new.constant(np.reshape(bias, (-1, 1, 1))))


@_rewrites("ScaledTanh")
def _scaled_tanh(new: Draft, x: str, *, alpha: float, beta: float) -> None:
    _scale(new, new.add("Tanh", _scale(new, x, scale=beta)), scale=alpha)


@_rewrites("ParametricSoftplus")
def _parametric_softplus(new: Draft, x: str, *, alpha: float, beta: float) -> None:
    _scale(new, new.add("Softplus", _scale(new, x, scale=beta)), scale=alpha)


@_rewrites("Crop")
def _crop(new: Draft, x: str, *, border: Sequence[int], scale: Sequence[int] = ()) -> None:
    if len(border) != 4 or len(scale) not in (0, 2):
        raise CannotConvert("border needs 4 numbers, and scale 2")
    left, top, right, bottom = border
    ends = [-bottom or _TO_THE_END, -right or _TO_THE_END]
    if scale:
        ends = [top + scale[0], left + scale[1]]
    new.add("Slice", x, *(new.constant(each, "int64") for each in ([top, left], ends, [2, 3])))


@_rewrites("DynamicSlice")
def _dynamic_slice(new: Draft, x: str, starts: str, ends: str, axes: str = "") -> None:
    new.add("Slice", x, starts, ends, axes)


@_rewrites("ConstantFill")
def _constant_fill(
    new: Draft,
    x: str = "",
    *,
    value: float = 0.0,
    dtype: int = TensorProto.FLOAT,
    shape: Sequence[int] = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: int = 0,
) -> None:
    sizes = _filled_shape(new, x, shape, extra_shape, input_as_shape)
    filler = np.array([value]).astype(helper.tensor_dtype_to_np_dtype(dtype))
    new.add("ConstantOfShape", sizes, value=numpy_helper.from_array(filler))


@_rewrites("GivenTensorFill")
def _given_tensor_fill(
    new: Draft,
    x: str = "",
    *,
    values: Sequence[float],
    shape: Sequence[int] = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: int = 0,
) -> None:
    sizes = _filled_shape(new, x, shape, extra_shape, input_as_shape)
    new.add("Reshape", new.constant(values), sizes)


def _filled_shape(
    new: Draft, x: str, shape: Sequence[int], extra_shape: Sequence[int], input_as_shape: int
) -> str:
    """Return the shape that one of Caffe2's fill operators gives its result."""
    if not x:
        return new.constant(shape, "int64")
    sizes = new.add("Cast", x, to=TensorProto.INT64) if input_as_shape else new.add("Shape", x)
    if extra_shape:
        return new.add("Concat", sizes, new.constant(extra_shape, "int64"), axis=0)
    return sizes


@_rewrites("ThresholdedRelu")
def _thresholded_relu(new: Draft, x: str, *, alpha: float = 1.0) -> None:
    new.add("ThresholdedRelu", x, alpha=alpha)


@_rewrites("MeanVarianceNormalization", last=8)
def _mean_variance_normalization(
    new: Draft, x: str, *, across_channels: int = 0, normalize_variance: int = 1
) -> None:
    axes = [0, 1, 2, 3] if across_channels else [0, 2, 3]
    centred = new.add("Sub", x, new.add("ReduceMean", x, axes=axes))
    if normalize_variance:
        variance = new.add("ReduceMean", new.add("Mul", centred, centred), axes=axes)
        new.add("Div", centred, new.add("Sqrt", variance))


# Its scale and bias have one value for each group. From opset 21 they have one for each channel.
@_rewrites("GroupNormalization", first=18, last=20)
def _group_normalization(
    new: Draft, x: str, scale: str, bias: str, *, num_groups: int, epsilon: float = 1e-5
) -> None:
    groups = new.add("Reshape", x, new.constant([0, num_groups, -1], "int64"))
    normal = new.add("InstanceNormalization", groups, scale, bias, epsilon=epsilon)
    new.add("Reshape", normal, new.add("Shape", x))


# onnxruntime's optimizer writes this one, at any opset.
@_rewrites("SimplifiedLayerNormalization", last=99)
def _simplified_layer_normalization(
    new: Draft, x: str, scale: str, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> None:
    if axis >= 0 and (rank := new.context.rank(x)):
        axis -= rank
    if axis >= 0:
        raise CannotConvert("the rank of its input is unknown")
    # In float16 the squares could overflow, so the operator takes them in `stash_type`.
    is_half = new.context.dtype(x) == TensorProto.FLOAT16
    wide = new.add("Cast", x, to=stash_type) if is_half else x
    squares = new.add("ReduceMean", new.add("Mul", wide, wide), axes=[*range(axis, 0)])
    normal = new.add("Div", wide, new.add("Sqrt", new.add("Add", squares, new.constant(epsilon))))
    new.add("Mul", new.add("Cast", normal, to=TensorProto.FLOAT16) if is_half else normal, scale)


def rewritten(new: Draft) -> None:
    """Write the standard nodes for a draft's original."""
    attributes: dict[str, Any] = {
        name: new.value(name) for name in new.attributes() if not name.startswith("__")
    }
    REMOVED[new.original.op_type].rewrite(new, *new.original.input, **attributes)
