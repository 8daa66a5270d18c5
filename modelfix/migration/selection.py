"""Settings that make another library use Horovod, such as Lightning's `strategy: horovod`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from modelfix.core.findings import Finding
from modelfix.migration.edits import line_of
from modelfix.migration.horovod import BYTEPS_REQUIREMENT
from modelfix.migration.rules import HIDDEN_HOROVOD, at

_LIGHTNING_KEYS = {"strategy", "accelerator", "distributed_backend", "plugins"}
_SELECTOR = re.compile(
    "strateg|accelerator|backend|kv_?store|plugin|distribut|launcher|comm(?!ent|and)|engine"
    "|framework|parallel|trainer"
)
_SETTING = re.compile(
    r"""(?<![\w.-])(?:(?P<flag>--[\w.-]++)["']?[ \t,\\\n]+"""
    r"""|(?P<key>[\w.-]++)["']?[ \t]*(?::-|:=|:\s+(?=["'])|[?:=]=?)[ \t]*)"""
    r"""[\["']*horovod(?![\w./\[=<>~:-])""",
    re.I,
)
_SWITCH = re.compile(
    r"""(?<![\w.-])(?:--(?:use[-_])?horovod(?![\w=-])"""
    r"""|(?:use_)?horovod["']?[ \t]*[:=][ \t]*["']?(?:true|yes|1)\b)""",
    re.I,
)
_CLASS = re.compile(r"\.(Horovod(?:Strategy|Plugin|Backend|Trainer))\b")
_COMMENT = re.compile(r"(?:^|(?<=\s))(?:#|//).*|^[ \t]*;.*", re.M)
_SELECTS = (
    "selects Horovod in another library, which cannot be ported\n"
    "Choose one of that library's other back ends, and run migrate again."
)
IMAGE = re.compile(r"(?<![\w/.-])(?:docker://)?(?:docker\.io/)?horovod/horovod[\w-]*(?![\w/.-])")
IMAGE_ADVICE = (
    "the image gets Horovod from here\n"
    f"Start from an image with CUDA and NCCL, and have pip install {BYTEPS_REQUIREMENT}."
)


@dataclass(frozen=True)
class Switches:
    """What is needed to tell if a setting's value "horovod" is read by the project or a library.

    `own` has the variables that the project's code compares with "horovod". Those select code that
    is ported, so they are not reported.
    """

    own: frozenset[str] = frozenset()
    has_lightning: bool = False
    has_horovod_code: bool = False

    def selects(self, key: str) -> bool:
        """Return whether the value "horovod" under this key goes to another library."""
        name = key.lower().rpartition(".")[2].lstrip("-").replace("-", "_")
        if name in _LIGHTNING_KEYS:
            return self.has_lightning or name not in self.own
        return bool(_SELECTOR.search(name)) and not self.own

    def findings(self, text: str) -> Iterator[Finding]:
        """Yield an error for each setting that selects Horovod, in any format, outside comments."""
        text = without_comments(text)
        for match in _SETTING.finditer(text):
            if self.selects(key := match["flag"] or match["key"]):
                yield selected(key, line_of(text, match.end()))
        for match in _CLASS.finditer(text):
            yield selected(match[1], line_of(text, match.start()))
        if self.has_horovod_code:  # A flag such as --horovod is then taken for the project's own.
            return
        for match in _SWITCH.finditer(text):
            yield selected(match[0], line_of(text, match.start()))


def without_comments(text: str) -> str:
    """Return the text with blanks for its comments, in the styles that settings files have."""
    return _COMMENT.sub(lambda match: " " * len(match[0]), text)


def selected(what: str, line: int) -> Finding:
    """Return the error that the setting `what` selects Horovod in another library."""
    return at(HIDDEN_HOROVOD, line, f"{what} {_SELECTS}")


def is_selection(finding: Finding) -> bool:
    """Return whether the finding was made by `selected`."""
    return finding.message.endswith(_SELECTS)
