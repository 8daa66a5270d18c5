"""Have Keras build the edited architecture, with the user's objects and translated Lambdas."""

import copy
import json
import runpy
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import tensorflow as tf

from modelfix.validation.child import ChildError, Facts
from modelfix.validation.references.keras.configs import STORED, layer_entries, untupled
from modelfix.validation.references.keras.files import Original, open_hdf5
from modelfix.validation.references.keras.functions import Library, Name
from modelfix.validation.references.keras.lambdas import translate


def user_objects(path: str | None, keras: Any) -> dict[str, Any]:
    """Run the user's module, and return what it defines. In it, `keras` is the file's own."""
    if not path:
        return {}
    aliases = {
        name.replace("tf_keras", "keras", 1): module
        for name, module in sys.modules.items()
        if name.partition(".")[0] == keras.__name__ == "tf_keras"
    }
    hidden = {name: sys.modules.get(name) for name in aliases}
    sys.modules.update(aliases)
    try:
        with patch.object(sys, "path", [str(Path(path).parent), *sys.path]):
            defined = runpy.run_path(path, run_name="custom_objects")
    except Exception as error:
        raise ChildError(f"{path} raised {type(error).__name__}: {error}") from None
    finally:
        for name, module in hidden.items():
            sys.modules.pop(name) if module is None else sys.modules.update({name: module})

    def is_imported_from_keras(value: Any) -> bool:
        """Keras finds its own classes by itself, but for those of `keras.applications`."""
        parts = str(getattr(value, "__module__", "")).split(".")
        return callable(value) and "keras" in parts[0] and "applications" not in parts

    # The first Lambda layer's name is a keyword of Python.
    defined |= {"lambda": defined["lambda_"]} if "lambda_" in defined else {}
    return {
        name: value
        for name, value in defined.items()
        if not name.startswith("__") and not is_imported_from_keras(value)
    }


def build_model(original: Original, keras: Any, custom: Mapping[str, Any]) -> Any:
    """Return the model. Weights that the file keeps by path are loaded, and listed ones are not."""
    objects = {**_stand_ins(original, keras, custom), **custom}
    objects = {name: value for name, value in objects.items() if callable(value)}
    with keras.utils.custom_object_scope(objects):
        if original.is_zip:
            with _edited_zip(original) as path:
                return keras.models.load_model(path, compile=False)
        if original.version >= (3,):
            _name_modules(original.config, keras, objects)
            return keras.saving.deserialize_keras_object(copy.deepcopy(original.config))
        return keras.models.model_from_json(json.dumps(original.config))


@contextmanager
def _edited_zip(original: Original) -> Iterator[str]:
    """Yield the path of a copy of the zip that has the edited config."""
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(original.path) as source:
        path = Path(folder, "model.keras")
        with zipfile.ZipFile(path, "w") as edited:
            edited.writestr("config.json", json.dumps(original.config))
            for name in {*source.namelist()} - {"config.json"}:
                if name.endswith(".npz"):
                    raise ChildError(f"Keras would unpickle {name}")
                with (
                    source.open(name) as stored,
                    edited.open(name, "w", force_zip64=True) as member,
                ):
                    shutil.copyfileobj(stored, member)
        with zipfile.ZipFile(path) as edited, edited.open("model.weights.h5") as weights:
            open_hdf5(weights).close()
        yield str(path)


def _name_modules(config: Facts, keras: Any, objects: Mapping[str, Any]) -> None:
    """Name the modules that Keras 3 leaves out of an HDF5 file, and then cannot do without."""
    operations = {each.__name__: each for each in _subclasses(keras.Operation)
                  if each.__module__.startswith("keras.src.ops")}  # fmt: skip
    for entry in layer_entries(config):
        kind = entry["class_name"]
        if kind in objects or ">" in kind:
            entry |= {"module": None, "registered_name": kind}
        elif entry.get("module"):
            continue
        elif kind in operations and "trainable" not in entry["config"]:
            entry["module"] = operations[kind].__module__
        else:
            homes = {"Functional": "keras.src.models.functional", "Sequential": "keras"}
            entry["module"] = homes.get(kind, "keras.layers")


def _subclasses(base: Any) -> list[Any]:
    return [each for child in base.__subclasses__() for each in (child, *_subclasses(child))]


def _softmax_ignores_masks(original: Original) -> bool:
    """It reads them from TensorFlow 2.4, which records the same Keras version as 2.3 does."""
    if original.version != (2, 4, 0):
        return original.version < (2, 4)
    if original.stated_tensorflow:
        return original.tensorflow == (2, 3)
    entries = (each for each in layer_entries(original.config) if each["class_name"] == "Softmax")
    return not any('"mask": [' in json.dumps(each.get("inbound_nodes")) for each in entries)


def _stand_ins(original: Original, keras: Any, custom: Mapping[str, Any]) -> dict[str, Any]:
    """Return, by name, the classes and functions that Keras is given in place of its own."""
    library = Library(original, keras, custom)

    def function_for(stored: Any, layer: str) -> Any:
        if isinstance(stored, dict):
            name = stored["name"]
            callee = library.global_named(name) if name in custom else Name(f"K.{name}")
            return lambda *args, **kwargs: library.call(callee, [*args], kwargs)
        original.note("translated each Lambda's code, and did not run it")
        try:
            return translate(stored, library)
        except ChildError as error:
            raise ChildError(f"{layer}: {error}") from None

    def with_functions(config: Facts, key: str) -> Facts:
        config = dict(config)
        layer = config.pop(STORED + "name")
        stored, mask = config.pop(STORED + "function"), config.pop(STORED + "mask", None)
        config["arguments"] = untupled(config.get("arguments") or {})
        config[key] = custom[layer] if callable(custom.get(layer)) else function_for(stored, layer)
        if mask:
            mask_of = function_for(mask, layer)
            config["mask"] = lambda inputs, mask: mask_of(inputs, mask)
        return config

    # A zip keeps weights under their layers' class names, so these classes keep Keras's.
    class Lambda(keras.layers.Lambda):  # type: ignore[misc]
        @classmethod
        def from_config(cls, config: Facts) -> Any:
            return cls(**with_functions(config, "function"))

    if original.version >= (3,):
        return {"Lambda": Lambda}
    from modelfix.validation.references.keras import old_layers

    class Merge(old_layers.Merge):
        @classmethod
        def from_config(cls, config: Facts) -> Any:
            return cls(**with_functions(config, "mode") if STORED + "name" in config else config)

    # Keras calls a layer while it builds the model, where a mask of another shape would fail.
    class Softmax(keras.layers.Softmax):  # type: ignore[misc]
        def call(self, inputs: Any, mask: Any = None) -> Any:
            if mask is not None:
                original.note("gave Softmax no mask, as its release did")
            return super().call(inputs)

    own = {"Lambda": Lambda, "Merge": Merge}
    own |= {"Softmax": Softmax} if _softmax_ignores_masks(original) else {}
    # Keras 2 stored a function of TensorFlow that served as an activation by its bare name.
    activations = {"relu6": tf.nn.relu6, "softmax_v2": tf.nn.softmax}
    activations["log_softmax_v2"] = tf.nn.log_softmax
    return {**old_layers.OLD_LAYERS, **activations, **own}
