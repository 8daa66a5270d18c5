"""Usage: write_keras_resnet.py FOLDER. Saves Keras's ResNet-50 as HDF5, with seeded weights."""

import sys

import keras
import numpy as np


def main(folder: str) -> None:
    keras.utils.set_random_seed(0)
    model, random = keras.applications.ResNet50(weights=None), np.random.default_rng(0)
    # Vectors that are all 0 or all 1 could be stored once, which no trained model allows.
    for weight in model.weights:
        if weight.ndim == 1:
            weight.assign(weight + random.uniform(-0.1, 0.1, weight.shape).astype("float32"))
    model.save(f"{folder}/model.h5")


if __name__ == "__main__":
    main(*sys.argv[1:])
