"""Run one command on one model, in this process or in a worker."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeVar

from modelfix.core import faults
from modelfix.core.findings import Finding, Refusal
from modelfix.core.interface import Progress
from modelfix.core.options import Options
from modelfix.core.processes import ChildLost, ChildRaised, ChildTooLarge, Workers, debug_advice
from modelfix.core.results import ModelReport
from modelfix.formats import format_of, model_name
from modelfix.pipeline import Run
from modelfix.running.output_folder import OutputFolder, sweep

Command = Literal["check", "repair", "validate"]
Request = TypeVar("Request")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Job:
    """One command on one model.

    A repair that is `recorded` can be skipped by a later one that `resumes`.
    """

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
        """Whether the job has a stated budget, or loads a library that can abort."""
        has_budget = self.options.timeout is not None or self.options.max_memory is not None
        return has_budget or self.command == "validate" or format_of(self.path).needs_own_process

    def failed(self, *findings: Finding) -> ModelReport:
        """Return the report of a model that failed with these findings."""
        return Run(self.path, self.options, print, [*findings]).report([*findings])

    def abandoned(self, *findings: Finding) -> ModelReport:
        """Tidy up after a worker that was lost, and return the report of the failure.

        The files that the worker had staged are removed, and so is an earlier run's export.
        """
        source, out_dir = self.working_folder / self.path, self.working_folder / self.out_dir
        if self.command == "repair" and out_dir.resolve() != source.parent.resolve():
            with (
                suppress(OSError),
                OutputFolder(out_dir, model_name(source), waits=False) as folder,
            ):
                folder.publish(rejected=True)
        return self.failed(*findings)


def perform(job: Job, progress: Progress) -> ModelReport:
    """Do a job in this process, and return its report."""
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


def perform_apart(job: Job, progress: Progress, workers: Workers) -> ModelReport:
    """Do a job in a worker, and return its report. If the worker is lost, the model fails."""
    try:
        return call_worker(workers, _perform_in_folder, job, progress, job.options)
    except Refusal as refusal:
        return job.abandoned(*refusal.findings)
    except BaseException:
        if job.command == "repair":
            sweep(job.working_folder / job.out_dir)
        raise


def call_worker(
    workers: Workers,
    work: Callable[[Request, Progress], Result],
    request: Request,
    progress: Progress,
    options: Options,
) -> Result:
    """Return `work(request, progress)` from a worker. Raise `Refusal` if the worker fails."""
    try:
        return workers.call(work, request, progress, options.time_limit, options.memory_limit)
    except ChildTooLarge:
        raise faults.out_of_memory(options.memory_limit) from None
    except OSError as error:  # The worker's temporary folder could not be made.
        raise faults.cannot_write(error) from None
    except ChildLost as lost:
        if lost.is_late:
            raise faults.out_of_time(options.time_limit) from None
        raise Refusal(faults.CRASHED.unfixed(f"the work on this model stopped: {lost}")) from None
    except ChildRaised as error:
        message = f"{error}\n{debug_advice(error, options.debug)}"
        raise Refusal(faults.INTERNAL_ERROR.unfixed(message)) from None


def _perform_in_folder(job: Job, progress: Progress) -> ModelReport:
    os.chdir(job.working_folder)
    return perform(job, progress)
