"""Record a finished repair beside its results, so that `--resume` can skip it."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict, is_dataclass, replace
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from modelfix.core.files import write_whole
from modelfix.core.results import ModelReport
from modelfix.formats import model_name
from modelfix.pipeline import Run
from modelfix.running.output_folder import OutputFolder, fingerprint

RECORD_FORMAT = 1


def repair_once(run: Run, out_dir: Path, resumes: bool) -> ModelReport:
    """A model that failed is tried again, and so is one whose results were changed or removed."""
    record = out_dir / f".{model_name(run.path)}.done"
    # Loading settles which files count: a later checkpoint may have appeared. They are read before
    # the repair, so that a change on the way is not taken for done.
    key = _key(run) if run.loads() else None
    if key and resumes and (earlier := _earlier(record, key)):
        return earlier
    with OutputFolder(out_dir, model_name(run.path)) as folder:
        report = run.repair(folder)
    with suppress(OSError):  # Without a record, the model is repaired again.
        if key and not report.exit_code:
            files = {
                os.path.relpath(name, out_dir): fingerprint(Path(name)) for name in report.files
            }
            told = asdict(replace(report, files=()))
            content = {"format": RECORD_FORMAT, "key": key, "files": files, "report": told}
            write_whole(record, json.dumps(content).encode())
    return report


def _key(run: Run) -> str | None:
    options = run.options
    settings = asdict(options) | {"timeout": None, "disabled_rules": sorted(options.disabled_rules)}
    try:
        sources = [(str(path), fingerprint(path)) for path in run.sources()]
    except OSError:
        return None
    text = json.dumps([_installation(), settings, sources], default=str)
    return hashlib.sha256(text.encode()).hexdigest()


@cache
def _installation() -> tuple[str, bool]:
    """Once MXNet is installed, a model that only `ran` can be verified."""
    return version("modelfix"), bool(find_spec("mxnet"))


def _earlier(record: Path, key: str) -> ModelReport | None:
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        content = json.loads(record.read_bytes())
        files = {record.parent / name: known for name, known in content["files"].items()}
        if (content["format"], content["key"]) == (RECORD_FORMAT, key) and all(
            fingerprint(path) == known for path, known in files.items()
        ):
            report: ModelReport = _rebuilt(ModelReport, content["report"])
            return replace(report, files=tuple(map(str, files)), resumed=True)
    return None


def _rebuilt(kind: Any, value: Any) -> Any:
    """The inverse of `asdict`, after a trip through JSON."""
    if value is None:
        return None
    if get_origin(kind) is UnionType:
        return _rebuilt(get_args(kind)[0], value)
    if get_origin(kind) is tuple:
        return tuple(_rebuilt(get_args(kind)[0], each) for each in value)
    if get_origin(kind) is dict:
        return {name: _rebuilt(get_args(kind)[1], each) for name, each in value.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{name: _rebuilt(_fields(kind)[name], each) for name, each in value.items()})
    return value


_fields = cache(get_type_hints)
