"""Save models with real Keras 2 and 3, and compare their exports with what that Keras computes."""

import warnings
from pathlib import Path
from unittest.mock import patch

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf_keras

from tests.support import assert_agree, repair, session

# Keras 2 repeats most cases of Keras 3, which the default tests have no time for.
BOTH = pytest.mark.parametrize("k", [tf_keras, keras], ids=["keras2", "keras3"])
BOTH_WHEN_SLOW = pytest.mark.parametrize(
    "k", [pytest.param(tf_keras, marks=pytest.mark.slow), keras], ids=["keras2", "keras3"]
)


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("float32")


def padded(features=3):
    """Sequences with masked steps: none, at the end, at the start, inside, and all."""
    x = floats(5, 6, features)
    x[1, 4:] = x[2, :2] = x[3, 1::2] = x[4] = 0
    return x


def model_of(k, build, *arrays, free=()):
    """Return `build(layers, *inputs)` as a model with seeded weights. Its batch size is free."""
    k.utils.set_random_seed(0)
    inputs = [
        k.Input(
            [None if axis in free else size for axis, size in enumerate(x.shape)][1:],
            dtype="string" if x.dtype == object else x.dtype.name,
            name=f"x{number}",
        )
        for number, x in enumerate(arrays)
    ]
    outputs = tf.nest.flatten(build(k.layers, *inputs))
    return seeded(k.Model(inputs[0] if len(inputs) == 1 else inputs, outputs))


def seeded(model):
    """Give every weight its own values, so that no two can be swapped unnoticed."""
    for seed, weight in enumerate(model.weights):
        # A lookup layer of Keras 2 lists its table and its idf weights too.
        if "float" in str(getattr(weight, "dtype", "")) and None not in weight.shape:
            values = floats(*weight.shape, seed=seed) / 2
            weight.assign(abs(values) + 0.5 if "variance" in weight.name else values)
    for layer in model.layers:
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()
    return model


def saved(model, name="model.keras"):
    """Save a model, or for a name that ends in .weights.h5 its weights, and return the path."""
    # Keras 3 turns its variables into arrays with a call that numpy 1 refuses.
    as_array = patch.object(
        keras.Variable, "__array__", lambda self, *_, **__: np.asarray(self.numpy())
    )
    with as_array, warnings.catch_warnings(action="ignore"):
        (model.save_weights if name.endswith(".weights.h5") else model.save)(name)
    return Path(name)


def answers(model, *arrays):
    tensors = [*map(tf.constant, arrays)]
    with warnings.catch_warnings(action="ignore"):
        outputs = model(tensors[0] if len(tensors) == 1 else tensors, training=False)
    return [np.asarray(each) for each in tf.nest.flatten(outputs)]


def exported(path, **options):
    """Return the export of a file, which must be valid ONNX."""
    report = repair(path, **options)
    assert not report.exit_code, "\n".join(f.message for f in report.findings if not f.fixed)
    (file,) = (name for name in report.files if name.endswith(".onnx"))
    onnx.checker.check_model(file, full_check=True)
    return onnx.load(file)


def run(export, *arrays):
    feeds = dict(zip((each.name for each in export.graph.input), arrays, strict=True))
    return session(export.SerializeToString()).run(None, feeds)


def check(k, build, *arrays, free=(), also=(), share=2e-5, file=None, **options):
    """Assert that the export of `build(layers, *inputs)` computes what Keras does, and return it.

    `free` are the axes beyond the first that the inputs leave open, and `also` more inputs.
    """
    model = model_of(k, build, *arrays, free=free)
    export = exported(
        saved(model, file or ("model.keras" if k is keras else "model.h5")), **options
    )
    for given in (arrays, *also):
        results = zip(export.graph.output, run(export, *given), answers(model, *given), strict=True)
        for output, got, want in results:
            try:
                assert_agree([got], [want], share)
            except AssertionError as error:
                error.add_note(f"in the output {output.name}")
                raise
    return export


def each_on(k, makers, *arrays, **how):
    """Check a list of layers side by side, on the same inputs. One model costs less than many."""

    def build(layers, *inputs):
        return [layer(inputs[0] if len(inputs) == 1 else [*inputs]) for layer in makers(layers)]

    return check(k, build, *arrays, **how)


def operators(export):
    return [node.op_type for node in export.graph.node]
