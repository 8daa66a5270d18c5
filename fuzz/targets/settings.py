"""Any bytes as the settings: they are a usage error, or give findings that modelfix foresaw."""

import shutil
from contextlib import suppress
from pathlib import Path

import modelfix
from fuzz.support import SAMPLES, require_foreseen

SEEDS = [
    b'schema = 1\nopset = 15\nignore = ["MF101"]\nprefix = "p"\n'
    b'[[models]]\npath = "scopes-symbol.json"\nparams = "scopes-0000.params"\nrtol = 1e-3\n',
    b'[tool.modelfix]\njobs = 1\n[[tool.modelfix.models]]\npath = "sco*-symbol.json"\n'
    b'inputs = ["data=N,4:float32"]\nrename = { a = "b" }\nset = { other = [[1, 2]] }\n',
]


def attempt(data: bytes, folder: Path) -> None:
    for name in ("scopes-symbol.json", "scopes-0000.params"):
        shutil.copy(SAMPLES / name, folder)
    (folder / "modelfix.toml").write_bytes(data)
    with suppress(modelfix.UsageError):
        for model in modelfix.check(config="modelfix.toml", debug=True).models:
            require_foreseen(model.findings)
