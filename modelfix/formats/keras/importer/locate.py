"""Tell Keras files by their first bytes, and pair an architecture with its weights."""

import json
import os
import re
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Literal

from modelfix.core.faults import MISSING_WEIGHTS, NOT_A_MODEL
from modelfix.core.findings import Refusal, listed
from modelfix.formats.keras.importer.hdf5 import Hdf5

Container = Literal["hdf5", "zip", "json"]

CONFIG_MEMBER = "config.json"
SUFFIXES = (".h5", ".hdf5", ".keras")
_JSON_START = re.compile(r'\s*"?\{')
# A Tokenizer's JSON, which often lies beside a model, has a class and a config too, but no layers.
_JSON_MODEL = re.compile(
    r'(?=.*"class_name"\s*:\s*")(?=.*"((layers|config)"\s*:\s*\[\s*\{|keras_version"|registered_name"))'
    r'|(?=.*"name"\s*:\s*"(Sequential|Graph)")(?=.*"(layers|node_config)")',
    re.DOTALL,
)
_YAML_MODEL = re.compile(rb"^class_name: (Sequential|Model|Functional)\b", re.MULTILINE)
_ZIP_MEMBERS = re.compile(
    rb"PK\x03\x04.{26}(metadata\.json|config\.json|model\.weights)", re.DOTALL
)
_HEAD_BYTES = 2**16
_ROLE_WORDS = re.compile(r"(?i)[-_.]?(architecture|arch|weights?|config|structure)")


def container_of(path: Path) -> Container | None:
    """Return how a file would hold a Keras model, by its content, or None if it holds none."""
    if path.name.startswith("._") or not path.is_file():
        return None
    with path.open("rb") as file:
        head = file.read(64)
        if head.startswith(b"\x89HDF\r\n\x1a\n"):
            return "hdf5"
        encoding = json.detect_encoding(head)
        if _JSON_START.match(head.decode(encoding, "replace")):
            text = (head + file.read(_HEAD_BYTES)).decode(encoding, "replace")
            # JSON that was saved as one string has its quotes and line ends escaped.
            unescaped = re.sub(r"\\n?", "", text) if text.lstrip().startswith('"') else text
            return "json" if _JSON_MODEL.match(unescaped) else None
    if not head.startswith(b"PK\x03\x04"):
        return None
    with (
        suppress(zipfile.BadZipFile, NotImplementedError, ValueError),
        zipfile.ZipFile(path) as zip,
    ):
        return "zip" if {CONFIG_MEMBER, "metadata.json"} <= {*zip.namelist()} else None
    return "zip" if _ZIP_MEMBERS.match(head) else None


def claims(path: Path) -> bool:
    """Return whether a path is a Keras file, or is named like one and needs Keras's advice."""
    is_named_so = path.suffix.lower() in SUFFIXES and not path.is_dir()
    return is_named_so or bool(container_of(path)) or is_yaml(path)


def is_yaml(path: Path) -> bool:
    """Return whether a file is what `model.to_yaml()` gave."""
    if path.suffix.lower() not in (".yaml", ".yml") or not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_YAML_MODEL.search(file.read(_HEAD_BYTES)))


def model_name(source: Path) -> str:
    return source.stem or source.name


def is_weights(path: Path) -> bool:
    """Return whether a path is an HDF5 file that holds Keras weights and no architecture."""
    return _content(path) == "weights"


def source_for(path: Path) -> Path:
    """Return the file that holds the architecture. Raise `Refusal` if weights have none."""
    if not path.exists():
        raise Refusal(NOT_A_MODEL.unfixed(f"{path} does not exist"))
    if not is_weights(path):
        return path
    found = _architectures_in(path.parent)
    if len(own := _named_alike(path, found) or found) == 1:
        return own[0]
    raise weights_alone(path, found)


def weights_alone(path: Path, candidates: list[Path]) -> Refusal:
    """Return the refusal of a weights file that none of the `candidates` is known to go with."""
    beside = f" (found: {listed([each.name for each in candidates])})" if candidates else ""
    message = (
        f"{path.name} holds weights alone, and no one architecture beside it is its own{beside}\n"
        "Pass the JSON that model.to_json() gave, and this file with --params. If the model is "
        "built by code, load the weights there and save it whole with model.save()"
    )
    return Refusal(NOT_A_MODEL.unfixed(message))


def sources_in(folder: Path, names: list[str]) -> list[Path]:
    """Return the models among a folder's files. Weights that lack an architecture count as one."""
    contents = {folder / name: _content(folder / name) for name in names}
    wanted = ["model", "architecture"]
    if "architecture" not in contents.values():
        wanted.append("weights")
    return [path for path, content in contents.items() if content in wanted]


def weights_for(architecture: Path) -> Path:
    """Return the weights beside a JSON file: the one named like it, or else the only one."""
    found = [path for path in _files_in(architecture.parent) if is_weights(path)]
    others = [path for path in _architectures_in(architecture.parent) if path != architecture]
    # ModelCheckpoint saves a whole model by default, and load_weights takes that too.
    alike = _named_alike(architecture, _files_in(architecture.parent))
    own = (
        [path for path in alike if path in found]
        or [path for path in alike if container_of(path) == "hdf5"]
        or [path for path in found if not _named_alike(path, others)]
    )
    if len(own) == 1:
        return own[0]
    if own:
        message = (
            f"several files beside {architecture.name} may hold its weights\n"
            f"{listed([path.name for path in own])}\nChoose one with --params"
        )
    else:
        message = (
            f"{architecture.name} holds an architecture alone, and no file beside it has its "
            "weights\nPass the file that model.save_weights() wrote, with --params"
        )
    raise Refusal(MISSING_WEIGHTS.unfixed(message))


def _content(path: Path) -> Literal["model", "architecture", "weights"] | None:
    """Return what a file holds. A damaged one counts as a model, so that it is reported."""
    try:
        container = container_of(path)
        if container == "hdf5":
            file = Hdf5(path, path.name)
            if file.has_attribute("model_config"):
                return "model"
            lists_layers = file.has_attribute("layer_names", "layer_names0")
            has_layers = lists_layers or {"vars", "layer_0"} & {*file.children("")}
            return "weights" if has_layers or file.has("model_weights") else None
    except (Refusal, OSError):
        container = None
    if container:
        return "architecture" if container == "json" else "model"
    return "model" if path.suffix.lower() in SUFFIXES and not path.name.startswith("._") else None


def _files_in(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder))]  # noqa: PTH208


def _architectures_in(folder: Path) -> list[Path]:
    candidates = (path for path in _files_in(folder) if path.suffix.lower() not in SUFFIXES)
    return [path for path in candidates if _content(path) == "architecture"]


def _named_alike(path: Path, candidates: list[Path]) -> list[Path]:
    """Return the candidates whose name is the path's, but for words such as `_weights`."""
    name = _ROLE_WORDS.sub("", path.stem)
    return [each for each in candidates if _ROLE_WORDS.sub("", each.stem) == name]
