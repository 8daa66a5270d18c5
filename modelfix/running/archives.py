"""Treat an archive as a folder: `zoo.zip/a/model.json` is a path like any other.

The stages see only unpacked files. Reports, settings and flags have only paths into the archive.
"""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, cast

from modelfix.core.faults import cannot_write
from modelfix.core.interface import Progress
from modelfix.core.options import Options
from modelfix.core.scratch import Scratch
from modelfix.formats import FORMATS, format_of

Value = TypeVar("Value")

# .mar is the zip of MXNet Model Server. PyTorch's checkpoints are often named .pth.tar.
_ENDING = re.compile(r"(?i)(?<!\.pt)(?<!\.pth)\.(zip|mar|tar(\.gz|\.bz2|\.xz)?|tgz|tbz2?|txz)$")


def is_named_like_an_archive(path: Path) -> bool:
    return bool(_ENDING.search(path.name))


def is_archive(path: Path) -> bool:
    """Return whether a file is one to unpack. A zip that a format knows as its own is not."""
    is_file = is_named_like_an_archive(path) and os.path.isfile(path)  # noqa: PTH113 (never raises)
    return is_file and format_of(path) is FORMATS[-1]


def archive_of(path: Path) -> Path | None:
    """Return the archive that a path is, or leads into."""
    return next(filter(is_archive, reversed([path, *path.parents])), None)


class Archives(ExitStack):
    """The archives that one run has unpacked. They are removed when the context ends.

    `unpacked` has the folders of those that another process has unpacked already. They are used if
    this machine has them.
    """

    def __init__(self, progress: Progress, unpacked: Mapping[Path, Path] | None = None) -> None:
        super().__init__()
        self._progress = progress
        self._folders = {archive: at for archive, at in (unpacked or {}).items() if at.is_dir()}
        self._scratch: Scratch | None = None
        self._count = 0
        self._spare: Path | None = None

    def local(self, path: Path) -> Path:
        """Return where a path's file really is. Raise `Refusal` if its archive is unusable."""
        if not (archive := archive_of(path)):
            return path
        if archive not in self._folders:
            self._folders[archive] = self._unpacked(archive)
        return self._folders[archive] / path.relative_to(archive)

    def local_options(self, options: Options) -> Options:
        """Return the options with `local` paths. Only a model may be an archive as a whole."""
        files = {name: getattr(options, name) for name in ("params", "data", "declared")}
        paths = {name: path for name, path in files.items() if path and archive_of(path.parent)}
        if isinstance(options.against, Path):
            paths["against"] = options.against
        changes: dict[str, Any] = {name: self.local(path) for name, path in paths.items()}
        return replace(options, **changes)

    def shown(self, value: Value) -> Value:
        """Return a copy of a path, a report or its findings, in which all paths are the user's."""
        for archive, folder in self._folders.items():
            value = _replaced(value, str(folder), str(archive))
        return value

    def folder_of(self, path: Path) -> dict[Path, Path]:
        """Return, for another process, where the archive of a path is unpacked, if it still is."""
        archive = archive_of(path)
        return {archive: self._folders[archive]} if archive and archive in self._folders else {}

    def files(self) -> list[Path]:
        """Return the archives themselves."""
        return [*self._folders]

    def spare(self, archive: Path) -> None:
        """Let an archive's files go when the next is unpacked, so that a batch fills no disk."""
        self._spare = archive

    def _unpacked(self, archive: Path) -> Path:
        from modelfix.running.unpacking import unpack

        self._progress(f"{archive.name}: unpacking")
        if self._spare:
            shutil.rmtree(self._folders.pop(self._spare), ignore_errors=True)
            self._spare = None
        try:
            scratch = self._scratch = self._scratch or self.enter_context(closing(Scratch()))
        except OSError as error:
            raise cannot_write(error) from None
        self._count += 1
        # A SavedModel at the top of the archive is named after this folder.
        name = _ENDING.sub("", archive.name).strip(".") or "model"
        folder = scratch.path / str(self._count) / name
        try:
            unpack(archive, folder)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return folder


def _replaced(value: Value, old: str, new: str) -> Value:
    """Return a copy of plain data, with a text replaced in all of its strings and paths."""
    result: Any = value
    if isinstance(value, str | Path):
        result = type(value)(str(value).replace(old, new))
    elif isinstance(value, tuple | list):
        result = type(value)(_replaced(each, old, new) for each in value)
    elif is_dataclass(value):
        changes = {f.name: _replaced(getattr(value, f.name), old, new) for f in fields(value)}
        result = replace(cast(Any, value), **changes)
    return cast(Value, result)
