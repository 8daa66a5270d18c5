"""Settings that make another library use Horovod, such as Lightning's `strategy: horovod`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from modelfix.core.findings import Finding
from modelfix.migration.edits import line_of
from modelfix.migration.rules import HIDDEN_HOROVOD, at
from modelfix.migration.targets.base import Target

LIGHTNING = {"lightning", "pytorch_lightning", "lightning_horovod"}
_STRATEGY_KEYS = {"strategy", "accelerator", "distributed_backend"}
_LIGHTNING_KEYS = {*_STRATEGY_KEYS, "plugins"}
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


@dataclass(frozen=True)
class Switches:
    """What is needed to tell if a setting's value "horovod" is read by the project or a library.

    `own` has the variables that the project's code compares with "horovod". Those select code that
    is ported, so they are not reported. `compared` also has those of code without Horovod.
    `strategy` is the target's strategy in Lightning, if it has one.
    """

    own: frozenset[str] = frozenset()
    has_lightning: bool = False
    has_horovod_code: bool = False
    strategy: str | None = None
    compared: frozenset[str] = frozenset()

    def takes_strategy(self, key: str) -> bool:
        """Return whether "horovod" under this key is for Lightning alone, and can be replaced."""
        is_lightnings = self.has_lightning and _name(key) in _STRATEGY_KEYS - self.compared
        return bool(self.strategy) and is_lightnings

    def strategies(self, text: str) -> list[int]:
        """Return the offset of each "horovod" that can be replaced, outside comments."""
        settings = _SETTING.finditer(without_comments(text)) if self.strategy else ()
        return [
            m.end() - len("horovod") for m in settings if self.takes_strategy(m["flag"] or m["key"])
        ]

    def selects(self, key: str) -> bool:
        """Return whether the value "horovod" under this key goes to another library."""
        name = _name(key)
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


def _name(key: str) -> str:
    return key.lower().rpartition(".")[2].lstrip("-").replace("-", "_")


def names_a_strategy(text: str) -> bool:
    """Return whether the text has both the word "horovod" and a key of Lightning's for it."""
    return bool(re.search(rf"(?:{'|'.join(_STRATEGY_KEYS)}).*\bhorovod\b", text, re.I))


def image_advice(target: Target) -> str:
    """Return the message for an image that comes with Horovod."""
    what = (
        f"{target.project}"
        if target.is_installed
        else (f"CUDA and NCCL, and have pip install {target.requirement}")
    )
    return f"the image gets Horovod from here\nStart from an image with {what}."


def without_comments(text: str) -> str:
    """Return the text with blanks for its comments, in the styles that settings files have."""
    return _COMMENT.sub(lambda match: " " * len(match[0]), text)


def selected(what: str, line: int) -> Finding:
    """Return the error that the setting `what` selects Horovod in another library."""
    return at(HIDDEN_HOROVOD, line, f"{what} {_SELECTS}")


def is_selection(finding: Finding) -> bool:
    """Return whether the finding was made by `selected`."""
    return finding.message.endswith(_SELECTS)
