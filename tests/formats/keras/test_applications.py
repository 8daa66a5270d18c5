"""Every network of `keras.applications`, with seeded weights, must be verified."""

import inspect

import keras
import numpy as np
import pytest

from tests.formats.keras.harness import saved
from tests.support import repair

pytestmark = pytest.mark.slow

NETWORKS = [name for name, each in vars(keras.applications).items() if inspect.isfunction(each)]
# The least sides that these take. All others get 32.
SIDES = {"InceptionResNetV2": 75, "InceptionV3": 75, "Xception": 71}


def seeded(name):
    """Return a network whose output depends on its input, as it does after training.

    With the initial weights, the signal dies out on the way, and nothing could be compared.
    """
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    shape, random = (SIDES.get(name, 32),) * 2 + (3,), np.random.default_rng(0)
    model = getattr(keras.applications, name)(
        weights=None, input_shape=shape, classes=10, classifier_activation=None
    )
    for weight in model.trainable_weights:
        if weight.ndim == 1:
            centre = 1 if weight.name == "gamma" else 0
            weight.assign(random.normal(centre, 0.1, weight.shape))
    norms = [x for x in model.layers if isinstance(x, keras.layers.BatchNormalization)]
    for layer in norms:
        layer.momentum = 0.0
    if norms:
        takes_bytes = any(isinstance(x, keras.layers.Rescaling) for x in model.layers)
        model(random.uniform(0, 255 if takes_bytes else 1, (4, *shape)), training=True)
    for layer in norms:
        # A channel that happened to be constant would blow up rounding errors.
        variance = layer.moving_variance.numpy()
        layer.moving_variance.assign(variance + variance.mean())
    return model


def test_the_networks_are_found():
    assert len(NETWORKS) >= 38


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_is_verified(name, tmp_path, in_one_process):
    report = repair(saved(seeded(name)), validate=True, strict=True)
    for file in tmp_path.rglob("model.*"):  # Together, they would take 15 GB.
        file.unlink()
    assert report.verdict == "verified", report.findings
