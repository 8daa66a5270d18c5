"""Edit each layer's stored config, so that Keras can load it, and runs no code from the file."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from modelfix.validation.child import ChildError, Facts
from modelfix.validation.references.keras.files import Original
from modelfix.validation.references.keras.keras1 import DATA_FORMATS, translate_layer
from modelfix.validation.references.keras.safety import dicts_in, make_safe
from modelfix.validation.references.keras.wiring import MODELS, entries_of, name_of

TAKES_IDS = re.compile("Lookup|Text|Hash|OpLayer")
HALVES = ("float16", "bfloat16", "mixed_float16", "mixed_bfloat16")
NOISE = ("rate", "stddev", "dropout", "recurrent_dropout")
WINDOWED = re.compile(r"(Separable|Depthwise)?Conv[123]D(Transpose)?|(Max|Average)Pooling[123]D")
# Code that only Python can run is kept under these keys, where Keras does not look for it.
STORED = "stored_"


def layer_entries(entry: Facts) -> Iterator[Facts]:
    """Yield an entry, and those of all the layers inside it."""
    yield entry
    inner = entries_of(entry) if entry["class_name"] in MODELS else []
    config = entry["config"]
    if entry["class_name"] not in MODELS:
        held = [config.get(key) for key in ("layer", "backward_layer", "cell")]
        lists = (config.get(key) for key in ("layers", "cells"))
        held += [each for items in lists if isinstance(items, list) for each in items]
        inner = [each for each in held if isinstance(each, dict) and "class_name" in each]
    for each in inner:
        yield from layer_entries(each)


class ConfigEditor:
    """Edits an `Original`'s config in place. `custom` holds the user's classes and functions."""

    def __init__(
        self, original: Original, custom: Mapping[str, Any], data_format: str | None
    ) -> None:
        self._original, self._custom, self._data_format = original, custom, data_format
        self._note = original.note
        self.is_half = False

    def edit(self) -> None:
        original = self._original
        original.config.pop("compile_config", None)
        entries = [*layer_entries(original.config)]
        built_in = [each for each in entries if each["class_name"] not in self._custom]
        layers = [each for each in built_in if each["class_name"] not in MODELS]
        if original.version < (2,):
            self._translate_keras1(layers)
        for entry in layers:
            self._drop_training_settings(entry["config"])
            self._run_in_float32(entry["config"])
            self._set_code_aside(entry)
            if original.version < (3,):
                self._edit_keras2(entry)
        self._switch_noise_off(entries)
        make_safe(original.config, self._custom)

    def _translate_keras1(self, entries: list[Facts]) -> None:
        """A layer that records no `dim_ordering` gets that of the nearest one that does."""
        orderings = [entry["config"].get("dim_ordering") for entry in entries]
        for index, entry in enumerate(entries):
            nearest = next(filter(None, [*orderings[index::-1], *orderings[index:]]), None)
            usual = "th" if self._original.version < (1, 1) else "tf"
            translate_layer(entry, self._data_format or DATA_FORMATS[nearest or usual])
        self._note("gave Keras 1's layers the names and keys of Keras 2")

    def _drop_training_settings(self, config: Facts) -> None:
        for key in config:
            if key.endswith("_initializer"):
                config[key] = "zeros"
            elif key.endswith(("_regularizer", "_constraint")):
                config[key] = None

    def _run_in_float32(self, config: Facts) -> None:
        dtype = config.get("dtype")
        if (dtype["config"].get("name") if isinstance(dtype, dict) else dtype) in HALVES:
            config["dtype"], self.is_half = "float32", True
            self._note("ran float16 in float32")

    def _set_code_aside(self, entry: Facts) -> None:
        config = entry["config"]
        if entry["class_name"] == "Lambda":
            entry["registered_name"] = "Lambda"
            if "module" in entry:  # Without the key, Keras 3 takes the entry for one of Keras 2.
                entry["module"] = None
            config[STORED + "name"] = entry.get("stored_name", name_of(entry))
            for key in [key for key in config if key.startswith(("output_shape", "module"))]:
                del config[key]
            for key in config.keys() & {"function", "mask"}:
                config[STORED + key] = _stored_code(config.pop(key))
            for key in ("function_type", "mask_type", "mask_module"):
                config.pop(key, None)
        elif entry["class_name"] == "Merge" and config.get("mode_type", "raw") != "raw":
            config[STORED + "name"] = name_of(entry)
            config[STORED + "function"] = _stored_code(config["mode"])

    def _edit_keras2(self, entry: Facts) -> None:
        kind, config, original = entry["class_name"], entry["config"], self._original
        dtype = config.pop("input_dtype", None)
        if kind == "InputLayer":
            config["dtype"] = dtype or config.get("dtype")
        elif re.match("u?int|bool", str(config.get("dtype"))) and not TAKES_IDS.search(kind):
            # In early releases this key gave the type of a first layer's input.
            del config["dtype"]
        if kind.startswith("CuDNN"):
            entry["class_name"] = kind.removeprefix("CuDNN")
            config |= {"activation": "tanh", "recurrent_activation": "sigmoid"}
            config |= {"reset_after": True} if kind == "CuDNNGRU" else {}
            self._note("ran CuDNN layers as the LSTM or GRU that Keras converts them to")
        if kind in ("GRU", "GRUCell") and "reset_after" not in config:
            config["reset_after"] = False
            self._note("gave GRU reset_after=False, the only form that its release had")
        if kind in ("SimpleRNN", "LSTM", "GRU") and config.get("implementation") == 0:
            del config["implementation"]
        if kind == "SReLU":
            config["caps_left"] = original.backend == "theano"
        if kind == "BatchNormalization" and original.version < (2,):
            self._edit_early_batch_normalization(entry)
        if kind.startswith("BatchNormalization"):
            # A call with training=True must not move the statistics between samples.
            config["momentum"] = 1.0
        for key, value in config.items():
            if isinstance(value, dict) and value.get("type") == "ndarray":
                config[key] = value["value"]
        if WINDOWED.fullmatch(kind):
            self._give_own_borders(entry)
        elif kind == "ConvLSTM2D" and original.backend == "theano":
            steps = [*config.get("strides", ()), *(2 - size % 2 for size in config["kernel_size"])]
            if max(steps) > 1:
                raise ChildError(
                    f"{name_of(entry)}: Theano's padding of this ConvLSTM2D is not known"
                )

    def _edit_early_batch_normalization(self, entry: Facts) -> None:
        config, original = entry["config"], self._original
        is_theano, divisor = original.backend == "theano", "sqrt(variance + epsilon)"
        if original.version < (1, 0, 6 + is_theano):
            divisor = "std + epsilon"
        elif original.version == (1, 0, 7) and is_theano:
            divisor = "sqrt(variance) + epsilon"
        if (config.setdefault("mode", 0), divisor) == (0, "sqrt(variance + epsilon)"):
            del config["mode"]
            return
        entry["class_name"], config["divisor"] = "EarlyBatchNormalization", divisor
        self._note("ran BatchNormalization by the formula of its release and mode")

    def _give_own_borders(self, entry: Facts) -> None:
        config, is_theano = entry["config"], self._original.backend == "theano"
        padding, sizes = config.get("padding"), config.pop("output_shape", None)
        if not sizes and not (is_theano and padding in ("same", "full")):
            return
        if sizes:
            sizes = sizes[2:] if config["data_format"] == "channels_first" else sizes[1:3]
        inner: Facts = {"class_name": entry["class_name"], "config": config | {"padding": "valid"}}
        added = inner["config"].pop("output_padding", None)
        rule = padding if is_theano else f"tf-{padding}"
        entry["class_name"] = "OwnBorders"
        entry["config"] = {"name": config["name"], "layer": inner, "rule": rule}
        entry["config"] |= {"sizes": sizes, "added": added}
        self._note(f"padded as {'Theano' if is_theano else 'Keras 1'} did")

    def _switch_noise_off(self, entries: list[Facts]) -> None:
        """Keep `training=True` for batch statistics, and take the noise that it causes away."""
        for entry in entries:
            calls = [*dicts_in(entry.get("inbound_nodes") or [])]
            if not any(call.get("training") is True for call in calls):
                continue
            for inner in layer_entries(entry):
                config = inner["config"]
                if inner["class_name"].startswith("Random"):
                    inner["class_name"], inner["config"] = "Identity", {"name": config["name"]}
                    for call in calls if inner is entry else ():
                        call.pop("training", None)
                elif not any(config.get(key) for key in NOISE):
                    continue
                config |= {key: 0.0 for key in NOISE if key in config}
                self._note("switched off the noise of layers that are called with training=True")


def _stored_code(function: Any) -> Any:
    """Return a function's name, or its `[code, defaults, closure]`, from any release's form."""
    match function:
        case {"class_name": "__lambda__", "config": {"value": value}}:
            return _stored_code(value)
        case {"class_name": "__lambda__", "config": config}:
            return [*map(untupled, (config["code"], config["defaults"], config["closure"]))]
        case {"class_name": "function", "config": name}:
            return {"name": name}
        case str() if function.isidentifier():
            return {"name": function}
    return untupled(function)


def untupled(value: Any) -> Any:
    """Return a JSON value with the tuples and arrays that Keras encoded in it as lists."""
    match value:
        case {"class_name": "__tuple__", "items": items} | {"type": "ndarray", "value": items}:
            return untupled(items)
        case {"class_name": "__tuple__" | "__numpy__", "config": {"value": items} | [*items]}:
            return untupled(items)
        case list():
            return [*map(untupled, value)]
        case dict():
            return {key: untupled(item) for key, item in value.items()}
    return value
