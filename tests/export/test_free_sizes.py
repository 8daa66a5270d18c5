"""The notes on the sizes that a dynamic axis may take."""

import keras
import pytest

from tests.formats.keras.harness import floats, model_of, saved
from tests.support import repair


def limits(build, *arrays, free):
    report = repair(saved(model_of(keras, build, *arrays, free=free)))
    return [note.partition("must be ")[2] for note in report.export.notes if "must be" in note]


@pytest.mark.parametrize("least", [7, 5000])
def test_a_least_size(least):
    def build(layers, x):
        return layers.Cropping1D((least - 1, 0))(layers.Conv1D(1, 1)(x))

    assert limits(build, floats(1, least, 1), free=[1]) == [f"at least {least}"]


def test_a_size_that_broadcasts_has_no_range():
    def build(layers, query, value):
        return layers.MultiHeadAttention(1, 2)(query, value)

    found = limits(build, floats(2, 3, 4), floats(2, 5, 4), free=[])
    assert found == ["1, or changed together with the other sizes"]
