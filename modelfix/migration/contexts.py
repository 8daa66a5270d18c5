"""Work out what the port of each module must know of the others."""

import re
from functools import cache
from pathlib import Path

from modelfix.migration import porting
from modelfix.migration.placement import place_helper
from modelfix.migration.project import Group, Project
from modelfix.migration.python.context import Context
from modelfix.migration.python.handlers import may_catch_value_error
from modelfix.migration.selection import LIGHTNING, Switches
from modelfix.migration.survey import LOOKS_LIKE_HOROVOD, Survey

_READS_THE_MESSAGE = re.compile(r"horovod has not|; use hvd|[\"']use hvd\.init", re.I)


class Contexts:
    """Builds each module's `Context`, and caches the text of the project's files."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.text = cache(self._read)
        self._may_probe_init = cache(self._catches_value_error)
        surveys = project.surveys
        own = (
            name
            for p, each in surveys.items()
            if project.groups[p].fronts
            for name in each.switches
        )
        self.switches = Switches(
            frozenset(own),
            bool(LIGHTNING & project.top_names),
            project.uses_horovod,
            project.target.lightning,
            frozenset(name for each in surveys.values() for name in each.switches),
        )

    def of(self, survey: Survey) -> Context:
        """Return the facts about the rest of the project that porting this module needs."""
        path, project = survey.file.path, self._project
        group = project.groups[path]
        fronts = survey.on_horovod + survey.on_target + group.fronts
        return Context(
            target=project.target,
            placement=place_helper(path, project),
            front=fronts[0] if fronts else None,
            is_library=bool(project.importers[path]),
            exported=project.exported(path),
            shared_calls=project.shared_calls(path),
            project_classes=project.classes,
            lists_requirements=path.name == "setup.py",
            is_notebook=survey.file.kind == "notebook",
            switches=self.switches,
            optional=self.optional(path),
            may_probe_init=survey.imports_horovod and self._may_probe_init(group),
            pairs_by_name=project.pairs_by_name,
        )

    def optional(self, path: Path) -> frozenset[str]:
        """Return the file's functions and classes that a flag guards, if it uses an option."""
        survey = self._project.surveys[path]
        holders = survey.aliases | {"horovod"}
        names = {
            n
            for holder, n, _ in survey.uses
            if holder in holders or LOOKS_LIKE_HOROVOD.match(holder)
        }
        names |= {n for each in survey.imports if "horovod" in each.module[:1] for n in each.names}
        if names.isdisjoint(self._project.target.options):
            return frozenset()
        from modelfix.migration.python.reach import optional_definitions

        members = self._project.groups[path].members
        program = [self.text(each.file.path) for each in members]
        return optional_definitions(self.text(path), program, self._project.target.options)

    def _read(self, path: Path) -> str:
        return porting.text_of(self._project.surveys[path].file)

    def _catches_value_error(self, group: Group) -> bool:
        """Return whether any file of the group could catch a ValueError.

        Horovod raises one for a call before init(). A working program can therefore make such a
        call only if it catches the error. Where the target raises one too, only a program that
        reads the message can tell the difference.
        """
        texts = (self.text(each.file.path) for each in group.members)
        if self._project.target.answers_before_init:
            return any(map(may_catch_value_error, texts))
        return any(_READS_THE_MESSAGE.search(text) for text in texts)
