"""Warn of a flag that did nothing. Its declaration says what it needs."""

from collections.abc import Iterator

from modelfix.core.faults import IDLE_FLAG
from modelfix.core.findings import Finding
from modelfix.core.flags import Flag
from modelfix.core.keywords import all_declarations
from modelfix.core.options import Options


def idle_flag(name: str, why: str) -> Finding:
    """Return the warning for a flag. A repair uses this if the model gives its flag no work."""
    return IDLE_FLAG.unfixed(f"{name} did nothing: {why}")


def idle_flags(options: Options, source_format: str) -> Iterator[Finding]:
    """Yield a warning for each flag that was given, and is not for this source or these stages.

    `source_format` is "" for an export that is validated without a source.
    """
    defaults = Options()
    for keyword, declaration in all_declarations().items():
        flag, field = declaration.flag, declaration.flag.field or keyword
        is_given = getattr(options, field, None) != getattr(defaults, field, None)
        if is_given and (why := _why_idle(flag, options, source_format)):
            yield idle_flag(flag.name, why)


def _why_idle(flag: Flag, options: Options, source_format: str) -> str | None:
    if (flag.formats or flag.needs == "source") and not source_format:
        return "it is for the source, and there is no --against"
    if flag.formats and source_format not in flag.formats:
        return f"it is for {' and '.join(flag.formats)} sources, and this one is {source_format}"
    if flag.needs == "validation" and not (options.validate and options.onnx):
        return "it is for the validation, which is switched off"
    # An ONNX source's repair is its export, so --no-onnx does not switch that off.
    if flag.needs == "export" and not options.onnx and source_format != "onnx":
        return "it is for the export, which --no-onnx switches off"
    return None
