"""`modelfix.toml`, and `[tool.modelfix]` in `pyproject.toml`."""

import json
import re
from pathlib import Path

import pytest

from modelfix.running.settings import read_settings
from tests.onnx_support import dense, gate
from tests.reports.support import run
from tests.support import SAMPLES

pytestmark = pytest.mark.usefixtures("in_one_process")

GATE = """
strict = true

[[models]]
path = "exports/*.onnx"
against = "source.onnx"

[[models]]
path = "exports/rough.onnx"
rtol = 0.1
"""


@pytest.fixture(autouse=True)
def project(in_empty_folder):
    Path(".git").mkdir()
    dense("source.onnx"), dense("exports/exact.onnx"), dense("exports/rough.onnx", scale=1.01)


def verdicts(*arguments):
    result = run("validate", *arguments, "--format", "json")
    return [model["verdict"] for model in json.loads(result.stdout)["models"]], result.exit_code


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_settings_list_the_models_and_their_flags(encoding):
    Path("modelfix.toml").write_text(GATE, encoding, newline="\r\n")
    assert verdicts() == (["verified", "verified"], 0)


def test_pyproject_is_found_from_a_folder_below_and_a_typed_flag_wins(monkeypatch):
    table = "[tool.modelfix]" + GATE.replace("[[models]]", "[[tool.modelfix.models]]")
    Path("pyproject.toml").write_text(table)
    monkeypatch.chdir("exports")
    assert verdicts("rough.onnx") == (["verified"], 0)
    assert verdicts("rough.onnx", "--rtol", "1e-4") == (["failed"], 1)
    assert verdicts("../source.onnx") == (["ran"], 1)


def test_settings_become_the_keywords_of_the_api():
    text = 'no-onnx = true\nrtol = 1\nset = {a = [1]}\nrename-key = {a = "b"}\nout-dir = "out"'
    Path("modelfix.toml").write_text(text)
    assert read_settings(Path("modelfix.toml")).keywords == {
        "onnx": False,
        "rtol": 1.0,
        "constants": {"a": [1]},
        "rename_keys": {"a": "b"},
        "out_dir": Path("out"),
    }


def test_rules():
    Path("other.toml").write_text('ignore = ["shared-block", "MF101"]')
    assert run("check", SAMPLES / "model.json").exit_code == 1
    assert run("check", SAMPLES / "model.json", "--config", "other.toml").exit_code == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rtoll = 0.1", "no setting rtoll in this place. Did you mean rtol?"),
        ('[[models]]\npath = "source.onnx"\nagaints = "x"', "Did you mean against?"),
        ('strict = "no"', "strict must be true or false"),
        ("seed = true", "seed must be a whole number, not True"),
        ('input = "data"', "input must be a list of strings"),
        ("rename = {a = 1}", "rename must be a table of strings"),
        ("data = 1", "data must be a path"),
        ('[[models]]\npath = "source.onnx"\njobs = 2', "no setting jobs in this place"),
        ("resume = true", "no setting resume"),
        ("rtol = -1", "rtol must be a finite number"),
        ('device = "tpu"', "device must be one of"),
        ('ignore = ["mismatch"]', "cannot be ignored"),
        ("rtol = ", "not valid TOML"),
        ("schema = 2", "upgrade"),
        ('[models]\npath = "source.onnx"', "headed [[models]]"),
        ("[[models]]\nrtol = 0.1", "needs a path"),
        ('[[models]]\npath = "exprots/*.onnx"', "matches no model"),
        ('[[models]]\npath = "gone.onnx"', "matches no model"),
        ("[tool.modelfx]\nstrict = true", "no setting tool"),
    ],
)
def test_a_wrong_setting_is_never_green(text, cause):
    Path("modelfix.toml").write_text(text)
    result = run("validate", "source.onnx")
    assert (result.exit_code, cause in result.stderr) == (2, True), result.output


def test_the_manuals_example_works():
    page = (SAMPLES.parent / "docs" / "ci.md").read_text("utf-8")
    Path("modelfix.toml").write_text(re.findall("```toml\n(.*?)```", page, re.DOTALL)[0])
    dense("models/detector.onnx"), dense("models/encoder.onnx"), dense("sources/encoder.onnx")
    gate("source.onnx", save_data="models/detector.npz")
    assert verdicts() == (["verified", "verified"], 0)
