"""Any bytes as one file of a checkpoint or a SavedModel: repair foresees it."""

from pathlib import Path

from fuzz.support import SAMPLES, Files, contents_of, repair

_FILES = Files(contents_of(SAMPLES / "tensorflow"))
SEEDS = _FILES.seeds


def attempt(data: bytes, folder: Path) -> None:
    changed = _FILES.write_all(data, folder)
    repair(folder / changed.relative_to(folder).parts[0])
