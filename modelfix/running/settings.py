"""Flags that are kept in `modelfix.toml`, or under `[tool.modelfix]` in `pyproject.toml`."""

import difflib
import json
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from modelfix.core.findings import UsageError
from modelfix.running.discovery import Found, find_models, identity

SCHEMA = 1
Keywords = dict[str, Any]


class _Key(NamedTuple):
    """A setting has its flag's name. `keyword` is the API's."""

    keyword: str
    kind: type


_TYPE_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "a string",
    Path: "a path",
    list: "a list of strings",
    dict: "a table",
}
_OF_MODELS = {
    **{key: _Key(key, Path) for key in ("against", "data", "params", "declared")},
    **{key: _Key(key, str) for key in ("prefix", "signature", "device")},
    **{key: _Key(key, float) for key in ("rtol", "atol", "timeout", "effort")},
    **{key: _Key(key.replace("-", "_"), int) for key in ("opset", "seed", "world-size")},
    **{key: _Key(key.replace("-", "_"), bool) for key in ("strict", "untie", "ema")},
    **{key: _Key(key, list) for key in ("select", "ignore")},
    "keep-collectives": _Key("keep_collectives", bool),
    "no-onnx": _Key("onnx", bool),
    "no-validate": _Key("validate", bool),
    "input": _Key("inputs", list),
    "output": _Key("outputs", list),
    "set": _Key("constants", dict),
    "rename": _Key("rename", dict),
    "rename-key": _Key("rename_keys", dict),
}
_OF_BATCH = {"jobs": _Key("jobs", int), "out-dir": _Key("out_dir", Path)}


@dataclass(frozen=True)
class Entry:
    pattern: Path
    keywords: Keywords

    @property
    def is_for_an_export(self) -> bool:
        has_reference = bool(self.keywords.keys() & {"against", "data"})
        return has_reference and self.pattern.suffix.lower() == ".onnx"


@dataclass(frozen=True)
class Settings:
    file: Path | None = None
    keywords: Keywords = field(default_factory=dict)
    entries: tuple[Entry, ...] = ()

    def models(self, validating: bool) -> dict[str, tuple[Found, Keywords]]:
        """The listed models by their `identity`, each with its own keywords. Later entries win."""
        models: dict[str, tuple[Found, Keywords]] = {}
        for entry in self.entries:
            if entry.is_for_an_export and not validating:
                continue  # It may be what this very repair is going to write.
            for model in find_models([entry.pattern]):
                # A misspelt path would leave the real file without its flags, and so unproved.
                if model.faults or not model.path.exists():
                    why = model.faults[0].message if model.faults else "there is no such file"
                    raise UsageError(f"{self.file}: path = {entry.pattern} matches no model: {why}")
                earlier = models.get(identity(model.path), (model, {}))[1]
                weights = {"params": model.params} if model.params else {}
                models[identity(model.path)] = model, earlier | weights | entry.keywords
        return models


def nearest_settings() -> Path | None:
    """The first file with settings, from the working folder up to the repository's root."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (own := folder / "modelfix.toml").is_file():
            return own
        # Another project's file must not be able to stop modelfix, so it is not parsed here.
        shared = folder / "pyproject.toml"
        if shared.is_file() and "modelfix" in _text(shared) and _table(shared) is not None:
            return shared
        if (folder / ".git").exists():
            break
    return None


def read_settings(file: Path) -> Settings:
    if (table := _table(file)) is None:
        raise UsageError(f"{file} has no table [tool.modelfix]")
    if (schema := table.pop("schema", SCHEMA)) != SCHEMA:
        raise UsageError(f"{file} has schema = {schema}, and this modelfix reads {SCHEMA}: upgrade")
    listed = table.pop("models", [])
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise UsageError(f"{file}: each model needs a table of its own, headed [[models]]")
    entries = []
    for each in listed:
        keywords = _keywords(file, each, _OF_MODELS | {"path": _Key("path", Path)})
        if "path" not in keywords:
            raise UsageError(f"{file}: every [[models]] needs a path")
        entries.append(Entry(keywords.pop("path"), keywords))
    return Settings(file, _keywords(file, table, _OF_MODELS | _OF_BATCH), tuple(entries))


def _text(file: Path) -> str:
    try:
        content = file.read_bytes()
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}") from None
    # Windows' editors and shells write a byte-order mark, or UTF-16.
    return content.decode(json.detect_encoding(content), errors="surrogateescape")


def _table(file: Path) -> Keywords | None:
    try:
        document = tomllib.loads(_text(file).encode().decode())
    except UnicodeError:
        raise UsageError(f"{file} is neither UTF-8 nor UTF-16: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}") from None
    tools = document.get("tool")
    if isinstance(tools, dict) and isinstance(tools.get("modelfix"), dict):
        return dict(tools["modelfix"])
    return None if file.name.lower() == "pyproject.toml" else document


def _keywords(file: Path, table: Keywords, known: dict[str, _Key]) -> Keywords:
    keywords = {}
    for name, value in table.items():
        if name not in known:
            nearest = difflib.get_close_matches(name, [*known, "models"], n=1)
            advice = f"Did you mean {nearest[0]}?" if nearest else f"Known: {', '.join(known)}"
            raise UsageError(f"{file}: there is no setting {name} in this place. {advice}")
        keyword, kind = known[name]
        if not _fits(value, kind) or (kind is dict and "rename" in name and not _is_text(value)):
            raise UsageError(f"{file}: {name} must be {_TYPE_NAMES[kind]}, not {value!r}")
        if kind is Path:
            value = file.parent / value
            value = value.relative_to(Path.cwd()) if value.is_relative_to(Path.cwd()) else value
        keywords[keyword] = not value if name.startswith("no-") else value
    return keywords


def _fits(value: Any, kind: type) -> bool:
    if kind is list:
        return isinstance(value, list) and all(isinstance(each, str) for each in value)
    return type(value) in {Path: (str,), float: (int, float)}.get(kind, (kind,))


def _is_text(table: Keywords) -> bool:
    return all(isinstance(value, str) for value in table.values())
