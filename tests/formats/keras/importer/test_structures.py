"""How layers are wired, and which array is whose. All arrays of a kind have one shape."""

import keras
import pytest
import tensorflow as tf
import tf_keras

from tests.formats.keras.harness import (
    answers,
    check,
    exported,
    floats,
    model_of,
    run,
    saved,
    seeded,
)
from tests.formats.keras.transforms.support import edit_attribute
from tests.support import assert_agree, repair

SLOW = pytest.mark.slow
X = floats(2, 4)
FILES = pytest.mark.parametrize(
    ("k", "file"),
    [
        pytest.param(tf_keras, "model.h5", id="keras2-h5"),
        pytest.param(keras, "model.keras", id="keras3-zip"),
        pytest.param(tf_keras, "model.keras", id="keras2-zip", marks=SLOW),
        pytest.param(keras, "model.h5", id="keras3-h5", marks=SLOW),
    ],
)


def chain(k, *layers):
    x = y = k.Input((4,))
    for layer in layers:
        y = layer(y)
    return k.Model(x, y)


@FILES
def test_shared_layers_and_models(k, file):
    def build(layers, x):
        dense = layers.Dense(4, "tanh")
        inner = chain(k, dense, layers.BatchNormalization(), dense)
        stack = k.Sequential([layers.Dense(4), chain(k, layers.Dense(4))])
        return [inner(layers.Dense(4)(inner(x))), dense(dense(x)), stack(stack(x))]

    check(k, build, X, file=file)


@FILES
def test_the_calls_of_a_nested_model_as_outputs_and_as_operands(k, file):
    def build(layers, x):
        inner = chain(k, layers.Dense(4, "tanh"))
        first, second, third = (inner(layers.Dense(4)(x)) for _ in range(3))
        return [second, layers.Subtract()([first, third])]

    check(k, build, X, file=file)


@pytest.mark.parametrize("k", [keras, pytest.param(tf_keras, marks=SLOW)])
def test_a_layer_that_two_models_within_a_third_share(k):
    def build(layers, x):
        dense, norm = layers.Dense(4, "tanh"), layers.BatchNormalization()
        first, second = (
            chain(k, dense, norm, layers.Dense(4)),
            chain(k, layers.Dense(4), norm, dense),
        )
        return chain(k, first, second, layers.Dense(4))(x)

    check(k, build, X, file="model.keras")


@FILES
def test_frozen_layers_in_nested_models(k, file):
    def build(layers, x):
        def block():
            kinds = layers.Dense(4), layers.BatchNormalization(), layers.Dense(4, "tanh")
            return chain(k, *kinds, layers.BatchNormalization())

        partly, wholly, thawed, deep = block(), block(), block(), block()
        partly.layers[1].trainable = partly.layers[2].trainable = False
        wholly.trainable = thawed.trainable = deep.trainable = False
        thawed.layers[3].trainable = True
        return chain(k, block(), deep, block())(thawed(wholly(partly(x))))

    check(k, build, X, file=file)


@FILES
def test_models_in_wrappers(k, file):
    def build(layers, x):
        inner = chain(
            k, layers.BatchNormalization(), layers.Dense(4, trainable=False), layers.Dense(4)
        )
        return layers.Bidirectional(layers.GRU(2, trainable=False))(
            layers.TimeDistributed(inner)(x)
        )

    check(k, build, floats(2, 3, 4), file=file)


@FILES
def test_inputs_and_outputs_in_dicts(k, file):
    def packed():
        given = {name: k.Input((4,), name=label) for name, label in (("z", "a"), ("y", "b"))}
        return given, {"q": k.layers.Dense(4)(given["z"]), "p": k.layers.Dense(4)(given["y"])}

    one, other = k.Input((4,), name="one"), k.Input((4,), name="other")
    results = k.Model(*packed())({"z": one, "y": other})
    model = seeded(k.Model([one, other], k.layers.Subtract()([results["q"], results["p"]])))
    arrays = X, floats(2, 4, seed=1)
    assert_agree(run(exported(saved(model, file)), *arrays), answers(model, *arrays))


@FILES
def test_a_subclass_that_is_built_as_a_functional_model(k, file):
    class Tower(k.Model):
        pass

    def build(layers, x):
        start = k.Input((4,))
        return chain(k, layers.Dense(4))(Tower(start, layers.Dense(4)(start))(x))

    check(k, build, X, file=file)


@pytest.mark.parametrize("file", ["model.h5", pytest.param("model.keras", marks=SLOW)])
def test_added_losses_and_metrics_are_left_out_with_their_inputs(file):
    x, label = tf_keras.Input((4,), name="x"), tf_keras.Input((4,), name="label")
    y = tf_keras.layers.Dense(4)(x)
    model = tf_keras.Model([x, label], tf_keras.layers.Dense(4)(y))
    model.add_loss(tf.reduce_mean(tf.square(y - label)))
    model.add_metric(tf.reduce_mean(y), name="level")
    export = exported(saved(seeded(model), file))
    assert_agree(run(export, X), answers(model, X, X))


@FILES
def test_a_sequential_that_was_built_by_its_first_batch(k, file):
    model = k.Sequential([k.layers.Dense(4), k.layers.Dense(4)])
    model(X)
    export = exported(saved(seeded(model), file))
    assert_agree(run(export, X), answers(model, X))


@FILES
def test_mixed_precision_is_exported_in_float32(k, file):
    def model_in(dtype):
        return seeded(chain(k, k.layers.Dense(4, "tanh", dtype=dtype), k.layers.Dense(2)))

    export = exported(saved(model_in("mixed_float16"), file))
    assert_agree(run(export, X), answers(model_in("float32"), X))


def test_a_link_to_an_output_that_an_operation_lacks():
    path = saved(model_of(tf_keras, lambda layers, x: tf.abs(x[:, :2]), X), "model.h5")

    def read_the_second(document):
        document["config"]["layers"][-1]["inbound_nodes"][0][2] = 1

    edit_attribute(path, "model_config", read_the_second)
    (error,) = (each for each in repair(path).findings if each.blocks)
    assert "reads output 1 of tf.__operators__.getitem" in error.message
