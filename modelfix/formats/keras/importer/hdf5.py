"""Read an HDF5 file as data: no link is followed, and no array is read before it is checked."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from modelfix.core import limits
from modelfix.core.faults import BROKEN_WEIGHTS
from modelfix.core.findings import Refusal
from modelfix.formats.keras.graph.weights import KerasWeight
from modelfix.formats.keras.importer.heaps import check_heaps

if TYPE_CHECKING:
    from numpy.typing import NDArray

# What h5py raises for the faults that the HDF5 library finds.
_DAMAGE = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError)
# The HDF5 library would look for the code of any other filter in a folder of plugins.
_BUILT_IN_FILTERS = {1, 2, 3, 4, 5, 6, 32000}


class Hdf5:
    """An open file. Paths are strings without a leading slash, and "" is the root."""

    def __init__(self, path: Path, name: str) -> None:
        self.name, self._path = name, path
        self._file = self._opened()
        # The path of each group that was listed, by its place in the file.
        self._listed: dict[int, str] = {}
        self._check_heaps = cache(partial(check_heaps, path))

    def close(self) -> None:
        """Close the file, so that its owner can replace it. Each weight opens it to be read."""
        self._file.close()

    def has(self, path: str) -> bool:
        with self._reading():
            return self._find(path) is not None

    def children(self, path: str) -> list[str]:
        """Return the names in a group. An array, or a path that is not there, has none."""
        with self._reading():
            found = self._find(path)
            if not hasattr(found, "keys"):
                return []
            # A group with two paths may hold itself, and a walk through it would never end.
            if self._listed.setdefault(hash(found), path) != path:
                raise self._link(path)
            return [*map(_text, found)]

    def has_attribute(self, *keys: str) -> bool:
        """Return whether the root has one of these attributes. No value is read."""
        with self._reading():
            return any(key in self._file.attrs for key in keys)

    def text(self, path: str, key: str) -> str | None:
        """Return a text attribute, or None if it is not there."""
        with self._reading():
            self._check_heaps()
            attributes = self._find(path).attrs
            return _text(attributes[key]) if key in attributes else None

    def names(self, path: str, key: str) -> list[str] | None:
        """Return an attribute that lists names. Keras splits a long one into `key0`, `key1`..."""
        with self._reading():
            self._check_heaps()
            group = self._find(path)
            if group is None:
                return None
            if key in group.attrs:
                return [*map(_text, group.attrs[key])]
            names: list[str] = []
            for number in count():
                if f"{key}{number}" not in group.attrs:
                    break
                names += map(_text, group.attrs[f"{key}{number}"])
            return names or None

    def weight(self, path: str, key: str) -> KerasWeight | None:
        """Return the array at a path, unread, or None if there is none."""
        with self._reading():
            dataset = self._find(path)
            if getattr(dataset, "shape", None) is None:
                return None
            self._check(dataset, key)
            shape, dtype, offset = dataset.shape, dataset.dtype, _plain_offset(dataset)

        def array() -> NDArray[Any]:
            import numpy as np

            with self._reading():
                if offset is not None:
                    count = math.prod(shape)
                    return np.fromfile(self._path, dtype, count, offset=offset).reshape(shape)
                with self._opened() as file:
                    return np.asarray(self._find(path, file)[...])

        return KerasWeight(key, key, shape, dtype.name, array)

    def _check(self, dataset: Any, key: str) -> None:
        if dataset.is_virtual or dataset.external:
            raise self._link(key)
        limits.WEIGHT_VALUES.check(math.prod(dataset.shape), f"{key} in {self.name}")
        settings = dataset.id.get_create_plist()
        filters = {settings.get_filter(index)[0] for index in range(settings.get_nfilters())}
        if filters - _BUILT_IN_FILTERS:
            raise self._refusal(
                f"compresses {key} with a plugin", "Undo that with h5repack -f NONE"
            )
        # HDF5 would make up the values, as many as the header claims.
        if dataset.size and not _is_written(dataset):
            raise self._refusal(f"declares {key}, but holds not all of its values", "Save it again")
        # Keras 3 stores bfloat16 as opaque bytes, which have the kind V.
        if dataset.dtype.kind not in "biufV":
            raise self._refusal(f"has no numbers in {key}", "Save it again")

    def _opened(self) -> Any:
        import h5py

        with self._reading():
            return h5py.File(self._path, "r", locking=False)

    def _find(self, path: str, file: Any = None) -> Any:
        """Return the object at a path, or None. Each step is checked to be no link."""
        import h5py

        found = file or self._file
        for part in filter(None, path.split("/")):
            name = part.encode()
            if not isinstance(found, h5py.Group) or not found.id.links.exists(name):
                return None
            if found.id.links.get_info(name).type != h5py.h5l.TYPE_HARD:
                raise self._link(path)
            found = found[part]
        return found

    def _link(self, path: str) -> Refusal:
        return self._refusal(
            f"holds a link in place of {path}, and links are never followed",
            "A model may not choose which of your files are read. Save it with its arrays inside",
        )

    def _refusal(self, what: str, advice: str) -> Refusal:
        return Refusal(BROKEN_WEIGHTS.unfixed(f"{self.name} {what}\n{advice}"))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            what = f"is a damaged or cut-off HDF5 file: {error}"
            raise self._refusal(what, "Download or save it again") from None


def _plain_offset(dataset: Any) -> int | None:
    """Return where an array starts in the file, if it lies there in one piece as numpy holds it."""
    import h5py

    is_plain = dataset.dtype.kind in "iuf" and dataset.id.get_type() == h5py.h5t.py_create(
        dataset.dtype
    )
    offset: int | None = dataset.id.get_offset() if is_plain else None
    return offset


def _is_written(dataset: Any) -> bool:
    if not dataset.chunks:
        return bool(dataset.id.get_storage_size())
    counts = (-(-size // step) for size, step in zip(dataset.shape, dataset.chunks, strict=True))
    return bool(dataset.id.get_num_chunks() >= math.prod(counts))


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
