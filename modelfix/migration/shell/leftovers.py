"""What a script still says of launchers after its plain launch lines are ported."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from modelfix.core.findings import Finding
from modelfix.migration.edits import Edit, line_of
from modelfix.migration.launchers import (
    ANY_LAUNCHER,
    DIRECT_LAUNCHERS,
    OF_THE_ALLOCATION,
    RENAMED,
    VARIABLE,
    is_horovods,
)
from modelfix.migration.rules import HIDDEN_HOROVOD, LAUNCH_NOT_PORTED, at
from modelfix.migration.selection import IMAGE, IMAGE_ADVICE
from modelfix.migration.shell.targets import Target

Spans = Sequence[tuple[int, int]]
_RENAMED = re.compile(rf"\b(?:{'|'.join(RENAMED)})\b")


def _outside(pattern: re.Pattern[str], text: str, spans: Spans) -> Iterator[re.Match[str]]:
    return (m for m in pattern.finditer(text) if not any(a <= m.start() < b for a, b in spans))


def hidden_launches(text: str, target: Target, handled: Spans) -> Iterator[Finding]:
    """Yield an error for each launcher outside the `handled` spans that may start Horovod."""
    for match in _outside(ANY_LAUNCHER, text, handled):
        is_direct = re.fullmatch(DIRECT_LAUNCHERS, match[1]) or match[1] == "flux"
        if is_horovods(match[1]) or (
            target.is_known_horovod if is_direct else target.may_be_horovod
        ):
            message = f"{match[1]} is not run directly here\nWrite the launch line out in full."
            yield at(LAUNCH_NOT_PORTED, line_of(text, match.start()), message)


def images(text: str, prose: Spans) -> Iterator[Finding]:
    """Yield an error for each Horovod image that is named outside the `prose` spans."""
    for match in _outside(IMAGE, text, prose):
        yield at(HIDDEN_HOROVOD, line_of(text, match.start()), IMAGE_ADVICE)


def lost_variables(text: str, target: Target, comments: Spans) -> Iterator[Finding]:
    """Yield an error for each read of a variable that bpslaunch does not set for each rank."""
    is_job = bool(re.search(r"^#SBATCH|bpslaunch", text, re.M) or ANY_LAUNCHER.search(text))
    for match in _outside(VARIABLE, text, comments):
        name, before = match[0], text[max(match.start() - 16, 0) : match.start()]
        if name in RENAMED or before.endswith("DMLC_WORKER_ID=$"):  # The port itself writes that.
            continue
        is_set = text.startswith("=", match.end()) or re.search(r"(-x|export|unset) +$", before)
        is_setting = bool(is_set) or name.startswith("OMPI_MCA_btl")
        # In quotes or after a backslash, it is read later, by each rank's own shell.
        line = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
        is_deferred = line.count("'") % 2 or re.search(r"\\\$\{?$", before)
        if is_setting or (is_job and OF_THE_ALLOCATION.fullmatch(name) and not is_deferred):
            continue
        if target.is_suspect or not name.startswith("SLURM_"):
            message = (
                f"bpslaunch does not set {name} for each rank\n"
                "Work it out from DMLC_WORKER_ID, BYTEPS_LOCAL_SIZE and BYTEPS_LOCAL_RANK."
            )
            yield at(LAUNCH_NOT_PORTED, line_of(text, match.start()), message)


def with_renamed_variables(text: str, edits: list[Edit], comments: Spans) -> list[Edit]:
    """Return the edits, with the local rank and size read from bpslaunch's variables."""
    kept = _outside(_RENAMED, text, [*comments, *((edit.start, edit.end) for edit in edits)])
    return [
        *(replace(edit, text=_RENAMED.sub(lambda m: RENAMED[m[0]], edit.text)) for edit in edits),
        *(Edit(*match.span(), RENAMED[match[0]]) for match in kept),
    ]
