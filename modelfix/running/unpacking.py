"""List and unpack a zip or a tar. All members are judged before the first is written."""

import bz2
import gzip
import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

from modelfix.core import limits
from modelfix.core.faults import BAD_ARCHIVE, cannot_write
from modelfix.core.files import NO_ROOM, impostor
from modelfix.core.findings import Refusal
from modelfix.core.members import Member, refuse_unsafe, zip_member

_CHUNK_BYTES = 2**20
# zipfile unpacks all that it has read of a bzip2 or LZMA member, and 50 bytes can hold 45 MB.
_SHORT_CHUNK_BYTES = 256
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh[1-9]1AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError)


class PastLimit(Refusal):
    """An archive was not read to its end, because it is too large."""


def has_member(archive: Path, suffixes: tuple[str, ...]) -> bool:
    """Return whether a member's name has one of these endings. Raise `Refusal` if that is open."""
    with _opened(archive) as reader:
        return any(member.name.lower().endswith(suffixes) for member in reader.members())


def unpack(archive: Path, folder: Path) -> None:
    """Unpack an archive into a new folder, or raise `Refusal`."""
    with _opened(archive) as reader:
        members = [*reader.members()]
        _judge(members, archive)
        folder.mkdir(parents=True)
        reader.extract(folder)


def _judge(members: list[Member], archive: Path) -> None:
    """Refuse an archive that is past a limit, or has a member that is unsafe to write."""
    _check_limits(archive, len(members), sum(member.size for member in members))
    refuse_unsafe(members, archive)
    # A member's folders are made too, whether they are members or not.
    made: set[PurePosixPath] = set()
    for path in (PurePosixPath(member.name) for member in members):
        limits.ARCHIVE_DEPTH.check(len(path.parts), f"{path!s:.200} in {archive}")
        made.update([path, *path.parents][:-1])
        _check_limits(archive, len(made), 0)


def _check_limits(archive: Path, members: int, size: int, header_bytes: int = 0) -> None:
    try:
        limits.ARCHIVE_MEMBERS.check(members, str(archive))
        limits.ARCHIVE_BYTES.check(size, str(archive))
        limits.TAR_HEADER_BYTES.check(header_bytes, str(archive))
    except Refusal as refusal:
        raise PastLimit(*refusal.findings) from None


@contextmanager
def _opened(archive: Path) -> Iterator["_Zip | _Tar"]:
    """Yield a reader for the archive's content, whatever its name says. Errors become `Refusal`."""
    try:
        with archive.open("rb") as file:
            start = file.read(8)
            file.seek(0)
            if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
                yield _Zip(file)
            else:
                ways = (way for sign, way in _DECOMPRESSORS.items() if re.match(sign, start))
                yield _Tar(next(ways, lambda plain: plain)(file), archive)
    except OSError as error:
        if error.errno in NO_ROOM:
            raise cannot_write(error) from None
        raise (
            _damaged(archive, error) if error.errno is None else _unusable(archive, error)
        ) from None
    except (*_DAMAGE, RecursionError, OverflowError) as error:
        raise _damaged(archive, error) from None
    except RuntimeError as error:  # An encrypted member, or a method that zipfile lacks.
        why = "it is encrypted" if "encrypted" in str(error) else error
        raise _unusable(archive, why) from None


def _damaged(archive: Path, error: Exception) -> Refusal:
    accident = impostor(archive)
    if not accident or "or is compressed" in accident:
        accident = f"{archive} is cut off or damaged, or is no zip or tar: {error}\nFetch it again"
    return Refusal(BAD_ARCHIVE.unfixed(accident))


def _unusable(archive: Path, why: object) -> Refusal:
    why = getattr(why, "strerror", why)
    message = f"{archive} cannot be unpacked: {why}\nUnpack it yourself, and pass the folder"
    return Refusal(BAD_ARCHIVE.unfixed(message))


class _Zip:
    def __init__(self, file: IO[bytes]) -> None:
        self._zip = zipfile.ZipFile(file)

    def members(self) -> Iterable[Member]:
        return map(zip_member, self._zip.infolist())

    def extract(self, folder: Path) -> None:
        for info in self._zip.infolist():
            name = zip_member(info).name
            target = folder / name
            if name.endswith("/"):
                target.mkdir(parents=True, exist_ok=True)
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            is_bounded = info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            with self._zip.open(info) as source, target.open("wb") as file:
                cast(Any, source).MIN_READ_SIZE = _SHORT_CHUNK_BYTES
                shutil.copyfileobj(source, file, _CHUNK_BYTES if is_bounded else _SHORT_CHUNK_BYTES)


class _Tar:
    """Reads a tar from `stream`. It is tarfile's file too, so that it can count the headers."""

    def __init__(self, stream: IO[bytes], archive: Path) -> None:
        self._stream, self._archive = stream, archive
        self.seek, self.tell = stream.seek, stream.tell
        self._header_bytes = 0
        self._tar = tarfile.TarFile(fileobj=cast(Any, self), copybufsize=_CHUNK_BYTES)

    def read(self, size: int) -> bytes:
        if size < 0:
            raise tarfile.ReadError("a header has a negative size")
        self._header_bytes += size
        _check_limits(self._archive, 0, 0, self._header_bytes)
        return self._stream.read(size)

    def members(self) -> Iterator[Member]:
        size = 0
        for count, info in enumerate(self._tar, 1):
            self._tar.pax_headers = {}  # Each later member would get a copy of the global ones.
            if info.size < 0:
                raise tarfile.ReadError(f"{info.name} has a negative size")
            yield Member(info.name, info.size, self._oddity(info))
            size += info.size
            # To get to the next header, all before it is decompressed.
            _check_limits(self._archive, count, size)
        self._read_the_end()

    def extract(self, folder: Path) -> None:
        self._tar.fileobj = self._stream
        # Python has this filter from 3.11.4. `_judge` has already refused all that it would.
        self._tar.extraction_filter = getattr(tarfile, "data_filter", None)
        for info in self._tar:
            self._tar.extract(info, folder, set_attrs=False)

    def _read_the_end(self) -> None:
        """Raise for what tarfile lets pass: a cut or damaged header, and a wrong checksum.

        It takes such a header for the end, and stops before the compression's own checksum.
        """
        self._stream.seek(self._tar.offset)
        if self._stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"its members break off after {self._tar.offset:,} bytes")
        while self._stream.read(_CHUNK_BYTES):
            _check_limits(self._archive, 0, self._stream.tell() - self._header_bytes)

    @staticmethod
    def _oddity(info: tarfile.TarInfo) -> str | None:
        if info.issym() or info.islnk():
            return "is a link"
        return None if info.isreg() or info.isdir() else "is a device or a pipe"
