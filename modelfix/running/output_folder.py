"""Put results in place whole or not at all, and replace only what an earlier run wrote."""

import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from modelfix.core.faults import CANNOT_WRITE
from modelfix.core.files import data_file, require_writable
from modelfix.core.findings import Refusal, listed

MANIFEST = ".modelfix.json"
MANIFEST_FORMAT = 1
STAGING = ".modelfix-staging-"
LOCK = ".modelfix.lock"


@dataclass(frozen=True)
class _Manifest:
    """What modelfix wrote into a folder: each file's "size:crc32" under its name."""

    format: int
    files: dict[str, str]


class OutputFolder(ExitStack):
    """Files are staged in a hidden folder inside, and moved out of it by `publish`.

    One run at a time writes to a folder. Another `waits`, or else gets an `OSError`.
    """

    def __init__(self, path: Path, name: str, waits: bool = True) -> None:
        super().__init__()
        self.path, self._waits = path, waits
        self._exports = [f"{name}.onnx", data_file(name), f"{name}.onnx.rejected"]
        self._staging: Path | None = None
        self._staged: dict[str, str] = {}

    def require_access(self) -> None:
        """Raise `Refusal` if this user may not write to the folder, or may not make it."""
        nearest = next(each for each in (self.path, *self.path.parents) if os.path.lexists(each))
        if not nearest.is_dir():
            raise self._refusal(f"{nearest} is no folder")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise self._refusal(f"{nearest} is read-only, or belongs to another user")

    def stage(self, files: Mapping[str, Iterable[bytes]], sources: Iterable[Path]) -> None:
        """Write files where nobody takes them for results yet."""
        targets = [self.path / name for name in files if (self.path / name).exists()]
        for source in sources:
            if any(target.samefile(source) for target in targets):
                raise self._refusal(f"{source} is a source file, and would be replaced")
        if not self._staging:
            self._staging = self._new_staging()
        complete = {}
        for name, chunks in files.items():
            with (self._staging / ".part").open("wb") as file:
                complete[name] = _fingerprint(_written(file.write, chunks))
            self.staged(name).parent.mkdir(parents=True, exist_ok=True)
            (self._staging / ".part").replace(self.staged(name))
        # Only now, since a graph must not be published without its weights.
        self._staged |= complete

    def staged(self, name: str) -> Path:
        """Return where a file waits. Not even a kill may leave an unproved file named `.onnx`."""
        assert self._staging
        return self._staging / (f"{name}.unproved" if name == self._exports[0] else name)

    def leave_out(self, name: str) -> None:
        """Do not publish a staged file, and remove an earlier run's along with its export."""
        del self._staged[name]
        self._exports.append(name)

    def publish(self, rejected: bool) -> list[Path]:
        """Move the staged files into place, and return them.

        An earlier export goes. If they cannot be placed, it goes only if this one is `rejected`.
        """
        if rejected or not self._staged:
            self.withdraw()
        if not self._staged:
            return []
        export, _, as_rejected = self._exports[:3]
        targets = {
            as_rejected if rejected and name == export else name: name for name in self._staged
        }
        recorded = recorded_files(self.path)
        present = self._present([*self._exports, *targets])
        ours = [name for name, found in present.items() if recorded.get(name) == found]
        foreign = [
            name
            for name, staged in targets.items()
            if name not in ours and present.get(name, self._staged[staged]) != self._staged[staged]
        ]
        if foreign:
            where = f"{self.path} has {listed(foreign)}"
            raise self._refusal(f"{where}, which modelfix did not write, or which changed since")
        for name in ours:
            require_writable(self.path / name)
        recorded = {name: known for name, known in recorded.items() if name not in self._exports}
        recorded |= {name: self._staged[staged] for name, staged in targets.items()}
        manifest = asdict(_Manifest(MANIFEST_FORMAT, dict(sorted(recorded.items()))))
        self.staged(MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
        # In this order, a kill at any point leaves no mix of old and new, and nothing unrecorded.
        for name in ours:
            (self.path / name).unlink(missing_ok=True)
        self.staged(MANIFEST).replace(self.path / MANIFEST)
        # The export goes last, so that it is never there without its weights.
        for name in sorted(targets, key=lambda name: name == export):
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            self.staged(targets[name]).replace(self.path / name)
        return [self.path / name for name in targets]

    def withdraw(self) -> None:
        """Remove the export that an earlier run wrote, unless it was changed since."""
        if not self._staging:
            if not self.path.is_dir():
                return
            self.enter_context(_alone_in(self.path, self._waits))
        recorded = recorded_files(self.path)
        for name, found in self._present(self._exports).items():
            if recorded.get(name) == found:
                (self.path / name).unlink()

    def _present(self, names: Iterable[str]) -> dict[str, str]:
        """Return the fingerprint of each of these files that the folder has."""
        paths = {name: self.path / name for name in names}
        return {name: fingerprint(path) for name, path in paths.items() if path.exists()}

    def _new_staging(self) -> Path:
        if not self.path.exists():
            self.callback(self._remove_if_empty)  # After the lock's file has gone.
        self.enter_context(_alone_in(self.path, self._waits))
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix=STAGING, dir=self.path)))

    def _remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()

    @staticmethod
    def _refusal(why: str) -> Refusal:
        return Refusal(CANNOT_WRITE.unfixed(f"{why}\nChoose another folder with --out-dir"))


def sweep(folder: Path) -> None:
    """Remove what a killed run had staged, unless another run is at work there."""
    if folder.is_dir():
        with suppress(OSError), _alone_in(folder, waits=False):
            pass


@contextmanager
def _alone_in(folder: Path, waits: bool) -> Iterator[None]:
    """Hold the folder's lock, which ends with its process, and remove what a killed run staged."""
    from filelock import FileLock

    path, held = folder / LOCK, list[os.stat_result]()
    lock = FileLock(path, blocking=waits, on_acquired=lambda fd: held.append(os.fstat(fd)))
    # The run before removes the file, and an empty folder, perhaps just as this one opens it.
    while not lock.is_locked:
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError), ExitStack() as attempt:
            # filelock would wait for ever where the file cannot be made.
            with suppress(FileExistsError):
                path.touch(exist_ok=False)
            attempt.enter_context(lock)
            if os.path.samestat(held[-1], path.stat()):
                attempt.pop_all()
    try:
        for stale in folder.glob(f"{STAGING}*"):
            shutil.rmtree(stale, ignore_errors=True)
        yield
    finally:
        with suppress(OSError):  # On Windows, the release removes it.
            path.unlink()
        lock.release()


def recorded_files(folder: Path) -> dict[str, str]:
    """Return what modelfix wrote into a folder. Without a readable record, that is nothing."""
    try:
        stored = json.loads((folder / MANIFEST).read_bytes())
        import msgspec  # Only now, since most folders have no record.

        return msgspec.convert(stored, _Manifest).files
    except (OSError, ValueError, RecursionError):
        return {}


def fingerprint(path: Path) -> str:
    """Return a file's size and CRC-32, as the record has them."""
    with path.open("rb") as file:
        return _fingerprint(iter(lambda: file.read(1 << 22), b""))


def _written(write: Callable[[bytes], object], chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        write(chunk)
        yield chunk


def _fingerprint(chunks: Iterable[bytes]) -> str:
    size = checksum = 0
    for chunk in chunks:
        size, checksum = size + len(chunk), zlib.crc32(chunk, checksum)
    return f"{size}:{checksum:08x}"
