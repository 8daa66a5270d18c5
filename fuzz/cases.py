"""Make a case from its seed, and try it in a process with caps on memory and time."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import chdir
from importlib import import_module
from pathlib import Path
from random import Random
from typing import NamedTuple
from unittest.mock import patch

from fuzz.edits import random_edits
from fuzz.mutations import mutated
from modelfix.core.interface import Progress
from modelfix.core.memory import GIB, capped
from modelfix.core.processes import ChildLost, Workers, traceback_of

MEMORY_BYTES = 2 * GIB
# The first case of a target may have to import TensorFlow.
SECONDS = 90


class Failure(NamedTuple):
    target: str
    seed: int
    report: str

    @property
    def cause(self) -> str:
        """The innermost line of modelfix's in the traceback. A crash or a hang has none."""
        return [self.report, *re.findall(r'modelfix/[^"]*", line \d+', self.report)][-1]

    def __str__(self) -> str:
        return f"python -m fuzz {self.target} --runs 1 --seed {self.seed}\n{self.report}"


class Runner:
    """Keeps one worker for all cases, and starts another after a crash or a hang."""

    def __init__(self) -> None:
        self._workers = Workers(calls_per_worker=float("inf"))

    def failures(self, target: str, seeds: Iterable[int]) -> Iterator[Failure]:
        """Yield the cases that raise, crash or hang."""
        path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
        for seed in seeds:
            try:
                with patch.dict(os.environ, PYTHONPATH=path.rstrip(os.pathsep)):
                    report = self._workers.call(_report, (target, seed), seconds=SECONDS)
            except ChildLost as lost:
                report = "it did not finish" if lost.is_late else str(lost)
            if report:
                yield Failure(target, seed, report)

    def close(self) -> None:
        self._workers.close()


def case(target: str, seed: int) -> bytes:
    """Return a case's data. It is the same on every run."""
    random = Random(f"{target} {seed}")
    if seeds := import_module(f"fuzz.targets.{target}").SEEDS:
        return mutated(random.choice(seeds), random)
    return random_edits(random)


def attempt(target: str, data: bytes) -> None:
    """Give data to a target, in an empty folder that is also the working folder."""
    with tempfile.TemporaryDirectory(prefix="modelfix-fuzz-") as folder, chdir(folder):
        import_module(f"fuzz.targets.{target}").attempt(data, Path(folder))


def _report(job: tuple[str, int], progress: Progress) -> str | None:
    try:
        with capped(MEMORY_BYTES):
            attempt(job[0], case(*job))
    except Exception as error:
        return traceback_of(error)
    return None
