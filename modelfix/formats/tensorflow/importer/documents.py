"""Read and write the file that holds a graph, as binary or as text protobuf."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelfix.core.faults import NOT_A_MODEL
from modelfix.core.files import impostor
from modelfix.core.findings import Refusal
from modelfix.core.limits import PROTOBUF_BYTES
from modelfix.formats.tensorflow.graph.library import module
from modelfix.formats.tensorflow.importer.locate import FOREIGN_ADVICE, SAVED_MODEL_FILES


@dataclass(frozen=True)
class Document:
    """A `SavedModel`, a `MetaGraphDef` or a `GraphDef`, from `path`."""

    path: Path
    message: Any
    is_text: bool

    def meta_graphs(self, message: Any) -> list[Any]:
        """Return the `MetaGraphDef`s in `message`, the one for serving first.

        A `GraphDef` has none.
        """
        kind = message.DESCRIPTOR.name
        if kind == "SavedModel":
            return sorted(message.meta_graphs, key=_distance_from_serving)
        return [message] if kind == "MetaGraphDef" else []

    def serialised(self, message: Any) -> bytes:
        """Return `message` as bytes, in text or binary form as the source file was."""
        from google.protobuf import text_format

        if self.is_text:
            return str(text_format.MessageToString(message)).encode()
        return bytes(message.SerializeToString(deterministic=True))


def _distance_from_serving(meta: Any) -> tuple[bool, int]:
    return "serve" not in meta.meta_info_def.tags, len(meta.meta_info_def.tags)


def read_document(path: Path) -> Document:
    """Parse a file as whichever of the three messages it holds, or refuse and say why."""
    if accident := impostor(path):
        raise Refusal(NOT_A_MODEL.unfixed(accident))
    PROTOBUF_BYTES.check(path.stat().st_size, path.name)
    data = path.read_bytes()
    if data[4:8] == b"TFL3":
        raise Refusal(NOT_A_MODEL.unfixed(f"{path.name} {FOREIGN_ADVICE['.tflite']}"))
    kinds = [
        module("core.framework.graph_pb2").GraphDef,
        module("core.protobuf.meta_graph_pb2").MetaGraphDef,
        module("core.protobuf.saved_model_pb2").SavedModel,
    ]
    # Try first the kind that the file's name suggests.
    if path.name in SAVED_MODEL_FILES:
        kinds.insert(0, kinds.pop(2))
    elif path.suffix.lower() == ".meta":
        kinds.insert(0, kinds.pop(1))
    from google.protobuf import message, text_format

    # The name does not tell: write_graph writes text by default, whatever the file is called.
    # The first parser error in each form. Only one from the text parser is worth showing.
    causes: dict[bool, str | bool] = {}
    for is_text in (False, True):
        for kind in kinds:
            try:
                parsed = (
                    text_format.Parse(_text(data), kind()) if is_text else kind.FromString(data)
                )
            except (
                message.DecodeError,
                text_format.ParseError,
                UnicodeError,
                RecursionError,
            ) as error:
                causes.setdefault(is_text, type(error) is text_format.ParseError and str(error))
                continue
            document = Document(path, parsed, is_text)
            graph = next((meta.graph_def for meta in document.meta_graphs(parsed)), parsed)
            nodes = getattr(graph, "node", ())
            if nodes and all(node.name and node.op for node in nodes):
                return document
    is_readable = causes.get(True) and not re.search(rb"[\x01-\x08\x0e-\x1f]", data[:4096])
    why = f"line {causes[True]!s:.200}" if is_readable else "it is cut off, or of another kind"
    advice = "Download or save it again. modelfix reads GraphDef, MetaGraphDef and SavedModel"
    raise Refusal(NOT_A_MODEL.unfixed(f"{path.name} is no TensorFlow graph: {why}\n{advice}"))


def _text(data: bytes) -> str:
    return data.decode(json.detect_encoding(data))
