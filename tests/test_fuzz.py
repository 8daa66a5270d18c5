"""The first cases of each fuzzing target. `python -m fuzz` runs any number."""

from contextlib import closing

import pytest

from fuzz.cases import Runner, case
from fuzz.targets import NAMES

CASES = 25


@pytest.fixture(scope="module")
def runner():
    with closing(Runner()) as runner:
        yield runner


@pytest.mark.parametrize("target", NAMES)
def test_each_case_is_foreseen(runner, target):
    assert not "\n\n".join(map(str, runner.failures(target, range(CASES))))


def test_a_case_follows_from_its_seed():
    cases = [case("params", seed) for seed in range(CASES)]
    assert cases == [case("params", seed) for seed in range(CASES)]
    assert len({*cases}) > CASES * 0.8


def test_a_case_that_raises_is_reported_with_its_command(runner):
    (failure,) = runner.failures("missing", [7])
    assert "missing --runs 1 --seed 7" in str(failure) and "ModuleNotFoundError" in str(failure)
