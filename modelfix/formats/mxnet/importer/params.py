"""Read and write MXNet's `.params` files. The layouts are described in docs/mxnet.md."""

import math
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from modelfix.core import limits
from modelfix.core.faults import BROKEN_WEIGHTS
from modelfix.core.files import impostor
from modelfix.core.findings import Refusal, listed
from modelfix.formats.mxnet.graph.attributes import DTYPES
from modelfix.formats.mxnet.importer.arrays import ParamsWeight, Span, unreadable

LIST_MAGIC = 0x112
V1, V2, V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
DENSE, ROW_SPARSE, CSR = 0, 1, 2
MAX_RANK = 32
MAX_NAME_BYTES = 1 << 16


class _Damage(Exception):
    """The file cannot be parsed. The message follows the file's name in a sentence."""


def read_params(path: Path) -> list[ParamsWeight]:
    """Return a file's arrays without reading their values. A bad file raises `Refusal`."""
    try:
        if accident := impostor(path):
            raise Refusal(BROKEN_WEIGHTS.unfixed(accident))
        with path.open("rb") as file:
            return _Reader(path, file).weights()
    except _Damage as damage:
        raise unreadable(path, str(damage)) from None
    except OSError as error:
        raise unreadable(path, f"cannot be read: {error.strerror}") from None


def params_bytes(weights: Sequence[ParamsWeight]) -> Iterator[bytes]:
    """Yield the bytes of a `.params` file that has the weights under their present keys.

    Each array keeps its layout and its bytes.
    """
    yield struct.pack("<3Q", LIST_MAGIC, 0, len(weights))
    for weight in weights:
        yield from weight.record_chunks()
    yield struct.pack("<Q", len(weights))
    for weight in weights:
        name = (weight.marker + weight.key).encode()
        yield struct.pack("<Q", len(name)) + name


class _Reader:
    """Walks the headers of a `.params` file, and skips over the values."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path = path
        self._file = file
        self._size = path.stat().st_size

    def weights(self) -> list[ParamsWeight]:
        """Return the arrays of the whole file, under their keys."""
        if self._numbers("Q")[0] != LIST_MAGIC:
            raise _Damage("is not an MXNet weights file")
        _, count = self._numbers("2Q")
        limits.WEIGHTS.check(count, self._path.name)
        weights = [self._weight() for _ in range(count)]
        (name_count,) = self._numbers("Q")
        if name_count == 0 and count > 0:
            raise _Damage("was saved from a list, so nothing says which array is which weight")
        if name_count != count:
            raise _Damage(f"is damaged: it has {count} arrays and {name_count} names")
        for weight in weights:
            name = self._name()
            weight.marker = name[:4] if name.startswith(("arg:", "aux:")) else ""
            weight.key = weight.stored_key = name.removeprefix(weight.marker)
        keys = Counter(weight.key for weight in weights)
        if repeated := [key for key, uses in keys.items() if uses > 1]:
            raise _Damage(f"has more than one array for {listed(repeated)}")
        return weights

    def _weight(self) -> ParamsWeight:
        """Read the next array's header. Its key stays empty, since the names follow all arrays."""
        start = self._file.tell()
        (layout,) = self._numbers("I")
        (storage,) = self._numbers("i") if layout in (V2, V3) else (DENSE,)
        if storage not in (DENSE, ROW_SPARSE, CSR, -1):
            raise self._nonsense(f"storage type {storage}")
        # A row-sparse array has one index array, and a CSR array has two.
        index_count = max(storage, 0)
        stored_shape = self._shape() if index_count else None
        # The oldest layout has no magic number: what was read as one is the rank.
        shape = self._shape() if layout in (V1, V2, V3) else self._sizes(layout, "I")
        if shape is None or (not shape and layout != V3):
            # An array that was never given a value: nothing more is stored for it.
            shape, values, indices = (0,), Span(start, (0,), "float32"), []
        else:
            self._numbers("2i")  # The device that it was saved from.
            dtype = self._dtype()
            index_types = [(self._dtype(), self._shape() or (0,)) for _ in range(index_count)]
            if stored_shape and index_types:
                # MXNet can write the first size before the array is computed, so it may be stale.
                # Like MXNet, take the length of the last index array instead.
                stored_shape = (index_types[-1][1][0], *stored_shape[1:])
            values = self._array((stored_shape or (0,)) if index_count else shape, dtype)
            indices = [self._array(size, kind) for kind, size in index_types]
            if indices and not self._is_sound_sparse(shape, values, indices):
                raise self._nonsense("a sparse array's header")
            limits.WEIGHT_VALUES.check(math.prod(shape), f"an array in {self._path.name}")
        record = range(start, self._file.tell())
        return ParamsWeight("", "", shape, values.dtype, "", self._path, record, values, indices)

    @staticmethod
    def _is_sound_sparse(shape: tuple[int, ...], values: Span, indices: list[Span]) -> bool:
        if not shape or 0 in shape or any("int" not in part.dtype for part in indices):
            return False
        if len(indices) == 2:
            return len(shape) == 2 and len(values.shape) == 1
        return values.shape[1:] == shape[1:] or not values.byte_count

    def _shape(self) -> tuple[int, ...] | None:
        (rank,) = self._numbers("i")
        return None if rank == -1 else self._sizes(rank, "q")

    def _sizes(self, rank: int, code: str) -> tuple[int, ...]:
        if not 0 <= rank <= MAX_RANK:
            raise self._nonsense(f"rank {rank}")
        sizes = self._numbers(f"{rank}{code}")
        if any(size < 0 for size in sizes):
            raise self._nonsense(f"shape {sizes}")
        return sizes

    def _dtype(self) -> str:
        (flag,) = self._numbers("i")
        if not 0 <= flag < len(DTYPES):
            raise self._nonsense(f"data type {flag}")
        return DTYPES[flag]

    def _array(self, shape: tuple[int, ...], dtype: str) -> Span:
        array = Span(self._file.tell(), shape, dtype)
        self._expect(array.byte_count)
        self._file.seek(array.offset + array.byte_count)
        return array

    def _name(self) -> str:
        (length,) = self._numbers("Q")
        self._expect(length)
        if length > MAX_NAME_BYTES:
            raise self._nonsense(f"a name of {length:,} bytes")
        try:
            return self._file.read(length).decode()
        except UnicodeDecodeError:
            raise self._nonsense("a name that is not UTF-8") from None

    def _numbers(self, codes: str) -> tuple[int, ...]:
        length = struct.calcsize("<" + codes)
        self._expect(length)
        return struct.unpack("<" + codes, self._file.read(length))

    def _expect(self, length: int) -> None:
        end = self._file.tell() + length
        if end > self._size:
            raise _Damage(f"is cut off: it has {self._size:,} bytes, and needs at least {end:,}")

    def _nonsense(self, what: str) -> _Damage:
        return _Damage(f"is damaged: {what} before byte {self._file.tell():,} makes no sense")
