"""Check the heaps in which an HDF5 file keeps its strings.

The HDF5 library loops for ever, deaf to signals, on a heap that has zeros in place of an entry.
"""

import struct
from pathlib import Path
from typing import IO

_SIGNATURE = b"GCOL\x01\0\0\0"
# A heap's header has its size where an entry's has the entry's. Entry 0 is the free space.
_HEADER = struct.Struct("<H6xQ")
_CHUNK_BYTES = 2**20


def check_heaps(path: Path) -> None:
    """Raise `ValueError` if the entries of a heap do not lead to its end."""
    with path.open("rb") as file:
        start = 0
        while len(chunk := file.read(_CHUNK_BYTES)) >= len(_SIGNATURE):
            if (found := chunk.find(_SIGNATURE)) >= 0:
                _check_heap(file, start + found)
            start += found + 1 if found >= 0 else len(chunk) - len(_SIGNATURE) + 1
            file.seek(start)


def _check_heap(file: IO[bytes], start: int) -> None:
    position, end = start + _HEADER.size, start + _header_at(file, start)[1]
    while position + _HEADER.size <= end:
        number, size = _header_at(file, position)
        step = _HEADER.size + -(-size // 8) * 8 if number else size
        if not 0 < step <= end - position:
            raise ValueError(f"its strings break off at byte {position:,}")
        position += step


def _header_at(file: IO[bytes], position: int) -> tuple[int, ...]:
    file.seek(position)
    return _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
