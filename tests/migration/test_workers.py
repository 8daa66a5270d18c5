"""Run each program in programs/ on two real workers, before and after its migration."""

import pytest

from modelfix.migration.api import migrate
from tests.migration.results import ANSWERS, NAMES, assert_right_results, copy_program
from tests.two_workers import needs_two_workers, on_two_workers

LIBRARIES = {
    "torch": ["byteps-torch"],
    "tf": ["byteps-tf1", "byteps-tf2"],
    "tf2": ["byteps-tf2"],
    "tf25": ["byteps-tf2.5"],
    "keras": ["byteps-keras"],
    "mxnet": ["byteps-mxnet"],
}
RUNS = [(each, name) for name in NAMES for each in LIBRARIES[name.split("_")[0]]]
RUNS += [("horovod", path.stem) for path in sorted(ANSWERS.glob("*.json"))]


@pytest.mark.slow
@needs_two_workers
@pytest.mark.parametrize(("library", "name"), RUNS)
def test_the_numbers_stay_the_same(library, name, tmp_path):
    script = copy_program(name, tmp_path)
    if library != "horovod":
        assert migrate(tmp_path, write=True).exit_code == 0
    run = on_two_workers(library, script.name)
    assert run.returncode == 0, run.stdout
    assert_right_results(script)
