"""A TensorFlow graph that is sound protobuf and says odd things: repair foresees it."""

import shutil
from pathlib import Path

from fuzz.edits import chosen, edit_message, edits_in
from fuzz.support import SAMPLES, repair
from modelfix.formats.tensorflow.importer.documents import read_document

SEEDS: list[bytes] = []

_GRAPHS = ("scopes/model.ckpt.meta", "aliased/model.ckpt.meta", "mirrored/saved_model.pb")


def attempt(data: bytes, folder: Path) -> None:
    source = SAMPLES / "tensorflow" / chosen(_GRAPHS, sum(data[:1]))
    shutil.copytree(source.parent, folder / "model")
    message = read_document(source).message
    for edit in edits_in(data):
        edit_message(message, *edit)
    (folder / "model" / source.name).write_bytes(message.SerializeToString())
    repair(folder / "model" / source.name)
