"""What an old release did in more than one way is verified only for a release that is stated."""

import h5py
import numpy as np
import pytest
import tf_keras

from tests.formats.keras.harness import answers, model_of, padded, saved
from tests.support import assert_agree, repair, run_onnx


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


@pytest.mark.parametrize(("release", "zeroes"), [("2.1", False), ("2.2", True)])
def test_zero_output_for_mask_where_cudnn_could_run(release, zeroes, in_one_process):
    def model(zeroes):
        rnn = tf_keras.layers.GRU(2, return_sequences=True, zero_output_for_mask=zeroes)
        return model_of(tf_keras, lambda layers, x: rnn(layers.Masking()(x)), padded())

    path = as_release(saved(model(True), "model.h5"), "2.3.0-tf")
    report = repair(path, validate=True, keras_backend=f"tensorflow-{release}")
    assert report.verdict == "verified", report.findings
    assert_agree(run_onnx(report, x0=padded()), answers(model(zeroes), padded()))
