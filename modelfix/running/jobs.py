"""One command on one model: what a worker is sent, and what it does with it."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from modelfix.core.findings import Finding, Refusal
from modelfix.core.interface import Progress
from modelfix.core.options import Options
from modelfix.core.results import ModelReport
from modelfix.formats import format_of, model_name
from modelfix.pipeline import Run
from modelfix.running.output_folder import OutputFolder, sweep

if TYPE_CHECKING:
    from modelfix.core.processes import Workers

Command = Literal["check", "repair", "validate"]


@dataclass(frozen=True)
class Job:
    """A repair that is `recorded` can be skipped by a later one that `resumes`."""

    command: Command
    path: Path
    options: Options
    out_dir: Path = Path()
    recorded: bool = False
    resumes: bool = False
    # A cluster's workers are started elsewhere.
    working_folder: Path = field(default_factory=Path.cwd)

    @property
    def needs_own_process(self) -> bool:
        is_timed = self.options.timeout is not None
        return is_timed or self.command == "validate" or format_of(self.path).needs_own_process

    def failed(self, *findings: Finding) -> ModelReport:
        return Run(self.path, self.options, print, [*findings]).report([*findings])

    def abandoned(self, *findings: Finding) -> ModelReport:
        """Its process is gone. What that had staged goes too, and so does an earlier export."""
        source, out_dir = self.working_folder / self.path, self.working_folder / self.out_dir
        if self.command == "repair" and out_dir.resolve() != source.parent.resolve():
            with (
                suppress(OSError),
                OutputFolder(out_dir, model_name(source), waits=False) as folder,
            ):
                folder.publish(rejected=True)
        return self.failed(*findings)


def perform(job: Job, progress: Progress) -> ModelReport:
    started = time.monotonic()
    run = Run(job.path, job.options, progress)
    if job.command == "validate":
        from modelfix.running.gate import Gate

        report = Gate(job.path, job.options, progress).validate()
    elif job.command == "check":
        report = run.check()
    elif job.recorded:
        from modelfix.running.resume import repair_once

        report = repair_once(run, job.out_dir, job.resumes)
    else:
        with OutputFolder(job.out_dir, model_name(job.path)) as folder:
            report = run.repair(folder)
    return replace(report, seconds=time.monotonic() - started)


def perform_apart(job: Job, progress: Progress, workers: "Workers") -> ModelReport:
    """The same in a worker process. If that is lost, the model fails and is tidied up after."""
    try:
        return workers.call(_perform_in_folder, job, progress, job.options.time_limit)
    except Refusal as refusal:
        return job.abandoned(*refusal.findings)
    except BaseException:
        if job.command == "repair":
            sweep(job.working_folder / job.out_dir)
        raise


def _perform_in_folder(job: Job, progress: Progress) -> ModelReport:
    os.chdir(job.working_folder)
    return perform(job, progress)
