"""What the targets share: their files, and the test that modelfix foresaw a model's fault."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fuzz.edits import chosen
from modelfix.core import faults
from modelfix.core.findings import Finding
from modelfix.core.options import Options
from modelfix.running.archives import Archives
from modelfix.running.discovery import find_models
from modelfix.running.jobs import Job, perform

SAMPLES = Path(__file__).parents[1] / "samples"
SEED_FILES = Path(__file__).with_name("seeds")
# No case is large, and each can be written. So the last two would name a wrong cause.
_UNFORESEEN = {
    rule.code for rule in (faults.INTERNAL_ERROR, faults.OUT_OF_MEMORY, faults.CANNOT_WRITE)
}


class Files:
    """Some sound files. A case's first byte says which of them its other bytes replace."""

    def __init__(self, contents: Mapping[str, bytes]) -> None:
        self._contents = dict(sorted(contents.items()))
        self.seeds = [bytes([n]) + content for n, content in enumerate(self._contents.values())]

    def write_one(self, data: bytes, folder: Path) -> Path:
        """Write the case's file alone, and return its path."""
        return _written(folder / chosen([*self._contents], sum(data[:1])), data[1:])

    def write_all(self, data: bytes, folder: Path) -> Path:
        """Write the case's file among the sound ones, and return its path."""
        for name, content in self._contents.items():
            _written(folder / name, content)
        return self.write_one(data, folder)


def contents_of(folder: Path) -> dict[str, bytes]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def repair(path: Path, **options: Any) -> list[Finding]:
    """Find and repair a model in this process, without running it. Return the foreseen findings."""
    asked, findings = Options(validate=False, debug=True, **options), []
    with Archives(_silence) as archives:
        for model in find_models([path], archives=archives):
            job = Job("repair", model.path, asked, Path("out"))
            findings += model.faults or perform(job, _silence).findings
    require_foreseen(findings)
    return findings


def require_foreseen(findings: Iterable[Finding]) -> None:
    for finding in findings:
        assert finding.code not in _UNFORESEEN, f"{finding.rule}: {finding.message}"


def _written(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def _silence(step: str) -> None:
    pass
