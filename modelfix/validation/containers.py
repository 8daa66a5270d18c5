"""Carry ONNX's sequences and maps through code that knows only arrays.

An input is JSON text. An output is one array of its values, with its keys and shapes beside it.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.core.findings import shape_text

_DTYPES = {"float": "float32", "double": "float64", "string": "object"}


class Packed(np.ndarray[Any, Any]):
    """The values of a map or an uneven sequence. `layout` has its keys or shapes, in words."""

    layout = ""


def packed(values: NDArray[Any], layout: str) -> NDArray[Any]:
    """Return the values with a layout, or as they are if that is empty."""
    if not layout:
        return values
    result = values.view(Packed)
    result.layout = layout
    return result


def layout_of(array: NDArray[Any]) -> str:
    """Return the keys or shapes that an array was packed from, or "" for a plain array."""
    return array.layout if isinstance(array, Packed) else ""


def as_array(result: Any) -> NDArray[Any]:
    """Return an output as one array. A map gives its values in the order of its keys."""
    if isinstance(result, Mapping):
        keys = sorted(result)
        values = np.array([result[key] for key in keys])
        values = values.astype("float32") if values.dtype.kind == "f" else values
        return packed(values, f"the keys {', '.join(map(str, keys))}")
    if not isinstance(result, list | tuple) or not result:
        return np.asarray([] if result is None else result)
    parts = [*map(as_array, result)]
    if len({(part.shape, layout_of(part)) for part in parts}) == 1:
        return packed(np.stack(parts), layout_of(parts[0]))
    layouts = (layout_of(part) or shape_text(part.shape) for part in parts)
    return packed(np.concatenate([x.ravel() for x in parts]), f"items with {'; '.join(layouts)}")


def is_container(kind: str) -> bool:
    """Return whether a type, written as in `seq(tensor(float))`, is a sequence or a map."""
    return kind.startswith(("seq(", "map("))


def decoded(text: NDArray[Any], kind: str) -> Any:
    """Return the list of arrays, or the dict, that JSON text gives for an input of this type."""
    return _typed(json.loads(text.item()), kind)


def _typed(value: Any, kind: str) -> Any:
    outer, _, inner = kind.removesuffix(")").partition("(")
    if outer == "seq":
        return [_typed(item, inner) for item in value]
    if outer == "map":
        return {key if inner.startswith("string") else int(key): x for key, x in value.items()}
    return np.array(value, _DTYPES.get(inner, inner))
