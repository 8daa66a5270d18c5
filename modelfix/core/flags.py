"""Describe an option as a flag, and read such descriptions from a TypedDict's annotations."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from pathlib import Path
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from modelfix.core.findings import UsageError


def parse_pairs(flag: str, texts: list[str]) -> dict[str, str]:
    """Return the `LEFT=RIGHT` values of a repeatable flag as a dictionary."""
    pairs: dict[str, str] = {}
    for text in texts:
        left, equals, right = text.partition("=")
        if not equals:
            raise UsageError(f"{flag} {text}: expected two parts with = between them")
        if pairs.setdefault(left, right) != right:
            raise UsageError(f"{flag} gives {left} twice")
    return pairs


def parse_constants(texts: list[str]) -> dict[str, Any]:
    """Return the number or list that each `--set NAME=VALUE` gives to its name."""
    try:
        pairs = parse_pairs("--set", texts).items()
        # In lower case, JSON also reads Python's True and False.
        return {name: json.loads(value.lower()) for name, value in pairs}
    except json.JSONDecodeError as error:
        raise UsageError(
            f"--set: {error.doc!r} is no number or list, like 0, false or [1,2]"
        ) from None


@dataclass(frozen=True)
class Flag:
    """How an option appears on the command line, in the settings and in the manual."""

    # As "-j --jobs". A switch named --no-... sets its keyword to False.
    names: str
    metavar: str | None = None
    _: KW_ONLY
    help: str
    # The text for docs/flags.md, in Markdown, where that says more than `help`.
    manual: str | None = None
    # "anywhere" includes a model's own table, "general" does not, and None makes it no setting.
    setting: Literal["anywhere", "general"] | None = "anywhere"
    # Reads a dictionary from the command line, if its values are not plain strings.
    parse: Callable[[list[str]], Any] | None = None
    # The field of `Options`, if its name is not the keyword's.
    field: str | None = None
    # The wording for `validate --help`, if the flag means something else there.
    in_validate: "Flag | None" = None
    # The formats of the sources that it works on, if not all. On another, it gets a warning.
    formats: tuple[str, ...] = ()
    # What it works on. A run that lacks that, or has it switched off, gets the same warning.
    needs: Literal["source", "export", "validation"] | None = None

    @property
    def name(self) -> str:
        """Return the long name, with its dashes."""
        return self.names.split()[-1]

    @property
    def setting_name(self) -> str:
        return self.name.removeprefix("--")

    @property
    def is_negative(self) -> bool:
        return self.name.startswith("--no-")


@dataclass(frozen=True)
class Declaration:
    """One option: its keyword in the API, its flag, and the type of its value.

    `kind` is bool, int, float, str, Path, list[str], a dict[str, ...] or a Literal of strings.
    """

    keyword: str
    flag: Flag
    kind: Any


def declared_in(keywords: type, order: Sequence[str]) -> dict[str, Declaration]:
    """Return the keys of a TypedDict that have a `Flag`. Those in `order` come first."""
    hints = get_type_hints(keywords, include_extras=True)
    found = {}
    for keyword in dict.fromkeys([*order, *hints]):
        if get_origin(hints.get(keyword)) is Annotated:
            hint, flag = get_args(hints[keyword])
            found[keyword] = Declaration(keyword, flag, _kind(hint))
    return found


def _kind(hint: Any) -> Any:
    """Return the concrete type behind a keyword's hint, which may be abstract or allow None."""
    members = set(get_args(hint)) - {NoneType}
    if PathLike[str] in members:
        return Path
    if get_origin(hint) in (Union, UnionType):
        (member,) = members
        return _kind(member)
    if get_origin(hint) is Sequence:
        return list[str]
    if get_origin(hint) is Mapping:
        return GenericAlias(dict, get_args(hint))
    return hint
