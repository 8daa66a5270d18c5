"""TensorFlow's functions, by their names without `tf.` and without `math.`, `nn.` or `linalg.`."""

import math
import re
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from modelfix.core.limits import UNROLLED_PARTS
from modelfix.formats.keras.graph.records import TENSORFLOW as NOT_IN_KERAS_3
from modelfix.formats.keras.graph.records import Layer, layer_of, leaves
from modelfix.formats.keras.importer.code.backend import (
    Table,
    binary,
    camel,
    cast,
    counted,
    index_of,
    l2_normalize,
    unary,
)
from modelfix.formats.keras.importer.code.symbols import (
    MOST_VALUES,
    Slices,
    Symbol,
    Untranslatable,
    call,
    emit,
    operand,
)

_FORMATS = {"NHWC": "channels_last", "NCHW": "channels_first"}
_RESIZE = re.compile(r"(?:compat\.v([12])\.)?image\.resize(_images|_bilinear|_nearest_neighbor)?")


def _reduction(class_name: str) -> Callable[..., Symbol]:
    def reduce(
        input_tensor: Symbol,
        axis: Any = None,
        keepdims: bool | None = None,
        reduction_indices: Any = None,
        keep_dims: bool | None = None,
    ) -> Symbol:
        axes = reduction_indices if axis is None else axis
        return emit(class_name, input_tensor, axis=axes, keepdims=bool(keepdims or keep_dims))

    return reduce


def _swapped(x: Any, is_swapped: bool) -> Any:
    if not isinstance(x, Symbol):
        return operand(x).swapaxes(-1, -2) if is_swapped else operand(x)
    return emit("Swapaxes", x, axis1=-1, axis2=-2) if is_swapped else x


def _matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Symbol:
    return emit(
        "Matmul", _swapped(a, transpose_a or adjoint_a), _swapped(b, transpose_b or adjoint_b)
    )


def _split(
    value: Symbol, num_or_size_splits: Any, axis: int = 0, num: int | None = None
) -> list[Symbol]:
    sections: int | list[int]
    if isinstance(num_or_size_splits, int):
        if num_or_size_splits > UNROLLED_PARTS:
            raise ValueError
        count, sections = num_or_size_splits, num_or_size_splits
    else:
        sizes = [*map(int, num_or_size_splits)]
        if -1 in sizes[:-1]:
            raise ValueError
        count, sections = len(sizes), [*accumulate(sizes[:-1])]
    parts = emit("Split", value, indices_or_sections=sections, axis=axis)
    return [parts.at_port(port) for port in range(count)]


def _slice(input_: Symbol, begin: Sequence[int], size: Sequence[int]) -> Symbol:
    pairs = zip(map(int, begin), map(int, size), strict=True)
    return input_[tuple(slice(start, None if n == -1 else start + n) for start, n in pairs)]


def _pad(
    tensor: Symbol, paddings: Any, mode: str = "CONSTANT", constant_values: float = 0
) -> Symbol:
    filling = [constant_values] if constant_values else []
    return emit("Pad", tensor, *filling, pad_width=paddings, mode=mode.lower())


def _norm(
    tensor: Symbol, ord: Any = "euclidean", axis: Any = None, keepdims: bool | None = None
) -> Symbol:
    if ord == 1 and not isinstance(axis, list | tuple):
        return emit("Sum", emit("Absolute", tensor), axis=axis, keepdims=bool(keepdims))
    if ord != "euclidean" and (ord != 2 or isinstance(axis, list | tuple)):
        raise ValueError
    return emit("Sqrt", emit("Sum", emit("Square", tensor), axis=axis, keepdims=bool(keepdims)))


def _gather(
    params: Any,
    indices: Any,
    validate_indices: None = None,
    axis: int | None = None,
    batch_dims: int = 0,
) -> Symbol:
    if batch_dims:
        raise ValueError
    return emit("Take", operand(params), operand(indices), axis=axis or 0)


def _blocks(class_name: str) -> Callable[..., Symbol]:
    return lambda input, block_size, data_format="NHWC": emit(
        class_name, input, block_size=block_size, data_format=_FORMATS[data_format]
    )


def _sum_of(inputs: Sequence[Any]) -> Any:
    total, *rest = inputs
    for each in rest:
        total = emit("Add", operand(total), operand(each))
    return total


def _bias_add(value: Symbol, bias: Any, data_format: str | None = None) -> Symbol:
    if data_format not in (None, "NHWC"):
        raise ValueError
    return emit("Add", value, operand(bias))


def _left_to_keras(name: str) -> Callable[..., Symbol]:
    """Return a function that has no form in Keras 3, and is exported by tracing it."""
    return lambda *args, **keywords: call(
        Layer("TFOpLambda", {"function": name}), *args, **keywords
    )


def _filled(shape: Any, value: Any, dtype: str) -> Any:
    if not leaves(shape, Symbol) and math.prod(shape) <= MOST_VALUES:
        return np.full(shape, value, dtype)
    return emit("Full", value, shape=shape, dtype=dtype)


def _activation(class_name: str) -> Callable[..., Symbol]:
    return lambda features: emit(class_name, features)


_UNARY = """
    exp expm1 log log1p sqrt rsqrt square sign negative reciprocal sin cos tan sinh cosh tanh erf
    floor ceil round sigmoid log_sigmoid logical_not
"""
_BINARY = """
    add subtract multiply divide maximum minimum equal not_equal less less_equal greater
    greater_equal logical_and logical_or divide_no_nan
"""
# Each gives one tensor, and means the same in TensorFlow 1 and 2.
_TRACED = """
    argsort clip_by_norm gather_nd reverse_sequence sequence_mask sort image.adjust_contrast
    image.central_crop image.flip_left_right image.flip_up_down image.per_image_standardization
    image.rgb_to_hsv image.rgb_to_yuv image.rot90 linalg.band_part linalg.diag_part math.atan2
    math.cumprod nn.avg_pool nn.local_response_normalization nn.lrn nn.max_pool
"""

TENSORFLOW: Table = {
    **{re.sub(r"^(math|linalg|nn)\.", "", name): _left_to_keras(name) for name in _TRACED.split()},
    **{name: unary(camel(name)) for name in _UNARY.split()},
    **{f"a{name}": unary(f"Arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: binary(camel(name)) for name in _BINARY.split()},
    **{
        name: _activation(camel(name))
        for name in ("relu", "relu6", "elu", "selu", "softplus", "softsign")
    },
    **{
        f"reduce_{name}": _reduction(camel(name))
        for name in ["sum", "mean", "max", "min", "prod", "any", "all", "std", "logsumexp"]
    },
    "reduce_variance": _reduction("Var"),
    "abs": unary("Absolute"),
    "is_nan": unary("Isnan"),
    "eq": lambda self, other: emit("Equal", operand(self), operand(other)),
    "ne": lambda self, other: emit("NotEqual", operand(self), operand(other)),
    "truediv": binary("TrueDivide"),
    "realdiv": binary("TrueDivide"),
    "floor_div": binary("FloorDivide"),
    "floordiv": binary("FloorDivide"),
    "floormod": binary("Mod"),
    "mod": binary("Mod"),
    "pow": binary("Power"),
    "scalar_mul": lambda scalar, x: emit("Multiply", scalar, x),
    "squared_difference": lambda x, y: emit("Square", emit("Subtract", operand(x), operand(y))),
    "add_n": _sum_of,
    "bias_add": _bias_add,
    "clip_by_value": lambda t, clip_value_min, clip_value_max: emit(
        "Maximum", emit("Minimum", t, operand(clip_value_max)), operand(clip_value_min)
    ),
    "where": lambda condition, x, y: emit("Where", condition, operand(x), operand(y)),
    "silu": _activation("Silu"),
    "swish": _activation("Silu"),
    "gelu": lambda features, approximate=False: emit("Gelu", features, approximate=approximate),
    "leaky_relu": lambda features, alpha=0.2: emit("LeakyRelu", features, negative_slope=alpha),
    "softmax": lambda logits, axis=None: emit("Softmax", logits, axis=-1 if axis is None else axis),
    "log_softmax": lambda logits, axis=None: emit(
        "LogSoftmax", logits, axis=-1 if axis is None else axis
    ),
    "l2_normalize": lambda x, axis=None, epsilon=1e-12, dim=None: l2_normalize(
        x, dim if axis is None else axis, epsilon
    ),
    "norm": _norm,
    "argmax": lambda input, axis=None, output_type="int64": index_of(
        "Argmax", input, axis or 0, output_type
    ),
    "argmin": lambda input, axis=None, output_type="int64": index_of(
        "Argmin", input, axis or 0, output_type
    ),
    "cumsum": lambda x, axis=0: emit("Cumsum", x, axis=axis),
    "matmul": _matmul,
    "matrix_transpose": lambda a: _swapped(a, True),
    "tensordot": lambda a, b, axes: emit("Tensordot", operand(a), operand(b), axes=axes),
    "einsum": lambda equation, *inputs: emit("Einsum", *map(operand, inputs), subscripts=equation),
    "cast": cast,
    "to_float": lambda x: cast(x, "float32"),
    "to_int32": lambda x: cast(x, "int32"),
    "convert_to_tensor": lambda value, dtype=None, dtype_hint=None: (
        cast(value, dtype) if dtype else operand(value)
    ),
    "identity": lambda input: emit("Copy", input),
    "stop_gradient": lambda input: emit("StopGradient", input),
    "shape": lambda input, out_type=None: emit("Shape", input),
    "reshape": lambda tensor, shape: emit("Reshape", tensor, newshape=shape),
    "expand_dims": lambda input, axis=None, dim=None: emit(
        "ExpandDims", input, axis=dim if axis is None else axis
    ),
    "squeeze": lambda input, axis=None: emit("Squeeze", input, axis=axis),
    "transpose": lambda a, perm=None, conjugate=False: emit("Transpose", a, axes=perm),
    "reverse": lambda tensor, axis: emit("Flip", tensor, axis=axis),
    "roll": lambda input, shift, axis: emit("Roll", input, shift=shift, axis=axis),
    "concat": lambda values, axis: emit("Concatenate", [*map(operand, values)], axis=axis),
    "stack": lambda values, axis=0: emit("Stack", [*values], axis=axis),
    "unstack": lambda value, num=None, axis=0: Slices(value, axis),
    "split": _split,
    "slice": _slice,
    "tile": lambda input, multiples: emit("Tile", operand(input), repeats=multiples),
    "repeat": lambda input, repeats, axis=None: emit("Repeat", input, repeats=repeats, axis=axis),
    "broadcast_to": lambda input, shape: emit("BroadcastTo", operand(input), shape=shape),
    "pad": _pad,
    "gather": _gather,
    "one_hot": lambda indices, depth, axis=None, dtype=None: emit(
        "OneHot", indices, num_classes=depth, axis=-1 if axis is None else axis, dtype=dtype
    ),
    "range": lambda start, limit=None, delta=1, dtype=None: counted(
        start,
        limit,
        delta,
        dtype or ("float32" if leaves([start, limit, delta], float) else "int32"),
    ),
    "zeros": lambda shape, dtype="float32": _filled(shape, 0, dtype),
    "ones": lambda shape, dtype="float32": _filled(shape, 1, dtype),
    "zeros_like": lambda input, dtype=None: emit("ZerosLike", input, dtype=dtype),
    "ones_like": lambda input, dtype=None: emit("OnesLike", input, dtype=dtype),
    "depth_to_space": _blocks("DepthToSpace"),
    "space_to_depth": _blocks("SpaceToDepth"),
    "image.rgb_to_grayscale": lambda images: emit(
        "RGBToGrayscale", images, data_format="channels_last"
    ),
}


def resized(
    images: Symbol,
    size: Any,
    method: str,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Symbol:
    """Record a resize. Keras 3 has none but that with half-pixel centres."""
    result = emit("Resize", images, size=size, interpolation=method, data_format="channels_last")
    if not half_pixel_centers:
        layer = layer_of(result.value.node)
        layer.module = NOT_IN_KERAS_3
        layer.config["coordinates"] = "align_corners" if align_corners else "asymmetric"
    return result


def _resize_1(
    images: Symbol, size: Any, method: int | str = 0, align_corners: bool = False
) -> Symbol:
    name = ("bilinear", "nearest")[method] if isinstance(method, int) else method
    return resized(images, size, name, align_corners)


def _resize_2(
    images: Symbol,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Symbol:
    if preserve_aspect_ratio or antialias:
        raise ValueError
    return resized(images, size, method, half_pixel_centers=True)


def _resize_of_release(images: Symbol, *args: Any, **keywords: Any) -> Symbol:
    """`tf.image.resize` samples elsewhere in TensorFlow 2 than in TensorFlow 1."""
    release = images.recording.release
    is_later = release.tensorflow >= (2,) or (release.is_tf_keras and release.version >= (2, 3))
    is_earlier = (
        not release.is_tf_keras and release.version < (2, 3)
    ) or "align_corners" in keywords
    if not (is_later or is_earlier or release.tensorflow or release.major >= 3):
        raise Untranslatable(
            "calls tf.image.resize, which TensorFlow 2 changed. Say which one it ran on, "
            "as --keras-backend tensorflow-1.15"
        )
    return (_resize_2 if is_later or release.major >= 3 else _resize_1)(images, *args, **keywords)


def resize_function(name: str) -> Callable[..., Symbol] | None:
    """Return the function of this name, if it is one of `tf.image` that resizes."""
    if not (match := _RESIZE.fullmatch(name)):
        return None
    if match[2] in ("_bilinear", "_nearest_neighbor"):
        method = match[2].split("_")[1]
        return lambda images, size, *args, **keywords: resized(
            images, size, method, *args, **keywords
        )
    if match[2] or match[1]:
        return _resize_2 if match[1] == "2" else _resize_1
    return _resize_of_release
