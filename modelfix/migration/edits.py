"""Changes as spans of text, so that every byte outside them stays as it was."""

import difflib
import re
import tokenize
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate

from modelfix.core.findings import Finding
from modelfix.migration.horovod import FrontEnd

_CODECS = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}


@dataclass(frozen=True, order=True)
class Edit:
    """The replacement of the characters from `start` up to `end` by `text`."""

    start: int
    end: int
    text: str


@dataclass
class Port:
    """The result of porting one text. If any finding is an error, no edit is applied.

    `helpers` has the names that the ported text needs from each front end's helper module.
    """

    edits: list[Edit] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    helpers: dict[FrontEnd, set[str]] = field(default_factory=dict)
    # The front ends whose module is handed to other code, and the names under which it travels.
    handed_on: set[FrontEnd] = field(default_factory=set)
    carriers: set[str] = field(default_factory=set)
    # The names under which other code could get mpi4py's world from this file.
    mpi_carriers: set[str] = field(default_factory=set)
    # Those of the edits that replace Horovod among the requirements of a setup.py.
    requirements: list[Edit] = field(default_factory=list)

    @property
    def is_blocked(self) -> bool:
        """Whether an error among the findings keeps the file from being changed."""
        return any(finding.blocks for finding in self.findings)

    def need(self, front: FrontEnd, *names: str) -> None:
        """Record that the ported text needs this front end's helper module, with these names."""
        self.helpers.setdefault(front, set()).update(names)


class Source:
    """A file's text, with `\\n` for each line end. Bytes that are not UTF-8 pass through."""

    def __init__(self, data: bytes) -> None:
        self._codec = _CODECS.get(data[:2]) or _declared_codec(data)
        decoded = data.decode(self._codec, "surrogateescape")
        self._raw = decoded.removeprefix("\ufeff")
        self._mark = decoded[: len(decoded) - len(self._raw)]
        self.text = re.sub("\r\n?", "\n", self._raw)

    def edited(self, edits: Iterable[Edit]) -> bytes:
        """Return the file's bytes with the edits applied, in its own encoding and line ends."""
        # The edits count each CRLF as one character, so their offsets shift by one for each.
        pairs = [match.start() - i for i, match in enumerate(re.finditer("\r\n", self._raw))]
        first_end = re.search("\r\n?|\n", self._raw)
        newline = first_end[0] if first_end else "\n"
        shifted = (
            Edit(
                edit.start + bisect_left(pairs, edit.start),
                edit.end + bisect_left(pairs, edit.end),
                edit.text.replace("\n", newline),
            )
            for edit in edits
        )
        return (self._mark + apply(self._raw, shifted)).encode(self._codec, "surrogateescape")


def _declared_codec(data: bytes) -> str:
    """Return the encoding that a coding line declares, or UTF-8 if none is usable.

    The encoding matters because in Shift JIS, for one, half of a letter can look like a backslash.
    """
    with suppress(SyntaxError, LookupError, UnicodeError):
        codec, _ = tokenize.detect_encoding(iter(data[:4096].splitlines(keepends=True)).__next__)
        if data.decode(codec).encode(codec) == data and "#".encode(codec) == b"#":
            return codec
    return "utf-8"


def apply(text: str, edits: Iterable[Edit]) -> str:
    """Return the text with the edits applied. Duplicates count once, and none may overlap."""
    parts, position = [], 0
    for edit in sorted(set(edits)):
        assert edit.start >= position, "edits overlap"
        parts += [text[position : edit.start], edit.text]
        position = edit.end
    return "".join([*parts, text[position:]])


def line_edits(old: str, new: str) -> list[Edit]:
    """Return edits that turn `old` into `new`, and leave the lines that they share in place."""
    a, b = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    starts = [0, *accumulate(map(len, a))]
    changes = difflib.SequenceMatcher(None, a, b).get_opcodes()
    return [
        Edit(starts[i], starts[j], "".join(b[k:end]))
        for tag, i, j, k, end in changes
        if tag != "equal"
    ]


def line_of(text: str, offset: int) -> int:
    """Return the number of the line that holds `offset`, counting from 1."""
    return text.count("\n", 0, offset) + 1


def indent_at(text: str, offset: int) -> str:
    """Return the indentation of the line that holds `offset`."""
    line = text[text.rfind("\n", 0, offset) + 1 : offset]
    return line[: len(line) - len(line.lstrip())]


def unified_diff(name: str, old: bytes | None, new: bytes) -> str:
    """Return a diff that `git apply` and `patch -p1` accept. `old` is None for a new file."""

    def lines(data: bytes) -> list[str]:
        text = data.decode(_CODECS.get(data[:2], "utf-8"), "surrogateescape")
        return re.findall(r"[^\n]*\n|[^\n]+", text)

    before = "/dev/null" if old is None else _header(f"a/{name}")
    diff = difflib.unified_diff(lines(old or b""), lines(new), before, _header(f"b/{name}"))
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in diff
    )


def _header(name: str) -> str:
    """Return a file name as git writes it in a diff: quoted, or ended by a tab if it has spaces."""
    escaped = re.sub(r'["\\\x00-\x1f\x7f]', lambda match: f"\\{ord(match[0]):03o}", name)
    if escaped != name:
        return f'"{escaped}"'
    return f"{name}\t" if " " in name else name
