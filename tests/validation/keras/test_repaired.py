"""Validation loads the repaired file in Keras 3, since the export's proof does not cover it."""

from pathlib import Path

import pytest

from modelfix.formats.keras.importer import saving
from tests.formats.keras.releases.recorded import recorded
from tests.support import repair, rules

pytestmark = pytest.mark.usefixtures("in_one_process")


def written_files():
    return sorted(path.suffix for path in Path("out").glob("*.[ko]*"))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda weight: weight.derived(weight.shape, lambda x: x[::-1]), "differs in Keras 3"),
        (lambda weight: None, "does not run"),
    ],
    ids=["other numbers", "no arrays"],
)
def test_a_wrong_file_is_left_out_and_an_earlier_one_goes(damage, words, monkeypatch):
    path = recorded("keras2-tensorflow/slashes").path
    assert "wrong-repair" not in rules(repair(path, validate=True, out_dir="out"))
    assert written_files() == [".keras", ".onnx"]

    real = saving._paths

    def damaged(layer, folder):
        is_own = layer.class_name == "Dense"
        return [(at, damage(each) if each and is_own else each) for at, each in real(layer, folder)]

    monkeypatch.setattr(saving, "_paths", damaged)
    report = repair(path, validate=True, out_dir="out")
    assert (report.verdict, written_files()) == ("verified", [".onnx"])
    assert any(words in each.message for each in report.findings if each.rule == "wrong-repair")


def test_the_file_of_a_cut_model_is_said_not_to_be_compared():
    path = recorded("keras2-tensorflow/slashes").path
    report = repair(path, validate=True, out_dir="out", outputs=["a_b"])
    assert (report.verdict, written_files()) == ("verified", [".keras", ".onnx"])
    assert "repair-not-compared" in rules(report)
