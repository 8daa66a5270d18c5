"""What `repair`, `check` and `validate` share: from flags to keywords, and on to the report."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

from modelfix.commands.flags import Format
from modelfix.commands.output import chosen_format, clear_errors, deliver
from modelfix.core.options import parse_constants, parse_pairs
from modelfix.core.results import Report
from modelfix.reports import text
from modelfix.reports.progress import showing_progress


def run_command(
    function: Callable[..., Report], context: typer.Context, checking: bool = False
) -> None:
    from modelfix.running.settings import nearest_settings

    # Only the flags that were typed, since the others must not override the settings.
    flags = {
        name: value
        for name, value in context.params.items()
        if (source := context.get_parameter_source(name)) and source.name != "DEFAULT"
    }
    paths = flags.pop("paths", ())
    file = Path(flags.pop("report")) if "report" in flags else None
    format = Format(flags.pop("format", Format.text))
    with clear_errors():
        keywords = _keywords(flags) | {"config": flags.get("config") or nearest_settings()}
        with showing_progress() as progress:
            result = function(
                *paths,
                **keywords,
                details=chosen_format(format, file) is Format.html,
                progress=progress,
                tally=progress.tally,
            )
        deliver(result, text.report_text(result, checking), format, file, checking)
    raise typer.Exit(result.exit_code)


def _keywords(flags: dict[str, Any]) -> dict[str, Any]:
    keywords = {}
    for name, value in flags.items():
        if name == "constants":
            value = parse_constants(value)
        elif name in ("rename", "rename_keys"):
            value = parse_pairs("--rename" if name == "rename" else "--rename-key", value)
        keywords[name.removeprefix("no_")] = not value if name.startswith("no_") else value
    return keywords
