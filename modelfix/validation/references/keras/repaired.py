"""Load a repaired file as its user would, with Keras 3's `load_model` and no edits, and run it."""

import json
import zipfile
from contextlib import suppress
from typing import Any

import numpy as np

from modelfix.validation.child import Arrays, Facts
from modelfix.validation.references.keras.building import user_objects
from modelfix.validation.references.keras.configs import NOISE
from modelfix.validation.references.keras.running import FILLER_SIZE, keras_for, plain
from modelfix.validation.references.keras.safety import make_safe


def run_repaired(job: Facts, samples: list[Arrays]) -> tuple[Facts, list[Arrays]]:
    """Return each sample's outputs. The job's `feeds` and `outputs` are indices of the model's."""
    keras = keras_for(3)
    custom = user_objects(job["custom_objects"], keras)
    objects = {name: value for name, value in custom.items() if callable(value)}
    with zipfile.ZipFile(job["path"]) as archive:
        make_safe(json.loads(archive.read("config.json")) | {"compile_config": None}, objects)
    # The loss of a model that Keras 3 compiled may be the user's, and no output depends on it.
    model = keras.models.load_model(job["path"], objects, compile=False)
    layers = [*model._flatten_layers()]
    # A layer that is called with training=True stays random, as it was. The reference's is not.
    for layer in layers:
        for key in (key for key in NOISE if isinstance(getattr(layer, key, None), float)):
            with suppress(AttributeError):
                setattr(layer, key, 0.0)
    results = []
    for sample in samples:
        for layer in (each for each in layers if getattr(each, "stateful", False)):
            layer.reset_state()
        given = dict(zip(job["feeds"], sample, strict=True))
        inputs = [_fed(given.get(n), each, len(sample[0])) for n, each in enumerate(model.inputs)]
        structure = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
        outputs = model.predict_on_batch(keras.tree.pack_sequence_as(structure, inputs))
        results.append([plain(keras.tree.flatten(outputs)[n]) for n in job["outputs"]])
    return {"name": f"Keras {keras.__version__}"}, results


def _fed(array: Any, declared: Any, count: int) -> Any:
    """Return the array for an input. One that no output needs gets ones."""
    if array is None:
        return np.ones(
            [count, *(size or FILLER_SIZE for size in declared.shape[1:])], declared.dtype
        )
    return array.astype(object) if array.dtype.kind == "U" else array
