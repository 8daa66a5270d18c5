"""What an old release did in more than one way is verified only for a release that is stated."""

import h5py
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests.formats.keras.harness import answers, model_of, padded, saved
from tests.support import assert_agree, repair, rules, run_onnx


def as_release(path, version):
    with h5py.File(path, "r+") as file:
        file.attrs["keras_version"] = file["model_weights"].attrs["keras_version"] = version
    return path


@pytest.mark.parametrize(("release", "verdict"), [("1.15", "verified"), ("2.1", "ran")])
def test_the_mask_of_a_time_distributed_embedding(release, verdict, in_one_process):
    def build(layers, words):
        embedded = layers.TimeDistributed(layers.Embedding(5, 2, mask_zero=True))(words)
        return layers.TimeDistributed(layers.SimpleRNN(2))(embedded)

    path = saved(model_of(tf_keras, build, np.zeros((1, 2, 3), "int32")), "model.h5")
    report = repair(
        as_release(path, "2.2.4-tf"), validate=True, keras_backend=f"tensorflow-{release}"
    )
    assert report.verdict == verdict, report.findings


@pytest.mark.parametrize(("flag", "verdict"), [(None, "ran"), ("tensorflow-2.3", "verified")])
def test_the_softmax_of_tensorflow_2_3_ignores_a_mask(flag, verdict, in_one_process):
    """Today's Keras builds this, since the mask's six steps broadcast with the six classes."""
    x = padded(features=6)
    model = model_of(tf_keras, lambda layers, x: layers.Softmax()(layers.Masking()(x)), x)
    report = repair(as_release(saved(model, "m.h5"), "2.4.0"), validate=True, keras_backend=flag)
    assert report.verdict == verdict, report.findings
    assert_agree(run_onnx(report, x0=x), [np.exp(x) / np.exp(x).sum(-1, keepdims=True)])


@pytest.mark.slow
@pytest.mark.parametrize(("release", "zeroes"), [("2.1", False), ("2.2", True)])
def test_zero_output_for_mask_where_cudnn_could_run(release, zeroes, in_one_process):
    def model(zeroes):
        rnn = tf_keras.layers.GRU(2, return_sequences=True, zero_output_for_mask=zeroes)
        return model_of(tf_keras, lambda layers, x: rnn(layers.Masking()(x)), padded())

    path = as_release(saved(model(True), "model.h5"), "2.3.0-tf")
    report = repair(path, validate=True, keras_backend=f"tensorflow-{release}")
    assert report.verdict == "verified", report.findings
    assert_agree(run_onnx(report, x0=padded()), answers(model(zeroes), padded()))


def test_a_masked_stack_of_keras_2_2_4_gave_its_first_cells_state(in_one_process):
    def build(layers, x):
        cells, x = [layers.SimpleRNNCell(2), layers.SimpleRNNCell(2)], layers.Masking()(x)
        return layers.RNN(cells, return_sequences=True, name="stack")(x)

    x = padded()
    model = model_of(tf_keras, build, x)
    first = tf_keras.layers.RNN(model.get_layer("stack").cell.cells[0], return_sequences=True)
    is_kept = x.any(-1)
    want = np.where(is_kept[..., None], answers(model, x)[0], first(x, mask=tf.constant(is_kept)))
    path = as_release(saved(model, "model.h5"), "2.2.4")
    report = repair(path, validate=True)
    assert (report.verdict, "not-in-keras3" in rules(report)) == ("ran", True)
    assert_agree(run_onnx(report, x0=x), [want])


def test_keras_2_1_listed_the_last_cells_states_first(in_one_process):
    def build(layers, x):
        return layers.RNN([layers.GRUCell(2), layers.GRUCell(3)], return_state=True)(x)

    model = model_of(tf_keras, build, padded())
    y, first, last = answers(model, padded())
    report = repair(as_release(saved(model, "model.h5"), "2.1.6"), validate=True)
    assert report.verdict == "ran", report.findings
    assert_agree(run_onnx(report, x0=padded()), [y, last, first])
