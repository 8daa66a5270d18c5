"""Any bytes as one file of a Horovod project: `migrate` ports it or reports it, and writes none."""

from pathlib import Path

import modelfix
from fuzz.support import SAMPLES, SEED_FILES, Files, contents_of

_PROJECT = contents_of(SAMPLES / "horovod_project")
_FILES = Files(_PROJECT | contents_of(SEED_FILES / "project"))
SEEDS = _FILES.seeds


def attempt(data: bytes, folder: Path) -> None:
    (folder / "train.py").write_text("import horovod.torch as hvd\n\nhvd.init()\n")
    _FILES.write_one(data, folder)
    before = contents_of(folder)
    modelfix.migrate(folder, jobs=1)
    assert contents_of(folder) == before
