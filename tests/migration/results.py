"""The programs in programs/, and what their two ranks must compute.

A program's results must be those in answers/, which Horovod gave, or else the "want" that it works
out without any collective.
"""

import json
import shutil
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")
ANSWERS = Path(__file__).with_name("answers")
NAMES = sorted(path.stem for path in PROGRAMS.glob("*_*.py"))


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
    assert leaves(got, (script.stem,)) == {
        path: pytest.approx(value, rel=1e-4, abs=1e-4) if isinstance(value, float) else value
        for path, value in leaves(want, (script.stem,)).items()
    }
