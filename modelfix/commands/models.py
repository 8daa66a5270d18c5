"""What `repair`, `check` and `validate` share: from flags to keywords, and on to the report."""

from collections.abc import Callable
from pathlib import Path

import typer

from modelfix.commands.flags import Format, typed_keywords
from modelfix.commands.output import chosen_format, clear_errors, deliver
from modelfix.core.results import Report
from modelfix.reports import text
from modelfix.reports.progress import showing_progress


def run_command(
    function: Callable[..., Report],
    context: typer.Context,
    paths: list[Path],
    format: Format,
    file: Path | None,
    checking: bool = False,
) -> None:
    """Call a function of the API with the typed flags, show its report, and exit with its code."""
    from modelfix.running.settings import nearest_settings

    with clear_errors():
        keywords = typed_keywords(context)
        keywords["config"] = keywords.get("config") or nearest_settings()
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
