"""A Keras architecture that is sound JSON and says odd things: repair foresees it."""

import json
from pathlib import Path

from fuzz.edits import chosen, edit_json, edits_in
from fuzz.support import SEED_FILES, repair
from modelfix.formats.keras.importer.documents import read_documents

MODELS = sorted((SEED_FILES / "keras").iterdir())
SEEDS: list[bytes] = []


def attempt(data: bytes, folder: Path) -> None:
    source = chosen(MODELS, sum(data[:1]))
    documents = read_documents(source, None)
    architecture = documents.architecture | {"keras_version": documents.version}
    for edit in edits_in(data):
        edit_json(architecture, *edit)
    (folder / "model.json").write_text(json.dumps(architecture))
    repair(folder / "model.json", params=source)
