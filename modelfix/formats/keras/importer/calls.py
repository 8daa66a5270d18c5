"""Read the calls in a layer's `inbound_nodes`, as Keras 1, 2 and 3 write them."""

from collections.abc import Container
from typing import Any

from modelfix.formats.keras.graph.encoding import Link, plain

# These keep their first argument as it was passed. Other layers get a list of one tensor unpacked.
_OPERATION_LAYERS = ("TFOpLambda", "SlicingOpLambda", "InstanceMethod", "InstanceProperty")
_CONSTANT = "_CONSTANT_VALUE"


def read_call(
    written: Any, class_name: str, names: Container[str]
) -> tuple[list[Any], dict[str, Any]]:
    """Return a call's arguments, with a `Link` for each tensor. `names` are the model's layers."""
    if isinstance(written, dict) and written.keys() == {"args", "kwargs"}:
        return list(plain(written["args"])), dict(plain(written["kwargs"]))
    kwargs: dict[str, Any] = {}
    first = read_links(written, names, kwargs)
    if isinstance(first, list) and len(first) == 1 and class_name not in _OPERATION_LAYERS:
        first = first[0]
    return [first], {key: _with_links(plain(value), names) for key, value in kwargs.items()}


def read_links(written: Any, names: Container[str], kwargs: dict[str, Any]) -> Any:
    """Return nested `[layer, call, port]` lists as `Link`s. Add the keywords that they carry."""
    written = plain(written)
    if isinstance(written, dict):
        return {key: read_links(value, names, kwargs) for key, value in written.items()}
    if not isinstance(written[0], str):
        return [read_links(item, names, kwargs) for item in written]
    layer, call, port, *rest = written
    kwargs.update(rest[0] if rest and rest[0] else {})
    return port if layer == _CONSTANT else Link(layer, int(call), int(port))


def _with_links(value: Any, names: Container[str]) -> Any:
    match value:
        case [str(layer), int(call), int(port)] if layer in names:
            return Link(layer, call, port)
        case list() | tuple():
            return type(value)(_with_links(item, names) for item in value)
        case dict():
            return {key: _with_links(item, names) for key, item in value.items()}
    return value
