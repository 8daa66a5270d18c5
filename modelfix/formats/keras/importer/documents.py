"""Open a model's files, and return its architecture as parsed JSON beside its store of weights."""

import json
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from modelfix.core import limits
from modelfix.core.faults import (
    BAD_ARCHIVE,
    BROKEN_WEIGHTS,
    MISSING_WEIGHTS,
    NOT_A_MODEL,
    WRONG_OPTION,
)
from modelfix.core.files import impostor
from modelfix.core.findings import Refusal, Rule
from modelfix.core.links import refuse_foreign_links
from modelfix.core.members import refuse_unsafe, zip_member
from modelfix.core.scratch import job_folder
from modelfix.formats.keras.importer import locate
from modelfix.formats.keras.importer.hdf5 import Hdf5

_WEIGHTS_MEMBER = "model.weights.h5"
_METADATA = "metadata.json"
# The others can unpack to far more than a member's header says, before that is noticed.
_COMPRESSIONS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


@dataclass
class Documents:
    """What the files hold. `version` and `backend` are as recorded, if they are."""

    architecture: dict[str, Any]
    store: Hdf5
    weights_path: Path
    version: str | None
    backend: str | None
    training_config: str | None = None
    further_sources: list[Path] = field(default_factory=list)


def read_documents(path: Path, params: Path | None) -> Documents:
    """Return what a model's file holds, with the weights in `params` if that is given."""
    if params and not params.is_file():
        raise Refusal(WRONG_OPTION.unfixed(f"--params {params}: there is no such file"))
    facts: dict[str, Any]
    further: list[Path] = []
    match locate.container_of(path):
        case "hdf5":
            file = Hdf5(path, path.name)
            if not (text := file.text("", "model_config")):
                raise _no_architecture(path)
            limits.GRAPH_TEXT_BYTES.check(len(text), f"the architecture in {path.name}")
            architecture = _parsed(text, path.name)
            facts = {key: file.text("", key) for key in ("keras_version", "backend")}
            facts["training_config"] = file.text("", "training_config")
        case "zip":
            with _archive(path) as archive:
                architecture = _member(archive, locate.CONFIG_MEMBER, path)
                facts = _member(archive, _METADATA, path)
        case "json":
            limits.GRAPH_TEXT_BYTES.check(path.stat().st_size, path.name)
            facts = architecture = _parsed(path.read_bytes(), path.name)
            _refuse_other_json(architecture, path)
            if not params:
                params = locate.weights_for(path)
                refuse_foreign_links(path, [params])
            # An unpacked zip, which is how models lie on the Hugging Face Hub.
            if path.name == locate.CONFIG_MEMBER and path.with_name(_METADATA).is_file():
                further.append(path.with_name(_METADATA))
                refuse_foreign_links(path, further)
                limits.GRAPH_TEXT_BYTES.check(further[0].stat().st_size, _METADATA)
                facts = _parsed(further[0].read_bytes(), _METADATA) | facts
        case _:
            raise _not_keras(path, NOT_A_MODEL)
    store = _store(params or path)
    # The weights are laid out as the Keras that saved them did. Its backend flipped the kernels.
    return Documents(
        architecture,
        store,
        params or path,
        str(facts.get("keras_version") or store.text("", "keras_version") or "") or None,
        store.text("", "backend") or facts.get("backend"),
        facts.get("training_config"),
        further,
    )


def read_beside(documents: Documents, name: str) -> bytes | None:
    """Return a file that lies with the weights, in their zip or their folder, or None."""
    path = documents.weights_path
    if locate.container_of(path) == "zip":
        with _archive(path) as archive:
            return _content(archive, name, path) if name in archive.namelist() else None
    if not (file := path.parent / name).is_file():
        return None
    refuse_foreign_links(path, [file])
    limits.GRAPH_TEXT_BYTES.check(file.stat().st_size, name)
    documents.further_sources.append(file)
    return file.read_bytes()


def _refuse_other_json(document: dict[str, Any], path: Path) -> None:
    if "modelTopology" in document:
        message = f"{path.name} is a TensorFlow.js model\nPass the Keras file that it is from"
    elif not document.keys() & {"class_name", "keras_version"}:
        message = f"{path.name} is from Keras 0\nBuild the model in Keras 1 or later, and save that"
    else:
        return
    raise Refusal(NOT_A_MODEL.unfixed(message))


def _store(path: Path) -> Hdf5:
    match locate.container_of(path):
        case "hdf5":
            return Hdf5(path, path.name)
        case "zip":
            return _unpacked_weights(path)
    raise _not_keras(path, BROKEN_WEIGHTS)


def _unpacked_weights(path: Path) -> Hdf5:
    """Copy a zip's weights to a file that can be read at random. That also checks their CRC."""
    with _archive(path) as archive:
        if _WEIGHTS_MEMBER not in archive.namelist():
            message = (
                f"{path.name} has no {_WEIGHTS_MEMBER}\n"
                "Pass the weights with --params, or save the model again with model.save()"
            )
            raise Refusal(MISSING_WEIGHTS.unfixed(message))
        copy = job_folder() / _WEIGHTS_MEMBER
        with archive.open(_WEIGHTS_MEMBER) as member, copy.open("wb") as file:
            shutil.copyfileobj(member, file)
    return Hdf5(copy, f"{_WEIGHTS_MEMBER} in {path.name}")


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            limits.ARCHIVE_MEMBERS.check(len(members), path.name)
            limits.ARCHIVE_BYTES.check(sum(each.file_size for each in members), path.name)
            refuse_unsafe(map(zip_member, members), path)
            if any(each.compress_type not in _COMPRESSIONS for each in members):
                message = (
                    f"{path.name} is compressed in a way that Keras never writes\n"
                    f"If you trust it, unpack it yourself and pass its {locate.CONFIG_MEMBER}"
                )
                raise Refusal(BAD_ARCHIVE.unfixed(message))
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError) as e:
        message = f"{path.name} is a damaged or cut-off zip: {e}\nDownload or save it again"
        raise Refusal(NOT_A_MODEL.unfixed(message)) from None


def _member(archive: zipfile.ZipFile, name: str, path: Path) -> dict[str, Any]:
    return _parsed(_content(archive, name, path), f"{name} in {path.name}")


def _content(archive: zipfile.ZipFile, name: str, path: Path) -> bytes:
    size = archive.getinfo(name).file_size
    limits.GRAPH_TEXT_BYTES.check(size, f"{name} in {path.name}")
    with archive.open(name) as member:
        return member.read(size)


def _parsed(text: str | bytes, owner: str) -> dict[str, Any]:
    try:
        document = json.loads(text)
        if isinstance(document, str):  # As json.dump(model.to_json(), file) writes it.
            document = json.loads(document)
    except (ValueError, RecursionError) as error:
        message = f"the JSON of {owner} is damaged or cut off: {error}\nDownload or save it again"
        raise Refusal(NOT_A_MODEL.unfixed(message)) from None
    if not isinstance(document, dict):
        raise Refusal(NOT_A_MODEL.unfixed(f"the JSON of {owner} describes no Keras model"))
    return document


def _no_architecture(path: Path) -> Refusal:
    if locate.is_weights(path):
        return locate.weights_alone(path, [])
    message = (
        f"{path.name} is an HDF5 file, but holds no Keras architecture or weights\n"
        "Pass the file that model.save() wrote"
    )
    return Refusal(NOT_A_MODEL.unfixed(message))


def _not_keras(path: Path, rule: Rule) -> Refusal:
    if locate.is_yaml(path):
        message = (
            f"{path.name} is Keras's YAML, which only code that can run anything loads\n"
            "Load it in the Keras that wrote it, and pass what model.to_json() gives"
        )
        return Refusal(rule.unfixed(message))
    message = impostor(path) or (
        f"{path.name} is neither HDF5 nor a Keras zip, by its first bytes\n"
        "Download it again, or pass the file that model.save() or save_weights() wrote"
    )
    return Refusal(rule.unfixed(message))
