"""Where a file's helper module goes, and how the file imports it however it is run."""

import sys
from dataclasses import dataclass
from pathlib import Path

from modelfix.migration.project import Project

_LIBRARIES = sys.stdlib_module_names | {"horovod", "keras", "mxnet", "tensorflow", "torch"}


@dataclass(frozen=True)
class Placement:
    """The folder of a file's helper module, and the form of the import.

    `level` counts the dots of a relative import. With `either`, the file tests `__package__` to
    choose between a relative and an absolute import. `linked` has the folders that hold a symbolic
    link to the file. They need a copy too, since the file may be imported from there.
    """

    folder: Path
    level: int = 0
    either: bool = False
    linked: frozenset[Path] = frozenset()

    @property
    def folders(self) -> list[Path]:
        """Every folder that gets a copy of the helper module."""
        return [self.folder, *sorted(self.linked)]


def place_helper(path: Path, project: Project) -> Placement:
    """Return where the helper module for the file at `path` goes, and how it is imported."""
    survey, folder = project.surveys[path], path.parent
    if survey.file.kind == "notebook":
        return Placement(folder)
    if linked := frozenset(link.parent for link in project.linked_as(path)) - {folder}:
        return Placement(folder, either=True, linked=linked)
    is_relative = path.stem == "__init__" or any(each.level for each in survey.imports)
    if not project.is_package(folder):
        # Any folder below the project's top can also be imported as a namespace package.
        nested = folder != survey.file.top and folder.name.isidentifier()
        nested = nested and not _imports_a_sibling(path, project)
        named = folder.name in project.top_names
        return Placement(folder, either=nested or named or is_relative)
    runs_alone = survey.is_script or not project.importers[path] or path.stem in project.top_names
    if runs_alone and not is_relative:
        return Placement(folder, either=True)
    if path.stem != "__init__" and survey.is_script:
        return Placement(folder, either=True)
    level = 1
    while folder.name not in project.top_names and _is_inner(folder, survey.file.top, project):
        folder, level = folder.parent, level + 1
    return Placement(folder, level)


def _imports_a_sibling(path: Path, project: Project) -> bool:
    """Return whether the file imports a module of its own folder by its bare name.

    Such an import shows that the folder is on sys.path whenever the file runs.
    """
    names = {each.module[0] for each in project.surveys[path].imports if each.module}
    return any(
        path.with_name(f"{name}.py") in project.surveys
        and not any(up / f"{name}.py" in project.surveys for up in path.parents[1:])
        for name in names - _LIBRARIES - {path.stem}
    )


def _is_inner(folder: Path, top: Path, project: Project) -> bool:
    """Return whether the folder is a subpackage of its parent.

    A stray `__init__.py` at the project's top does not make the top a package.
    """
    if folder in project.links:  # Through the link, it has another parent.
        return False
    parent = folder.parent
    if folder == top or (parent == top and top.name not in project.top_names):
        return False
    return project.is_package(parent)
