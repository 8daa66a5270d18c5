"""Lambdas are decoded, never run: against the Keras that saved them, and from other Pythons."""

import json
import math
import os
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import ops
from tf_keras import backend as K

from tests.formats.keras.harness import (
    BOTH,
    answers,
    check,
    exported,
    floats,
    model_of,
    run,
    saved,
)
from tests.formats.keras.importer import functions
from tests.support import assert_agree, refusal, repair

SLOW = pytest.mark.slow
MARSHALLED = json.loads(Path(functions.__file__).with_suffix(".json").read_text())
SCALE = 3.0


def lambdas(k, codes, *arrays, **how):
    def build(layers, *inputs):
        return [layers.Lambda(code)(inputs[0] if len(inputs) == 1 else [*inputs]) for code in codes]

    return check(k, build, *arrays, **how)


def with_lambda(code, **keywords):
    model = model_of(tf_keras, lambda layers, x: layers.Lambda(code, name="own", **keywords)(x), X)
    return saved(model, "model.h5")


X = floats(2, 3, 4)


def test_arithmetic_and_slices():
    column, bounds = 2, [1, 3]
    codes = [
        lambda x: x / 127.5 - 1,
        lambda x: -(x**2) % 3 + 1 / (2 - x) // 0.3,
        lambda x: x * np.array([1.0, 2, 3, 4]) * math.pi / np.sqrt(8),
        lambda x: x[:, -1, ::2],
        lambda x: x[..., column, None],
        lambda x: x[:, bounds[0] : bounds[1]],
        lambda x, power=3: x**power,
        lambda x: [x[:, :1], x],
    ]
    lambdas(tf_keras, codes, X, free=[1], also=[[floats(1, 5, 4)]])


def test_the_functions_of_the_backend():
    codes = [
        lambda t: K.abs(t[0] - t[1]),
        lambda t: K.sqrt(K.maximum(K.sum(K.square(t[0] - t[1]), 1, keepdims=True), K.epsilon())),
        lambda t: K.sqrt(t[0]) + K.hard_sigmoid(t[1] * 3) + K.relu(t[0], max_value=1.0),
        lambda t: K.l2_normalize(t[0], axis=-1) * K.cast(K.greater(t[1], 0), K.floatx()),
        lambda t: K.batch_dot(t[0], t[1], axes=2),
        lambda t: K.batch_dot(t[0], K.permute_dimensions(t[1], (0, 2, 1))),
        lambda t: K.repeat_elements(K.concatenate(t, axis=1), 2, 2),
        lambda t: K.repeat(K.mean(t[0], axis=1), K.shape(t[1])[1]),
        lambda t: K.reshape(t[0], (-1, K.shape(t[0])[1], 2, K.int_shape(t[0])[2] // 2)),
        lambda t: K.one_hot(K.argmax(t[0]), 4) + K.arange(4, dtype="float32"),
        lambda t: K.cumsum(K.reverse(K.temporal_padding(K.clip(t[0], -1, 1), (2, 0)), 1), 1),
        lambda t: K.in_train_phase(t[0] + K.random_normal(K.shape(t[0])), t[1]),
        lambda t: K.pool2d(K.stack(t, -1), (2, 2), data_format="channels_last", pool_mode="avg"),
        lambda t: K.spatial_2d_padding(K.expand_dims(t[0]), ((1, 0), (0, 2)), "channels_first"),
        lambda t: tf_keras.activations.softmax(t[0], axis=1),
    ]
    longer = [floats(1, 5, 4, seed=seed) for seed in range(2)]
    lambdas(tf_keras, codes, X, floats(2, 3, 4, seed=1), free=[1], also=[longer])


def test_the_functions_of_tensorflow():
    def shuffled(x):
        height, width, channels = x.shape.as_list()[1:]
        x = tf.reshape(x, [-1, height, width, 2, channels // 2])
        return tf.reshape(tf.transpose(x, [0, 1, 2, 4, 3]), [-1, height, width, channels])

    def importing(x):
        import tensorflow as own

        return own.nn.space_to_depth(x, block_size=2)

    codes = [
        shuffled,
        importing,
        lambda x: tf.image.resize(x, (3, 7)),
        lambda x: tf.compat.v1.image.resize_bilinear(x, (3, 7), align_corners=True),
        lambda x: tf.compat.v1.image.resize_images(x, (3, 7)),
        lambda x: tf.image.resize(x, (5, 5), method=tf.image.ResizeMethod.NEAREST_NEIGHBOR),
        lambda x: tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], "SYMMETRIC"),
        lambda x: tf.split(x, 2, axis=3),
        lambda x: tf.einsum("abcd,aecd->abe", x, x),
        lambda x: tf.round(x) == 1,
        lambda x: tf.unstack(x, axis=-1)[1] * tf.ones([4]),
        lambda x: x + tf.zeros([tf.shape(x)[0], 1, 1, 1]),
        lambda x: tf.cast(tf.range(tf.shape(x)[0]), tf.float32) + tf.reduce_max(x, [1, 2, 3]),
    ]
    lambdas(tf_keras, codes, floats(2, 2, 4, 4), also=[[floats(3, 2, 4, 4)]])


@SLOW
def test_the_functions_of_tensorflow_that_are_traced():
    codes = [
        lambda x: tf.nn.lrn(x, alpha=1e-2, beta=0.75) * 2,
        lambda x: tf.nn.local_response_normalization(x, 1),
        lambda x: tf.sort(x, 1) + tf.cast(tf.argsort(x, 2), tf.float32),
        lambda x: tf.clip_by_norm(x, 1.0, axes=[1]),
        lambda x: tf.gather_nd(x, [[0, 1], [1, 0]]),
        lambda x: tf.reverse_sequence(x, [2, 3], 1, 0),
        lambda x: tf.sequence_mask(tf.argmax(x, 1), 3),
        lambda x: tf.image.adjust_contrast(tf.image.central_crop(x, 0.5), 2.0),
        lambda x: tf.image.flip_up_down(tf.image.rot90(tf.image.flip_left_right(x))),
        lambda x: tf.image.rgb_to_yuv(tf.image.per_image_standardization(x)),
        lambda x: tf.image.rgb_to_hsv(tf.sigmoid(x)),
        lambda x: tf.linalg.diag_part(tf.linalg.band_part(x, 1, 0)),
        lambda x: tf.math.cumprod(tf.math.atan2(x, x + 1), 1),
        lambda x: tf.nn.avg_pool(tf.nn.max_pool(x, 2, 1, "VALID"), 2, 2, "SAME"),
    ]
    lambdas(tf_keras, codes, floats(2, 4, 3, 3))


@pytest.mark.parametrize("file", ["model.keras", pytest.param("model.h5", marks=SLOW)])
def test_the_lambdas_of_keras_3(file):
    codes = [
        lambda x: x * 2 + 1,
        lambda x: ops.sum(ops.square(x), axis=-1, keepdims=True),
        lambda x: keras.ops.reshape(x, (ops.shape(x)[0], 4, 3)),
        lambda x: ops.image.resize(x[..., None], (4, 4)),
        lambda x: tf.reduce_mean(x, 1),
    ]
    lambdas(keras, codes, X, file=file)


@SLOW
@BOTH
@pytest.mark.parametrize("file", ["model.keras", "model.h5"])
def test_the_reference_verifies_a_lambda_in_each_kind_of_file(k, file, in_one_process):
    lambdas(k, [lambda x: x[:, 1:] * 2 + 1], X, file=file, validate=True, strict=True)


@pytest.mark.parametrize("python", MARSHALLED)
def test_the_bytecode_of_each_python(python):
    def build(layers, x):
        return [
            layers.Lambda(function, name=function.__name__ + str(number), arguments=arguments)(x)
            for number, (function, arguments) in enumerate(functions.CALLS)
        ]

    model = model_of(tf_keras, build, X)
    with h5py.File(saved(model, "model.h5"), "r+") as file:
        config = json.loads(file.attrs["model_config"])
        for layer in config["config"]["layers"][1:]:
            layer["config"]["function"][0] = MARSHALLED[python][layer["name"][:-1]]
        file.attrs["model_config"] = json.dumps(config)
    assert_agree(run(exported("model.h5"), X), answers(model, X))


def test_a_lambda_is_never_run():
    path = with_lambda(lambda x: (os.makedirs("ran", exist_ok=True), x)[1])  # noqa: PTH103
    Path("ran").rmdir()
    assert "It calls os.makedirs" in refusal(path, "unknown-code", validate=True)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (lambda x: x * SCALE, "uses SCALE, which the file does not define"),
        (lambda x: x if SCALE else -x, "uses SCALE, which the file does not define"),
        (lambda x: x if SCALE is None else -x, "uses SCALE, which the file does not define"),
        (lambda x: x if x.shape[1] > 2 else -x, "tests a tensor"),
        (lambda x: x + K.random_normal(K.shape(x)), "draws random numbers"),
        (lambda x: K.in_train_phase(K.dropout(x, 0.5), x, True), "draws random numbers"),
        (lambda x: K.stack([x[:, i] for i in range(2)]), "has a comprehension"),
        (lambda x: K.pool2d(x[..., None], (2, 2)), "leaves data_format to the settings"),
        (lambda x: tf.nn.top_k(x, 2)[0], "calls tensorflow.nn.top_k"),
    ],
)
def test_what_cannot_be_translated_is_shown(code, cause):
    message = refusal(with_lambda(code), "unknown-code")
    assert cause in message
    assert "define there: the function own" in message


def test_a_lambda_off_the_path_is_only_a_warning():
    def build(layers, x):
        y = layers.Dense(2, name="mean")(x)
        return layers.Lambda(lambda y: y + K.random_normal(K.shape(y)))(y)

    report = repair(saved(model_of(tf_keras, build, X), "model.h5"), outputs=["mean"])
    assert not report.exit_code
    assert [each.name for each in report.export.outputs] == ["mean"]
