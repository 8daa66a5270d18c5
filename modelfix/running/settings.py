"""Flags that are kept in `modelfix.toml`, or under `[tool.modelfix]` in `pyproject.toml`."""

import difflib
import json
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from modelfix.core.findings import UsageError
from modelfix.core.flags import Declaration, Flag
from modelfix.core.keywords import all_declarations
from modelfix.running.archives import Archives
from modelfix.running.discovery import Found, find_models, identity

SCHEMA = 1
Keywords = dict[str, Any]


_TYPE_NAMES: dict[Any, str] = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "a string",
    Path: "a path",
    list[str]: "a list of strings",
    dict[str, Any]: "a table",
    dict[str, str]: "a table of strings",
}
_GENERAL = {
    each.flag.setting_name: each for each in all_declarations().values() if each.flag.setting
}
_OF_A_MODEL = {name: each for name, each in _GENERAL.items() if each.flag.setting == "anywhere"}
_OF_A_MODEL["path"] = Declaration("path", Flag("path", help="The model's file or pattern."), Path)


@dataclass(frozen=True)
class Entry:
    """One `[[models]]` table: a path or pattern, and the keywords for the models it matches."""

    pattern: Path
    keywords: Keywords

    @property
    def is_for_an_export(self) -> bool:
        """Return whether the entry names ONNX files, and something to compare them with."""
        has_reference = bool(self.keywords.keys() & {"against", "data"})
        return has_reference and self.pattern.suffix.lower() == ".onnx"


@dataclass(frozen=True)
class Settings:
    """A settings file: its general keywords, and its `[[models]]` entries."""

    file: Path | None = None
    keywords: Keywords = field(default_factory=dict)
    entries: tuple[Entry, ...] = ()

    def models(self, validating: bool, archives: Archives) -> dict[str, tuple[Found, Keywords]]:
        """Return each listed model and its own keywords, by `identity`. Later entries win."""
        models: dict[str, tuple[Found, Keywords]] = {}
        for entry in self.entries:
            if entry.is_for_an_export and not validating:
                continue  # The export may not exist until this repair has written it.
            for model in find_models([entry.pattern], archives=archives):
                # A misspelt path would leave the real file without its flags, and so unproved.
                if model.faults or not (model.member_name or model.path.exists()):
                    why = model.faults[0].message if model.faults else "there is no such file"
                    raise UsageError(f"{self.file}: path = {entry.pattern} matches no model: {why}")
                earlier = models.get(identity(model.path), (model, {}))[1]
                weights = {"params": model.params} if model.params else {}
                models[identity(model.path)] = model, earlier | weights | entry.keywords
        return models


def nearest_settings() -> Path | None:
    """Return the first settings file from the working folder up to the repository's root."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (own := folder / "modelfix.toml").is_file():
            return own
        # Parse it only if it mentions modelfix: another project's broken file must not stop us.
        shared = folder / "pyproject.toml"
        if shared.is_file() and "modelfix" in _text(shared) and _table(shared) is not None:
            return shared
        if (folder / ".git").exists():
            break
    return None


def read_settings(file: Path) -> Settings:
    """Return the settings in a file. Raise `UsageError` for any that is unknown or mistyped."""
    if (table := _table(file)) is None:
        raise UsageError(f"{file} has no table [tool.modelfix]")
    if (schema := table.pop("schema", SCHEMA)) != SCHEMA:
        raise UsageError(f"{file} has schema = {schema}, and this modelfix reads {SCHEMA}: upgrade")
    listed = table.pop("models", [])
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise UsageError(f"{file}: each model needs a table of its own, headed [[models]]")
    entries = []
    for each in listed:
        keywords = _keywords(file, each, _OF_A_MODEL)
        if "path" not in keywords:
            raise UsageError(f"{file}: every [[models]] needs a path")
        entries.append(Entry(keywords.pop("path"), keywords))
    return Settings(file, _keywords(file, table, _GENERAL), tuple(entries))


def _text(file: Path) -> str:
    try:
        content = file.read_bytes()
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}") from None
    # Windows' editors and shells write a byte-order mark, or UTF-16.
    return content.decode(json.detect_encoding(content), errors="surrogateescape")


def _table(file: Path) -> Keywords | None:
    """Return modelfix's table in a TOML file, or None for a pyproject.toml that has none."""
    try:
        # Encoding fails on the bytes that `_text` could not decode.
        document = tomllib.loads(_text(file).encode().decode())
    except UnicodeError:
        raise UsageError(f"{file} is neither UTF-8 nor UTF-16: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}") from None
    tools = document.get("tool")
    if isinstance(tools, dict) and isinstance(tools.get("modelfix"), dict):
        return dict(tools["modelfix"])
    return None if file.name.lower() == "pyproject.toml" else document


def _keywords(file: Path, table: Keywords, known: dict[str, Declaration]) -> Keywords:
    """Return a table's settings as the API's keywords."""
    keywords = {}
    for name, value in table.items():
        if name not in known:
            nearest = difflib.get_close_matches(name, [*known, "models"], n=1)
            advice = f"Did you mean {nearest[0]}?" if nearest else f"Known: {', '.join(known)}"
            raise UsageError(f"{file}: there is no setting {name} in this place. {advice}")
        keywords[known[name].keyword] = _value(file, known[name], value)
    return keywords


def _value(file: Path, setting: Declaration, stored: Any) -> Any:
    """Return a setting's value as the API takes it. Raise `UsageError` if its type is wrong."""
    import msgspec

    try:
        value = msgspec.convert(stored, str if setting.kind is Path else setting.kind)
    except msgspec.ValidationError:
        wanted = f"{setting.flag.setting_name} must be {type_name(setting.kind)}"
        raise UsageError(f"{file}: {wanted}, not {stored!r}") from None
    if setting.kind is Path:
        path = file.parent / value
        return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return not value if setting.flag.is_negative else value


def type_name(kind: Any) -> str:
    """Return the words for a setting's type, as they follow "must be"."""
    if get_origin(kind) is Literal:
        return f"one of {', '.join(get_args(kind))}"
    return _TYPE_NAMES[kind]
