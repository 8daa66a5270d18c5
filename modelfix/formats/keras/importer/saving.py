"""Write a repaired model as the `.keras` zip of Keras 3. The same model gives the same bytes."""

import json
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO

from modelfix.formats.keras.graph.encoding import encoded
from modelfix.formats.keras.graph.keras3 import (
    VERSION,
    calls_by_layer,
    is_sequential,
    obstacles,
    valid_name,
)
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import Layer, layers_in
from modelfix.formats.keras.graph.roles import is_custom, roles_of
from modelfix.formats.keras.graph.weights import KerasWeight
from modelfix.formats.keras.importer import locate
from modelfix.formats.keras.importer.config_writer import entry_for
from modelfix.formats.keras.importer.keyed_weights import HAS_CELL, snake_case

_CHUNK_BYTES = 1 << 22
_LISTS = {"StackedRNNCells": "cells", "Pipeline": "layers"}


def repaired_name(model: KerasModel) -> str | None:
    """Return the name of the repaired file, or None if Keras 3 cannot express the model."""
    return None if obstacles(model) else f"{locate.model_name(model.path)}.keras"


def saved_files(model: KerasModel) -> dict[str, Iterable[bytes]]:
    """Return the repaired model's files, each as its name and a stream of bytes."""
    name = repaired_name(model)
    return {name: _zipped(_members(model))} if name else {}


def _members(model: KerasModel) -> Iterator[tuple[str, Iterable[bytes]]]:
    # A Keras 3 file keeps its version, on which the meaning of its masks depends.
    version = ".".join(map(str, model.release.version)) if model.release.major > 2 else VERSION
    yield "metadata.json", [json.dumps({"keras_version": version}).encode()]
    name = valid_name(str(model.root.config.get("name") or "model")).lstrip("_->") or "model"
    yield "config.json", [json.dumps(entry_for(model.root, name), default=encoded).encode()]
    yield "model.weights.h5", _weights_file(model)
    # Vocabularies lie under the same paths as their layers' weights.
    if locate.container_of(model.path) == "zip":
        with zipfile.ZipFile(model.path) as source:
            for asset in (each for each in source.namelist() if each.startswith("assets/")):
                with source.open(asset) as file:
                    yield asset, _chunks(file)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, _CHUNK_BYTES), b"")


class _Pipe:
    """Takes what `zipfile` writes, so that it can be handed on at once."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []

    def write(self, data: bytes) -> int:
        self.pieces.append(data)
        return len(data)

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass

    def taken(self) -> list[bytes]:
        pieces, self.pieces = self.pieces, []
        return pieces


def _zipped(members: Iterable[tuple[str, Iterable[bytes]]]) -> Iterator[bytes]:
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        for name, chunks in members:
            # Without a date of its own, a member has that of 1980.
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                for chunk in chunks:
                    member.write(chunk)
                    yield from pipe.taken()
    yield from pipe.taken()


def _weights_file(model: KerasModel) -> Iterator[bytes]:
    """Yield the HDF5 file of weights. It is made on disk, one array at a time."""
    import h5py

    with tempfile.TemporaryFile() as scratch:
        with h5py.File(scratch, "w") as file:
            state = [(each.stored_key, each) for each in model.optimizer_state.values()]
            for path, weight in [*_paths(model.root, ""), *state]:
                if weight:
                    file.create_dataset(path, data=weight.array(), dtype=weight.dtype)
                else:
                    file.require_group(path)
        scratch.seek(0)
        yield from _chunks(scratch)


def _paths(layer: Layer, folder: str) -> Iterator[tuple[str, KerasWeight | None]]:
    """Yield where Keras 3 looks for each array of a layer. A path with None is an empty group."""
    yield f"{folder}vars", None
    if is_custom(layer, 3):
        for key, weight in layer.weights.items():
            own = "/".join(weight.stored_key.split("/")[-1 - key.count("/") :])
            yield folder + (f"vars/{key}" if key.isdigit() else own), weight
        return
    if layer.config.get("idf_weights"):
        yield f"{folder}vars/idf_weights", _idf_weights(layer)
    counts: Counter[str] = Counter()
    if layer.class_name == "SpectralNormalization":  # It lists the wrapped kernel as its own too.
        yield f"{folder}vars/0", next(iter(layer.inner["layer"].weights.values()))
        counts[""] = 1
    for role in roles_of(layer, 3) or ():
        sublayer = role.name.rpartition("/")[0]
        within = "cell/" if HAS_CELL.fullmatch(layer.class_name) else ""
        if sublayer:
            within = f"{'_' * (layer.class_name == 'GroupedQueryAttention')}{sublayer}_dense/"
        yield f"{folder}{within}vars/{counts[sublayer]}", layer.weights[role.name]
        counts[sublayer] += 1
    if layer.is_model and layer.body:
        inner = layers_in(layer.body) if is_sequential(layer) else [*calls_by_layer(layer.body)]
        yield from _listed_paths(inner, f"{folder}layers/")
    elif layer.class_name in _LISTS:
        yield from _listed_paths([*layer.inner.values()], f"{folder}{_LISTS[layer.class_name]}/")
    else:
        for key, each in layer.inner.items():
            is_forward = layer.class_name == "Bidirectional" and key == "layer"
            yield from _paths(each, f"{folder}{'forward_layer' if is_forward else key}/")


def _idf_weights(lookup: Layer) -> KerasWeight:
    """Return the weight of each index. Unknown words get the mean, if the vocabulary lacks them."""
    import numpy as np

    config = lookup.config
    weights = [*config["idf_weights"]]
    if config["vocabulary"][0] != config.get("oov_token", "[UNK]"):
        weights[:0] = [np.mean(weights)] * config.get("num_oov_indices", 1)
    if config.get("pad_to_max_tokens"):
        weights += [0] * (config["max_tokens"] - len(weights))
    return KerasWeight("", "", (len(weights),), "float32", lambda: np.array(weights))


def _listed_paths(layers: list[Layer], folder: str) -> Iterator[tuple[str, KerasWeight | None]]:
    counts: Counter[str] = Counter()
    for layer in (each for each in layers if not each.is_operation):
        name = snake_case(layer.class_name.rpartition(">")[2])
        if layer.is_model:
            name = "sequential" if is_sequential(layer) else "functional"
        yield from _paths(
            layer, f"{folder}{name}_{counts[name]}/" if counts[name] else f"{folder}{name}/"
        )
        counts[name] += 1
