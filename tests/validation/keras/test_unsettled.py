"""What an old release did in more than one way is never verified."""

import h5py
import numpy as np
import pytest
import tf_keras

from tests.formats.keras.harness import model_of, saved
from tests.support import repair


@pytest.mark.parametrize(("release", "verdict"), [("1.15", "verified"), ("2.1", "ran")])
def test_the_mask_of_a_time_distributed_embedding(release, verdict, in_one_process):
    def build(layers, words):
        embedded = layers.TimeDistributed(layers.Embedding(5, 2, mask_zero=True))(words)
        return layers.TimeDistributed(layers.SimpleRNN(2))(embedded)

    path = saved(model_of(tf_keras, build, np.zeros((1, 2, 3), "int32")), "model.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["keras_version"] = file["model_weights"].attrs["keras_version"] = "2.2.4-tf"
    report = repair(path, validate=True, keras_backend=f"tensorflow-{release}")
    assert report.verdict == verdict, report.findings
