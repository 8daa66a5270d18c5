"""Run one command on one model, in this process or in a worker."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeVar

from modelfix.core import faults
from modelfix.core.findings import Finding, Refusal
from modelfix.core.interface import Progress
from modelfix.core.memory import can_cap, capped
from modelfix.core.options import Options
from modelfix.core.processes import ChildLost, ChildRaised, ChildTooLarge, Workers, debug_advice
from modelfix.core.results import ModelReport
from modelfix.core.scratch import one_job
from modelfix.formats import format_of, model_name
from modelfix.pipeline import Run
from modelfix.running.archives import Archives
from modelfix.running.output_folder import OutputFolder, sweep

Command = Literal["check", "repair", "validate"]
Request = TypeVar("Request")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Job:
    """One command on one model.

    A repair that is `recorded` can be skipped by a later one that `resumes`. A model in an archive
    has its `member_name`, and `unpacked` says where the search has left that archive's files.
    """

    command: Command
    path: Path
    options: Options
    out_dir: Path = Path()
    recorded: bool = False
    resumes: bool = False
    member_name: str | None = None
    unpacked: Mapping[Path, Path] = field(default_factory=dict)
    # A cluster's workers are started elsewhere.
    working_folder: Path = field(default_factory=Path.cwd)

    @property
    def needs_own_process(self) -> bool:
        """Whether the job has a budget that only a worker keeps, or a library that can abort."""
        has_budget = self.options.timeout is not None or self.options.max_memory is not None
        if has_budget or not can_cap() or self.command == "validate" or self.options.custom_objects:
            return True
        if self.member_name:  # Its format shows only where it is unpacked.
            return True
        return format_of(self.path).needs_own_process

    def failed(self, *findings: Finding) -> ModelReport:
        """Return the report of a model that failed with these findings."""
        return Run(self.path, self.options, print, [*findings]).report(
            [f for f in findings if f.blocks]
        )

    def abandoned(self, *findings: Finding) -> ModelReport:
        """Tidy up after a worker that was lost, and return the report of the failure.

        The files that the worker had staged are removed, and so is an earlier run's export.
        """
        source, out_dir = self.working_folder / self.path, self.working_folder / self.out_dir
        is_faulty = any(finding.code != faults.CANNOT_WRITE.code for finding in findings)
        if self.command == "repair" and is_faulty and out_dir.resolve() != source.parent.resolve():
            name = self.member_name or model_name(source)
            with suppress(OSError), OutputFolder(out_dir, name, waits=False) as folder:
                folder.withdraw()
        return self.failed(*findings)


def perform(job: Job, progress: Progress) -> ModelReport:
    """Do a job in this process, and return its report."""
    started = time.monotonic()
    with one_job(), Archives(progress, job.unpacked) as archives:
        try:
            run = Run(archives.local(job.path), archives.local_options(job.options), progress)
        except Refusal as refusal:
            return job.abandoned(*refusal.findings)
        report = archives.shown(_report_of(job, run, archives))
        sources = (*report.sources, *map(str, archives.files()))
    return replace(report, sources=sources, seconds=time.monotonic() - started)


def _report_of(job: Job, run: Run, archives: Archives) -> ModelReport:
    if job.command == "validate":
        from modelfix.running.gate import Gate

        return Gate(run.path, run.options, run.progress).validate()
    if job.command == "check":
        return run.check()
    if job.recorded:
        from modelfix.running.resume import repair_once

        return repair_once(run, job.out_dir, job.resumes, archives)
    with OutputFolder(job.out_dir, model_name(run.path)) as folder:
        return run.repair(folder)


def perform_capped(job: Job, progress: Progress) -> ModelReport:
    """Do a job in this process, within its memory, and return its report."""
    with suppress(MemoryError), capped(job.options.memory_limit):
        return perform(job, progress)
    return job.abandoned(*faults.out_of_memory(job.options.memory_limit).findings)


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
