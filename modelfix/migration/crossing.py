"""Checks and additions that depend on the ports of several files at once."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from modelfix.core.findings import Finding, listed
from modelfix.migration.discovery import File
from modelfix.migration.edits import Port, line_of
from modelfix.migration.helpers import asks_if_initialized, mpi_names, offered, world_members
from modelfix.migration.horovod import FrontEnd
from modelfix.migration.placement import Placement
from modelfix.migration.project import Group, Project
from modelfix.migration.python.context import Loan
from modelfix.migration.rules import HIDDEN_HOROVOD, NO_EQUIVALENT, SHARED_PROGRAM, at
from modelfix.migration.survey import LOOKS_LIKE_HOROVOD

# Methods that only a communicator of mpi4py has, whatever the variable is called.
_MPI_ONLY = (
    "Bcast|Allreduce|Allgatherv?|Gatherv|Scatterv|Alltoallv?|Sendrecv|Isend|Irecv|Split_type"
)


def unreached_uses(project: Project, ports: Mapping[Path, Port]) -> Iterator[tuple[Path, Finding]]:
    """Yield a finding for each file that uses `hvd` when no known file could supply it."""
    if any(port.handed_on for port in ports.values()):
        return
    if any(each.on_target for each in project.surveys.values()):
        return
    for path, each in project.surveys.items():
        if each.imports_horovod:
            continue
        for holder, _, line in each.uses:
            if LOOKS_LIKE_HOROVOD.match(holder):
                message = f"{holder} is used, but no import of Horovod reaches it"
                yield path, at(HIDDEN_HOROVOD, line, f"{message}\nPass the whole project.")
                break


def must_track_init(project: Project, ports: Mapping[Path, Port]) -> set[Path]:
    """Return the files whose `init` and `shutdown` calls must go through the helper module.

    The helper's `is_initialized` gives the right answer only if it has seen every such call.
    """
    if not project.target.answers_before_init:
        return set()
    asking = {
        project.groups[path]
        for path, port in ports.items()
        if port.handed_on
        or any(asks_if_initialized(f, name) for f, names in port.helpers.items() for name in names)
    }
    # Code that never calls init() is loaded by a program that no import connects it with.
    is_anywhere = any(not group.calls["init"] for group in asking)
    return {
        path
        for path in ports
        if is_anywhere or project.groups[path] in asking
        if project.surveys[path].may_start_or_stop
    }


def follow_mpi_world(
    project: Project, ports: Mapping[Path, Port], text: Callable[[Path], str]
) -> None:
    """Check how other files use the mpi4py objects that each file exposes.

    The exposing file's port gets the helper names that those uses need, and an error for each use
    that the helper module cannot serve.
    """
    known = mpi_names() | world_members()
    for path, port in ports.items():
        others = [each.file.path for each in project.groups[path].members if each.file.path != path]
        if not (port.mpi_carriers and others):
            continue
        names = set(port.mpi_carriers)
        names |= {line.alias for _, line in project.importers[path] if names & {*line.names}}
        use = re.compile(
            rf"\b(?:{'|'.join(names)})(?:\(\))?\.(?:COMM_WORLD\.)?(\w+)|\.({_MPI_ONLY})\("
        )
        for other in others:
            if other in ports and ports[other].mpi_carriers and path not in project.reach(other):
                continue  # It has a world of its own, whose uses were followed.
            for match in use.finditer(text(other)):
                if match[1] in known:
                    for front in port.helpers:
                        port.need(front, *mpi_names() & {match[1]})
                else:
                    place = f"{other.name}:{line_of(text(other), match.start())}"
                    message = (
                        f"{place} uses {match[1] or match[2]} of mpi4py, which needs MPI\n"
                        "Use Horovod's own calls there, and run migrate again."
                    )
                    port.findings.append(at(NO_EQUIVALENT, None, message))


def loans(project: Project, ports: Mapping[Path, Port]) -> dict[File, Loan]:
    """Return a `Loan` for each file that may get a Horovod front end from another file."""
    fronts, carriers = defaultdict[Group, set[FrontEnd]](set), defaultdict[Group, set[str]](set)
    imported = defaultdict[Path, set[str]](set)
    for path, port in ports.items():
        if port.handed_on:
            fronts[project.groups[path]] |= port.handed_on
            carriers[project.groups[path]] |= port.carriers
            for importer, statement in project.importers[path]:
                if project.surveys[path].aliases & port.carriers & {*statement.names}:
                    imported[importer].add(statement.alias)
    anywhere, found = set[FrontEnd]().union(*fronts.values()), {}
    for path, each in project.surveys.items():
        group = project.groups[path]
        own = set() if path in ports and ports[path].handed_on else set(each.aliases)
        # A module of the project's can go by the name of `hvd` too.
        modules = {target.stem for target in project.imported[path]}
        own |= {line.alias for line in each.imports if {*(line.module + line.names)[-1:]} & modules}
        holders = frozenset(
            holder
            for holder, _, _ in each.uses
            if holder not in own and (holder in carriers[group] or LOOKS_LIKE_HOROVOD.match(holder))
        )
        lent = fronts[group] if group.fronts else anywhere
        if lent and (holders or imported[path]):
            in_order = tuple(front for front in project.target.front_ends if front in lent)
            found[each.file] = Loan(project.target, in_order, frozenset(imported[path]), holders)
    return found


def supply_borrowers(project: Project, ports: Mapping[Path, Port], stuck: Sequence[Path]) -> None:
    """Add to each helper module the names that other files may read from it.

    `stuck` has the files that get a front end from another file and cannot be ported. A file that
    may supply one of them is blocked too.
    """
    # No import leads to these uses, so any provider may be the one that reaches them.
    unconnected = {
        name
        for path, each in project.surveys.items()
        if not project.groups[path].fronts
        for holder, name, _ in each.uses
        if LOOKS_LIKE_HOROVOD.match(holder)
    }
    stuck_in = defaultdict[Group, list[str]](list)
    for path in stuck:
        stuck_in[project.groups[path]].append(path.name)
    for path, port in ports.items():
        group = project.groups[path]
        for front in port.handed_on:
            names = offered(front) & (group.attributes | unconnected)
            # Strings and paths have a join too, and Horovod's slows down every other call.
            holders = {h for each in group.members for h, name, _ in each.uses if name == "join"}
            if not (project.uses_join or holders & port.carriers):
                names -= {"join"}
            port.need(front, *names)
            if "callbacks" in port.helpers[front]:
                port.need(front, *(name for name in offered(front) if "Callback" in name))
        if port.handed_on and stuck_in[group] and not port.is_blocked:
            message = f"{listed(stuck_in[group])} may get Horovod from this file\nPort that first."
            port.findings.append(at(SHARED_PROGRAM, None, message))


def report_mixed_programs(project: Project, ports: Mapping[Path, Port]) -> None:
    """Add an error to each blocked file that shares a process with a ported one."""
    ported = {path for path, port in ports.items() if port.edits and not port.is_blocked}
    for path, port in ports.items():
        if port.is_blocked and path in project.surveys:
            others = (project.reach(path) | project.neighbours(path)) & ported
            if names := sorted({each.name for each in others}):
                message = (
                    f"this file shares a process with {listed(names)}, "
                    f"now on {project.target.title}\n"
                    "Do not run the program until this file is ported too."
                )
                port.findings.append(at(SHARED_PROGRAM, None, message))


def helper_needs(
    project: Project, ports: Mapping[Path, Port], placements: Mapping[Path, Placement]
) -> dict[tuple[Path, FrontEnd], set[str]]:
    """Return the names that each helper module must define, by folder and front end.

    All copies in one import group get the same names, because one copy can shadow another.
    """
    by_group = defaultdict[tuple[Group, FrontEnd], set[str]](set)
    users = []
    for path, port in ports.items():
        if port.is_blocked:
            continue
        for front, names in port.helpers.items():
            by_group[project.groups[path], front] |= names
            users.append((path, front))
    needs = defaultdict[tuple[Path, FrontEnd], set[str]](set)
    for path, front in users:
        for folder in placements[path].folders:
            needs[folder, front] |= by_group[project.groups[path], front]
    return needs
