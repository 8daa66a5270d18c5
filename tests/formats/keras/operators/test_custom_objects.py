"""`--custom-objects`: the user's own code, which Keras traces for TensorFlow's lowerings."""

import runpy
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tf_keras

import modelfix
from tests.formats.keras.harness import BOTH, check, floats, model_of, padded, saved
from tests.support import refusal, repair

pytestmark = pytest.mark.usefixtures("in_one_process")

SLOW = pytest.mark.slow
X = floats(2, 3, 4)
SOURCE = """
import tensorflow as tf
import KERAS as keras

FACTOR = 3.0
Dense = keras.layers.Dense


class Pooling(keras.layers.Layer):
    def __init__(self, power=1.0, **keywords):
        super().__init__(**keywords)
        self.power, self.supports_masking = power, True

    def build(self, shape):
        self.offset = self.add_weight(name="offset", shape=shape[-1:], trainable=False)
        self.query = self.add_weight(name="query", shape=shape[-1:])

    def call(self, x, mask=None):
        shares = tf.exp(tf.reduce_sum(x * self.query, -1, keepdims=True) * self.power)
        if mask is not None:
            shares *= tf.cast(mask, x.dtype)[..., None]
        return tf.reduce_sum(x * shares, 1) / (tf.reduce_sum(shares, 1) + 1e-3) + self.offset

    def compute_mask(self, x, mask=None):
        return None

    def compute_output_shape(self, shape):
        return (shape[0], shape[2])

    def get_config(self):
        return {**super().get_config(), "power": self.power}


class Block(keras.layers.Layer):
    def __init__(self, **keywords):
        super().__init__(**keywords)
        self.attention = keras.layers.MultiHeadAttention(2, 2)
        self.feed = keras.Sequential([keras.layers.Dense(4, "relu"), keras.layers.Dense(4)])
        self.norm, self.dropout = keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)

    def call(self, x, training=None):
        return self.feed(self.norm(x + self.dropout(self.attention(x, x), training=training)))


class Positions(keras.layers.Layer):
    def __init__(self, **keywords):
        super().__init__(**keywords)
        self.words = keras.layers.Embedding(5, 4, mask_zero=True)
        self.places = keras.layers.Embedding(9, 4)

    def call(self, ids):
        return self.words(ids) + self.places(tf.range(tf.shape(ids)[1]))

    def compute_mask(self, ids, mask=None):
        return keras.layers.Lambda(lambda ids: ids > 0)(ids)


class Halves(keras.layers.Layer):
    def call(self, pair, sign=1.0):
        return [pair[0] + sign * pair[1], pair[0] * pair[1]]


class Cell(keras.layers.Layer):
    state_size = output_size = 2

    def build(self, shape):
        self.kernel = self.add_weight(name="kernel", shape=(shape[-1] + 2, 2))

    def call(self, x, states):
        y = tf.sin(tf.concat([x, states[0]], -1) @ self.kernel)
        return y, [y]


class ELU(keras.layers.Layer):
    def call(self, x):
        return x * 2


class Attention(Pooling):
    pass


class Sampling(keras.layers.Layer):
    def call(self, x):
        return x + tf.random.normal(tf.shape(x))


def snake(x):
    return x + tf.sin(x) ** 2


def scaled(x, shift=0.0):
    return tf.stack([x[:, step] * FACTOR for step in range(2)], 1) + shift
"""


def own(k):
    """Write the user's module for one Keras, and return what it defines."""
    Path("own.py").write_text(SOURCE.replace("KERAS", k.__name__))
    return type("own", (), runpy.run_path("own.py", run_name="own"))


def verified(k, build, *arrays, **how):
    """Compare the export with the live model, and have the reference verify it too."""
    check(k, build, *arrays, custom_objects="own.py", validate=True, strict=True, **how)


@BOTH
@pytest.mark.parametrize("file", [None, pytest.param("other", marks=SLOW)])
@SLOW
def test_layers_with_weights_sublayers_and_several_tensors(k, file):
    code = own(k)

    def build(layers, x):
        shared = code.Pooling(0.5)
        total, product = code.Halves()([code.Block()(x), x], sign=-1.0)
        return [shared(total), shared(product), layers.TimeDistributed(code.Pooling())(x[:, None])]

    other = {keras: "model.h5", tf_keras: "model.keras"}[k]
    verified(k, build, X, free=[1], also=[[floats(1, 5, 4)]], file=file and other)


def test_a_layer_an_activation_and_a_lambda():
    code = own(tf_keras)

    def build(layers, x):
        y = layers.Lambda(code.scaled, arguments={"shift": 0.5}, name="scaled")(x)
        return code.Pooling(0.5)(layers.Dense(2, code.snake)(y))

    check(tf_keras, build, X, custom_objects="own.py")


@SLOW
@BOTH
def test_activations_and_lambdas_are_verified(k):
    code = own(k)

    def build(layers, x):
        y = layers.Lambda(code.scaled, arguments={"shift": 0.5}, name="scaled")(x)
        return [layers.Dense(2, code.snake)(y), layers.GRU(2, activation=code.snake)(y)]

    verified(k, build, X)


@SLOW
@BOTH
def test_a_mask_reaches_a_custom_layer(k):
    code = own(k)

    def build(layers, x):
        x = layers.Dense(3)(layers.Masking()(x))
        return [code.Pooling()(x), code.Pooling()(layers.GRU(2, return_sequences=True)(x))]

    verified(k, build, padded())


@SLOW
@BOTH
def test_a_mask_leaves_a_custom_layer(k):
    code = own(k)

    def build(layers, ids):
        x = code.Positions()(ids)
        return [layers.GlobalAveragePooling1D()(x), layers.GRU(2)(x)]

    verified(k, build, np.array([[1, 2, 3, 4], [2, 1, 0, 0]], "int32"))


@SLOW
def test_keras_2_handed_a_custom_layers_mask_on():
    code = own(tf_keras)

    def build(layers, ids):
        x, state = layers.GRU(2, return_sequences=True, return_state=True)(code.Positions()(ids))
        y = layers.Bidirectional(layers.LSTM(2, return_sequences=True))(x)
        y = layers.TimeDistributed(layers.Dense(3))(y)
        return [layers.GRU(2)(y, initial_state=state), layers.GlobalAveragePooling1D()(y)]

    ids = np.array([[1, 2, 3, 4], [2, 1, 0, 0]], "int32")
    verified(tf_keras, build, ids)


@SLOW
@BOTH
def test_a_custom_cell(k):
    code = own(k)

    def build(layers, x):
        with k.utils.custom_object_scope({"Cell": code.Cell}):
            return layers.Bidirectional(layers.RNN(code.Cell(), return_sequences=True))(x)

    verified(k, build, X, free=[1], also=[[floats(1, 5, 4)]])


@SLOW
@BOTH
def test_custom_layers_in_a_nested_model(k):
    code = own(k)

    def build(layers, x):
        return k.Sequential([layers.Dense(4), code.Block(), code.Pooling(), layers.Dense(4)])(x)

    verified(k, build, X)


def test_a_custom_layer_is_refused_with_what_it_holds():
    code = own(tf_keras)
    path = saved(model_of(tf_keras, lambda _, x: code.Pooling(0.5, name="pool")(x), X), "model.h5")
    message = refusal(path, "unknown-code")
    assert 'pool uses the custom Pooling, with the config {"power": 0.5}' in message
    assert "define there: the class Pooling" in message


def test_a_custom_layer_is_not_taken_for_its_built_in_namesake():
    code = own(keras)
    path = saved(model_of(keras, lambda _, x: code.ELU()(x), X))
    assert "the class ELU" in refusal(path, "unknown-code")


@pytest.mark.parametrize(
    ("kind", "version"), [("LayerNormalization", "2.2.4"), ("GroupNormalization", "2.6.0")]
)
def test_a_class_that_the_files_release_lacked_is_custom(kind, version):
    def build(layers, x):
        return (
            layers.GroupNormalization(2)(x) if "Group" in kind else layers.LayerNormalization()(x)
        )

    with h5py.File(saved(model_of(tf_keras, build, X), "model.h5"), "r+") as file:
        file.attrs["keras_version"] = version
    assert f"define there: the class {kind}" in refusal("model.h5", "unknown-code")


def test_a_class_without_the_built_in_ones_keys_is_custom():
    code = own(tf_keras)
    path = saved(model_of(tf_keras, lambda _, x: code.Attention()(x), X), "model.h5")
    assert "define there: the class Attention" in refusal(path, "unknown-code")


@SLOW
@BOTH
def test_the_users_class_comes_before_the_built_in_one(k):
    code = own(k)
    verified(k, lambda _, x: code.Attention()(code.ELU()(x)), X, file="model.h5")


@SLOW
@pytest.mark.parametrize(
    ("layer", "old", "new", "rule", "cause"),
    [
        ("Sampling", "", "", "unsupported-attribute", "draws random numbers"),
        ("Pooling", "Pooling", "Other", "unknown-code", "the class Pooling"),
        (
            "Pooling",
            'name="query", shape=shape[-1:]',
            'name="q", shape=(1,)',
            "unsupported-attribute",
            "its code makes weights of the shapes",
        ),
        ("Pooling", "FACTOR = 3.0", "import absent", "wrong-option", "No module named 'absent'"),
    ],
)
def test_code_that_does_not_fit_is_refused(layer, old, new, rule, cause):
    code = own(tf_keras)
    path = saved(model_of(tf_keras, lambda _, x: getattr(code, layer)()(x), X), "model.h5")
    Path("own.py").write_text(Path("own.py").read_text().replace(old, new))
    exit_code = 2 if rule == "wrong-option" else 1
    assert cause in refusal(path, rule, exit_code, custom_objects="own.py")


def test_a_module_that_is_not_there_is_refused():
    path = saved(model_of(tf_keras, lambda layers, x: layers.ReLU()(x), X), "model.h5")
    assert "no such file" in refusal(path, "wrong-option", 2, custom_objects="absent.py")


def test_a_change_of_the_module_is_not_resumed():
    path = saved(model_of(tf_keras, lambda layers, x: layers.ReLU()(x), X), "model.h5")

    def is_resumed(source):
        Path("own.py").write_text(source)
        return repair(path, custom_objects="own.py", resume=True).resumed

    assert [*map(is_resumed, ["A = 1", "A = 1", "A = 2"])] == [False, True, False]


@SLOW
def test_a_foreign_export_is_validated_against_a_model_with_custom_layers():
    code = own(tf_keras)
    check(tf_keras, lambda _, x: code.Pooling()(x), X, custom_objects="own.py")
    report = modelfix.validate(
        "model-fixed/model.onnx", against="model.h5", custom_objects="own.py"
    )
    assert report.models[0].verdict == "verified", report.models[0].findings
