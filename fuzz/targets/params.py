"""Any bytes as a `.params` file: it is refused, or gives what its headers say, and is kept."""

import struct
from contextlib import suppress
from itertools import islice
from pathlib import Path

from modelfix.core.findings import Refusal
from modelfix.formats.mxnet.importer.params import V1, V2, V3, params_bytes, read_params

# A sparse array may be gigabytes of zeros.
MOST_CHUNKS = 4

_RECORDS = (
    struct.pack("<2I3i2f", 1, 2, 1, 0, 0, 1, 2),
    struct.pack("<Iiq3i2B", V1, 1, 2, 1, 0, 3, 1, 2),
    struct.pack("<Iii3id", V3, 0, 0, 1, 0, 1, 1),
    struct.pack("<Ii i2q i2q 3i iiq 2f q", V2, 1, 2, 1, 2, 2, 3, 2, 1, 0, 0, 6, 1, 1, 1, 2, 1),
    struct.pack("<Ii iq i2q 3i", V2, 2, 1, 2, 2, 2, 3, 1, 0, 0)
    + struct.pack("<iiq iiq 2f 3q 2q", 6, 1, 3, 6, 1, 2, 1, 2, 0, 1, 2, 2, 0),
)
SEEDS = [
    struct.pack("<3Q", 0x112, 0, 1) + record + struct.pack("<2Q", 1, 5) + b"arg:w"
    for record in _RECORDS
]


def attempt(data: bytes, folder: Path) -> None:
    path = folder / "model.params"
    path.write_bytes(data)
    with suppress(Refusal):
        weights = read_params(path)
        # The header's second number means nothing, and neither does what follows the names.
        assert data[16:].startswith(b"".join(params_bytes(weights))[16:])
        for weight in weights:
            chunks = list(islice(weight.chunks(), MOST_CHUNKS))
            assert len(chunks) == MOST_CHUNKS or sum(map(len, chunks)) == weight.byte_count
