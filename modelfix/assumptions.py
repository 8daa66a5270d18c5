"""Report the choices that the files do not settle, and work out which ones recorded answers do."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from modelfix.faults import ASSUMPTION
from modelfix.findings import Finding
from modelfix.results import Assumption

if TYPE_CHECKING:
    from modelfix.validation.recording import Recording

WORDS_SHOWN = 24


def warning_for(assumption: Assumption) -> Finding:
    """Return the finding that names an assumption, and the flags that would state it."""
    flags = shlex.join(assumption.flags[:WORDS_SHOWN])
    if len(assumption.flags) > WORDS_SHOWN:
        flags += " ... (--format json lists them all)"
    message = (
        f"the files do not settle this, so it is assumed that {assumption.choice}\n"
        f"If that is right, pass {flags}\nAnswers from your own program, with --data, settle it too"
    )
    return ASSUMPTION.unfixed(message, assumption.nodes)


def left_open(
    assumed: Sequence[Assumption], recording: Recording, outputs: Sequence[str]
) -> list[Assumption]:
    """Return the assumptions that remain after an export has agreed with a recording.

    Answers for every output replace this run's assumptions with the recording's own. So answers
    that `--save-data` wrote under an assumption never confirm it.
    """
    answered = {name for sample in recording.outputs for name in sample}
    if recording.assumptions is not None and answered.issuperset(outputs):
        return [*recording.assumptions]
    return [*dict.fromkeys([*assumed, *(recording.assumptions or ())])]
