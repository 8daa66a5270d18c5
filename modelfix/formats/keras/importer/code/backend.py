"""The functions of `keras.backend`, as Keras 1 and 2 define them, and those of `keras.ops`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from modelfix.formats.keras.graph.records import Layer
from modelfix.formats.keras.importer.code.symbols import (
    MOST_VALUES,
    Symbol,
    Untranslatable,
    call,
    emit,
    operand,
)

Table = dict[str, Callable[..., Any]]


def unary(class_name: str) -> Callable[..., Any]:
    """Return a function of one tensor. The few that `math` has take a plain number too."""
    plain = {"Sqrt": math.sqrt, "Log": math.log, "Exp": math.exp}.get(class_name)
    return lambda x: plain(x) if plain and isinstance(x, int | float) else emit(class_name, x)


def binary(class_name: str) -> Callable[..., Symbol]:
    return lambda x, y: emit(class_name, operand(x), operand(y))


def reduction(class_name: str) -> Callable[..., Symbol]:
    return lambda x, axis=None, keepdims=False: emit(
        class_name, x, axis=axis, keepdims=bool(keepdims)
    )


def cast(x: Any, dtype: str) -> Any:
    if isinstance(x, Symbol):
        return emit("Cast", x, dtype=dtype)
    return operand(x) * 1.0 if dtype.startswith("float") else operand(x)


def l2_normalize(x: Symbol, axis: Any = None, epsilon: float = 1e-12) -> Symbol:
    squares = emit("Sum", emit("Square", x), axis=axis, keepdims=True)
    return emit("Multiply", x, emit("Rsqrt", emit("Maximum", squares, epsilon)))


def index_of(class_name: str, x: Symbol, axis: int, dtype: str = "int64") -> Symbol:
    return emit("Cast", emit(class_name, x, axis=axis, keepdims=False), dtype=dtype)


def counted(start: Any, stop: Any, step: Any, dtype: str) -> Any:
    """Return a range of numbers: a constant, unless it follows a tensor's size."""
    if isinstance(start, Symbol) or isinstance(stop, Symbol):
        return emit("Arange", start, stop, step, dtype=dtype)
    first, last = (0, start) if stop is None else (start, stop)
    if (last - first) / step > MOST_VALUES:
        raise Untranslatable("computes too large a constant")
    return np.arange(first, last, step).astype(dtype)


def _relu(
    x: Symbol, alpha: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Symbol:
    if threshold or (alpha and max_value is not None):
        raise ValueError
    if max_value is not None:
        return emit("Clip", x, x_min=0.0, x_max=max_value)
    return emit("LeakyRelu", x, negative_slope=alpha) if alpha else emit("Relu", x)


def _batch_dot(x: Symbol, y: Symbol, axes: Any = None) -> Symbol:
    # For a `y` of rank 2 the default changed between releases, and the Dot refuses this one.
    return call(
        Layer("Dot", {"axes": (-1, -2) if axes is None else axes, "normalize": False}), [x, y]
    )


def _pool(
    x: Symbol,
    pool_size: Any,
    strides: Any = (1, 1),
    padding: str = "valid",
    data_format: str | None = None,
    pool_mode: str = "max",
) -> Symbol:
    config = {"pool_size": pool_size, "strides": strides, "padding": padding}
    kind = {"max": "MaxPooling2D", "avg": "AveragePooling2D"}[pool_mode]
    return call(Layer(kind, config | {"data_format": _stated(data_format)}), x)


def _stated(data_format: str | None) -> str:
    if data_format is None:
        raise Untranslatable("leaves data_format to the settings of its user")
    return {"tf": "channels_last", "th": "channels_first"}.get(data_format, data_format)


def _in_train_phase(x: Any, alt: Any, training: Any = None) -> Any:
    return x if training else alt


def _resize_images(
    x: Symbol,
    height_factor: int,
    width_factor: int,
    data_format: str,
    interpolation: str = "nearest",
) -> Symbol:
    size = [height_factor, width_factor]
    config = {"size": size, "data_format": _stated(data_format), "interpolation": interpolation}
    return call(Layer("UpSampling2D", config), x)


def _hard_sigmoid(x: Symbol) -> Symbol:
    return emit("Clip", emit("Add", emit("Multiply", x, 0.2), 0.5), x_min=0.0, x_max=1.0)


_SAME_NAMES = "exp log square sign sin cos tanh sigmoid softplus softsign round"
_COMPARISONS = "equal not_equal greater greater_equal less less_equal maximum minimum"


def camel(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


BACKEND: Table = {
    **{name: unary(camel(name)) for name in _SAME_NAMES.split()},
    **{name: binary(camel(name)) for name in _COMPARISONS.split()},
    **{
        name: reduction(camel(name))
        for name in ["sum", "mean", "max", "min", "prod", "var", "std", "any", "all", "logsumexp"]
    },
    "abs": unary("Absolute"),
    "sqrt": lambda x: (
        emit("Sqrt", emit("Maximum", x, 0.0)) if isinstance(x, Symbol) else math.sqrt(x)
    ),
    "lesser": binary("Less"),
    "pow": lambda x, a: emit("Power", x, a),
    "clip": lambda x, min_value, max_value: emit(
        "Clip",
        x,
        x_min=min_value,
        x_max=math.inf if max_value is None else max(min_value, max_value),
    ),
    "relu": _relu,
    "elu": lambda x, alpha=1.0: emit("Elu", x, alpha=alpha),
    "hard_sigmoid": _hard_sigmoid,
    "softmax": lambda x, axis=-1: emit("Softmax", x, axis=axis),
    "l2_normalize": lambda x, axis=None: l2_normalize(x, axis),
    "argmax": lambda x, axis=-1: index_of("Argmax", x, axis),
    "argmin": lambda x, axis=-1: index_of("Argmin", x, axis),
    "cumsum": lambda x, axis=0: emit("Cumsum", x, axis=axis),
    "dot": binary("Dot"),
    "batch_dot": _batch_dot,
    "epsilon": lambda: 1e-7,
    "floatx": lambda: "float32",
    "cast": cast,
    "cast_to_floatx": lambda x: cast(x, "float32"),
    "identity": unary("Copy"),
    "stop_gradient": unary("StopGradient"),
    "shape": unary("Shape"),
    "int_shape": lambda x: Symbol(x.recording, emit("Shape", x).value, is_tuple=True),
    "ndim": unary("Rank"),
    "reshape": lambda x, shape: emit("Reshape", x, newshape=shape),
    "flatten": lambda x: emit("Reshape", x, newshape=[-1]),
    "batch_flatten": lambda x: call(Layer("Flatten", {}), x),
    "expand_dims": lambda x, axis=-1, dim=None: emit(
        "ExpandDims", x, axis=axis if dim is None else dim
    ),
    "squeeze": lambda x, axis: emit("Squeeze", x, axis=axis),
    "transpose": lambda x: emit("Transpose", x, axes=None),
    "permute_dimensions": lambda x, pattern: emit("Transpose", x, axes=pattern),
    "reverse": lambda x, axes: emit("Flip", x, axis=axes),
    "concatenate": lambda tensors, axis=-1: emit(
        "Concatenate", [*map(operand, tensors)], axis=axis
    ),
    "stack": lambda x, axis=0: emit("Stack", [*x], axis=axis),
    "tile": lambda x, n: emit("Tile", x, repeats=n),
    "repeat": lambda x, n: emit("Repeat", emit("ExpandDims", x, axis=1), repeats=n, axis=1),
    "repeat_elements": lambda x, rep, axis: emit("Repeat", x, repeats=rep, axis=axis),
    "gather": lambda reference, indices: emit("Take", operand(reference), operand(indices), axis=0),
    "one_hot": lambda indices, num_classes: emit("OneHot", indices, num_classes=num_classes),
    "zeros_like": lambda x, dtype=None: emit("ZerosLike", x, dtype=dtype),
    "ones_like": lambda x, dtype=None: emit("OnesLike", x, dtype=dtype),
    "temporal_padding": lambda x, padding=(1, 1): call(
        Layer("ZeroPadding1D", {"padding": padding}), x
    ),
    "spatial_2d_padding": lambda x, padding=((1, 1), (1, 1)), data_format=None: call(
        Layer("ZeroPadding2D", {"padding": padding, "data_format": _stated(data_format)}), x
    ),
    "resize_images": _resize_images,
    "pool2d": _pool,
    "arange": lambda start, stop=None, step=1, dtype="int32": counted(start, stop, step, dtype),
    "in_train_phase": _in_train_phase,
}

ACTIVATIONS: Table = {
    **{
        name: BACKEND[name]
        for name in ("elu", "sigmoid", "softmax", "softplus", "softsign", "tanh")
    },
    "relu": _relu,
    "selu": unary("Selu"),
    "linear": lambda x: x,
}

# The parameters of the functions of `keras.ops` after their tensors, which their classes hold.
_OPS_CONFIGS = {
    "axis keepdims": "sum mean max min amax amin prod var std any all argmax argmin logsumexp",
    "axis": "expand_dims squeeze flip softmax log_softmax concatenate stack cumsum glu",
    "axes": "transpose",
    "newshape": "reshape",
    "x_min x_max": "clip",
    "dtype": "cast zeros_like ones_like",
    "repeats axis": "repeat",
    "repeats": "tile",
    "axis1 axis2": "swapaxes",
    "source destination": "moveaxis",
    "axis order epsilon": "normalize",
    "negative_slope": "leaky_relu",
    "alpha": "elu celu",
    "approximate": "gelu",
    "decimals": "round",
    "num_classes axis dtype": "one_hot",
    "pad_width mode": "pad",
    "size interpolation antialias": "resize",
}
_OPS_KEYS = {name: keys.split() for keys, names in _OPS_CONFIGS.items() for name in names.split()}
_OPS_TENSORS = {
    1: """
        abs absolute exp expm1 log log1p log2 log10 sqrt rsqrt square sign negative reciprocal sin
        cos tan sinh cosh tanh erf floor ceil logical_not isnan relu relu6 selu silu sigmoid
        log_sigmoid softplus softsign hard_sigmoid hard_silu stop_gradient copy shape
    """,
    2: """
        add subtract multiply divide true_divide floor_divide mod power maximum minimum equal
        not_equal less less_equal greater greater_equal logical_and logical_or matmul dot
    """,
    3: "where",
}


def _ops_function(name: str, count: int, *args: Any, **config: Any) -> Symbol:
    keys = _OPS_KEYS.get(name, [])
    config |= dict(zip(keys, args[count:], strict=False))
    if not count <= len(args) <= count + len(keys) or not config.keys() <= {*keys}:
        raise TypeError
    return emit(camel(name), *map(operand, args[:count]), **config)


OPS: Table = {
    name: partial(_ops_function, name, count)
    for count, names in [*_OPS_TENSORS.items(), (1, " ".join(_OPS_KEYS))]
    for name in names.split()
}
