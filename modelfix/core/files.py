"""Tell a file that is not what its name says, and write one whole or not at all."""

import os
import re
from pathlib import Path

_IMPOSTORS = (
    (rb"\Z", "is empty: download or save it again"),
    (
        rb"version https://git-lfs",
        "is a Git LFS pointer, not the file itself: run `git lfs pull` in its repository",
    ),
    (rb"\s*<(?i:!doctype|html)", "is a web page, not the file itself: download the raw file"),
    (rb"PK\x03\x04|\x1f\x8b", "is an archive: unpack it first"),
)


def impostor(path: Path) -> str | None:
    """Return a message if the file is empty, a Git LFS pointer, a web page or an archive.

    The message says what to do about it. Any other file gives None.
    """
    with path.open("rb") as file:
        start = file.read(256)
    return next((f"{path.name} {why}" for sign, why in _IMPOSTORS if re.match(sign, start)), None)


def write_whole(path: Path, content: bytes | memoryview) -> None:
    """Write one file, which appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        part.write_bytes(content)
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)
