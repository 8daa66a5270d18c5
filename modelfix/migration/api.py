"""`migrate` as a function."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from modelfix.core.findings import UsageError, counted
from modelfix.core.results import FileMigration
from modelfix.migration.rules import CANNOT_WRITE_SOURCE, at

if TYPE_CHECKING:
    from modelfix.migration.plan import Change
    from modelfix.migration.remaining import GuidedMigration


def migrate(
    *paths: str | os.PathLike[str],
    to: str = "byteps",
    write: bool = False,
    check: bool = False,
    jobs: int | None = None,
) -> "GuidedMigration":
    """Port the Horovod code under `paths` to "byteps" or "torch". Only `write` changes files.

    What cannot be ported is a finding in the result. Only a wrong call raises, with `UsageError`.
    """
    from modelfix.migration.plan import plan
    from modelfix.migration.remaining import GuidedMigration, steps_left
    from modelfix.migration.targets import TARGETS
    from modelfix.migration.writing import CannotWrite, write_all

    if to not in TARGETS:
        raise UsageError(f"--to takes {' or '.join(TARGETS)}, not {to}")
    if not paths:
        raise UsageError("name the files or folders to migrate")
    if write and check:
        raise UsageError("--check writes nothing, so it does not go with --write")
    if jobs is not None and jobs < 1:
        raise UsageError("--jobs must be 1 or more")
    planned = plan([*map(Path, paths)], TARGETS[to], jobs or min(os.cpu_count() or 1, 16))
    changes = planned.changes
    changed = [change for change in changes if change.new is not None]
    has_errors = any(finding.blocks for change in changes for finding in change.findings)
    exit_code = int(has_errors or (check and bool(changed)))
    if write:
        try:
            write_all(changed)
        except CannotWrite as error:
            done = f"{counted(error.written, 'file')} had been written" if error.written else ""
            message = f"cannot be written: {error}\n{done or 'No file was changed'}. Run again."
            finding = at(CANNOT_WRITE_SOURCE, None, message)
            changes = [
                replace(each, new=None, findings=(finding,)) if each is error.change else each
                for each in changes
            ]
            write, exit_code = False, CANNOT_WRITE_SOURCE.exit_code
    files = tuple(map(_result, changes))
    cannot_run = tuple(str(_shown(path)) for path in planned.stranded)
    return GuidedMigration(
        files, planned.files_read, write, exit_code, steps_left(files, TARGETS[to]), cannot_run
    )


def _shown(path: Path) -> Path:
    """Return the path relative to the working directory, if it lies below it."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _result(change: "Change") -> FileMigration:
    from modelfix.migration.edits import unified_diff

    path, shown = change.file.path, _shown(change.file.path)
    if change.new is None:
        return FileMigration(str(shown), "left", "", change.findings)
    in_diff = path.relative_to(change.file.top) if shown.is_absolute() else shown
    diff = unified_diff(in_diff.as_posix(), change.old, change.new)
    is_new = change.old is None
    return FileMigration(str(shown), "created" if is_new else "migrated", diff, change.findings)
