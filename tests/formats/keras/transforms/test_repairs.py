"""Each repair, on files that the old releases wrote, against those releases' own answers."""

import pytest

from modelfix.formats import FORMATS
from tests.formats.keras.releases.cases import all_cases
from tests.formats.keras.releases.recorded import recorded
from tests.formats.keras.transforms.support import (
    assert_export_agrees,
    assert_repaired,
    file_of,
    trainable_count,
)
from tests.support import repair, rules

# The default tests take these, and `-m slow` takes the other cases.
SHOWN_BY = {
    "keras1-layers": "keras1-tensorflow/cubic_kernel_th",
    "old-file-format": "keras2-tensorflow/nested_twice",
    "obsolete-keys": "tf-keras1/channels_first",
    "theano-kernels": "keras2-theano/convolution_channels_first",
    "old-padding": "keras1-theano/poolings_1d",
    "cudnn-layers": "keras2-tensorflow/cudnn",
    "gru-reset-after": "keras1-theano/masked_backwards",
    "hard-sigmoid": "keras2-tensorflow/separable",
    "old-dot": "keras2-tensorflow/routing_of_capsules",
    "channels-first": "keras2-tensorflow/other_convolutions_channels_first",
    "preprocessing-layers": "tf-keras2/buckets",
    "old-resize": "keras2-tensorflow/bilinear",
    "lost-masks": "tf-keras1/masks_added",
    "time-major": "tf-keras1/time_major",
    "masked-steps": "keras2-tensorflow/masked_bidirectional",
    "masked-rows": "tf-keras2/masked_heads",
    "multi-gpu-model": "keras2-tensorflow/multi_gpu",
    "merge-layer": "keras1-theano/merges",
    "removed-layers": "keras1-tensorflow/removed",
    "operation-layers": "tf-keras1/operations",
    "slash-in-name": "keras2-tensorflow/slashes",
    "optimizer-state": "keras1-tensorflow/compiled",
    "not-in-keras3": "keras2-tensorflow/lstm_with_hard_activation",
}
NOT_IN_KERAS3 = {"lstm_with_hard_activation", "normalization_over_two_axes"}
# An LSTM of cuDNN has each bias twice. Keras 2.2.4 did not record that a whole model was frozen.
MORE_WEIGHTS = {
    "keras2-tensorflow/cudnn": -2 * 4 * 3,
    "keras2-tensorflow/nested_and_frozen": 36,
    "keras2-theano/nested_and_frozen": 36,
    "keras2-tensorflow/frozen_within_a_nested_model": 40,
}
CASES = [
    pytest.param(name, marks=() if name in SHOWN_BY.values() else pytest.mark.slow)
    for name in all_cases()
]


def test_every_repair_has_a_case():
    steps = (step for each in FORMATS for step in each.steps())
    own = {step.rule.name for step in steps if ".keras." in step.apply.__module__}
    assert own - {"untie"} == SHOWN_BY.keys()


@pytest.mark.parametrize("name", CASES)
def test_the_repair_gives_the_releases_numbers_and_trains(name):
    written, kind = recorded(name), all_cases()[name].name
    if kind in NOT_IN_KERAS3:
        report = repair(written.path, **written.options)
        assert "not-in-keras3" in rules(report)
        assert not file_of(report, ".keras")
        assert_export_agrees(report, written)
    else:
        report, model = assert_repaired(written)
        assert trainable_count(model) == written.trainable + MORE_WEIGHTS.get(name, 0)
    assert {rule for rule, case in SHOWN_BY.items() if case == name} <= {*rules(report)}
