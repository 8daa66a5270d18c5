"""The layers that Keras 3 lacks, in the forms that the recorded releases do not have."""

import h5py
import numpy as np
import pytest
import tf_keras

from tests.formats.keras.harness import answers, floats, model_of, saved
from tests.formats.keras.releases.recorded import Written, recorded
from tests.formats.keras.transforms.support import assert_repaired, edit_attribute
from tests.support import repair

SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("order", "rank"),
    [
        ("channels_last", 2),
        ("channels_first", 1),
        pytest.param("channels_last", 1, marks=SLOW),
        pytest.param("channels_first", 2, marks=SLOW),
    ],
)
def test_locally_connected_with_each_implementation_and_padding(order, rank):
    def build(layers, x):
        kind = getattr(layers, f"LocallyConnected{rank}D")
        windows, strides = (4, 3)[:rank], (2, 1)[:rank]
        return [
            kind(2, windows, strides, padding, order, use_bias=bias, implementation=number)(x)
            for number in (2, 3)
            for padding, bias in (("same", number == 2), ("valid", number == 3))
        ]

    x = floats(2, *(7, 6, 5)[: rank + 1])
    model = model_of(tf_keras, build, x)
    assert_repaired(Written(saved(model, "model.h5"), (x,), answers(model, x), 0, {}))


def test_a_locally_connected_kernel_of_another_input_is_refused():
    def build(layers, x):
        return layers.LocallyConnected1D(2, 3, use_bias=False, implementation=3)(x)

    path = saved(model_of(tf_keras, build, floats(1, 6, 2)), "model.h5")
    longer = {"batch_input_shape": [None, 7, 2]}
    edit_attribute(
        path, "model_config", lambda d: d["config"]["layers"][0]["config"].update(longer)
    )
    (error,) = (each for each in repair(path).findings if each.blocks)
    assert "does not fit its input of (7, 2)" in error.message


@pytest.mark.parametrize(("version", "inner"), [("1.0.5", 0.1), ("1.0.7", 0)])
def test_the_first_releases_added_epsilon_to_the_batchs_deviation(version, inner):
    written = recorded("keras1-theano/normalization_by_batch")
    (x,) = written.inputs
    with h5py.File(written.path, "r+") as file:
        file.attrs["keras_version"] = version
        (group,) = (each for each in file["model_weights"].values() if len(each))
        gamma, beta = (group[name][()] for name in group.attrs["weight_names"][:2])
    want = gamma * (x - x.mean(0)) / (np.sqrt(x.var(0) + inner) + 0.1) + beta
    assert_repaired(written._replace(answers=[want]))
