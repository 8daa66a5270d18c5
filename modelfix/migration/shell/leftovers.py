"""What a script still says of launchers after its plain launch lines are ported."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from modelfix.core.findings import Finding, listed
from modelfix.migration.edits import Edit, line_of
from modelfix.migration.launchers import (
    ANY_LAUNCHER,
    DIRECT_LAUNCHERS,
    HOST_FILE_VARIABLE,
    OF_THE_ALLOCATION,
    PLACES,
    VARIABLE,
    is_horovods,
)
from modelfix.migration.rules import HIDDEN_HOROVOD, LAUNCH_NOT_PORTED, at
from modelfix.migration.selection import IMAGE, image_advice
from modelfix.migration.shell.programs import Program
from modelfix.migration.targets.base import Launcher, Target

Spans = Sequence[tuple[int, int]]


def _outside(pattern: re.Pattern[str], text: str, spans: Spans) -> Iterator[re.Match[str]]:
    return (m for m in pattern.finditer(text) if not any(a <= m.start() < b for a, b in spans))


def hidden_launches(text: str, program: Program, handled: Spans) -> Iterator[Finding]:
    """Yield an error for each launcher outside the `handled` spans that may start Horovod."""
    for match in _outside(ANY_LAUNCHER, text, handled):
        is_direct = re.fullmatch(DIRECT_LAUNCHERS, match[1]) or match[1] == "flux"
        if is_horovods(match[1]) or (
            program.is_known_horovod if is_direct else program.may_be_horovod
        ):
            message = f"{match[1]} is not run directly here\nWrite the launch line out in full."
            yield at(LAUNCH_NOT_PORTED, line_of(text, match.start()), message)


def images(text: str, target: Target, prose: Spans) -> Iterator[Finding]:
    """Yield an error for each Horovod image that is named outside the `prose` spans."""
    for match in _outside(IMAGE, text, prose):
        yield at(HIDDEN_HOROVOD, line_of(text, match.start()), image_advice(target))


def lost_variables(
    text: str, program: Program, launcher: Launcher, comments: Spans
) -> Iterator[Finding]:
    """Yield an error for each read of a variable that the launcher does not set for each rank."""
    is_job = launcher.is_in(text) or re.search(rf"(?m)^#SBATCH|{ANY_LAUNCHER.pattern}", text)
    for match in _outside(VARIABLE, text, comments):
        name, before = match[0], text[max(match.start() - 16, 0) : match.start()]
        # The port to BytePS itself reads a task's number into that variable.
        if name in launcher.renamed or before.endswith("DMLC_WORKER_ID=$"):
            continue
        is_set = text.startswith("=", match.end()) or re.search(r"(-x|export|unset) +$", before)
        is_setting = is_set or re.match(f"OMPI_MCA_btl|{HOST_FILE_VARIABLE}", name)
        # In quotes or after a backslash, it is read later, by each rank's own shell.
        line = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
        is_deferred = line.count("'") % 2 or re.search(r"\\\$\{?$", before)
        if is_setting or (is_job and OF_THE_ALLOCATION.fullmatch(name) and not is_deferred):
            continue
        if program.is_suspect or not name.startswith("SLURM_"):
            parts = sorted(set(re.findall(r"\w+", launcher.formulas[PLACES.get(name, "rank")])))
            message = (
                f"{launcher.name} does not set {name} for each rank\n"
                f"Work it out from {listed(parts)}."
            )
            yield at(LAUNCH_NOT_PORTED, line_of(text, match.start()), message)


def overwritten_variables(text: str, launcher: Launcher, comments: Spans) -> Iterator[Finding]:
    """Yield an error where a rank's script gives one of the launcher's variables another value."""
    renamed = launcher.renamed
    if ANY_LAUNCHER.search(text) or not any(name in text for name in renamed):
        return
    assignment = re.compile(rf"""\b({"|".join(set(renamed.values()))})=["']?(?:\$\{{?(\w+))?""")
    for match in _outside(assignment, text, comments):
        if renamed.get(match[2], match[2]) != match[1]:
            message = (
                f"{launcher.name} sets {match[1]} for each rank, and this line overwrites it\n"
                "Give your variable another name, and run migrate again."
            )
            yield at(LAUNCH_NOT_PORTED, line_of(text, match.start()), message)


def with_renamed_variables(
    text: str, edits: list[Edit], launcher: Launcher, comments: Spans
) -> list[Edit]:
    """Return the edits, with each variable renamed for which the launcher has one of its own."""
    renamed = launcher.renamed
    pattern = re.compile(rf"\b(?:{'|'.join(renamed)})\b")
    kept = _outside(pattern, text, [*comments, *((edit.start, edit.end) for edit in edits)])
    return [
        *(replace(edit, text=pattern.sub(lambda m: renamed[m[0]], edit.text)) for edit in edits),
        *(Edit(*match.span(), renamed[match[0]]) for match in kept),
    ]
