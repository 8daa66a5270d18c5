"""Work out every change to a tree, without making any."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path

from modelfix.findings import Finding
from modelfix.migration import crossing, porting, shipping
from modelfix.migration.discovery import File, find_files
from modelfix.migration.edits import Edit, Port, Source
from modelfix.migration.helpers import helper_source
from modelfix.migration.horovod import FrontEnd
from modelfix.migration.parallel import map_items
from modelfix.migration.placement import place_helper
from modelfix.migration.porting import Draft
from modelfix.migration.project import Project
from modelfix.migration.python.context import Context
from modelfix.migration.rules import UNREADABLE_SOURCE, at
from modelfix.migration.shell.script import Setting
from modelfix.migration.shell.targets import Targets
from modelfix.migration.survey import Survey, survey

Drafts = dict[Path, Draft]


@dataclass(frozen=True)
class Change:
    """`old` is None for a new file, and `new` for one that is left as it is."""

    file: File
    old: bytes | None
    new: bytes | None
    findings: tuple[Finding, ...] = ()


def plan(paths: Sequence[Path], jobs: int) -> tuple[list[Change], int]:
    """The changes, helper modules first, and the number of files that were read."""
    files, skipped = find_files(paths)
    surveys = list(map(survey, files))
    code = [each for each in surveys if each.file.kind in ("python", "notebook")]
    project = Project(code, skipped.links)
    contexts = {
        each.file: _context(each, project)
        for each in project.surveys.values()
        if _is_candidate(each)
    }
    drafts = _draft_code(project, contexts, jobs)
    _hold_back_for_broken_helpers(drafts, contexts)
    _draft_the_rest(surveys, project, drafts)
    crossing.report_mixed_programs(project, _ports(drafts))
    _check_shipping(files, drafts)
    for folder, error in skipped.closed.items():
        drafts[folder] = porting.unreadable(File(folder, "job", folder), error.strerror)
    changes = [
        *_helper_changes(project, drafts, contexts),
        *(_change(drafts[path]) for path in sorted(drafts)),
    ]
    return [each for each in changes if each.findings or each.new is not None], len(files)


def _is_candidate(survey: Survey) -> bool:
    return survey.mentions and not survey.problem and not survey.is_helper


def _ports(drafts: Drafts) -> dict[Path, Port]:
    return {path: draft.port for path, draft in drafts.items()}


def _context(survey: Survey, project: Project) -> Context:
    path = survey.file.path
    fronts = survey.on_horovod + survey.on_byteps + project.groups[path].fronts
    return Context(
        placement=place_helper(path, project),
        front=fronts[0] if fronts else None,
        is_library=bool(project.importers[path]),
        exported=project.exported(path),
        shared_calls=project.shared_calls(path),
        project_classes=project.classes,
        lists_requirements=path.name == "setup.py",
        is_notebook=survey.file.kind == "notebook",
    )


def _draft_code(project: Project, contexts: dict[File, Context], jobs: int) -> Drafts:
    """First each module by itself, then those that get `hvd` from another."""
    drafts = {each.file.path: each for each in map_items(porting.draft_code, contexts, jobs)}
    drafts |= {
        path: porting.unreadable(each.file, each.problem)
        for path, each in project.surveys.items()
        if each.problem
    }
    for path, finding in crossing.unreached_uses(project, _ports(drafts)):
        drafts[path].port.findings.append(finding)
    borrowers = map_items(porting.draft_borrower, crossing.loans(project, _ports(drafts)), jobs)
    stuck = [each.file.path for each in borrowers if each.port.is_blocked]
    for each in borrowers:
        port = drafts.setdefault(each.file.path, each).port
        if port is not each.port:
            port.edits += each.port.edits
            port.findings += each.port.findings
    crossing.supply_borrowers(project, _ports(drafts), stuck)
    return drafts


def _hold_back_for_broken_helpers(drafts: Drafts, contexts: dict[File, Context]) -> None:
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
            if reason := problem(folder / f"{front.helper}.py", front):
                message = f"{front.helper}.py cannot be read: {reason}\nMend that, and run again."
                port.findings.append(at(UNREADABLE_SOURCE, None, message))


def _draft_the_rest(surveys: Sequence[Survey], project: Project, drafts: Drafts) -> None:
    """Launch lines and requirements follow the code that they start and serve."""
    left = {path for path, draft in drafts.items() if draft.port.is_blocked}
    targets = Targets(project, left)
    for each in surveys:
        path = each.file.path
        setting = Setting(partial(targets.of, path), keep_horovod=bool(left))
        if each.problem:
            drafts[path] = porting.unreadable(each.file, each.problem)
        elif each.file.kind == "notebook" and path in drafts:
            porting.add_notebook_shell(drafts[path], setting)
        elif each.mentions and each.file.kind not in ("python", "notebook"):
            drafts[path] = porting.draft_other(each.file, setting)
        elif left and path.name == "setup.py" and path in drafts:
            porting.keep_requirement(drafts[path])


def _check_shipping(files: Sequence[File], drafts: Drafts) -> None:
    helper_of = {
        path: front.helper
        for path, draft in drafts.items()
        for front in (() if draft.port.is_blocked else draft.port.helpers)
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
    if not file.path.exists():
        return Change(file, None, helper_source(front, names).encode())
    old = file.path.read_bytes()
    source = Source(old)
    added = helper_source(front, names, source.text).removeprefix(source.text)
    end = len(source.text)
    return Change(file, old, source.edited([Edit(end, end, added)]) if added else None)
