"""Any bytes as a Keras file, of HDF5 or a zip: repair foresees it."""

from pathlib import Path

from fuzz.support import SEED_FILES, Files, contents_of, repair

_FILES = Files(contents_of(SEED_FILES / "keras"))
SEEDS = _FILES.seeds


def attempt(data: bytes, folder: Path) -> None:
    repair(_FILES.write_one(data, folder))
