"""Any bytes as a Lambda's marshalled code: the importer and the reference both foresee it."""

import base64
import json
from contextlib import suppress
from pathlib import Path

from fuzz.support import SEED_FILES, repair
from modelfix.formats.keras.importer.documents import read_documents
from modelfix.validation.child import ChildError
from modelfix.validation.references.keras.bytecode import read_program

SEEDS = [*map(base64.b64decode, (SEED_FILES / "lambdas.txt").read_text().split())]

_MODEL = SEED_FILES / "keras/keras1.h5"


def attempt(data: bytes, folder: Path) -> None:
    code = base64.b64encode(data).decode()
    architecture = read_documents(_MODEL, None).architecture
    config = {"name": "code", "function": [code, None, None], "function_type": "lambda"}
    architecture["config"].append({"class_name": "Lambda", "config": config})
    (folder / "model.json").write_text(json.dumps(architecture))
    repair(folder / "model.json", params=_MODEL)
    with suppress(ChildError):
        read_program(code, frozenset())
