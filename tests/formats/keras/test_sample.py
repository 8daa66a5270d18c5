"""The sample of docs/keras.md, through `repair` and `validate --against`."""

import onnx
import pytest

import modelfix
from tests.formats.keras.harness import exported
from tests.support import SAMPLES, repair, rules

pytestmark = pytest.mark.usefixtures("in_one_process")

SAMPLE = SAMPLES / "keras" / "model.h5"


def test_the_sample_needs_the_repairs_that_the_manual_names():
    assert {"hard-sigmoid", "operation-layers"} <= {*rules(repair(SAMPLE))}


@pytest.mark.slow
def test_the_sample_is_verified():
    assert repair(SAMPLE, validate=True).verdict == "verified"


@pytest.mark.slow
def test_an_export_with_todays_slope_is_caught():
    export = exported(SAMPLE)
    onnx.save(export, "right.onnx")
    for node in export.graph.node:
        for attribute in (each for each in node.attribute if each.name == "activation_alpha"):
            attribute.floats[:] = [slope * 5 / 6 for slope in attribute.floats]
    onnx.save(export, "wrong.onnx")
    right, wrong = (
        modelfix.validate(f"{name}.onnx", against=SAMPLE).models[0] for name in ("right", "wrong")
    )
    assert (right.verdict, wrong.verdict) == ("verified", "failed")
    assert "mismatch" in rules(wrong)
