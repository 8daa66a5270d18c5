"""Put the changed files in place: all are prepared before the first is replaced."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from modelfix.core.files import require_writable
from modelfix.migration.discovery import PART_PREFIX
from modelfix.migration.plan import Change


class CannotWrite(Exception):
    """Writing `change` failed, after `written` other files had been replaced."""

    def __init__(self, change: Change, reason: str | None, written: int) -> None:
        super().__init__(reason)
        self.change, self.written = change, written


def write_all(changes: Sequence[Change]) -> None:
    """Write each change to a temporary file, then rename them all into place.

    Raise CannotWrite if that fails, or if a file has changed since it was read.
    """
    parts, written = list[Path](), 0
    try:
        for change in changes:
            path = change.file.path
            require_writable(path)
            parts.append(path.with_name(f"{PART_PREFIX}{os.getpid()}.{len(parts)}.part"))
            _prepare(change, parts[-1])
        for change in changes:
            path = change.file.path
            if (path.read_bytes() if path.exists() else None) not in (change.old, change.new):
                raise CannotWrite(change, "it changed during the run", written)
        for change, part in zip(changes, parts, strict=True):
            part.replace(change.file.path)
            written += 1
    except OSError as error:
        raise CannotWrite(change, error.strerror, written) from None
    finally:
        for part in parts[written:]:
            with suppress(OSError):
                part.unlink()


def _prepare(change: Change, part: Path) -> None:
    """Write the new content to `part`, with the owner and mode of the file that it replaces."""
    with part.open("wb") as file:
        if change.old is not None:
            status = change.file.path.stat()
            # Only root can keep another user's file theirs, and Windows has no owners.
            with suppress(OSError, AttributeError):
                os.chown(part, status.st_uid, status.st_gid)
            shutil.copymode(change.file.path, part)
        file.write(change.new or b"")
        file.flush()
        os.fsync(file.fileno())
