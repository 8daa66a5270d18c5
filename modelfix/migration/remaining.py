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
from modelfix.migration.shell.programs import Programs
from modelfix.migration.targets.base import Target
from modelfix.migration.targets.byteps import BYTEPS

# In the order in which they are best done. An earlier step can uncover more work for a later one.
_BEFORE_THE_NEXT_RUN = {
    rules.CANNOT_WRITE_SOURCE: "Make room or get permission to write",
    rules.OTHER_TARGET: "Choose one target for these files and the rest",
    rules.UNREADABLE_SOURCE: "Mend what cannot be read",
    rules.NO_EQUIVALENT: "Replace what {title} does not have",
    rules.HIDDEN_HOROVOD: "Remove what still selects or installs Horovod",
    rules.LAUNCH_NOT_PORTED: "Start these with {launcher}",
}
_AFTER_IT = {
    rules.OTHER_STRATEGY: "Set the learning rate and the devices for Lightning's new strategy",
    rules.CANNOT_RUN_THERE: "Give the port a place where it can run",
    rules.RUN_DIFFERENTLY: "Change how the port is started or shipped",
    rules.ASSUMED_RELEASE: "Check these against the Horovod that you ran",
    rules.RAISES_WHEN_CHOSEN: "Do not choose the options that now raise an error",
}


@dataclass(frozen=True)
class GuidedMigration(Migration):
    """The result of a migration, with the work that is left for a person.

    `cannot_run` has the programs that are ported, or will be, and need the `steps` done first.
    """

    steps: tuple[str, ...] = ()
    cannot_run: tuple[str, ...] = ()


def steps_left(files: Sequence[FileMigration], target: Target) -> tuple[str, ...]:
    """Return one sentence for each kind of work that is left, with its files and lines."""
    places = defaultdict[str, dict[str, None]](dict)
    for file in files:
        for finding in file.findings:
            place = f"{file.path}:{finding.line}" if finding.line else file.path
            places[finding.code][place] = None  # A dict drops repeats and keeps the order.
    names = {"title": target.title, "launcher": target.launcher.name}
    before, after = (
        [
            f"{text.format(**names)}: {listed([*places[r.code]])}"
            for r, text in table.items()
            if r.code in places
        ]
        for table in (_BEFORE_THE_NEXT_RUN, _AFTER_IT)
    )
    if any(finding.blocks for file in files for finding in file.findings):
        flags = "--write" if target is BYTEPS else f"--to {target.name} --write"
        before.append(f"Run `modelfix migrate {flags}` again, to port the files that were left.")
    return (*before, *after)


def stranded(project: Project, drafts: Mapping[Path, Draft], programs: Programs) -> list[Path]:
    """Return the programs that have ported code, and need something that is left on Horovod."""
    blocked = {path: draft for path, draft in drafts.items() if draft.port.is_blocked}
    if not blocked:
        return []
    on_target = {
        path
        for path, each in project.surveys.items()
        if each.on_target or (each.imports_horovod and path not in blocked)
    }
    reaches = {
        path: reach
        for path, each in project.surveys.items()
        if project.groups[path].fronts and (each.is_script or not project.importers[path])
        if (reach := project.reach(path)) & on_target
    }
    waiting = {path for path, reach in reaches.items() if reach & blocked.keys()}
    for path, draft in blocked.items():
        codes = {finding.code for finding in draft.port.findings if finding.blocks}
        is_program = path in project.surveys and project.surveys[path].imports_horovod
        if not is_program and codes != {rules.SHARED_PROGRAM.code}:
            named = programs.files(path, porting.text_of(draft.file))
            # An image or a list of packages serves every program.
            waiting |= reaches.keys() & named if named else reaches.keys()
    return sorted(waiting)
