"""Run each program in programs/ on two real workers, before and after its migration.

A program's results must be those in answers/, which Horovod gave, or else the "want" that it works
out without any collective.
"""

import json
import shutil
from pathlib import Path

import pytest

from modelfix.migration.api import migrate
from tests.two_workers import needs_two_workers, on_two_workers

PROGRAMS = Path(__file__).with_name("programs")
ANSWERS = Path(__file__).with_name("answers")
LIBRARIES = {
    "torch": ["byteps-torch"],
    "tf": ["byteps-tf1", "byteps-tf2"],
    "tf2": ["byteps-tf2"],
    "tf25": ["byteps-tf2.5"],
    "keras": ["byteps-keras"],
    "mxnet": ["byteps-mxnet"],
}
NAMES = sorted(path.stem for path in PROGRAMS.glob("*_*.py"))
RUNS = [(each, name) for name in NAMES for each in LIBRARIES[name.split("_")[0]]]
RUNS += [("horovod", path.stem) for path in sorted(ANSWERS.glob("*.json"))]


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, item in items for k, v in leaves(item, (*path, key)).items()}


@pytest.mark.slow
@needs_two_workers
@pytest.mark.parametrize(("library", "name"), RUNS)
def test_the_numbers_stay_the_same(library, name):
    for each in (name, "record"):
        shutil.copy(PROGRAMS / f"{each}.py", ".")
    if library != "horovod":
        assert migrate(".", write=True).exit_code == 0
    run = on_two_workers(library, f"{name}.py")
    assert run.returncode == 0, run.stdout
    got = [json.loads(Path(f"rank{rank}.json").read_text()) for rank in range(2)]
    if "want" in got[0]:
        got, want = ([each[key] for each in got] for key in ("got", "want"))
    else:
        want = json.loads((ANSWERS / f"{name}.json").read_text())
    assert leaves(got) == {
        path: pytest.approx(value, rel=1e-4, abs=1e-4) if isinstance(value, float) else value
        for path, value in leaves(want).items()
    }
