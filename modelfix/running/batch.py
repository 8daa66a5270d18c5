"""Run a command on a batch of models, each in a worker process, and collect their reports."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from modelfix.core.faults import CRASHED
from modelfix.core.findings import UsageError
from modelfix.core.interface import Progress
from modelfix.core.options import Options
from modelfix.core.processes import Workers, debug_advice
from modelfix.core.python_source import PythonObject
from modelfix.core.results import ModelReport, Report
from modelfix.formats import FORMATS, ONNX
from modelfix.running.archives import Archives
from modelfix.running.discovery import find_models, is_one_model, mirrored
from modelfix.running.jobs import Command, Job, perform_apart, perform_capped

Submit = Callable[[Job], Future[ModelReport]]


@dataclass(frozen=True, kw_only=True)
class Batch:
    """A command for any number of models. `tally` is told how many are done, and of how many."""

    command: Command
    options_for: Callable[[Path], Options]
    progress: Progress
    tally: Callable[[int, int], None]
    out_dir: Path | None = None
    jobs: int = 1
    resume: bool = False
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.jobs < 1:
            raise UsageError("--jobs must be 1 or more")

    def run(self, paths: Sequence[Path], archives: Archives | None = None) -> Report:
        """Run the command on every model that the paths name, and return the report."""
        models = find_models(paths, [ONNX] if self.command == "validate" else FORMATS, archives)
        jobs = {}
        for model in models:
            options = self.options_for(model.path)
            options = replace(options, params=options.params or model.params)
            unpacked = archives.folder_of(model.path) if archives else {}
            jobs[model.path] = Job(
                self.command, model.path, options, member_name=model.member_name, unpacked=unpacked
            )
        reports = {m.path: jobs.pop(m.path).failed(*m.faults) for m in models if m.faults}
        if len(jobs) > 1 and any(job.options.save_data for job in jobs.values()):
            raise UsageError(f"--save-data records one model, and there are {len(jobs):,}")
        is_single = is_one_model(paths, models)
        if self.command == "repair":
            sound = [model for model in models if not model.faults]
            if is_single:
                folders = {m.path: self.out_dir or Path(f"{m.name}-fixed") for m in sound}
            else:
                folders = mirrored(sound, paths, self.out_dir or Path())
            recorded = self.resume or not is_single
            jobs = {
                path: replace(job, out_dir=folders[path], recorded=recorded, resumes=self.resume)
                for path, job in jobs.items()
            }
        # An object cannot go to a worker. Its exports still run in child processes.
        has_object = any(isinstance(job.options.against, PythonObject) for job in jobs.values())
        if has_object and self.scheduler:
            raise UsageError("a cluster needs the source's name, as in against='file.py:name'")
        is_apart = (
            self.scheduler or len(jobs) > 1 or any(x.needs_own_process for x in jobs.values())
        )
        if is_apart and not has_object:
            reports |= self._run_apart(list(jobs.values()))
        else:
            reports |= {path: perform_capped(job, self.progress) for path, job in jobs.items()}
        return Report(tuple(reports[model.path] for model in models))

    def _run_apart(self, jobs: list[Job]) -> dict[Path, ModelReport]:
        """Run the jobs in worker processes, and return their reports by the model's path."""
        reports: dict[Path, ModelReport] = {}
        with self._executor() as submit:
            self.tally(0, len(jobs))
            futures = {submit(job): job for job in jobs}
            for future in as_completed(futures):
                job = futures[future]
                try:
                    reports[job.path] = future.result()
                except Exception as error:
                    message = f"the work on this model was lost\n{type(error).__name__}: {error}"
                    message += f"\n{debug_advice(error, job.options.debug)}"
                    reports[job.path] = job.abandoned(CRASHED.unfixed(message))
                self.tally(len(reports), len(jobs))
        return reports

    @contextmanager
    def _executor(self) -> Iterator[Submit]:
        """Yield a function that submits a job to the cluster, or to this machine's workers."""
        if self.scheduler:
            from modelfix.running.cluster import on_cluster

            with on_cluster(self.scheduler, self.progress) as submit:
                yield submit
            return
        # The workers are closed first, so that after Ctrl-C the threads have nothing to wait for.
        with ThreadPoolExecutor(self.jobs) as threads, closing(Workers()) as workers:
            yield lambda job: threads.submit(perform_apart, job, self.progress, workers)
