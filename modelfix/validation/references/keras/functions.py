"""The functions that a Lambda or an operation layer may call. All are pure functions of tensors."""

import inspect
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from modelfix.core.imports import import_quickly
from modelfix.validation.child import ChildError
from modelfix.validation.references.keras.files import Original

# A file does not say what a global name stood for. These are the customary imports.
MODULES = [
    (r"(tensorflow|tf)\.(python\.)?keras\b|tf_keras\b", "keras"),
    (r"(keras\.backend(\.tensorflow_backend)?|backend|[Kk]|KB|Kb|kb)\b", "K"),
    (r"(K\.tf|tensorflow|ktf|array_ops|math_ops)\b", "tf"),
    (r"nn\b", "tf.nn"),
    (r"keras\.ops\b", "ops"),
    (r"activations\b", "keras.activations"),
    (r"numpy\b", "np"),
]
BACKEND = """
    abs all any arange argmax argmin batch_dot batch_flatten bias_add cast clip concatenate
    constant cos cumprod cumsum dot dropout dtype elu epsilon equal exp expand_dims flatten floatx
    gather greater greater_equal hard_sigmoid image_data_format in_train_phase int_shape
    l2_normalize less less_equal log logsumexp max maximum mean min minimum ndim not_equal one_hot
    ones_like permute_dimensions pool2d pow prod random_normal random_uniform relu repeat
    repeat_elements reshape resize_images reverse round shape sigmoid sign sin slice softmax
    softplus softsign spatial_2d_padding sqrt square squeeze stack std stop_gradient sum switch
    tanh temporal_padding tile transpose var zeros_like
"""
TENSORFLOW = """
    argsort batch_to_space batch_to_space_nd boolean_mask broadcast_to cast clip_by_value concat
    constant convert_to_tensor depth_to_space div einsum ensure_shape expand_dims eye fill
    floordiv gather gather_nd identity matmul mod norm one_hot ones ones_like pad random_normal
    random_uniform range rank realdiv repeat reshape reverse roll shape size slice sort
    space_to_batch space_to_batch_nd space_to_depth split squeeze stack stop_gradient
    strided_slice tensordot tile to_float to_int32 transpose truediv unstack where zeros
    zeros_like
"""
TENSORFLOW_FAMILIES = re.compile(
    r"(math|nn|linalg|signal|image|random|__operators__)\.(?!set_|.*(en|de)code)[a-z][a-z0-9_]*"
)
DTYPES = {"bool", "float16", "float32", "float64", "int32", "int64", "uint8"}
NUMBERS = ("pi", "sqrt", "log", "exp")
RESIZES = {name: value for name, value in vars(tf.image.ResizeMethod).items() if name.isupper()}
PYTHON: dict[str, Any] = {
    **{each.__name__: each for each in (abs, float, int, len, list, max, min, slice, sum, tuple)},
    **{f"{module}.{name}": getattr(math, name) for module in ("np", "math") for name in NUMBERS},
    **{f"np.{name}": np.dtype(name) for name in DTYPES},
    **{f"tf.{name}": tf.as_dtype(name) for name in DTYPES},
    **{f"tf.image.ResizeMethod.{name}": value for name, value in RESIZES.items()},
    "np.array": np.array,
    "np.newaxis": None,
    "tf.newaxis": None,
    "True": True,
    "False": False,
    "Ellipsis": Ellipsis,
}
PROPERTIES = {"shape", "dtype", "value", "rank", "ndims"}
METHODS = {"get_shape", "as_list"}


@dataclass(frozen=True)
class Name:
    """A dotted name that has not been looked up, such as `tf.image`."""

    path: str


@dataclass(frozen=True)
class _Allowed:
    """A function of the user's, or a listed method."""

    function: Callable[..., Any]


def is_pure_tensorflow(name: str) -> bool:
    """Return whether a function of TensorFlow, named without `tf.`, only computes."""
    name = name.removeprefix("compat.v1.").removeprefix("compat.v2.")
    is_alias = name.isidentifier() and name[0] != "_" and callable(getattr(tf.math, name, None))
    return is_alias or name in TENSORFLOW.split() or bool(TENSORFLOW_FAMILIES.fullmatch(name))


class Library:
    """Looks up a Lambda's names: in the user's module first, then in the lists above."""

    def __init__(self, original: Original, keras: Any, custom: Mapping[str, Any]) -> None:
        self._original, self._keras, self._custom = original, keras, custom

    def global_named(self, name: str) -> Any:
        value = self._custom.get(name)
        if value is None or isinstance(value, ModuleType):
            return Name(value.__name__ if value else name)
        return _Allowed(value) if callable(value) else value

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Name):
            return Name(f"{owner.path}.{name}")
        if name in ("value", "_keras_shape") and not hasattr(owner, name):
            return owner if name == "value" else tuple(owner.shape)
        if name not in PROPERTIES | METHODS:
            raise ChildError(f"it uses .{name}, which the reference does not translate")
        return _Allowed(getattr(owner, name)) if name in METHODS else getattr(owner, name)

    def value_of(self, item: Any) -> Any:
        """Return a stack item as a value. A name must be that of a constant."""
        if not isinstance(item, Name):
            return item
        if (path := _canonical(item.path)) not in PYTHON:
            raise ChildError(f"it uses {item.path}, which the file does not hold")
        return PYTHON[path]

    def call(self, callee: Any, positional: list[Any], keywords: dict[str, Any]) -> Any:
        if isinstance(callee, _Allowed):
            return callee.function(*positional, **keywords)
        if not isinstance(callee, Name):
            raise ChildError("it calls a value")
        *others, last = self._candidates(_canonical(callee.path))
        fitting = (each for each in others if _takes(each, positional, keywords))
        return next(fitting, last)(*positional, **keywords)

    def _candidates(self, path: str) -> list[Any]:
        """Return what a name can mean, the meaning in the file's own time first."""
        module, _, name = path.partition(".")
        if callable(PYTHON.get(path)):
            return [PYTHON[path]]
        if module == "K" and name in BACKEND.split():
            return [self._backend_function(name)]
        if module == "tf" and is_pure_tensorflow(name):
            roots = [tf, tf.compat.v1][:: 1 if self._original.tensorflow >= (2,) else -1]
            found = [reduce(_member, name.split("."), root) for root in roots]
            if any(found):
                return [*filter(None, found)]
        if path.startswith("keras.activations.") and not name.endswith(("get", "serialize")):
            return [self._keras.activations.get(path.rpartition(".")[2])]
        if module == "ops" and name.split(".")[-1] in dir(ops := import_quickly("keras").ops):
            return [getattr(ops, name.split(".")[-1])]
        if path == "ops.image.resize":
            return [import_quickly("keras").ops.image.resize]
        raise ChildError(f"it calls {path}, which the reference does not translate")

    def _backend_function(self, name: str) -> Any:
        if name == "slice":
            return tf.slice
        if name == "batch_dot" and has_old_batch_dot(self._original):
            return old_batch_dot
        if name == "resize_images" and not has_half_pixel_centres(self._original):
            return old_resize_images
        return getattr(import_quickly("tf_keras").backend, name)


def has_old_batch_dot(original: Original) -> bool:
    is_old = original.tensorflow < (2, 1) if original.is_tf_keras else original.version < (2, 2, 5)
    return is_old and original.backend == "tensorflow"


def has_half_pixel_centres(original: Original) -> bool:
    return original.version >= (3,) or (original.is_tf_keras and original.tensorflow >= (1, 15))


def old_batch_dot(x: Any, y: Any, axes: Any = None) -> Any:
    """`K.batch_dot` up to Keras 2.2.4, in which all axes but the last two are batch axes."""
    ranks = len(x.shape), len(y.shape)
    if (rank := max(ranks)) <= 3:
        return import_quickly("tf_keras").backend.batch_dot(x, y, axes)
    left, right = (axes, axes) if isinstance(axes, int) else axes or (ranks[0] - 1, ranks[1] - 2)
    x, y = (each[(..., *[None] * (rank - len(each.shape)))] for each in (x, y))
    product = tf.matmul(x, y, adjoint_a=left != rank - 1, adjoint_b=right == rank - 1)
    first = sum(ranks) - 3 if ranks[0] > ranks[1] else ranks[0] - 1
    added = [*range(first, first + rank - min(ranks))]
    return tf.squeeze(product, added) if added else product


def old_resize_images(
    x: Any, height_factor: int, width_factor: int, data_format: str, interpolation: str = "nearest"
) -> Any:
    """`K.resize_images` on TensorFlow 1's resize, which has no half-pixel centres."""
    if data_format in ("channels_first", "th"):
        last = tf.transpose(x, (0, 2, 3, 1))
        resized = old_resize_images(last, height_factor, width_factor, "tf", interpolation)
        return tf.transpose(resized, (0, 3, 1, 2))
    factors = height_factor, width_factor
    sizes = [(x.shape[n + 1] or tf.shape(x)[n + 1]) * factor for n, factor in enumerate(factors)]
    return tf.compat.v1.image.resize(x, sizes, interpolation)


def _canonical(path: str) -> str:
    for pattern, name in MODULES:
        path = re.sub(f"^(?:{pattern})", name, path)
    return path


def _member(owner: Any, name: str) -> Any:
    return getattr(owner, name, None)


def _takes(function: Any, positional: list[Any], keywords: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*positional, **keywords)
    except TypeError:
        return False
    return True
