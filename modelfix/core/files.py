"""Tell a file that is not what its name says, and write one whole or not at all."""

import errno
import os
import re
from pathlib import Path

# The errors of a full disk, a quota, and a limit on a file's size.
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_IMPOSTORS = (
    (rb"\Z", "is empty: download or save it again"),
    (
        rb"version https://git-lfs",
        "is a Git LFS pointer, not the file itself: run `git lfs pull` in its repository",
    ),
    (rb"\s*<(?i:!doctype|html)", "is a web page, not the file itself: download the raw file"),
    (
        rb"(?s)PK\x03\x04|\x1f\x8b|BZh[1-9]1AY|\xfd7zXZ|.{257}ustar[ \0]",
        "is an archive, or is compressed: unpack it, or pass it as a model named .zip or .tar",
    ),
    (
        rb"\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a",
        "is an archive of Zstandard, 7-Zip or RAR, which modelfix does not read: unpack it first",
    ),
)


def impostor(path: Path) -> str | None:
    """Return a message if the file is empty, a Git LFS pointer, a web page or an archive.

    The message says what to do about it. Any other file gives None.
    """
    with path.open("rb") as file:
        start = file.read(512)
    return next((f"{path.name} {why}" for sign, why in _IMPOSTORS if re.match(sign, start)), None)


def as_utf8(name: str) -> str:
    """Return a file's name as text that protobuf takes. On disk, it may be in any encoding."""
    return name.encode(errors="surrogateescape").decode(errors="replace")


def is_utf8(path: str | Path) -> bool:
    """Return whether the libraries that take paths as text can open this one."""
    return as_utf8(str(path)) == str(path)


def data_file(name: str) -> str:
    """Return the name of the file for an export's external data. The export states it as text."""
    return f"{as_utf8(name)}.onnx.data"


def why_no_file(path: Path) -> str | None:
    """Return why an entry that a folder lists is neither a file nor a folder, or None if it is."""
    if os.path.isfile(path) or os.path.isdir(path):  # noqa: PTH112, PTH113 (these never raise)
        return None
    if path.is_symlink() and not os.path.exists(path):  # noqa: PTH110
        return f"{path} is a link to {path.readlink()}, which is not there"
    return f"{path} is no ordinary file, but a pipe, a socket or a device"


def require_writable(path: Path) -> None:
    """Raise `PermissionError` if a file is there and is read-only.

    A rename would replace it all the same, and root may write to any file.
    """
    if path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError(errno.EACCES, "it is read-only", str(path))


def write_whole(path: Path, content: bytes | memoryview) -> None:
    """Write one file, which appears whole or not at all."""
    require_writable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        part.write_bytes(content)
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)
