"""What the report says of an assumption, and what settles one."""

import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import modelfix
from modelfix.cli import app
from tests.support import mlp, normal, repair, rules, run_mxnet, save

X = normal(3, 4)
EXPORT = "model-fixed/model.onnx"


@pytest.fixture
def two_epochs():
    path = save(mlp(), data=(2, 4))
    Path("model-0000.params").rename("model-0001.params")
    save(mlp(), weights={"arg:fc2_bias": normal(3, seed=9)}, data=(2, 4))
    return path


def test_the_report_names_the_assumption_its_flag_and_the_condition(two_epochs):
    result = CliRunner().invoke(app, ["repair", str(two_epochs), "--report", "report.json"])
    said = " ".join(result.output.split())
    assert result.exit_code == 0
    assert "warning MF411" in said
    assert "pass --params model-0001.params" in said
    last_line = said[said.index("ran: agrees with MXNet") :]
    assert "on the condition that model-0001.params holds the weights" in last_line
    (model,) = json.loads(Path("report.json").read_text())["models"]
    assert [each["flags"] for each in model["assumptions"]] == [["--params", "model-0001.params"]]


def test_strict_does_not_accept_an_assumption_and_no_flag_hides_it(two_epochs):
    assert repair(two_epochs, validate=True, strict=True).exit_code == 1
    with pytest.raises(modelfix.UsageError, match="cannot be ignored"):
        repair(two_epochs, ignore=["assumption"])


def test_a_setting_settles_it(two_epochs):
    Path("modelfix.toml").write_text(
        f'[[models]]\npath = "{two_epochs}"\nparams = "model-0000.params"\n'
    )
    assert "verified:" in CliRunner().invoke(app, ["repair", str(two_epochs)]).output


@pytest.mark.parametrize(("epoch", "verdict"), [("0001", "verified"), ("0000", "failed")])
def test_the_users_own_answers_settle_it_either_way(two_epochs, epoch, verdict):
    (want,) = run_mxnet(two_epochs, f"model-{epoch}.params", data=X)
    np.savez("answers.npz", data=X, fc2=want)
    report = repair(two_epochs, validate=True, data="answers.npz")
    assert report.verdict == verdict
    assert ("assumption" in rules(report)) == (verdict == "failed")


def test_inputs_without_answers_settle_nothing(two_epochs):
    np.savez("inputs.npz", data=X)
    assert repair(two_epochs, validate=True, data="inputs.npz").verdict == "ran"


def test_answers_that_were_saved_under_an_assumption_do_not_confirm_it(two_epochs):
    assumed = repair(two_epochs, validate=True, save_data="saved.npz").assumptions
    again = repair(two_epochs, validate=True, data="saved.npz")
    (later,) = modelfix.validate(EXPORT, data="saved.npz").models
    assert (
        (again.verdict, again.assumptions) == (later.verdict, later.assumptions) == ("ran", assumed)
    )


def test_answers_that_were_saved_with_the_flag_settle_it(two_epochs):
    repair(two_epochs, validate=True, params="model-0001.params", save_data="saved.npz")
    assert repair(two_epochs, validate=True, data="saved.npz").verdict == "verified"


def test_validate_says_what_it_assumed_of_the_source(two_epochs):
    repair(two_epochs)
    (report,) = modelfix.validate(EXPORT, against=two_epochs).models
    assert (report.verdict, rules(report)) == ("ran", ["assumption"])
