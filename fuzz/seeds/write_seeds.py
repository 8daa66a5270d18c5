"""Write the Keras seeds. Each argument is a Python, whose marshalled Lambdas are written too."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import tensorflow as tf
import tf_keras

from tests.formats.keras.harness import saved

HERE = Path(__file__).parent
MARSHAL = """
import base64, marshal
for text in ["x[:, :2] * 2 - 1", "K.concatenate([x, -x], axis=-1) / K.sum(x, 1, keepdims=True)"]:
    code = eval(compile("lambda x: " + text, "seed.py", "eval")).__code__
    print(base64.b64encode(marshal.dumps(code)).decode())
"""


def functional(k):
    k.utils.set_random_seed(0)
    layers = k.layers
    image, words = k.Input((4, 4, 1), name="image"), k.Input((3,), dtype="int32", name="words")
    seen = k.Sequential([layers.Conv2D(2, 2), layers.BatchNormalization(), layers.MaxPooling2D()])
    known = layers.IntegerLookup(vocabulary=[5, 7])(words) if k is keras else words
    embedded = layers.Embedding(8, 2, mask_zero=True)(known)
    read = layers.Bidirectional(layers.GRU(1))(embedded)
    shared = layers.Dense(2, activation="relu")
    joined = layers.Concatenate()([shared(layers.Flatten()(seen(image))), shared(read)])
    ends = k.ops.sum(joined[:, :3], axis=1) if k is keras else tf.reduce_sum(joined[:, :3], axis=1)
    return k.Model([image, words], ends)


def write_keras_1(path):
    """Keras 1 does not install beside the others, so this writes its layout directly."""
    first = {"batch_input_shape": [None, 4, 1], "nb_filter": 2, "filter_length": 2, "bias": True}
    layers = {
        "Convolution1D": (first | {"border_mode": "valid", "subsample_length": 1}, (2, 1, 1, 2)),
        "Flatten": ({}, None),
        "Dense": ({"output_dim": 3, "activation": "hard_sigmoid", "bias": True}, (6, 3)),
    }
    entries = [
        {"class_name": k, "config": {"name": k.lower(), **c}} for k, (c, _) in layers.items()
    ]
    with h5py.File(path, "w") as file:
        config = json.dumps({"class_name": "Sequential", "config": entries})
        file.attrs.update(keras_version=np.bytes_("1.2.2"), model_config=np.bytes_(config))
        weights = file.create_group("model_weights")
        weights.attrs["layer_names"] = np.array([kind.lower() for kind in layers], "S")
        for kind, (_, shape) in layers.items():
            shapes = {"W": shape, "b": shape[-1:]} if shape else {}
            group = weights.create_group(kind.lower())
            for role, own in shapes.items():
                group[f"{kind.lower()}_{role}:0"] = np.ones(own, "float32")
            group.attrs["weight_names"] = np.array([*group], "S")


def deflate(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    write_keras_1(HERE / "keras/keras1.h5")
    saved(functional(tf_keras), str(HERE / "keras/keras2.h5"))
    deflate(saved(functional(keras), str(HERE / "keras/keras3.keras")))
    lambdas = [subprocess.check_output([python, "-c", MARSHAL]) for python in sys.argv[1:]]
    (HERE / "lambdas.txt").write_bytes(b"".join(lambdas))
