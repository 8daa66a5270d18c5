"""Report the choices that the files do not settle, and hand them to a reference as flags."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from modelfix.core.faults import ASSUMPTION
from modelfix.core.findings import Finding
from modelfix.core.flags import parse_constants, parse_pairs
from modelfix.core.input_request import InputRequest
from modelfix.core.options import DataFormat, Options
from modelfix.core.results import Assumption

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


def as_if_stated(options: Options, assumptions: Sequence[Assumption]) -> Options:
    """Return the options that a user would have, had they passed the flags of each assumption.

    These are all that a reference is told. So it runs on the condition that the report names.
    """
    for assumption in assumptions:
        for flag, text in zip(assumption.flags[::2], assumption.flags[1::2], strict=True):
            options = _with_flag(options, flag, text)
    return options


def _with_flag(options: Options, flag: str, text: str) -> Options:
    match flag:
        case "--params":
            return replace(options, params=Path(text))
        case "--keras-backend":
            return replace(options, keras_backend=text)
        case "--keras-data-format":
            return replace(options, keras_data_format=cast(DataFormat, text))
        case "--input":
            return replace(options, inputs=(*options.inputs, InputRequest(text)))
        case "--source-opset":
            return replace(options, source_opset=int(text))
        case "--set":
            return replace(options, constants={**options.constants, **parse_constants([text])})
        case "--rename-key":
            return replace(
                options, key_renames={**options.key_renames, **parse_pairs(flag, [text])}
            )
    raise ValueError(f"{flag} states no assumption")
