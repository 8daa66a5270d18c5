"""A small, sound model of each format, in which the weights have a file of their own."""

import json
import shutil
from pathlib import Path

from tests.onnx_support import dense, with_external_data
from tests.support import SAMPLES, normal


def _mxnet(folder):
    for name in ("scopes-symbol.json", "scopes-0000.params"):
        shutil.copy(SAMPLES / name, folder)
    return folder / "scopes-symbol.json", folder / "scopes-0000.params"


def _onnx(folder):
    path = with_external_data(dense(folder / "model.onnx"))
    return path, folder / "weights.bin"


def _checkpoint(folder):
    shutil.copytree(SAMPLES / "tensorflow/scopes", folder, dirs_exist_ok=True)
    return folder / "model.ckpt.meta", folder / "model.ckpt.data-00000-of-00001"


def _saved_model(folder):
    shutil.copytree(SAMPLES / "tensorflow/mirrored", folder, dirs_exist_ok=True)
    return folder, folder / "variables/variables.data-00000-of-00001"


def keras_architecture(*layers):
    first = {"class_name": "InputLayer", "config": {"name": "x", "batch_input_shape": [None, 3]}}
    config = {"name": "model", "layers": [first, *layers]}
    return {"class_name": "Sequential", "config": config, "keras_version": "2.13.1"}


KERAS_LAYER = {"class_name": "Dense", "config": {"name": "fc", "units": 2, "use_bias": False}}


def _keras(folder):
    """As `to_json` and `save_weights` of Keras 2 write it, without the seconds of its import."""
    import h5py

    (folder / "model.json").write_text(json.dumps(keras_architecture(KERAS_LAYER)))
    with h5py.File(folder / "model.h5", "w") as file:
        file.attrs.update(layer_names=["fc"], backend="tensorflow", keras_version="2.13.1")
        file["fc/fc/kernel:0"] = normal(3, 2)
        file["fc"].attrs["weight_names"] = ["fc/kernel:0"]
    return folder / "model.json", folder / "model.h5"


def keras_zip(name="model.keras"):
    """Copy a `.keras` file that Keras 3 wrote, and return its path."""
    return Path(shutil.copy(SAMPLES.parent / "fuzz/seeds/keras/keras3.keras", name))


_WRITERS = {
    "mxnet": _mxnet,
    "onnx": _onnx,
    "checkpoint": _checkpoint,
    "saved model": _saved_model,
    "keras": _keras,
}
KINDS = [*_WRITERS]


def sound_model(kind, folder="model"):
    """Write a model into a folder, and return its path and its file of weights."""
    # Written under a plain name, since not every library can write under any.
    Path("unplaced").mkdir()
    paths = _WRITERS[kind](Path("unplaced"))
    Path(folder).parent.mkdir(parents=True, exist_ok=True)
    Path("unplaced").rename(folder)
    return [folder / path.relative_to("unplaced") for path in paths]


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
