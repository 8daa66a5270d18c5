"""Scan each file with regular expressions, so that only the few that matter need to be parsed."""

import re
from dataclasses import dataclass, field
from functools import cache

from modelfix.migration import notebook
from modelfix.migration.discovery import File
from modelfix.migration.edits import Source
from modelfix.migration.helpers import offered_anywhere
from modelfix.migration.horovod import ADVICE, FRONT_ENDS, MODULES, PLAIN_ONCE, FrontEnd, meaning
from modelfix.migration.launchers import ANY_LAUNCHER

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
    problem: str | None = None
    mentions: bool = False
    is_script: bool = False
    imports: list[Import] = field(default_factory=list)
    # The front ends imported from Horovod, and those imported from BytePS or a helper module.
    on_horovod: list[FrontEnd] = field(default_factory=list)
    on_byteps: list[FrontEnd] = field(default_factory=list)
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
        return any(self.file.path.stem == front.helper for front in MODULES)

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
        """The names in `PLAIN_ONCE` that the file uses or imports."""
        return {
            name
            for holder, name, _ in self.uses
            if name in PLAIN_ONCE and (holder in self.aliases or LOOKS_LIKE_HOROVOD.match(holder))
        } | {
            name
            for each in self.imports
            if each.module[:1] == ("horovod",)
            for name in PLAIN_ONCE.intersection(each.names)
        }


def survey(file: File) -> Survey:
    """Scan a file and return what was found. A failed read is recorded in `problem`."""
    result = Survey(file)
    try:
        size = file.path.stat().st_size
        if file.kind in ("settings", "document") and size > _LARGEST_SETTINGS:
            return result
        if size > SIZE_LIMIT:
            return Survey(file, f"it is larger than {SIZE_LIMIT >> 20} MiB")
        text = Source(file.path.read_bytes()).text
        # "compile" contains "mpi", and would make most files a match.
        lowered = text.lower().replace("compil", "")
        result.mentions = bool(_MENTION.search(lowered)) or _names_a_launcher(text)
        if file.kind == "notebook":
            text = notebook.python_text(text)
    except OSError as error:
        return Survey(file, error.strerror)
    except UnicodeError as error:
        return Survey(file, f"it starts as UTF-16, but is not: {error}")
    except notebook.NotANotebook as error:
        return Survey(
            file, str(error) if re.search("(?i)horovod|hvd|mpi4py|mpirun", text) else None
        )
    if file.kind in ("python", "notebook") and not result.is_helper:
        _read_python(text, result)
    return result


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
    for match in _uses().finditer(code):
        line += code.count("\n", position, match.start())
        position = match.start()
        result.uses.append((match[1], match[2], line))
        if code[position - 1 : position] == "." and not code.endswith("self.", 0, position):
            result.borrowed.add(match[1])
    result.borrowed.update(re.findall(r"\.(?<!self\.)(hvd\w*)", code))
    result.classes.update(re.findall(r"(?:class|def) +(\w*Horovod\w*)", code))


def _note_library(result: Survey, path: tuple[str, ...], bound: str) -> None:
    """Record an import if it is of a front end of Horovod or BytePS, or of a helper module."""
    front = meaning(("horovod", *path[1:])).front
    if front and not front.whole and path[0] in ("horovod", "byteps"):
        (result.on_horovod if path[0] == "horovod" else result.on_byteps).append(front)
        result.aliases.add(bound)
    for front in FRONT_ENDS:
        if front.helper in path:
            result.on_byteps.append(front)
            result.aliases.add(bound)


@cache
def _uses() -> re.Pattern[str]:
    names = "|".join(sorted(offered_anywhere() | ADVICE.keys()))
    return re.compile(rf"""(\b\w++|[)\]])(?= ?\. ?({names})\b)""")
