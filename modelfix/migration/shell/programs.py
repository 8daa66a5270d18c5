"""Which of the project's programs a launch line starts."""

import re
from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from modelfix.migration.launchers import ANY_LAUNCHER
from modelfix.migration.project import Project
from modelfix.migration.selection import LIGHTNING
from modelfix.migration.shell.containers import RUNS_AN_IMAGE


@dataclass(frozen=True)
class Program:
    """What is known of the program that a command starts.

    `is_known_horovod` says that it is in the project and uses Horovod or the target.
    `may_be_horovod` also holds for an unknown program that may be Python, and `is_suspect` narrows
    that to projects where some code uses either library. `left` names a file of the program that
    stays on Horovod. `wrapper` names a script on the way to the program that enters a container.
    """

    is_known_horovod: bool
    may_be_horovod: bool
    is_suspect: bool
    left: str | None = None
    wrapper: str | None = None


class Programs:
    """Finds the program that a command starts."""

    def __init__(
        self, project: Project, left: Set[Path], scripts: Mapping[Path, str], on_lightning: bool
    ) -> None:
        """`left` has the files left on Horovod, and `scripts` the text of each shell script.

        `on_lightning` says that the project's Lightning programs are ported too.
        """
        self._libraries = LIGHTNING if on_lightning else set()
        launcher = project.target.launcher
        # With no code that the target serves, an unknown program is like those that are left.
        unserved = (p.name for p in sorted(left) if project.surveys[p].imports_horovod)
        is_served = project.uses_horovod or not project.target.is_installed
        self._unserved = None if is_served else next(unserved, None)
        self._project, self._left, self._scripts = project, left, scripts
        # A script with a launcher of its own starts ranks, and is not one.
        self._wrappers = {
            path: "" if ANY_LAUNCHER.search(code) or launcher.is_in(code) else code
            for path, text in scripts.items()
            for code in [re.sub(r"(?m)(^|\s)#.*", "", text)]
        }
        modules = (path for path, each in project.surveys.items() if each.file.kind == "python")
        self._by_name = defaultdict[str, list[Path]](list)
        for path in (*modules, *scripts):
            self._by_name[path.name].append(path)
        self._uses = cache(self._uses_of)
        self._serves_others = cache(self._wraps_only_other_programs)

    def of(self, script: Path, command: str) -> Program:
        """Return what is known of the program that `command`, in the file `script`, starts.

        Callers need this because mpirun also starts programs that have nothing to do with Horovod.
        """
        files = self.files(script, command)
        wrapper = next(
            (p.name for p in files if RUNS_AN_IMAGE.search(self._wrappers.get(p, ""))), None
        )
        programs = [self._uses(path) for path in files if path not in self._wrappers]
        if programs:
            is_horovod = any(uses for uses, _ in programs)
            left = next((left for _, left in programs if left), None)
            return Program(is_horovod, is_horovod, is_horovod, left, wrapper)
        uses_horovod = self._project.uses_horovod and not self._serves_others(script)
        is_python = bool(re.search(r"python|\.py\b", command, re.I))
        is_indirect = bool(re.search(r"\$|\.sh\b", command)) and uses_horovod
        is_binary = re.search(r"(?<!\S)\./[\w/-]+(?!\S)", command)
        may_be = is_python or (is_indirect and not is_binary)
        return Program(False, may_be, may_be and uses_horovod, self._unserved, wrapper)

    def files(self, script: Path, command: str) -> list[Path]:
        """Return the programs that a command names, and those that its wrapper scripts name."""
        found, queue = dict[Path, None](), [(script, command)]
        for origin, text in queue:
            names = re.findall(r"(?<![\w./-])(?:[\w./-]*\.(?:py|sh|bash)\b|\./[\w./-]+)", text)
            modules = re.findall(r"python[\d.]* +(?:-\w +)*-m +([\w.]+)", text)
            stems = [module.replace(".", "/") for module in modules]
            names += [stem + ending for stem in stems for ending in (".py", "/__main__.py")]
            for path in (path for name in names for path in self._find(origin, name)):
                if path not in found and path != script:
                    found[path] = None
                    queue.append((path, self._wrappers.get(path, "")))
        return list(found)

    def _wraps_only_other_programs(self, wrapper: Path) -> bool:
        """Return whether the scripts that call this one all start programs without Horovod."""
        if not self._wrappers.get(wrapper):
            return False
        named = (
            self.files(path, text) for path, text in self._scripts.items() if wrapper.name in text
        )
        calls = [
            [each for each in files if each not in self._wrappers]
            for files in named
            if wrapper in files
        ]
        return bool(calls) and all(
            programs and not any(self._uses(each)[0] for each in programs) for programs in calls
        )

    def _find(self, script: Path, name: str) -> list[Path]:
        """Return the files that `name` may mean, preferring one beside or above the script."""
        parts = tuple(part for part in name.split("/") if part not in ("", ".", ".."))
        same_name = self._by_name[parts[-1]] if parts else []
        for folder in script.parents:
            if (path := folder.joinpath(*parts)) in same_name:
                return [path]
        same_ending = [path for path in same_name if path.parts[-len(parts) :] == parts]
        return same_ending if same_ending or name.endswith("/__main__.py") else same_name

    def _uses_of(self, path: Path) -> tuple[bool, str | None]:
        """Return whether a program uses Horovod or the target, and a file of it that is left."""
        reach = [self._project.surveys[each] for each in self._project.reach(path)]
        left = sorted(each.file.path.name for each in reach if each.file.path in self._left)
        uses = bool(left) or any(each.imports_horovod or each.on_target for each in reach)
        loaded = {line.module[0] for each in reach for line in each.imports if line.module}
        return uses or bool(loaded & self._libraries), left[0] if left else None
