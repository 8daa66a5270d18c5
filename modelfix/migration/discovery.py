"""Find the files under the given paths, as git would list them, and tell their kinds."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pathspec import GitIgnoreSpec

from modelfix.core.findings import UsageError

Kind = Literal[
    "python",
    "notebook",
    "shell",
    "docker",
    "requirements",
    "yaml",
    "make",
    "tox",
    "settings",
    "document",
]

_BY_NAME: dict[Kind, re.Pattern[str]] = {
    "python": re.compile(r".*\.pyw?"),
    "notebook": re.compile(r".*\.ipynb"),
    "shell": re.compile(r".*\.(sh|bash|ksh|zsh|slurm|sbatch|sl|pbs|lsf|bsub|qsub|sub|job)"),
    "yaml": re.compile(r".*\.ya?ml|mlproject"),
    "docker": re.compile(r"(docker|container)file([._-].*)?|.*\.(docker|container)file"),
    "requirements": re.compile(
        r".*(requirements?|constraints)[^/]*\.(txt|in|pip)|pyproject\.toml|setup\.cfg|pipfile"
    ),
    "make": re.compile(r".*\.(mk|make?)|(gnu)?makefile(\.(?!ya?ml$|md$)\w+)?"),
    "tox": re.compile(r"tox\.ini"),
    "document": re.compile(r".*\.(md|markdown|rst|adoc)|readme(.*\.txt)?"),
    "settings": re.compile(
        r".*\.(json[c5]?|jsonnet|toml|ini|cfg|conf|config|gin|env|properties|args|hocon|pbtxt|def"
        r"|j2|jinja2?|tpl|tmpl|template|tf|hcl|nf|smk|wdl|groovy|bat|cmd|ps1|service|runconfig)"
        r"|(jenkins|just|proc|snake)file|singularity(\..*)?"
    ),
}
PART_PREFIX = ".modelfix."  # Of a file that is being written, which a killed run leaves behind.
_NOT_THE_PROJECT = {".git", ".hg", ".ipynb_checkpoints", "node_modules", "site-packages"}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}

Ignores = tuple[tuple[Path, GitIgnoreSpec], ...]


@dataclass(frozen=True)
class File:
    """A file to examine. `top` is its repository's root, or else the folder that was given."""

    path: Path
    kind: Kind
    top: Path


@dataclass
class Skipped:
    """What the search did not enter.

    `closed` has the folders that cannot be listed. `links` maps a real path to its symbolic links.
    """

    closed: dict[Path, OSError] = field(default_factory=dict)
    links: dict[Path, set[Path]] = field(default_factory=dict)


def find_files(paths: Sequence[Path]) -> tuple[list[File], Skipped]:
    """Return the files of a known kind under `paths`, sorted, and what the search skipped.

    A file that is named directly is included even if git ignores it. Raise UsageError if a path
    does not exist, or names a file of no known kind.
    """
    files, skipped = dict[Path, File](), Skipped()
    for given in paths:
        path = Path(os.path.realpath(given))
        if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises without permission
            raise UsageError(f"there is no {given}")
        folder = path if path.is_dir() else path.parent
        top = next((up for up in (folder, *folder.parents) if (up / ".git").exists()), folder)
        if path.is_dir():
            found = [(each, kind_of(each)) for each in _walk(path, _inherited(path, top), skipped)]
        elif (kind := path.is_file() and kind_of(path)) and not _is_notes(path, kind):
            found = [(path, kind)]
        else:
            raise UsageError(
                f"{given} is not Python, a notebook, a script, a README, or a file of settings"
            )
        files |= {each: File(each, kind, top) for each, kind in found if kind}
    return [files[path] for path in sorted(files)], skipped


def _is_notes(path: Path, kind: Kind) -> bool:
    """Return whether the file is a document other than a README.

    Documents are never changed, so naming such a file is taken for a mistake.
    """
    return kind == "document" and not path.name.lower().startswith("readme")


def kind_of(path: Path) -> Kind | None:
    """Return a file's kind, judged by its name or else its first line. Return None if unknown."""
    name = path.name.lower()
    if name.startswith(PART_PREFIX):
        return None
    if path.parent.name == "requirements" and name.endswith((".txt", ".in")):
        return "requirements"
    for kind, pattern in _BY_NAME.items():
        if pattern.fullmatch(name):
            return kind
    try:
        with path.open("rb") as file:
            first = file.readline(200)
    except OSError:
        return None
    if re.match(rb"#!.*python", first):
        return "python"
    return "shell" if re.match(rb"#!.*\b(ba|da|k|z)?sh\b|#SBATCH", first) else None


def _inherited(folder: Path, top: Path) -> Ignores:
    """Return the ignore patterns that apply to `folder` from above it, outermost first."""
    above = [up for up in reversed(folder.parents) if up.is_relative_to(top)]
    lists = [(top, top / ".git/info/exclude"), *((up, up / ".gitignore") for up in above)]
    return tuple(entry for base, file in lists for entry in _ignores(base, file))


def _ignores(base: Path, file: Path) -> Ignores:
    if not file.is_file():
        return ()
    lines = []
    for line in file.read_text("utf-8-sig", "surrogateescape").splitlines():
        with suppress(ValueError, re.error):  # Git, too, lets a malformed pattern match nothing.
            GitIgnoreSpec.from_lines([line])
            lines.append(line)
    return ((base, GitIgnoreSpec.from_lines(lines)),)


def _walk(start: Path, inherited: Ignores, skipped: Skipped) -> Iterator[Path]:
    folders = [(start, inherited)]
    for folder, ignores in folders:
        try:
            with os.scandir(folder) as listing:
                entries = list(listing)
            ignores += _ignores(folder, folder / ".gitignore")
        except OSError as error:
            skipped.closed[folder] = error
            continue
        if folder != start and _ENVIRONMENT_MARKS & {entry.name for entry in entries}:
            continue
        for entry in entries:
            path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
            if entry.name in _NOT_THE_PROJECT or _is_ignored(path, is_folder, ignores):
                continue
            if is_folder:
                folders.append((path, ignores))
            elif entry.is_file(follow_symlinks=False):
                yield path
            elif entry.is_symlink():
                skipped.links.setdefault(Path(os.path.realpath(path)), set()).add(path)


def _is_ignored(path: Path, is_folder: bool, ignores: Ignores) -> bool:
    for base, patterns in reversed(ignores):
        relative = path.relative_to(base).as_posix()
        verdict = patterns.check_file(f"{relative}/" if is_folder else relative).include
        if verdict is not None:
            return verdict
    return False
