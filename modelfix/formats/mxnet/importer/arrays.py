"""One array of a `.params` file, whose values stay there until they are asked for."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelfix.core.faults import BROKEN_WEIGHTS
from modelfix.core.findings import Refusal
from modelfix.core.graph import Weight

# Small enough to stay in the processor's cache between reading, checksum and writing.
CHUNK_BYTES = 1 << 18


class Span(NamedTuple):
    """The place, shape and type of a block of numbers in the file."""

    offset: int
    shape: tuple[int, ...]
    dtype: str

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * _item_size(self.dtype)


@dataclass(eq=False)
class ParamsWeight(Weight):
    """One array of a `.params` file, dense or sparse."""

    # The `arg:` or `aux:` before the key, or "".
    marker: str
    path: Path
    # The array's bytes in the file, with its header.
    record: range
    values: Span
    # Empty if dense. The rows if row-sparse. The row pointers and the columns if CSR.
    indices: list[Span]

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * _item_size(self.dtype)

    def chunks(self) -> Iterator[bytes]:
        if self.indices:
            return self._densified()
        return self._read(self.values.offset, self.values.byte_count)

    def record_chunks(self) -> Iterator[bytes]:
        """Yield the array's bytes as the file has them, with its header."""
        return self._read(self.record.start, len(self.record))

    def _read(self, offset: int, length: int) -> Iterator[bytes]:
        with self.path.open("rb", buffering=0) as file:
            file.seek(offset)
            while length:
                chunk = file.read(min(length, CHUNK_BYTES))
                if not chunk:
                    raise unreadable(self.path, "changed while it was being read")
                length -= len(chunk)
                yield chunk

    def _densified(self) -> Iterator[bytes]:
        """Yield a sparse array's values as dense bytes, a block at a time.

        So the memory needed follows what the file stores, and not the shape that it claims.
        """
        # Zero is all zero bytes in every type, so values move as plain bytes.
        values = self._load(self.values)
        # A piece is a stored row, or one cell in CSR. Its place is its index in the dense array.
        places, pieces = np.zeros(0, np.int64), values.reshape(-1, 1)
        if len(values):
            places = self._rows() if len(self.indices) == 1 else self._cells()
            self._require(len(places) == self.values.shape[0])
            pieces = values.reshape(len(places), -1)
            if len(self.indices) == 2:  # SciPy leaves a row's columns in any order.
                order = np.argsort(places)
                places, pieces = places[order], pieces[order]
            self._require((np.diff(places) > 0).all())
        width = pieces.shape[1]
        count, step = self.byte_count // width, max(1, CHUNK_BYTES // width)
        for first in range(0, count, step):
            block = np.zeros((min(step, count - first), width), np.uint8)
            part = slice(*np.searchsorted(places, [first, first + step]))
            block[places[part] - first] = pieces[part]
            yield block.tobytes()

    def _rows(self) -> NDArray[np.int64]:
        """Return the index of each stored row of a row-sparse array."""
        return self._index(0, below=self.shape[0])

    def _cells(self) -> NDArray[np.int64]:
        """Return the flat, row-major index of each stored value of a CSR array."""
        height, width = self.shape
        columns = self._index(1, below=width)
        counts = np.diff(self._index(0, below=len(columns) + 1))
        self._require(len(counts) == height and (counts >= 0).all())
        self._require(counts.sum() == len(columns))
        return np.repeat(np.arange(height), counts) * width + columns

    def _index(self, number: int, below: int) -> NDArray[np.int64]:
        span = self.indices[number]
        index = self._load(span).view(span.dtype).astype(np.int64)
        self._require(((index >= 0) & (index < below)).all())
        return index

    def _load(self, span: Span) -> NDArray[np.uint8]:
        return np.fromfile(self.path, np.uint8, span.byte_count, offset=span.offset)

    def _require(self, sound: bool | np.bool_) -> None:
        if not sound:
            raise unreadable(self.path, f"is damaged: the sparse indices of {self.key} are invalid")


def unreadable(path: Path, why: str) -> Refusal:
    """Return the refusal for a bad weights file. `why` follows the file's name in a sentence."""
    advice = "Download or save it again, or pass another file with --params"
    return Refusal(BROKEN_WEIGHTS.unfixed(f"{path.name} {why}\n{advice}"))


def _item_size(dtype: str) -> int:
    return 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize
