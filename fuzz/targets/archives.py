"""Any bytes as a zip or a tar: it is refused, or gives plain files inside its own folder."""

import gzip
import io
import lzma
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

from modelfix.core.findings import Refusal
from modelfix.running.unpacking import has_member, unpack

_MEMBERS = {"a/model.json": b'{"nodes": []}', f"a/{'long' * 30}/\u00e9": bytes(range(99))}


def _zip(method: int) -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in _MEMBERS.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return content.getvalue()


def _tar(format: int) -> bytes:
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w", format=format) as archive:
        for name, data in _MEMBERS.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return content.getvalue()[: 8 * tarfile.BLOCKSIZE]


_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_TARS = [_tar(tarfile.GNU_FORMAT), _tar(tarfile.PAX_FORMAT)]
_COMPRESSED = [gzip.compress(_TARS[0], mtime=0), lzma.compress(_TARS[1])]
SEEDS = [*map(_zip, _METHODS), *_TARS * 2, *_COMPRESSED]


def attempt(data: bytes, folder: Path) -> None:
    archive, inside = folder / "model.tar", folder / "above/inside"
    archive.write_bytes(_with_checksums(data))
    with suppress(Refusal):
        has_member(archive, (".onnx",))
    with suppress(Refusal):
        unpack(archive, inside)
    for path in {*folder.rglob("*")} - {archive, inside.parent}:
        assert path.is_relative_to(inside), path
        assert not path.is_symlink() and (path.is_file() or path.is_dir()), path


def _with_checksums(data: bytes) -> bytes:
    """Mend the checksum of each header of a tar, which would hide all other changes to it."""
    blocks = [data[at : at + tarfile.BLOCKSIZE] for at in range(0, len(data), tarfile.BLOCKSIZE)]
    for index, block in enumerate(blocks):
        if block[257:262] == b"ustar":
            start, end = block[:148], block[156:]
            blocks[index] = b"%s%06o\0 %s" % (start, sum(start + b" " * 8 + end), end)
    return b"".join(blocks)
