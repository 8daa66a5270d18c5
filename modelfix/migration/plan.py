"""Work out every change to a tree, without making any."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path

from modelfix.core.findings import Finding, listed
from modelfix.migration import crossing, places, porting, shipping
from modelfix.migration.contexts import Contexts
from modelfix.migration.discovery import File, find_files
from modelfix.migration.edits import Edit, Port, Source
from modelfix.migration.helpers import helper_source, outdated
from modelfix.migration.horovod import PLACE, FrontEnd
from modelfix.migration.parallel import map_items
from modelfix.migration.porting import Draft
from modelfix.migration.project import Project
from modelfix.migration.python.context import Context
from modelfix.migration.remaining import stranded
from modelfix.migration.rules import OTHER_TARGET, SHARED_PROGRAM, UNREADABLE_SOURCE, at
from modelfix.migration.selection import Switches, is_selection
from modelfix.migration.shell.programs import Programs
from modelfix.migration.shell.setting import Setting
from modelfix.migration.survey import Survey, survey
from modelfix.migration.targets.base import Target

Drafts = dict[Path, Draft]


@dataclass(frozen=True)
class Change:
    """A file's bytes before and after the migration, and its findings.

    `old` is None for a new file, and `new` is None for a file that is left as it is.
    """

    file: File
    old: bytes | None
    new: bytes | None
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Plan:
    """All the changes of a migration, with the helper modules first.

    `stranded` has the programs that cannot run after the changes, because their port is partial.
    """

    changes: list[Change]
    files_read: int
    stranded: list[Path]


def plan(paths: Sequence[Path], target: Target, jobs: int) -> Plan:
    """Return the changes that would port the files under `paths`, using up to `jobs` processes."""
    files, skipped = find_files(paths)
    surveys = [survey(file, target) for file in files]
    code = [each for each in surveys if each.file.kind in ("python", "notebook")]
    project = Project(code, skipped.links, target)
    known = Contexts(project)
    contexts = {each.file: known.of(each) for each in code if _is_candidate(each)}
    scripts = {file.path: porting.text_of(file) for file in files if file.kind == "shell"}
    on_lightning = bool(target.lightning) and any(each.names_a_strategy for each in surveys)
    programs = Programs(project, set(), scripts, on_lightning)
    drafts = _draft_code(project, known, contexts, programs, jobs)
    _hold_back_for_broken_helpers(drafts, contexts)
    left = {path for path, draft in drafts.items() if draft.port.is_blocked}
    programs = Programs(project, left, scripts, on_lightning)
    _draft_the_rest(surveys, programs, known.switches, drafts)
    crossing.report_mixed_programs(project, _ports(drafts))
    _check_shipping(files, drafts)
    _check_places(files, project, drafts)
    for folder, error in skipped.closed.items():
        drafts[folder] = porting.unreadable(File(folder, "settings", folder), error.strerror)
    changes = [
        *_helper_changes(project, drafts, contexts),
        *(_change(drafts[path]) for path in sorted(drafts)),
    ]
    changes = [each for each in changes if each.findings or each.new is not None]
    if refusals := _refusals(surveys, changes):
        return Plan(refusals, len(files), [])
    return Plan(changes, len(files), stranded(project, drafts, programs))


def _refusals(surveys: Sequence[Survey], changes: Sequence[Change]) -> list[Change]:
    """Return an error for each file on the other target, if the project still has work left."""
    if not any(each.new is not None or any(f.blocks for f in each.findings) for each in changes):
        return []
    refusals = []
    for each in surveys:
        if each.other_target:
            other, line = each.other_target
            message = (
                f"this file is already ported to {other.title}, so no file was changed\n"
                f"Finish with `--to {other.name}`, or pass only programs that do not use it."
            )
            refusals.append(Change(each.file, b"", None, (at(OTHER_TARGET, line, message),)))
    return refusals


def _is_candidate(survey: Survey) -> bool:
    return survey.mentions and not survey.problem and not survey.is_helper


def _ports(drafts: Drafts) -> dict[Path, Port]:
    return {path: draft.port for path, draft in drafts.items()}


def _draft_code(
    project: Project, known: Contexts, contexts: dict[File, Context], programs: Programs, jobs: int
) -> Drafts:
    """Return the drafts of the Python files and notebooks.

    Each is first ported by itself. Then those that get `hvd` from another file are checked.
    """
    drafts = {each.file.path: each for each in map_items(porting.draft_code, contexts, jobs)}
    tracking = crossing.must_track_init(project, _ports(drafts))
    again = {
        f: replace(each, tracks_init=True) for f, each in contexts.items() if f.path in tracking
    }
    drafts |= {each.file.path: each for each in map_items(porting.draft_code, again, jobs)}
    for file, context in contexts.items():
        porting.add_starters(drafts[file.path], partial(programs.of, file.path), context)
    crossing.follow_mpi_world(project, _ports(drafts), known.text)
    drafts |= {
        path: porting.unreadable(each.file, each.problem)
        for path, each in project.surveys.items()
        if each.problem
    }
    for path, finding in crossing.unreached_uses(project, _ports(drafts)):
        drafts[path].port.findings.append(finding)
    loans = {
        file: replace(loan, optional=known.optional(file.path))
        for file, loan in crossing.loans(project, _ports(drafts)).items()
    }
    borrowers = map_items(porting.draft_borrower, loans, jobs)
    stuck = [each.file.path for each in borrowers if each.port.is_blocked]
    for each in borrowers:
        port = drafts.setdefault(each.file.path, each).port
        if port is not each.port:
            port.edits += each.port.edits
            port.findings += each.port.findings
    crossing.supply_borrowers(project, _ports(drafts), stuck)
    return drafts


def _hold_back_for_broken_helpers(drafts: Drafts, contexts: dict[File, Context]) -> None:
    """Block each file whose existing helper module is unreadable or out of date."""

    @cache
    def problem(path: Path, front: FrontEnd) -> str | None:
        try:
            _helper_change(File(path, "python", path.parent), front, set())
        except (OSError, SyntaxError, ValueError) as error:
            return str(error)
        return None

    for file, context in contexts.items():
        port = drafts[file.path].port
        for folder, front in product(context.placement.folders, port.helpers):
            helper = File(folder / f"{front.helper}.py", "python", folder)
            wanted = port.helpers[front] - (set() if context.may_probe_init else PLACE)
            if old := outdated(porting.text_of(helper), wanted):
                message = (
                    f"{helper.path.name} has an earlier release's {listed(old)}\n"
                    "Delete those definitions, and run migrate again."
                )
                port.findings.append(at(SHARED_PROGRAM, None, message))
            if reason := problem(folder / f"{front.helper}.py", front):
                message = f"{front.helper}.py cannot be read: {reason}\nMend that, and run again."
                port.findings.append(at(UNREADABLE_SOURCE, None, message))


def _draft_the_rest(
    surveys: Sequence[Survey], programs: Programs, switches: Switches, drafts: Drafts
) -> None:
    """Add the drafts of launch scripts, requirements and the other files that are not Python.

    They come after the code, because their port depends on which code is left on Horovod.
    """

    def setting(each: Survey, keep_horovod: bool) -> Setting:
        return Setting(each.target, partial(programs.of, each.file.path), keep_horovod, switches)

    def draft_others(keep_horovod: bool) -> Drafts:
        return {e.file.path: porting.draft_other(e.file, setting(e, keep_horovod)) for e in others}

    others = [e for e in surveys if e.mentions and e.file.kind not in ("python", "notebook")]
    keep = any(draft.port.is_blocked for draft in drafts.values())
    drafts |= draft_others(keep)
    for each in surveys:
        if each.problem:
            drafts[each.file.path] = porting.unreadable(each.file, each.problem)
        elif each.file.kind == "notebook" and each.file.path in drafts:
            porting.add_notebook_shell(drafts[each.file.path], setting(each, keep))
    # A script or setting that is left needs Horovod too, so the package lists are done again.
    if not keep and any(map(_still_needs_horovod, drafts.values())):
        keep = True
        drafts |= draft_others(keep)
    for path, draft in drafts.items():
        if keep and path.name == "setup.py":
            porting.keep_requirement(draft, surveys[0].target)


def _still_needs_horovod(draft: Draft) -> bool:
    """Return whether a file that is left selects Horovod, or starts a program with horovodrun."""
    if not draft.port.is_blocked:
        return False
    selects = any(map(is_selection, draft.port.findings))
    is_unread = any(each.code == UNREADABLE_SOURCE.code for each in draft.port.findings)
    return selects or b"horovodrun" in draft.data or (is_unread and b"horovod" in draft.data)


def _check_places(files: Sequence[File], project: Project, drafts: Drafts) -> None:
    left = {path for path, draft in drafts.items() if draft.port.is_blocked}
    target = project.target
    ported = [each for path, each in project.surveys.items() if path not in left]
    fronts = {front for each in ported for front in each.on_horovod + each.on_target}
    has_helper = any(each.is_helper for each in ported) or any(
        d.port.helpers for d in drafts.values()
    )
    for path, draft in drafts.items():
        if draft.port.edits and draft.file.kind in ("python", "shell") and path not in left:
            text = Source(draft.data).text
            draft.port.findings += places.check_visible_gpus(draft.file, text, target)
    starting = {project.groups[p] for p, d in drafts.items() if d.port.helpers and p not in left}
    for each in ported if "own group" in target.cautions else ():
        if (
            project.groups[each.file.path] in starting
            and each.file.kind == "python"
            and not each.is_helper
        ):
            draft = drafts.setdefault(each.file.path, porting.untouched(each.file))
            draft.port.findings += places.check_own_group(draft.python(), target)
    for file in filter(places.describes_a_place, files if fronts else ()):
        draft = drafts.get(file.path) or porting.untouched(file)
        if file.path not in left and not draft.port.is_blocked:
            text = Source(draft.data).text
            draft.port.findings += places.check_place(file, text, target, fronts, has_helper)
            drafts[file.path] = draft


def _check_shipping(files: Sequence[File], drafts: Drafts) -> None:
    helper_of = {
        path: front.helper
        for path, draft in drafts.items()
        if not draft.port.is_blocked
        for front in draft.port.helpers
    }
    for file in filter(shipping.may_list_files, files if helper_of else ()):
        draft = drafts.get(file.path) or porting.untouched(file)
        draft.port.findings += shipping.missing_helpers(file, Source(draft.data).text, helper_of)
        drafts[file.path] = draft


def _change(draft: Draft) -> Change:
    port = draft.port
    findings = sorted(dict.fromkeys(port.findings), key=lambda each: each.line or float("inf"))
    if port.is_blocked:
        return Change(draft.file, draft.data, None, tuple(f for f in findings if f.blocks))
    new = draft.ported() if port.edits else draft.data
    return Change(draft.file, draft.data, None if new == draft.data else new, tuple(findings))


def _helper_changes(
    project: Project, drafts: Drafts, contexts: dict[File, Context]
) -> Iterator[Change]:
    placements = {file.path: context.placement for file, context in contexts.items()}
    tops = {folder: file.top for file in contexts for folder in placements[file.path].folders}
    needs = crossing.helper_needs(project, _ports(drafts), placements)
    for (folder, front), names in needs.items():
        file = File(folder / f"{front.helper}.py", "python", tops[folder])
        yield _helper_change(file, front, names)


def _helper_change(file: File, front: FrontEnd, names: set[str]) -> Change:
    """Return the change that creates a helper module, or appends the names that it lacks."""
    if not file.path.exists():
        return Change(file, None, helper_source(front, names).encode())
    old = file.path.read_bytes()
    source = Source(old)
    added = helper_source(front, names, source.text).removeprefix(source.text)
    end = len(source.text)
    return Change(file, old, source.edited([Edit(end, end, added)]) if added else None)
