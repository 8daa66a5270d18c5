"""Declare a model for some releases, and have one of them write it, with its answers."""

from collections import namedtuple
from importlib import import_module

import numpy as np

KERAS1 = ("keras1-tensorflow", "keras1-theano")
KERAS2 = ("keras2-tensorflow", "keras2-theano")
THEANO = ("keras1-theano", "keras2-theano")
STANDALONE, TF1 = ("keras2-tensorflow",), ("tf-keras1",)
# `tf-keras` is installed, so nothing of it is recorded.
TF2 = ("tf-keras2",)
TF_KERAS = TF1 + TF2
ON_TENSORFLOW = STANDALONE + TF_KERAS
FROM_KERAS2 = KERAS2 + TF_KERAS
ALL = KERAS1 + FROM_KERAS2

Case = namedtuple("Case", "release name arrays build")
CASES = {}


def floats(*shape, seed=0):
    return np.random.RandomState([seed, *shape]).standard_normal(shape).astype("float32")


def padded(seed=0):
    """Sequences with masked steps: none, at the end, at the start, inside, and all."""
    x = floats(5, 6, 3, seed=seed)
    x[1, 4:] = x[2, :2] = x[3, 1::2] = x[4] = 0
    return np.roll(x, seed, axis=0)


def ids(seed=0):
    return np.ceil(abs(padded(seed)[..., 0]) * 3).clip(0, 6).astype("int32")


ROWS, STEPS, IMAGES, VOLUMES = (
    floats(3, 4),
    floats(3, 7, 4),
    floats(2, 6, 7, 3),
    floats(2, 4, 5, 4, 3),
)


def case(releases, *arrays):
    """Register `build(keras, layers, *inputs)`. It returns tensors, or a model of its own."""

    def register(build, name=None):
        for release in releases:
            each = Case(release, name or build.__name__, arrays, build)
            assert CASES.setdefault(f"{release}/{each.name}", each) is each, each.name
        return build

    return register


def cases(releases, *arrays, **builds):
    for name, build in builds.items():
        case(releases, *arrays)(build, name)


def all_cases():
    for module in ("keras1", "keras2", "masks"):
        import_module(f"{__package__}.{module}")
    return CASES


def chain(x, *layers):
    for layer in layers:
        x = layer(x)
    return x


def side_by_side(x, *layers):
    return [layer(x) for layer in layers]


def write(keras, each, stem):
    """Write `stem.h5`, and `stem.npz` with the outputs and the number of trainable values."""
    inputs = [
        keras.layers.Input(x.shape[1:], dtype=x.dtype.name, name=f"x{number}")
        for number, x in enumerate(each.arrays)
    ]
    model = each.build(keras, keras.layers, *inputs)
    if not hasattr(model, "predict"):
        model = keras.models.Model(inputs, model)
    arrays = [floats(*x.shape, seed=seed) / 2 for seed, x in enumerate(model.get_weights())]
    model.set_weights(arrays)
    _make_variances_positive(model)
    model.save(f"{stem}.h5")
    count = sum(keras.backend.count_params(each) for each in _trainable(model))
    runner = model.twin(f"{stem}.h5") if hasattr(model, "twin") else model
    outputs = runner.predict_on_batch([*each.arrays] if len(inputs) > 1 else each.arrays[0])
    np.savez(f"{stem}.npz", *_flat(outputs), trainable=count)


def _flat(nested):
    return [x for each in nested for x in _flat(each)] if isinstance(nested, list) else [nested]


def _trainable(model):
    return {id(each): each for each in model.trainable_weights}.values()


def _make_variances_positive(layer):
    if type(layer).__name__.startswith("BatchNormalization"):
        *others, variance = layer.get_weights()
        layer.set_weights([*others, abs(variance) + 0.5])
    for inner in [layer.layer] if hasattr(layer, "layer") else getattr(layer, "layers", ()):
        _make_variances_positive(inner)
