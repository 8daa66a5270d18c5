"""Record a finished repair beside its results, so that `--resume` can skip it."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from modelfix.core.files import write_whole
from modelfix.core.results import ModelReport
from modelfix.formats import model_name
from modelfix.pipeline import Run
from modelfix.running.archives import Archives
from modelfix.running.output_folder import OutputFolder, fingerprint

RECORD_FORMAT = 1


@dataclass(frozen=True)
class _Record:
    """The content of `.<name>.done`. `files` has the fingerprint of each file that was written."""

    format: int
    key: str
    files: dict[str, str]
    report: ModelReport


def repair_once(run: Run, out_dir: Path, resumes: bool, archives: Archives) -> ModelReport:
    """Repair a model, record that, and return its report.

    If `resumes` is set and the record still holds, return the recorded report instead. A model
    that failed is tried again, and so is one whose results were changed or removed.
    """
    record = out_dir / f".{model_name(run.path)}.done"
    # Loading settles which files count: a later checkpoint may have appeared. They are read before
    # the repair, so that a change on the way is not taken for done.
    key = _key(run, archives) if run.loads() else None
    if key and resumes and (earlier := _earlier(record, key)):
        return earlier
    with OutputFolder(out_dir, model_name(run.path)) as folder:
        report = run.repair(folder)
    with suppress(OSError):  # Without a record, the model is repaired again.
        if key and not report.exit_code:
            files = {
                os.path.relpath(name, out_dir): fingerprint(Path(name)) for name in report.files
            }
            content = _Record(RECORD_FORMAT, key, files, replace(archives.shown(report), files=()))
            write_whole(record, json.dumps(asdict(content)).encode())
    return report


def _key(run: Run, archives: Archives) -> str | None:
    """Return a hash of all that the result depends on, or None if a source cannot be read."""
    # None of these three changes the result.
    options = replace(archives.shown(run.options), timeout=None, max_memory=None, debug=False)
    settings = asdict(options) | {"disabled_rules": sorted(options.disabled_rules)}
    try:
        sources = [(str(archives.shown(path)), fingerprint(path)) for path in run.sources()]
    except OSError:
        return None
    text = json.dumps([_installation(), settings, sources], default=str)
    return hashlib.sha256(text.encode()).hexdigest()


@cache
def _installation() -> tuple[str, bool]:
    """Return modelfix's version, and whether MXNet is installed.

    MXNet counts because, once it is installed, a model that only `ran` can be verified.
    """
    return version("modelfix"), bool(find_spec("mxnet"))


def _earlier(file: Path, key: str) -> ModelReport | None:
    """Return the recorded report. Return None if the record is missing, damaged or out of date."""
    import msgspec

    with suppress(OSError, ValueError, msgspec.ValidationError):
        # msgspec's own JSON parser would reject the file names that are not valid UTF-8.
        record = msgspec.convert(json.loads(file.read_bytes()), _Record)
        files = {file.parent / name: known for name, known in record.files.items()}
        if (record.format, record.key) == (RECORD_FORMAT, key) and all(
            fingerprint(path) == known for path, known in files.items()
        ):
            return replace(record.report, files=tuple(map(str, files)), resumed=True)
    return None
