"""Read the original files, and work out which release of Keras wrote them, on which backend."""

import json
import re
import zipfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py

from modelfix.validation.child import ChildError, Facts

# The newest TensorFlow whose tf.keras called itself so.
_TENSORFLOW_OF: dict[tuple[int, ...], tuple[int, ...]] = {
    (2, 1): (1, 12),
    (2, 2): (1, 15),
    (2, 3): (2, 2),
}


class Original:
    """A model's architecture, the place of its weights, and the release that wrote them.

    A file that `lists_weights` has them in order, and any other under paths made of class names.
    `stated_backend` is `--keras-backend`. `edits` collects a line for each change that was made.
    """

    def __init__(self, path: Path, weights: Path | None, stated_backend: str | None) -> None:
        path = path / "config.json" if path.is_dir() else path
        self.path, self.weights_path = path, weights or path
        self.edits: dict[str, None] = {}
        self.is_zip = not h5py.is_hdf5(path) and zipfile.is_zipfile(path)
        if self.is_zip:
            with zipfile.ZipFile(path) as archive:
                text, facts = archive.read("config.json"), json.loads(archive.read("metadata.json"))
        elif h5py.is_hdf5(path):
            with h5py.File(path, locking=False) as file:
                text, facts = file.attrs["model_config"], _provenance(file)
        else:
            text = path.read_bytes()
            metadata = path.with_name("metadata.json")
            is_unzipped = path.name == "config.json" and metadata.exists()
            facts = json.loads(metadata.read_bytes() if is_unzipped else text)
        self.config: Facts = json.loads(text)
        self.lists_weights = False
        self._weights_facts: Facts = {}
        if h5py.is_hdf5(self.weights_path):
            with open_hdf5(self.weights_path) as file:
                self._weights_facts = _provenance(file) | _provenance(weights_group(file))
                self.lists_weights = bool(_listed(weights_group(file), "layer_names"))
        facts = self._weights_facts | facts
        written: str = facts.get("keras_version", "1.0.0")
        self.version = tuple(int(part) for part in re.findall(r"\d+", written)[:3])
        self.is_tf_keras = "tf" in written or (2, 4) <= self.version < (3,)
        stated, _, self.stated_tensorflow = (stated_backend or "").partition("-")
        self._backend = stated or facts.get("backend")

    def note(self, edit: str) -> None:
        self.edits[edit] = None

    @cached_property
    def backend(self) -> str:
        """The backend that ran the model. Keras 1 records none, but only TensorFlow adds `:0`."""
        if self._backend or self.version >= (2,):
            return self._backend or "tensorflow"
        with open_hdf5(self.weights_path) as file:
            names = [name for _, arrays in stored_layers(file) for name in arrays]
        return "tensorflow" if any(re.search(r":\d+$", name) for name in names) else "theano"

    @property
    def has_flipped_kernels(self) -> bool:
        """Whether Theano's convolution, which flips its kernel, read the stored kernels."""
        recorded = self._weights_facts.get("backend") if self.path != self.weights_path else None
        return (recorded or self.backend) == "theano"

    @property
    def has_keras1_arrays(self) -> bool:
        """Whether the arrays are laid out as in Keras 1. Keras 2 could load those too."""
        return not self._weights_facts.get("keras_version", "1").startswith(("2", "3"))

    @property
    def tensorflow(self) -> tuple[int, ...]:
        """The TensorFlow release whose meanings apply. Standalone Keras 2.3 kept those of 1.12."""
        if self.stated_tensorflow:
            return tuple(map(int, self.stated_tensorflow.split(".")[:2]))
        if self.version >= (2, 4):
            return (2, self.version[1]) if self.version < (3,) else (2, 16)
        return _TENSORFLOW_OF.get(self.version[:2], (1, 12)) if self.is_tf_keras else (1, 12)


def open_hdf5(source: Any) -> h5py.File:
    """Open an HDF5 file. Raise `ChildError` if any part of it lies in another file."""
    file = h5py.File(source, locking=False)

    def outside(name: str, link: Any) -> str | None:
        if isinstance(link, h5py.ExternalLink):
            return name
        item = file[name] if isinstance(link, h5py.HardLink) else None
        is_outside = isinstance(item, h5py.Dataset) and (item.is_virtual or item.external)
        return name if is_outside else None

    if name := file.visititems_links(outside):
        file.close()
        raise ChildError(f"{name} is stored in another file")
    return file


def weights_group(file: h5py.File) -> h5py.Group:
    return file if "layer_names" in file.attrs else file.get("model_weights", file)


def stored_layers(file: h5py.File) -> Iterator[tuple[str, dict[str, h5py.Dataset]]]:
    """Yield each layer that has arrays, with those by name, in the order of the file's lists."""
    root = weights_group(file)
    for layer in _listed(root, "layer_names"):
        group = root[layer]
        if names := _listed(group, "weight_names"):
            yield layer, {name: group[name] for name in names}


def _listed(group: h5py.Group, key: str) -> list[str]:
    """Return a list of names. Keras splits a long one over numbered attributes."""
    keys = [key] if key in group.attrs else [f"{key}{n}" for n in range(len(group.attrs))]
    return [_text(name) for each in keys for name in group.attrs.get(each, ())]


def _provenance(group: h5py.Group) -> Facts:
    return {
        key: _text(group.attrs[key]) for key in ("keras_version", "backend") & group.attrs.keys()
    }


def _text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
