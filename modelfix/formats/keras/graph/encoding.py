"""Read and write the values that Keras encodes in JSON."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Link:
    """A tensor as the file names it: a layer, one of its calls, and one of that call's outputs."""

    layer: str
    call: int
    port: int


def plain(value: Any) -> Any:
    """Return a JSON value with the tuples, slices, arrays and tensors that Keras encoded in it."""
    match value:
        case {"class_name": "__keras_tensor__", "config": {"keras_history": [layer, call, port]}}:
            return Link(layer, int(call), int(port))
        case {"class_name": "__tuple__" | "TensorShape", "items": items} | {
            "class_name": "__tuple__",
            "config": {"value": items} | [*items],
        }:
            return tuple(map(plain, items))
        case {"class_name": "__slice__", "config": config}:
            return slice(*(plain(config[key]) for key in ("start", "stop", "step")))
        case {"class_name": "__ellipsis__"}:
            return Ellipsis
        case {"class_name": "__numpy__" | "__tensor__", "config": {"value": items, "dtype": dtype}}:
            import numpy as np

            return np.array(items, dtype)
        case {"type": "ndarray", "value": items}:
            return items
        case list():
            return [*map(plain, value)]
        case dict():
            return {key: plain(item) for key, item in value.items()}
    return value


def encoded(value: Any) -> Any:
    """Return a value that JSON lacks as Keras encodes it. This is `json.dumps`'s `default`."""
    if isinstance(value, slice):
        parts = {"start": value.start, "stop": value.stop, "step": value.step}
        return {"class_name": "__slice__", "config": parts}
    if value is Ellipsis:
        return {"class_name": "__ellipsis__", "config": {}}
    if not value.ndim:
        return value.item()
    return {
        "class_name": "__numpy__",
        "config": {"value": value.tolist(), "dtype": value.dtype.name},
    }
