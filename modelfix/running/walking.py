"""Walk a folder for models: through links, and with a word for all that cannot be looked into."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from modelfix.core.files import why_no_file
from modelfix.formats.base import Format
from modelfix.running.archives import is_archive, is_named_like_an_archive
from modelfix.running.output_folder import recorded_files


@dataclass(frozen=True)
class Obstacle:
    """A path that may be a model or hold some, and cannot be read."""

    path: Path
    why: str

    @classmethod
    def of(cls, path: Path, error: OSError) -> "Obstacle":
        return cls(path, f"{error.filename or path} cannot be read: {error.strerror}")


def walk(top: Path, formats: Sequence[Format]) -> Iterator[Path | Obstacle]:
    """Yield the models and archives below a folder, and then the obstacles.

    Each folder is entered once: by its own name if it lies below `top`, and else by its first link.
    A link to a folder above `top` is a loop, and is not followed.
    """
    obstacles: list[Obstacle] = []
    entered = {*Path(os.path.realpath(top)).parents}
    # The list grows while it is walked, with the links to folders.
    starts = [top]
    for start in starts:
        pending = [start]
        while pending:
            folder = pending.pop()
            if (real := Path(os.path.realpath(folder))) in entered:
                continue
            entered.add(real)
            try:
                # Earlier results are skipped, unless their folder was named, or exports are sought.
                names, folders = _listing(folder, len(formats) > 1 and folder != top)
                odd = {name: why for name in names if (why := why_no_file(folder / name))}
                names = [name for name in names if name not in odd]
                sources = [each for format in formats for each in format.sources_in(folder, names)]
            except OSError as error:
                obstacles.append(Obstacle.of(folder, error))
                continue
            yield from sources
            if folder in sources:  # All below it is part of that model.
                continue
            yield from filter(is_archive, (folder / name for name in names))
            obstacles += (
                Obstacle(folder / name, why)
                for name, why in odd.items()
                if _may_matter(folder / name, formats)
            )
            starts += (each for each in folders if each.is_symlink())
            pending += (each for each in reversed(folders) if not each.is_symlink())
    yield from obstacles


def _listing(folder: Path, skips_results: bool) -> tuple[list[str], list[Path]]:
    """Return the names of a folder's files, and its subfolders but the hidden ones."""
    own = recorded_files(folder) if skips_results else {}
    skipped = {name.partition("/")[0] for name in own}
    names, folders = [], []
    # macOS puts a ._ file beside each one that it packs, or copies to a foreign disk.
    for path in sorted(p for p in folder.iterdir() if not p.name.startswith("._")):
        if path.name in skipped:
            continue
        if not os.path.isdir(path):  # noqa: PTH112 (never raises)
            names.append(path.name)
        elif not path.name.startswith("."):
            folders.append(path)
    return names, folders


def _may_matter(path: Path, formats: Sequence[Format]) -> bool:
    """Return whether a dangling link or a pipe is named like a model, an archive or a folder."""
    name = path.name.lower()
    if name.startswith("."):  # Editors lock a file with a hidden link that leads nowhere.
        return False
    if any(name.endswith(format.suffixes) for format in formats) or is_named_like_an_archive(path):
        return True
    is_like_a_folder = path.is_symlink() and not path.suffix[1:2].isalpha()
    return is_like_a_folder or (len(formats) > 1 and name.endswith(".json"))
