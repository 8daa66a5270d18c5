"""What a migration leaves for a person, and the programs that cannot run until it is done."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from modelfix.core.findings import listed
from modelfix.core.results import FileMigration, Migration
from modelfix.migration import porting, rules
from modelfix.migration.porting import Draft
from modelfix.migration.project import Project
from modelfix.migration.shell.targets import Targets

# In the order in which they are best done. An earlier step can uncover more work for a later one.
_BEFORE_THE_NEXT_RUN = {
    rules.CANNOT_WRITE_SOURCE: "Make room or get permission to write",
    rules.UNREADABLE_SOURCE: "Mend what cannot be read",
    rules.NO_EQUIVALENT: "Replace what BytePS does not have",
    rules.HIDDEN_HOROVOD: "Remove what still selects or installs Horovod",
    rules.LAUNCH_NOT_PORTED: "Start these with bpslaunch",
}
_AFTER_IT = {
    rules.CANNOT_RUN_THERE: "Give the port a place where it can run",
    rules.RUN_DIFFERENTLY: "Change how the port is started or shipped",
    rules.ASSUMED_RELEASE: "Check these against the Horovod that you ran",
    rules.RAISES_WHEN_CHOSEN: "Do not choose the options that now raise an error",
}


@dataclass(frozen=True)
class GuidedMigration(Migration):
    """The result of a migration, with the work that is left for a person.

    `cannot_run` has the programs that are on BytePS, or will be, and need the `steps` done first.
    """

    steps: tuple[str, ...] = ()
    cannot_run: tuple[str, ...] = ()


def steps_left(files: Sequence[FileMigration]) -> tuple[str, ...]:
    """Return one sentence for each kind of work that is left, with its files and lines."""
    places = defaultdict[str, dict[str, None]](dict)
    for file in files:
        for finding in file.findings:
            place = f"{file.path}:{finding.line}" if finding.line else file.path
            places[finding.code][place] = None  # A dict drops repeats and keeps the order.
    before, after = (
        [f"{text}: {listed([*places[r.code]])}" for r, text in table.items() if r.code in places]
        for table in (_BEFORE_THE_NEXT_RUN, _AFTER_IT)
    )
    if any(finding.blocks for file in files for finding in file.findings):
        before.append("Run `modelfix migrate --write` again, to port the files that were left.")
    return (*before, *after)


def stranded(project: Project, drafts: Mapping[Path, Draft], targets: Targets) -> list[Path]:
    """Return the programs that have code on BytePS, and need something that is left on Horovod."""
    blocked = {path: draft for path, draft in drafts.items() if draft.port.is_blocked}
    if not blocked:
        return []
    on_byteps = {
        path
        for path, each in project.surveys.items()
        if each.on_byteps or (each.imports_horovod and path not in blocked)
    }
    programs = {
        path: reach
        for path, each in project.surveys.items()
        if project.groups[path].fronts and (each.is_script or not project.importers[path])
        if (reach := project.reach(path)) & on_byteps
    }
    waiting = {path for path, reach in programs.items() if reach & blocked.keys()}
    for path, draft in blocked.items():
        codes = {finding.code for finding in draft.port.findings if finding.blocks}
        is_program = path in project.surveys and project.surveys[path].imports_horovod
        if not is_program and codes != {rules.SHARED_PROGRAM.code}:
            named = targets.files(path, porting.text_of(draft.file))
            # An image or a list of packages serves every program.
            waiting |= programs.keys() & named if named else programs.keys()
    return sorted(waiting)
