"""Scan each file with regular expressions, so that only the few that matter need to be parsed."""

import re
from dataclasses import dataclass, field
from functools import cache

from modelfix.migration import notebook
from modelfix.migration.discovery import File
from modelfix.migration.edits import Source, line_of
from modelfix.migration.helpers import known_names
from modelfix.migration.horovod import FrontEnd
from modelfix.migration.launchers import ANY_LAUNCHER
from modelfix.migration.selection import names_a_strategy
from modelfix.migration.targets import TARGETS
from modelfix.migration.targets.base import Target

SIZE_LIMIT = 256 << 20
LOOKS_LIKE_HOROVOD = re.compile(r"_*hvd$")

_LARGEST_SETTINGS = 4 << 20  # A larger file of those formats holds data.

_MENTION = re.compile(r"horovod|hvd|mpi|pmi|slurm_|jsm_|pals_|lsf_pm|mv2_|alps_|mp_child|flux_task")
_LAUNCHER_HINTS = ("run", "blaunch", "pbsdsh", "flux")
_SWITCH = re.compile(
    r"""(\w+)["'\])]*(?:\.lower\(\))? *(?:[=!]=|in) *(?:[(\[{][^()\[\]]{0,200}?)?["']horovod["']"""
    r"""|["']horovod["'] *(?:(?:[=!]=|(?:not )?in) *[\w.]*?(\w+)\b(?!\.)|:)"""
)
_PROSE = re.compile(
    r"""#.*|(\b[rR]?[fF][rR]?)?(?s:'''.*?'''|\"\"\".*?\"\"\"|"""
    r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")"""
)
_SCRIPT = re.compile(r"""\A#!|["']__main__["']|^(\w+\.init|main|print)\(""", re.M)
_IMPORT = re.compile(
    r"(?:^|[;:])[ \t]*+(?:from[ \t]*+(\.*)([\w.]*)[ \t]+)?import\b[ \t]*+"
    r"(\([^()]*\)|(?:\\\n|[^;\n])*)",
    re.M,
)


@dataclass(frozen=True)
class Import:
    """One imported name.

    `from ..a.b import c as d` has level 2, module `("a", "b")`, names `("c",)` and alias `d`.
    """

    level: int
    module: tuple[str, ...]
    names: tuple[str, ...]
    alias: str


@dataclass
class Survey:
    """What a quick scan found in one file.

    `problem` says why it cannot be read. `mentions` says that its text hints at Horovod, MPI or a
    launcher. `aliases` has the names that its imports of a front end bind.
    """

    file: File
    target: Target
    problem: str | None = None
    mentions: bool = False
    is_script: bool = False
    imports: list[Import] = field(default_factory=list)
    # The front ends imported from Horovod, and those imported from the target or a helper.
    on_horovod: list[FrontEnd] = field(default_factory=list)
    on_target: list[FrontEnd] = field(default_factory=list)
    # The other target, if the file is ported to it, and the line that shows this.
    other_target: tuple[Target, int] | None = None
    # Whether it may give Lightning the strategy "horovod".
    names_a_strategy: bool = False
    aliases: set[str] = field(default_factory=set)
    # Each `holder.name` whose name is one of Horovod's, with its line.
    uses: list[tuple[str, str, int]] = field(default_factory=list)
    # Names read from other objects, as `hvd` is in `utils.hvd`.
    borrowed: set[str] = field(default_factory=set)
    classes: set[str] = field(default_factory=set)
    # The variables that the file compares with "horovod".
    switches: set[str] = field(default_factory=set)

    @property
    def is_helper(self) -> bool:
        """Whether the file has the name of a generated helper module."""
        return any(self.file.path.stem == f.helper for t in TARGETS.values() for f in t.modules)

    @property
    def imports_horovod(self) -> bool:
        return any(each.module[:1] == ("horovod",) and not each.level for each in self.imports)

    @property
    def may_start_or_stop(self) -> bool:
        """Whether the file imports Horovod, and may call its `init` or `shutdown`."""
        names = {name for _, name, _ in self.uses}.union(*(each.names for each in self.imports))
        return self.imports_horovod and bool(names & {"init", "shutdown", "*"})

    @property
    def once_only_calls(self) -> set[str]:
        """The names in the target's `plain_if_once` that the file uses or imports."""
        return self.own_names & self.target.plain_if_once

    @property
    def own_names(self) -> set[str]:
        """The names that the file imports from Horovod, or reads from what seems a front end."""
        return {
            name
            for holder, name, _ in self.uses
            if (holder in self.aliases or LOOKS_LIKE_HOROVOD.match(holder))
        } | {
            name
            for each in self.imports
            if each.module[:1] == ("horovod",) or "".join(each.module).endswith("_compat")
            for name in each.names
        }


def survey(file: File, target: Target) -> Survey:
    """Scan a file and return what was found. A failed read is recorded in `problem`."""
    result = Survey(file, target)
    try:
        size = file.path.stat().st_size
        if file.kind in ("settings", "document") and size > _LARGEST_SETTINGS:
            return result
        if size > SIZE_LIMIT:
            return Survey(file, target, f"it is larger than {SIZE_LIMIT >> 20} MiB")
        text = Source(file.path.read_bytes()).text
        # "compile" contains "mpi", and would make most files a match.
        lowered = text.lower().replace("compil", "")
        result.mentions = bool(_MENTION.search(lowered)) or _names_a_launcher(text)
        if file.kind != "document":
            result.other_target = _other_target(text, file, target)
            result.names_a_strategy = "horovod" in lowered and names_a_strategy(text)
        if file.kind == "notebook":
            text = notebook.python_text(text)
    except OSError as error:
        return Survey(file, target, error.strerror)
    except UnicodeError as error:
        return Survey(file, target, f"it starts as UTF-16, but is not: {error}")
    except notebook.NotANotebook as error:
        return Survey(
            file, target, str(error) if re.search("(?i)horovod|hvd|mpi4py|mpirun", text) else None
        )
    if file.kind in ("python", "notebook") and not result.is_helper:
        _read_python(text, result)
    return result


def _other_target(text: str, file: File, target: Target) -> tuple[Target, int] | None:
    """Return the other target, with a line that imports its helper or starts its launcher.

    Horovod projects use torch.distributed and torchrun too, so those say nothing of a port.
    """
    for other in TARGETS.values():
        signs = [front.helper for front in other.modules]
        if not other.is_installed:
            signs += [other.package, other.launcher.name]
        if other.name == target.name or not any(sign in text for sign in signs):
            continue
        is_code = file.kind in ("python", "notebook")
        pattern = rf"\b(?:import|from|__import__\()[ .\"]+(?:{'|'.join(signs)})\b"
        if not is_code and not other.is_installed:
            pattern = rf"\b{other.launcher.name}\b|\b{re.escape(other.requirement)}"
        if found := re.search(rf"^[^#\n]*?(?:{pattern})", text, re.M):
            return other, line_of(text, found.end())
    return None


def _names_a_launcher(text: str) -> bool:
    return any(word in text for word in _LAUNCHER_HINTS) and bool(ANY_LAUNCHER.search(text))


def _read_python(text: str, result: Survey) -> None:
    if "horovod" in text:
        result.switches.update(match[1] or match[2] or "" for match in _SWITCH.finditer(text))
    result.is_script = bool(_SCRIPT.search(text))
    code = _PROSE.sub(lambda match: match[0] if match[1] else "\n" * match[0].count("\n"), text)
    for match in _IMPORT.finditer(code):
        entries = [re.findall(r"[\w.*]+", entry) for entry in match[3].split(",")]
        for name, *alias in filter(None, entries):
            module = tuple(filter(None, (name if match[2] is None else match[2]).split(".")))
            names = () if match[2] is None else (name,)
            bound = alias[-1] if alias else name.split(".")[-1]
            result.imports.append(Import(len(match[1] or ""), module, names, bound))
            _note_library(result, (*module, *names), bound)
    line, position = 1, 0
    for match in _uses(known_names(result.target)).finditer(code):
        line += code.count("\n", position, match.start())
        position = match.start()
        result.uses.append((match[1], match[2], line))
        if code[position - 1 : position] == "." and not code.endswith("self.", 0, position):
            result.borrowed.add(match[1])
    result.borrowed.update(re.findall(r"\.(?<!self\.)(hvd\w*)", code))
    result.classes.update(re.findall(r"(?:class|def) +(\w*Horovod\w*)", code))


def _note_library(result: Survey, path: tuple[str, ...], bound: str) -> None:
    """Record an import if it is of a front end of Horovod or the target, or of a helper."""
    target = result.target
    front = target.meaning(("horovod", *path[1:])).front
    if front and not front.whole and path[0] in ("horovod", target.package):
        (result.on_horovod if path[0] == "horovod" else result.on_target).append(front)
        result.aliases.add(bound)
    for front in target.front_ends:
        if front.helper in path:
            result.on_target.append(front)
            result.aliases.add(bound)


@cache
def _uses(known: frozenset[str]) -> re.Pattern[str]:
    names = "|".join(sorted(known))
    return re.compile(rf"""(\b\w++|[)\]])(?= ?\. ?({names})\b)""")
