"""The project's import graph, which tells what files can share a process."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from modelfix.migration.horovod import FrontEnd
from modelfix.migration.survey import Import, Survey
from modelfix.migration.targets.base import Target

# A module that is in no folder above its importer may still be found through sys.path. If more
# files than this have its name, the import is linked to none of them.
_MOST_CANDIDATES = 3


@dataclass(eq=False)
class Group:
    """Files that imports connect, in either direction, and what they use of Horovod.

    `attributes` has the Horovod names that they read from any object. `holders_after_star` has the
    variables that they read such names from and may have got by `import *`. `calls` counts the
    files that use each name in `plain_if_once`, and `calls_in_libraries` only the imported files.
    """

    members: list[Survey] = field(default_factory=list)
    fronts: list[FrontEnd] = field(default_factory=list)
    attributes: set[str] = field(default_factory=set)
    holders_after_star: set[str] = field(default_factory=set)
    calls: Counter[str] = field(default_factory=Counter)
    calls_in_libraries: Counter[str] = field(default_factory=Counter)


class Project:
    """The import graph of the Python files and notebooks.

    `top_names` has the first part of every absolute import.
    """

    def __init__(
        self, surveys: Sequence[Survey], links: Mapping[Path, set[Path]], target: Target
    ) -> None:
        self.links, self.target = links, target
        self.surveys = {each.file.path: each for each in surveys}
        self.classes = frozenset(name for each in surveys for name in each.classes)
        self.uses_horovod = any(each.on_horovod or each.on_target for each in surveys)
        own_names = {name for each in surveys for name in each.own_names}
        self.uses_join = "join" in own_names
        self.pairs_by_name = self.uses_join or any("_async" in name for name in own_names)
        self.importers = defaultdict[Path, list[tuple[Path, Import]]](list)
        self.imported = defaultdict[Path, set[Path]](set)
        self._modules = {
            name.parent if name.stem == "__init__" else name.with_suffix(""): path
            for path, each in self.surveys.items()
            if each.file.kind == "python"
            for name in (path, *self.linked_as(path))
        }
        self._roots = defaultdict[tuple[str, ...], dict[Path, Path]](dict)
        for module, path in self._modules.items():
            for root in module.parents:
                self._roots[module.parts[len(root.parts) :]][root] = path
                if len(root.parts) < len(self.surveys[path].file.top.parts):
                    break
        for path, each in self.surveys.items():
            for statement in each.imports:
                for file in set(self._loaded(path, statement)) - {path}:
                    self.importers[file].append((path, statement))
                    self.imported[path].add(file)
        self.top_names = {
            statement.module[0]
            for each in surveys
            for statement in each.imports
            if statement.module and not statement.level
        }
        self.groups = dict[Path, Group]()
        for path in self.surveys:
            if path not in self.groups:
                self._gather(path)

    def linked_as(self, path: Path) -> list[Path]:
        """Return the symbolic links to a file under which Python can import it."""
        return sorted(link for link in self.links.get(path, ()) if link.suffix == ".py")

    def is_package(self, folder: Path) -> bool:
        return folder in self._modules or (folder / "__init__.py").exists()

    def neighbours(self, path: Path) -> set[Path]:
        """Return the files that this one imports directly, and those that import it."""
        return self.imported[path] | {importer for importer, _ in self.importers[path]}

    def reach(self, path: Path) -> set[Path]:
        """Return the file and every file that it imports, directly or not."""
        found, queue = {path}, [path]
        for each in queue:
            queue += self.imported[each] - found
            found |= self.imported[each]
        return found

    def exported(self, path: Path) -> frozenset[str]:
        """Return the module-level names that other files may take from this one."""
        names = set[str]()
        for importer, statement in self.importers[path]:
            names |= {*statement.names, *self.surveys[importer].borrowed}
        if "*" in names:
            names |= self.groups[path].holders_after_star
        return frozenset(names)

    def shared_calls(self, path: Path) -> frozenset[str]:
        """Return the `plain_if_once` calls that another file may make in this file's process.

        `init` also counts if any file of the group uses `is_initialized`.
        """
        group = self.groups[path]
        others = group.calls if self.importers[path] else group.calls_in_libraries
        own = Counter(self.surveys[path].once_only_calls if self.importers[path] else ())
        return frozenset(others - own) | (
            {"init"} if "is_initialized" in group.attributes else set()
        )

    def _loaded(self, path: Path, statement: Import) -> Iterator[Path]:
        """Yield the project's files that an import in `path` may load, parent packages included."""
        parts = (*statement.module, *statement.names)
        shortest = 0 if statement.level else 1  # A relative import also loads its own package.
        for length in range(shortest, len(parts) + 1):
            if statement.level:
                base = path.parents[min(statement.level, len(path.parents)) - 1]
                if file := self._modules.get(base.joinpath(*parts[:length])):
                    yield file
            elif roots := self._roots.get(parts[:length]):
                if above := [roots[up] for up in path.parents if up in roots]:
                    yield above[0]
                elif len(roots) <= _MOST_CANDIDATES:
                    yield from (file for root, file in roots.items() if not self.is_package(root))

    def _gather(self, start: Path) -> None:
        """Create the group of all files that imports connect with `start`."""
        group = self.groups[start] = Group()
        queue = [start]
        for path in queue:
            each = self.surveys[path]
            group.members.append(each)
            group.fronts += [f for f in each.on_horovod + each.on_target if f not in group.fronts]
            group.attributes.update(name for _, name, _ in each.uses)
            group.calls.update(each.once_only_calls)
            group.calls_in_libraries.update(each.once_only_calls if self.importers[path] else ())
            if any("*" in statement.names for statement in each.imports):
                group.holders_after_star |= {holder for holder, _, _ in each.uses} - each.aliases
            for other in sorted(self.neighbours(path)):
                if other not in self.groups:
                    self.groups[other] = group
                    queue.append(other)
