"""Load the original in its Keras, and run samples on it."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from modelfix.core.imports import import_quickly
from modelfix.validation.child import Arrays, Facts
from modelfix.validation.references.keras import wiring
from modelfix.validation.references.keras.building import build_model, user_objects
from modelfix.validation.references.keras.configs import ConfigEditor
from modelfix.validation.references.keras.files import Original
from modelfix.validation.references.keras.meanings import restore_meanings
from modelfix.validation.references.keras.taps import Spot, Taps
from modelfix.validation.references.keras.weights import load_listed, load_with_keras

# A place as a job has it: its route, its port, and its number among the model's inputs or outputs.
End = tuple[list[list[int]], int, int | None]
# The size of a free axis of an input that a cut leaves unused.
FILLER_SIZE = 64


def keras_for(major: int) -> Any:
    """Return `tf-keras` or Keras 3, with the settings that a user's `keras.json` could change."""
    # This decides what `tf.keras` is in the user's module.
    os.environ["TF_USE_LEGACY_KERAS"] = str(int(major < 3))
    keras = import_quickly("tf_keras" if major < 3 else "keras")
    keras.backend.set_image_data_format("channels_last")
    keras.backend.set_floatx("float32")
    keras.backend.set_epsilon(1e-7)
    return keras


def _spot(end: End) -> Spot:
    return Spot(tuple(map(tuple, end[0])), end[1])


class Loaded:
    """The original model, built between the job's `feeds` and `outputs`."""

    def __init__(self, job: Facts, sample: Arrays) -> None:
        weights = job["weights"] and Path(job["weights"])
        original = self._original = Original(Path(job["model"]), weights, job["backend"])
        keras = keras_for(original.version[0])
        self.name = f"Keras {keras.__version__}"
        custom = user_objects(job["custom_objects"], keras)
        config, is_listed = original.config, original.lists_weights and original.version < (3,)
        self.built_on_sample, self.shapes = False, [x.shape[1:] for x in sample]
        wiring.mark_routes(config)
        if is_listed:
            self._give_input(sample[0])
            wiring.rewire_keras2(config)
            wiring.as_functional(config)
        self._input_names = [link[0] for link in _ends(config, "input_layers")]
        self._is_keyed = isinstance(config["config"].get("output_layers"), dict)
        self._cuts: dict[Spot, str] = {}
        names_before_cut = self._cut(job, sample) if is_listed else None
        editor = ConfigEditor(original, custom, job["data_format"])
        editor.edit()
        self.is_half = editor.is_half
        self._model = build_model(original, keras, custom)
        if is_listed:
            load_listed(original, self._model, names_before_cut)
        elif not original.is_zip:
            load_with_keras(original, self._model)
        restore_meanings(original, self._model, keras)
        self._taps = Taps(config, self._model)

    @property
    def edits(self) -> list[str]:
        return [*self._original.edits]

    def _give_input(self, array: Any) -> None:
        """Give a Sequential that records no input shape that of the sample."""
        config = self._original.config
        entries = wiring.entries_of(config)
        is_open = config["class_name"] == "Sequential" and entries[0]["class_name"] != "Merge"
        if is_open and not wiring.declared_input(config):
            entries.insert(0, _entry_like("input", array))
            self.built_on_sample = True

    def _cut(self, job: Facts, sample: Arrays) -> list[str] | None:
        """Drop the outer layers that the job does not need, which Keras may be unable to build.

        Return the names of all layers before that, or None if there is no cut.
        """
        config = self._original.config
        entries = wiring.entries_of(config)

        def link_to(end: End) -> tuple[Facts, list[Any]]:
            route = _spot(end).route
            for entry in (each for each in entries if "index" in each):
                *prefix, (index, call) = route[: len(entry["prefix"]) + 1]
                if (prefix, index) == ([*map(tuple, entry["prefix"])], entry["index"]):
                    port = max(end[1], 0) if len(route) == len(prefix) + 1 else 0
                    return entry, [entry["name"], call + entry.get("first_call", 0), port]
            return entries[0], [entries[0]["name"], 0, 0]

        inputs = []
        for end, array in zip(job["feeds"], sample, strict=False):
            entry, link = link_to(end)
            is_outer = (
                end[2] is None and end[1] == 0 and len(end[0]) == len(entry.get("prefix", "")) + 1
            )
            uses = [each for each in wiring.all_links(config) if each[0] == link[0]]
            if is_outer and all(each[1:3] == link[1:] for each in uses):
                self._cuts[_spot(end)] = link[0]
                inputs.append(_entry_like(link[0], array))
                for each in uses:
                    each[1] = 0
                self.built_on_sample = True
        if not inputs and all(end[2] is not None or end[1] < 0 for end in job["outputs"]):
            return None
        self._is_keyed = True
        wiring.cut(config, inputs, [link_to(end)[1] for end in job["outputs"]])
        self._original.note("cut the model at the given inputs and outputs")
        return [entry.get("stored_name", wiring.name_of(entry)) for entry in entries]

    def run(self, feeds: list[End], wanted: list[End], sample: Arrays) -> Arrays:
        """Return the tensor at each `wanted` place. One that the model lacks is an empty array."""
        given, fed = {}, {}
        for end, array in zip(feeds, sample, strict=True):
            tensor = tf.constant(array.astype("float32") if array.dtype == "float16" else array)
            if end[2] is not None:
                given[self._input_names[end[2]]] = tensor
            elif _spot(end) in self._cuts:
                given[self._cuts[_spot(end)]] = tensor
            else:
                fed[_spot(end)] = tensor
        outputs, seen = self._taps.run(self._inputs(given, sample), fed, [*map(_spot, wanted)])
        flat = tf.nest.flatten(outputs)
        results = [
            seen[_spot(end)] if end[2] is None or self._is_keyed else flat[end[2]] for end in wanted
        ]
        return [plain(each) for each in results]

    def _inputs(self, given: Facts, sample: Arrays) -> Any:
        """Return the model's inputs as it packs them. One that a cut leaves unused is all ones."""
        config, model = self._original.config, self._model
        names = [link[0] for link in _ends(config, "input_layers")]
        for name, declared in zip(names, model.inputs, strict=True):
            sizes = [size or FILLER_SIZE for size in declared.shape[1:]]
            if name not in given:
                given[name] = tf.ones([len(sample[0]), *sizes], declared.dtype)

        def packed(links: Any) -> Any:
            if isinstance(links, dict):
                return {key: packed(item) for key, item in links.items()}
            return given[links[0]] if isinstance(links[0], str) else [*map(packed, links)]

        inputs = packed(config["config"].get("input_layers", ["input"]))
        return inputs[0] if isinstance(inputs, list) and len(inputs) == 1 else inputs


def _ends(config: Facts, key: str) -> list[list[Any]]:
    return [*wiring.links_in(config["config"].get(key, ["input", 0, 0]))]


def _entry_like(name: str, array: Any) -> Facts:
    dtype = "string" if array.dtype.kind == "U" else array.dtype.name
    return wiring.input_entry(name, [None, *array.shape[1:]], dtype)


def plain(tensor: Any) -> Any:
    """Return a result as an array, with byte strings decoded."""
    array = np.asarray(() if tensor is None else tensor)
    is_bytes = array.dtype.kind in "OS"
    return np.char.decode(array.astype(bytes), errors="replace") if is_bytes else array
