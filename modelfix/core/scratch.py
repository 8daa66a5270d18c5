"""Temporary folders that a later run removes if their own run was killed.

Beside each folder is a lock file. Its owner locks it before the folder exists, and the system ends
the lock with the process. So a folder whose lock is free belongs to no live run.
"""

import atexit
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

_NAME = re.compile(r"modelfix-[0-9a-f]{16}")
_PROCESS = ExitStack()
atexit.register(_PROCESS.close)
_JOB = ContextVar("job", default=_PROCESS)


class Scratch:
    """A new folder in the temporary folder, which only this user can enter."""

    def __init__(self) -> None:
        self.path = Path(tempfile.gettempdir(), f"modelfix-{os.urandom(8).hex()}").resolve()
        self._lock = _lock_of(self.path)
        self._lock.acquire()
        try:
            self.path.mkdir(0o700)
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        """Remove the folder with all that is in it."""
        remove_scratch(self.path)
        self._lock.release()


@contextmanager
def one_job() -> Iterator[None]:
    """When this context ends, remove the folders that `job_folder` gave in it."""
    with ExitStack() as folders:
        folders.callback(_JOB.reset, _JOB.set(folders))
        yield


def job_folder() -> Path:
    """Return a new folder that lasts until the end of the job, or outside one, of the process."""
    return _JOB.get().enter_context(closing(Scratch())).path


def remove_scratch(folder: Path) -> None:
    """Remove a scratch folder, and then its lock file."""
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):  # On Windows, the lock's release removes it.
        folder.with_suffix(".lock").unlink()


def remove_abandoned() -> None:
    """Remove the scratch folders that this user's killed runs left."""
    with suppress(OSError), os.scandir(tempfile.gettempdir()) as entries:
        for entry in entries:
            with suppress(OSError):  # A lock that is held raises a TimeoutError.
                if _NAME.fullmatch(entry.name) and _is_own_folder(entry):
                    with _lock_of(Path(entry.path)):
                        remove_scratch(Path(entry.path))


def _is_own_folder(entry: os.DirEntry[str]) -> bool:
    # Windows has no owners, and a temporary folder for each user.
    is_own = not hasattr(os, "geteuid") or entry.stat(follow_symlinks=False).st_uid == os.geteuid()
    return is_own and entry.is_dir(follow_symlinks=False)


def _lock_of(folder: Path) -> Any:
    from filelock import FileLock

    # A worker is started in one thread, and may be closed in another.
    return FileLock(folder.with_suffix(".lock"), blocking=False, thread_local=False)
