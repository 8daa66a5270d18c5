"""Find the parts of an architecture that no release of Keras writes."""

import re
from collections.abc import Iterator
from typing import Any

from modelfix.formats.keras.graph.records import leaves

_SIZES = (int, list, dict)  # A tuple may be encoded as an object.
# What a key holds, in whichever config it stands. Any may be null.
_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("class_name", "module", "name", "data_format", "border_mode"), (str,)),
    **dict.fromkeys(("units", "filters", "nb_filter", "filter_length", "nb_row", "nb_col"), (int,)),
    **dict.fromkeys(("kernel_size", "strides", "pool_size", "dilation_rate", "axis"), _SIZES),
    **dict.fromkeys(("batch_input_shape", "batch_shape"), (list, dict)),
    **dict.fromkeys(("activation", "recurrent_activation", "dtype"), (str, dict)),
    "epsilon": (int, float),
}
# The keys that some classes need, each under any of its names.
_NEEDED = {
    r"Dense|SimpleRNN|(CuDNN)?(GRU|LSTM)": ["units output_dim"],
    r"Conv(olution)?[123]D": ["filters nb_filter", "kernel_size filter_length nb_row kernel_dim1"],
    r"BatchNormalization": ["epsilon"],
}
_OTHER_CONFIGS = ("Sequential", "__tuple__", "function")
# A Lambda's code is raw bytes before Keras 2.1, and an operator's attributes are TensorFlow's.
_OF_OTHER_FORM = ("function", "mode", "output_shape", "node_def")
_NO_TEXT = re.compile("[\0\ud800-\udfff]")
_INPUT_TYPE = re.compile(r"bool|string|u?int(8|16|32|64)|b?float(16|32|64)|complex(64|128)")


def damage_in(value: Any, owner: str = "the model") -> Iterator[str]:
    """Yield a line for each fault in a part of the JSON. `owner` is the layer that it is in."""
    if isinstance(value, str) and _NO_TEXT.search(value):
        yield f"{owner} holds {value!a:.60}, which is no text"
    elif isinstance(value, list):
        for item in value:
            yield from damage_in(item, owner)
    elif isinstance(value, dict):
        kind, config = value.get("class_name"), value.get("config")
        if isinstance(kind, str) and isinstance(config, dict):
            owner = f"the layer {config['name']!a:.60}" if "name" in config else owner
            yield from (f"{owner} {fault}" for fault in _faults_of(kind, config))
        elif "config" in value and not isinstance(config, dict) and kind not in _OTHER_CONFIGS:
            yield f"{owner} has {config!a:.60} for the config of {kind!a:.60}"
        for key, item in value.items():
            if item is not None and not isinstance(item, _TYPES.get(key, object)):
                yield f"{owner} has {item!a:.60} for {key}"
            if key not in _OF_OTHER_FORM:
                yield from damage_in(item, owner)


def _wiring_faults(config: dict[str, Any]) -> Iterator[str]:
    """Yield what is wrong with how a functional model joins its layers."""
    if not leaves(config.get("output_layers"), str):
        yield "has no outputs"
    inputs = leaves(config["input_layers"], str)
    for entry in config["layers"]:
        name = entry.get("name") or entry["config"]["name"]
        if entry["class_name"] == "InputLayer":
            if name not in inputs:
                yield f"does not list {name!a:.60} among its inputs"
        elif not entry.get("inbound_nodes"):
            yield f"never calls {name!a:.60}"


def _faults_of(kind: str, config: dict[str, Any]) -> Iterator[str]:
    if "input_layers" in config:
        yield from _wiring_faults(config)
    needed = (keys for classes, keys in _NEEDED.items() if re.fullmatch(classes, kind))
    for names in map(str.split, next(needed, [])):
        if not any(config.get(name) is not None for name in names):
            yield f"lacks {names[0]}"
    dtype = config.get("input_dtype") or config.get("dtype") or "float32"
    is_input = kind == "InputLayer" or "batch_input_shape" in config
    if is_input and not _INPUT_TYPE.fullmatch(str(dtype)):
        yield f"takes the unknown type {dtype!a:.60}"
