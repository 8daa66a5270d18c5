"""Describe a model: what it holds, and what an export of it would take and give."""

from contextlib import closing, suppress
from pathlib import Path

from modelfix.core.faults import out_of_memory
from modelfix.core.findings import Refusal, UsageError, listed
from modelfix.core.interface import Progress
from modelfix.core.memory import can_cap, capped
from modelfix.core.options import Options
from modelfix.core.processes import Workers
from modelfix.core.results import Inspection
from modelfix.core.scratch import one_job
from modelfix.formats import format_of
from modelfix.pipeline import Run
from modelfix.running.archives import Archives
from modelfix.running.discovery import find_models
from modelfix.running.jobs import call_worker


def inspect_model(
    path: Path, params: Path | None, progress: Progress, debug: bool = False
) -> Inspection:
    """Return the description of the one model at a path. Raise `Refusal` if it cannot be read."""
    with Archives(progress) as archives:
        model, *others = find_models([path], archives=archives)
        if others:
            paths = listed([str(each.path) for each in (model, *others)])
            raise UsageError(f"{path} holds {len(others) + 1} models: name one of them ({paths})")
        if model.faults:
            raise Refusal(*model.faults)
        options = archives.local_options(Options(params=params or model.params, debug=debug))
        try:
            return archives.shown(_described(archives.local(model.path), options, progress))
        except Refusal as refusal:
            raise Refusal(*archives.shown(refusal.findings)) from None


def _described(path: Path, options: Options, progress: Progress) -> Inspection:
    if not format_of(path).needs_own_process and can_cap():
        with suppress(MemoryError), capped(options.memory_limit):
            return _inspect((path, options), progress)
        raise out_of_memory(options.memory_limit)
    with closing(Workers()) as workers:
        return call_worker(workers, _inspect, (path, options), progress, options)


def _inspect(job: tuple[Path, Options], progress: Progress) -> Inspection:
    run = Run(*job, progress)
    with one_job():
        run.check()
        if not run.model:
            raise Refusal(*run.findings)
        return run.format.inspect(run.model, run.inference, run.lowered)
