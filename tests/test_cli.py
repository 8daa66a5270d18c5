import json
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from typer.testing import CliRunner

from modelfix.cli import app
from modelfix.core.keywords import all_declarations
from modelfix.core.options import Options
from modelfix.reports import progress
from modelfix.running.batch import Batch
from tests.real_mxnet import mx
from tests.support import SAMPLES, names, save

MODEL = str(SAMPLES / "model.json")


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_repair_says_what_it_found_changed_wrote_and_proved():
    done = subprocess.run(
        [sys.executable, "-m", "modelfix", "repair", MODEL], capture_output=True, text=True
    )
    assert done.returncode == 0
    for part in (
        "fixed MF102 shared-block: net_tower",
        "(N, 3, H, W)",
        "model.onnx",
        "largest error",
    ):
        assert part in done.stdout
    assert done.stdout.splitlines()[-1].startswith("verified: agrees with MXNet 1.9.1")


def test_the_json_report_has_its_promised_keys():
    report = json.loads(run("repair", MODEL, "--format", "json").stdout)
    (model,) = report["models"]
    assert (report["schema"], model["format"], model["verdict"]) == (1, "mxnet", "verified")
    assert all(Path(name).is_file() for name in model["files"])
    assert set(model["findings"][0]) == {
        "code",
        "rule",
        "severity",
        "fixed",
        "message",
        "nodes",
        "line",
    }
    assert {"provider", "reference", "reference_edits", "first_divergence"} <= set(
        model["validation"]
    )
    assert {"name", "max_abs_error", "passed"} <= set(model["validation"]["outputs"][0])


def test_flags_reach_the_repair():
    flags = "--no-validate -o out --prefix p --rename net_=n_ --untie --opset 13 --format json"
    flags += " --input data0=2,3,9,9 --set data1=0 --output net_distance"
    (model,) = json.loads(run("repair", MODEL, *flags.split()).stdout)["models"]
    assert "p_n_tower_conv0_weight_call2" in names("out/model.json")
    assert model["export"]["inputs"] == [
        {"name": "data0", "shape": [2, 3, 9, 9], "dtype": "float32"}
    ]
    assert (model["verdict"], model["export"]["opset"]) == ("skipped", 13)


def test_check_fails_on_what_repair_mends_and_writes_nothing():
    result = run("check", MODEL)
    assert (result.exit_code, list(Path().iterdir())) == (1, [])
    assert "fixable MF102" in result.stdout
    run("repair", MODEL, "--no-validate")
    assert run("check", "model-fixed/model.json").exit_code == 0


@pytest.mark.parametrize(
    ("flags", "exit_code"),
    [
        ("--ignore shared-block,MF101", 0),
        ("--select twin-variables", 0),
        ("--select MF101", 1),
        ("--ignore mismatch", 2),
        ("--ignore nope", 2),
    ],
)
def test_only_optional_rules_can_be_switched_off(flags, exit_code):
    assert run("check", MODEL, *flags.split()).exit_code == exit_code


@pytest.mark.parametrize(
    "flags",
    [
        "--input data0=1x3",
        "--input data0=1,3:half",
        "--opset 9",
        "--rename net",
        "--set a=b",
        "--set a=[[1],2]",
        "--rtol nan",
        "--output a --output a",
    ],
)
def test_a_wrong_call_names_its_flag(flags):
    result = run("repair", MODEL, *flags.split())
    assert (result.exit_code, list(Path().iterdir())) == (2, [])
    assert flags.split()[0] in result.stderr


def test_strict_needs_a_proof():
    assert run("repair", MODEL, "--strict", "--no-validate").exit_code == 1


def test_a_report_file_never_replaces_the_model():
    path = save(mx.sym.relu(mx.sym.var("x")))
    assert (
        "no error found" in run("check", path, "--format", "json", "--report", "out/r.json").stdout
    )
    assert json.loads(Path("out/r.json").read_text())["models"][0]["findings"] == []
    assert run("check", path, "--report", path).exit_code == 2
    assert names(path)[0] == "x"


def test_inspect():
    text = run("inspect", MODEL).stdout
    for part in (
        "data0  float32 (N, 3, H, W)",
        "distance",
        "2  Convolution",
        "net_tower_dense0_bias",
    ):
        assert part in text
    assert json.loads(run("inspect", MODEL, "--format", "json").stdout)["operators"]["norm"] == 1
    assert run("inspect", "nothing.json").exit_code == 2


def test_explain_and_version():
    assert "MF402 mismatch" in run("explain").stdout
    assert run("explain", "mf103").stdout == run("explain", "twin-variables").stdout
    assert "gradient" in run("explain", "MF103").stdout
    assert run("explain", "MF999").exit_code == 2
    assert run("--version").stdout.startswith("modelfix 0.")


def test_names_stay_text_in_the_terminal():
    path = save(mx.sym.relu(mx.sym.var("[bold]x[/bold]\x9b2J")))
    assert "[bold]x[/bold]\\x9b2J" in run("repair", path, "--no-validate").stdout


def test_check_imports_no_framework():
    program = (
        "import sys, modelfix; modelfix.check(sys.argv[1]);"
        "sys.exit(', '.join({'onnx', 'onnxruntime', 'mxnet'} & set(sys.modules)) or 0)"
    )
    assert subprocess.run([sys.executable, "-c", program, MODEL]).returncode == 0


def test_long_work_shows_progress_on_stderr(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    assert "model.json: validating" in run("repair", MODEL).stderr


def test_every_declared_option_has_a_field():
    known = {field.name for field in (*fields(Options), *fields(Batch))}
    declared = {each.flag.field or keyword for keyword, each in all_declarations().items()}
    assert declared - known == {"select", "ignore", "config"}  # The API resolves these itself.


@pytest.mark.parametrize("words", [["explain", "MF102"], ["explain"], ["--help"], ["check", "-h"]])
def test_the_words_do_not_depend_on_docstrings(words):
    plain, stripped = (
        subprocess.check_output([sys.executable, *switch, "-m", "modelfix", *words], text=True)
        for switch in ([], ["-OO"])
    )
    assert stripped == plain


@pytest.mark.parametrize("command", ["repair", "check", "inspect"])
def test_debug_shows_the_traceback_of_an_internal_error(command, monkeypatch):
    monkeypatch.setattr("modelfix.pipeline.Run.analyse", lambda run: 1 / 0)
    quiet, debugged = run(command, MODEL), run(command, MODEL, "--debug")
    assert "--debug" in quiet.output and "Traceback" not in quiet.output
    assert "Traceback" in debugged.output
