"""What code may do with its values: operators, attributes, and calls of known functions."""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from modelfix.formats.keras.graph.records import leaves
from modelfix.formats.keras.importer.code.backend import ACTIVATIONS, BACKEND, OPS
from modelfix.formats.keras.importer.code.symbols import (
    MOST_VALUES,
    Slices,
    Symbol,
    Untranslatable,
    drawn,
    emit,
    operand,
)
from modelfix.formats.keras.importer.code.tensorflow import TENSORFLOW, resize_function

# The global names that Keras itself gives a Lambda, or that nearly all code does.
_MODULES = {
    **dict.fromkeys(("K", "k", "KB", "backend"), "keras.backend"),
    **dict.fromkeys(("tf", "ktf", "tensorflow"), "tensorflow"),
    **dict.fromkeys(("np", "numpy"), "numpy"),
    "nn": "tensorflow.nn",
    "ops": "keras.ops",
    "keras": "keras",
    "math": "math",
}
_SYNONYMS = (
    (r"(tensorflow\.(python\.|compat\.v[12]\.)?|tf_)keras\b", "keras"),
    (r"keras\.backend\.(tensorflow_backend\.)?tf\b", "tensorflow"),
    (r"keras\.ops\.(numpy|nn|image)\.", "keras.ops."),
)
_DTYPE = re.compile(r"(tensorflow|numpy)\.(bool|u?int(8|16|32|64)|float(16|32|64))")
_CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf, "newaxis": None}
_METHODS = re.compile(r"tensorflow\.(compat\.v[12]\.)?image\.ResizeMethod\.([A-Z]+)(_NEIGHBOR)?")
_OPERATORS: dict[str, tuple[str, Callable[[Any, Any], Any]]] = {
    "+": ("Add", operator.add),
    "-": ("Subtract", operator.sub),
    "*": ("Multiply", operator.mul),
    "/": ("TrueDivide", operator.truediv),
    "//": ("FloorDivide", operator.floordiv),
    "%": ("Mod", operator.mod),
    "**": ("Power", operator.pow),
    "@": ("Matmul", operator.matmul),
    "&": ("LogicalAnd", operator.and_),
    "|": ("LogicalOr", operator.or_),
    "<": ("Less", operator.lt),
    "<=": ("LessEqual", operator.le),
    ">": ("Greater", operator.gt),
    ">=": ("GreaterEqual", operator.ge),
    "==": ("Equal", operator.eq),
    "!=": ("NotEqual", operator.ne),
}


@dataclass(frozen=True)
class Name:
    """A module or a function, by its dotted name."""

    path: str

    def __str__(self) -> str:
        return self.path

    def __bool__(self) -> bool:
        raise Untranslatable(f"uses {self}, which the file does not define")


@dataclass(frozen=True)
class _Getter:
    """A method without arguments, such as `as_list`."""

    result: Symbol


def global_named(name: str) -> Any:
    plain = {"True": True, "False": False, "None": None, "Ellipsis": ...}
    return plain[name] if name in plain else Name(_MODULES.get(name, name))


def attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, Symbol):
        if name in ("shape", "_keras_shape", "get_shape"):
            shape = Symbol(owner.recording, emit("Shape", owner).value, is_tuple=True)
            return _Getter(shape) if name == "get_shape" else shape
        if name == "as_list" and owner.is_tuple:
            return _Getter(owner)
        if name == "value" and is_size(owner):
            return owner
    if not isinstance(owner, Name):
        raise Untranslatable(f"uses the attribute {name}")
    path = f"{owner.path}.{name}"
    for pattern, replacement in _SYNONYMS:
        path = re.sub(f"^{pattern}", replacement, path)
    if owner.path in ("math", "numpy", "tensorflow") and name in _CONSTANTS:
        return _CONSTANTS[name]
    if match := _METHODS.fullmatch(path):
        return match[2].lower()
    return name if _DTYPE.fullmatch(path) else Name(path)


def is_size(value: Any) -> bool:
    """Return whether a value is computed from shapes and whole numbers alone."""
    if not isinstance(value, Symbol):
        return False
    node = value.value.node
    if node.op in ("ops.Shape", "ops.Rank"):
        return True
    keeps = ("ops.GetItem", "ops.Add", "ops.Subtract", "ops.Multiply", "ops.FloorDivide")
    has_reals = leaves(getattr(node.native, "args", ()), float)
    sources = (Symbol(value.recording, each) for each in node.inputs)
    return node.op in keeps and not has_reals and all(map(is_size, sources))


def item(whole: Any, key: Any) -> Any:
    if not isinstance(whole, Symbol | Slices | list | tuple | dict | np.ndarray):
        raise Untranslatable(f"indexes {whole}")
    return whole[key]


def is_same(left: Any, right: Any) -> bool:
    """Return `left is right`, where one of the two is None, True or False."""
    if names := [each for each in (left, right) if isinstance(each, Name)]:
        raise Untranslatable(f"uses {names[0]}, which the file does not define")
    if not any(isinstance(each, bool | None) for each in (left, right)):
        raise Untranslatable("compares the identities of two values")
    return left is right


def binary(sign: str, left: Any, right: Any) -> Any:
    if sign not in _OPERATORS:
        raise Untranslatable(f"uses the operator {sign}")
    class_name, function = _OPERATORS[sign]
    pair = left, right
    if names := [each for each in pair if isinstance(each, Name)]:
        raise Untranslatable(f"uses {names[0]}, which the file does not define")
    if sign == "+" and any(isinstance(each, Symbol) and each.is_tuple for each in pair):
        joined = emit("Concatenate", [left, right], axis=0)
        return Symbol(joined.recording, joined.value, is_tuple=True)
    if symbols := [each for each in pair if isinstance(each, Symbol)]:
        # Before TensorFlow 2, and on Theano, these compared the tensors' identities.
        if sign in ("==", "!=") and symbols[0].recording.release.version < (2, 4):
            raise Untranslatable(f"uses {sign}, whose meaning for tensors depends on the backend")
        return emit(class_name, operand(left), operand(right))
    if sign == "+" and all(isinstance(each, list | tuple) for each in pair):
        result = [*left, *right]
    elif sign in ("==", "!=") and all(isinstance(each, str | None) for each in pair):
        result = function(left, right)
    elif all(isinstance(each, int | float | np.ndarray) for each in pair):
        if math.prod(np.broadcast_shapes(*map(np.shape, pair))) > MOST_VALUES:
            raise Untranslatable("computes too large a constant")
        # A power of whole numbers could have any number of digits.
        result = function(left * 1.0 if sign == "**" and np.max(right) > 64 else left, right)
    else:
        raise Untranslatable(f"applies {sign} to something other than numbers")
    if len(str(result)) > MOST_VALUES or (isinstance(result, int) and abs(result) > 2**63):
        raise Untranslatable("computes too large a constant")
    return result


def unary(sign: str, value: Any) -> Any:
    if isinstance(value, Symbol) and not is_size(value):
        return emit("Negative" if sign == "-" else "LogicalNot", value)
    return binary("*", value, -1) if sign == "-" else binary("-", -1, value)


def _whole(value: Any) -> Any:
    if isinstance(value, Symbol) and not is_size(value):
        raise Untranslatable("calls int on a tensor")
    return value if isinstance(value, Symbol) else int(value)


def _constant(value: Any, dtype: str | None = None, shape: Sequence[int] | None = None) -> Any:
    if leaves(value, Symbol):
        raise Untranslatable("makes a constant of a tensor")
    array = np.array(value, dtype)
    return array.reshape(shape) if shape else array if array.ndim else array.item()


def _float_constant(value: Any, dtype: str | None = None, shape: Any = None) -> Any:
    return _constant(value, dtype or "float32", shape)


def _of_numbers(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: operand(function(np.asarray(value, "float64")))


_PLAIN: dict[str, Callable[..., Any]] = {
    "abs": lambda x: emit("Absolute", x) if isinstance(x, Symbol) else abs(x),
    "int": _whole,
    "float": lambda x: emit("Cast", x, dtype="float32") if isinstance(x, Symbol) else float(x),
    "len": lambda x: len(x),
    "slice": slice,
    "list": lambda x: x if isinstance(x, Symbol) and x.is_tuple else list(x),
    "tuple": lambda x: x if isinstance(x, Symbol) and x.is_tuple else tuple(x),
    "sum": lambda parts: (
        parts[0] if len(parts) == 1 else binary("+", _PLAIN["sum"](parts[:-1]), parts[-1])
    ),
    **dict.fromkeys(("numpy.array", "numpy.asarray", "tensorflow.constant"), _constant),
    "keras.backend.constant": _float_constant,
    **{
        f"{module}.{name}": _of_numbers(getattr(np, name))
        for module in ("math", "numpy")
        for name in ("sqrt", "log", "exp")
    },
}


def called(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Return the result of a call. Raise `Untranslatable` unless the function is a known one."""
    if isinstance(function, _Getter) and not args and not keywords:
        return function.result
    if not isinstance(function, Name):
        raise Untranslatable("calls something that is no function")
    if "random" in function.path.lower() or "dropout" in function.path:
        return drawn(function.path, [args, keywords])
    if not (known := _known(function.path)):
        raise Untranslatable(f"calls {function}")
    try:
        return known(*args, **{key: value for key, value in keywords.items() if key != "name"})
    except (TypeError, ValueError, KeyError, IndexError, AttributeError):
        raise Untranslatable(f"calls {function} with arguments that are not supported") from None


def _known(path: str) -> Callable[..., Any] | None:
    for prefix, table in (("keras.backend.", BACKEND), ("keras.ops.", OPS)):
        if path.startswith(prefix) and path.removeprefix(prefix) in table:
            return table[path.removeprefix(prefix)]
    if path.startswith("keras.activations."):
        return ACTIVATIONS.get(path.removeprefix("keras.activations."))
    if path in _PLAIN or not path.startswith("tensorflow."):
        return _PLAIN.get(path)
    name = path.removeprefix("tensorflow.")
    plain = re.sub(r"^(compat\.v[12]\.)?(math\.|linalg\.|nn\.|__operators__\.)?", "", name)
    return resize_function(name) or TENSORFLOW.get(plain)
