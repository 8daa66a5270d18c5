"""Find the models that a user's paths mean, and choose an output folder for each."""

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from modelfix.core.faults import NOT_A_MODEL
from modelfix.core.findings import Finding, Refusal
from modelfix.formats import FORMATS, format_of, model_name
from modelfix.formats.base import Format
from modelfix.running.output_folder import recorded_files


@dataclass(frozen=True)
class Found:
    """A model that was found or, with `faults`, a path that holds none.

    `params` is its weights file, if the user named the model by that file.
    """

    path: Path
    params: Path | None = None
    faults: tuple[Finding, ...] = ()


def find_models(paths: Sequence[Path], formats: Sequence[Format] = FORMATS) -> list[Found]:
    """Return each model that the paths name, once. Folders are searched for these `formats`."""
    models: dict[str, Found] = {}
    for path in (each for given in paths for each in _expanded(given)):
        params = path if format_of(path).is_weights(path) else None
        try:
            found = [Found(source, params) for source in _sources(path, formats)]
        except Refusal as refusal:
            found = [Found(path, faults=refusal.findings)]
        except OSError as error:
            found = [_unreadable(path, error)]
        for model in found:
            # A shell's `model*` names both files of a model.
            models.setdefault(identity(model.path), model)
    return list(models.values())


def identity(path: Path) -> str:
    """Return one string for all spellings of a path."""
    # A link to a file is not followed, since the file's name decides what its outputs are called.
    return str(path.parent.resolve() / path.name)


def is_one_model(paths: Sequence[Path], models: Sequence[Found]) -> bool:
    """Return whether the user named one model, and did not search for some."""
    named = (not _is_pattern(path) and format_of(path).claims(path) for path in paths)
    return len(models) == 1 and (bool(models[0].faults) or all(named))


def mirrored(sources: Sequence[Path], paths: Sequence[Path], out_dir: Path) -> dict[Path, Path]:
    """Return each model's output folder. Below `out_dir` they mirror the folders of the sources."""
    places = {source: source.parent.resolve() for source in sources}
    above = {folder for source in sources for folder in source.parents}
    searched = (folder.resolve() for folder in map(_start, paths) if folder in above)
    top = os.path.commonpath([*places.values(), *searched] or [Path()])
    folders: dict[Path, Path] = {}
    for source, place in places.items():
        folder = out_dir / place.relative_to(top) / f"{model_name(source)}-fixed"
        # model.json and model-symbol.json have one name.
        folders[folder.with_name(f"{source.name}-fixed") if folder in folders else folder] = source
    return {source: folder for folder, source in folders.items()}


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


def _sources(path: Path, formats: Sequence[Format]) -> list[Path]:
    """Return the models at or below a path. Raise `Refusal` if there are none."""
    if _is_pattern(path):
        raise Refusal(NOT_A_MODEL.unfixed(f"the pattern {path} matches no file"))
    if format_of(path).claims(path):
        return [format_of(path).source_for(path) if format_of(path) in formats else path]
    if sources := list(_search(path, formats)):
        return sources
    kind = "model" if len(formats) > 1 else f".{formats[0].name} file"
    raise Refusal(NOT_A_MODEL.unfixed(f"there is no {kind} in {path} or below it"))


def _search(top: Path, formats: Sequence[Format]) -> Iterator[Path]:
    """Yield the models below a folder, and then the folders that cannot be read."""
    unreadable: list[OSError] = []
    # Earlier results are skipped, unless their folder was named, or exports are what is sought.
    skips_own = len(formats) > 1
    for root, folders, names in os.walk(top, onerror=unreadable.append):
        own = recorded_files(Path(root)) if skips_own and Path(root) != top else {}
        own_folders = {name.partition("/")[0] for name in own}
        folders[:] = sorted(n for n in folders if not n.startswith(".") and n not in own_folders)
        names = [name for name in sorted(names) if name not in own]
        sources = [source for each in formats for source in each.sources_in(Path(root), names)]
        if Path(root) in sources:  # All below it is part of that model.
            folders.clear()
        yield from sources
    # An unreadable folder may hold models, so it gets an entry of its own, which fails.
    yield from (Path(error.filename) for error in unreadable)


def _unreadable(path: Path, error: OSError) -> Found:
    return Found(path, faults=(NOT_A_MODEL.unfixed(f"{path} cannot be read: {error.strerror}"),))
