"""`modelfix check`."""

import typer

from modelfix import api
from modelfix.commands.flags import AsFormat, Format, Paths, ReportFile, with_declared_flags
from modelfix.commands.models import run_command

HELP = "Report what repair would find. Writes nothing, runs no model."


@with_declared_flags
def check(
    context: typer.Context,
    paths: Paths = None,
    *,
    format: AsFormat = Format.text,
    report: ReportFile = None,
    **flags: object,
) -> None:
    run_command(api.check, context, paths or [], format, report, checking=True)
