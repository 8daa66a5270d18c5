"""Any bytes as a member of a sound `.keras` zip: repair foresees it."""

import shutil
import zipfile
from pathlib import Path

from fuzz.support import SEED_FILES, Files, repair

with zipfile.ZipFile(SEED_FILES / "keras/keras3.keras") as _archive:
    _FILES = Files({name: _archive.read(name) for name in _archive.namelist()})
SEEDS = _FILES.seeds


def attempt(data: bytes, folder: Path) -> None:
    _FILES.write_all(data, folder / "members")
    repair(Path(shutil.make_archive("model", "zip", folder / "members")).rename("model.keras"))
