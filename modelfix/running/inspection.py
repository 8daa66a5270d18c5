"""Describe a model: what it holds, and what an export of it would take and give."""

from contextlib import closing
from pathlib import Path

from modelfix.core.findings import Refusal, UsageError
from modelfix.core.interface import Progress
from modelfix.core.options import Options
from modelfix.core.processes import Workers
from modelfix.core.results import Inspection
from modelfix.formats import format_of
from modelfix.pipeline import Run
from modelfix.running.discovery import find_models
from modelfix.running.jobs import call_worker


def inspect_model(
    path: Path, params: Path | None, progress: Progress, debug: bool = False
) -> Inspection:
    """Return the description of the one model at a path. Raise `Refusal` if it cannot be read."""
    model, *others = find_models([path])
    if others:
        raise UsageError(f"{path} holds {len(others) + 1} models: name one of them")
    if model.faults:
        raise Refusal(*model.faults)
    job = model.path, Options(params=params or model.params, debug=debug)
    if not format_of(model.path).needs_own_process:
        return _inspect(job, progress)
    with closing(Workers()) as workers:
        return call_worker(workers, _inspect, job, progress, job[1])


def _inspect(job: tuple[Path, Options], progress: Progress) -> Inspection:
    run = Run(*job, progress)
    run.check()
    if not run.model:
        raise Refusal(*run.findings)
    return run.format.inspect(run.model, run.inference, run.lowered)
