"""The programs in programs/, and what their two ranks must compute.

A program's results must be those in answers/, which Horovod gave, or else the "want" that it works
out without any collective.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.migration.byteps_python import byteps_python

PROGRAMS = Path(__file__).with_name("programs")
ANSWERS = Path(__file__).with_name("answers")
NAMES = sorted(path.stem for path in PROGRAMS.glob("*_*.py"))
RUNNER = Path(__file__).with_name("stand_in") / "run.py"
FRAMEWORKS = {"torch": "torch,torch._dynamo", "tf": "tensorflow,tf_keras", "mxnet": "mxnet"}
VARIABLES = {
    "TF_USE_LEGACY_KERAS": "1",  # Horovod does not run on Keras 3.
    "TF_NUM_INTEROP_THREADS": "32",  # Each sum holds a thread until the other rank's has come.
    "OMP_NUM_THREADS": "1",
}


def run_on_the_stand_in(framework, scripts):
    """Run each ported script on two processes. All must exit with 0."""
    run = subprocess.run(
        [sys.executable, RUNNER, FRAMEWORKS[framework], *scripts],
        env=os.environ | VARIABLES | {"PYTHONPATH": str(byteps_python())},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert run.returncode == 0, run.stderr


def copy_program(name, folder):
    """Copy a program into `folder`, and return its script."""
    folder.mkdir(exist_ok=True)
    for each in (name, "record"):
        shutil.copy(PROGRAMS / f"{each}.py", folder)
    return folder / f"{name}.py"


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, item in items for k, v in leaves(item, (*path, key)).items()}


def assert_right_results(script):
    got = [json.loads(script.with_name(f"rank{rank}.json").read_text()) for rank in range(2)]
    if "want" in got[0]:
        got, want = ([each[key] for each in got] for key in ("got", "want"))
    else:
        want = json.loads((ANSWERS / f"{script.stem}.json").read_text())
    assert_close({script.stem: got}, {script.stem: want})


def assert_close(got, want):
    assert leaves(got) == {
        path: pytest.approx(value, rel=1e-4, abs=1e-4) if isinstance(value, float) else value
        for path, value in leaves(want).items()
    }
