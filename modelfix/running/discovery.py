"""Find the models that a user's paths mean, and choose an output folder for each."""

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path

from modelfix.core.faults import BAD_ARCHIVE, NOT_A_MODEL
from modelfix.core.files import why_no_file
from modelfix.core.findings import Finding, Refusal
from modelfix.core.python_source import refuse_pickle
from modelfix.formats import FORMATS, format_of, model_name
from modelfix.formats.base import Format
from modelfix.running.archives import Archives, archive_of, is_archive
from modelfix.running.walking import Obstacle, walk


@dataclass(frozen=True)
class Found:
    """A model that was found or, with `faults`, a path that holds none.

    `params` is its weights file, if the user named the model by that file. A model in an archive
    has its `member_name`, since its path alone does not give that.
    """

    path: Path
    params: Path | None = None
    faults: tuple[Finding, ...] = ()
    member_name: str | None = None

    @property
    def name(self) -> str:
        """The name for the export and the output folder."""
        return self.member_name or model_name(self.path)


def find_models(
    paths: Sequence[Path], formats: Sequence[Format] = FORMATS, archives: Archives | None = None
) -> list[Found]:
    """Return each model that the paths name, once. Folders are searched for these `formats`.

    So are archives, if there are `archives` to unpack them into.
    """
    models: dict[str, Found] = {}
    for path in (each for given in paths for each in _expanded(given)):
        for model in _found_at(path, formats, archives) or [_nothing_in(path, formats)]:
            # A shell's `model*` names both files of a model.
            models.setdefault(identity(model.path), model)
    return list(models.values())


def identity(path: Path) -> str:
    """Return one string for all spellings of a path."""
    # A link to a file is not followed, since the file's name decides what its outputs are called.
    if os.path.isdir(path):  # noqa: PTH112 (never raises)
        return os.path.realpath(path)
    return str(Path(os.path.realpath(path.parent), path.name))


def is_one_model(paths: Sequence[Path], models: Sequence[Found]) -> bool:
    """Return whether the user named one model or its archive, and did not search for some."""
    named = (not _is_pattern(path) and format_of(path).claims(path) for path in paths)
    return len(models) == 1 and (bool(models[0].faults) or all(named))


def mirrored(models: Sequence[Found], paths: Sequence[Path], out_dir: Path) -> dict[Path, Path]:
    """Return each model's output folder. Below `out_dir` they mirror the folders of the sources."""
    places = [_place(model.path.parent) for model in models]
    above = {folder for model in models for folder in model.path.parents}
    searched = (_place(folder) for folder in map(_start, paths) if folder in above)
    top = os.path.commonpath([*places, *searched] or [Path()])
    folders: dict[Path, Path] = {}
    for model, place in zip(models, places, strict=True):
        # model.json and model-symbol.json have one name.
        numbered = (f"{model.path.name}-{number}" for number in count(2))
        names = chain([model.name, model.path.name], numbered)
        choices = (out_dir / place.relative_to(top) / f"{name}-fixed" for name in names)
        folders[next(each for each in choices if each not in folders)] = model.path
    return {source: folder for folder, source in folders.items()}


def _place(folder: Path) -> Path:
    """Return a folder's absolute path as the user sees it, with no link followed.

    `zoo.zip` becomes `zoo-zip`, since the results may go beside that file.
    """
    if archive := archive_of(folder):
        folder = archive.with_name(archive.name.replace(".", "-")) / folder.relative_to(archive)
    return Path(os.path.abspath(folder))  # noqa: PTH100


def _is_pattern(path: Path) -> bool:
    """Return whether a path has wildcards. In a name that exists they are plain characters."""
    return any(
        {"*", "?"} & set(each.name) and not os.path.lexists(each) for each in (path, *path.parents)
    )


def _start(path: Path) -> Path:
    """Return the part of a path before its first wildcard, where a search begins."""
    return next(each for each in (path, *path.parents) if not _is_pattern(each))


def _expanded(path: Path) -> list[Path]:
    """Return the paths that a pattern matches, or the path itself if there are none."""
    if not _is_pattern(path):
        return [path]
    start = _start(path)
    # Brackets are taken as they stand: they are commoner in file names than in patterns.
    pattern = str(path.relative_to(start)).replace("[", "[[]")
    matches = glob.glob(pattern, root_dir=start, recursive=True)  # noqa: PTH207 (skips dot folders)
    return [start / match for match in sorted(matches)] or [path]


def _found_at(path: Path, formats: Sequence[Format], archives: Archives | None) -> list[Found]:
    """Return the models at or below a path, and an entry for each fault on the way."""
    try:
        if _is_pattern(path):
            return [_failed(path, f"the pattern {path} matches no file")]
        if os.path.lexists(path) and (why := why_no_file(path)):
            return [_failed(path, why)]
        refuse_pickle(path)
        if archives and (archive := archive_of(path)):
            return _in_archive(path, archive, formats, archives)
        if (format := format_of(path)).claims(path):
            source = format.source_for(path) if format in formats else path
            return [Found(source, path if format.is_weights(path) else None)]
        return [*_search(path, formats, archives)]
    except Refusal as refusal:
        return [Found(path, faults=refusal.findings)]
    except OSError as error:
        return [_failed(path, Obstacle.of(path, error).why)]


def _search(top: Path, formats: Sequence[Format], archives: Archives | None) -> Iterator[Found]:
    """Yield the models below a folder. An archive is unpacked if its listing suggests some."""
    for each in walk(top, formats):
        if isinstance(each, Obstacle):
            yield _failed(each.path, each.why)
        elif not is_archive(each):
            yield Found(each)
        elif archives:
            from modelfix.running.unpacking import PastLimit, has_member

            try:
                if has_member(each, tuple(end for format in formats for end in format.suffixes)):
                    yield from _found_at(each, formats, archives)
            except PastLimit as past:  # It is more likely a data set than a zoo.
                message = f"this archive was not searched to its end\n{past}"
                yield Found(each, faults=(BAD_ARCHIVE.unfixed(message, severity="warning"),))
            except Refusal as refusal:
                yield Found(each, faults=refusal.findings)


def _in_archive(
    path: Path, archive: Path, formats: Sequence[Format], archives: Archives
) -> list[Found]:
    """Return the models at or below a path in an archive, by their paths in the archive."""
    local = archives.local(path)
    found = _found_at(local, formats, _NoArchives(lambda step: None))
    named = [each if each.faults else replace(each, member_name=each.name) for each in found]
    if path == archive and len(found) < 2:
        archives.spare(archive)
    return archives.shown(named)


class _NoArchives(Archives):
    """Refuses the archives inside an archive, which could multiply its limits without end."""

    def local(self, path: Path) -> Path:
        message = f"{archive_of(path)} is an archive inside an archive\nUnpack the outer one first"
        raise Refusal(BAD_ARCHIVE.unfixed(message))


def _nothing_in(path: Path, formats: Sequence[Format]) -> Found:
    kind = "model" if len(formats) > 1 else f".{formats[0].name} file"
    return _failed(path, f"there is no {kind} in {path} or below it")


def _failed(path: Path, why: str) -> Found:
    return Found(path, faults=(NOT_A_MODEL.unfixed(why),))
