"""`modelfix repair`."""

import typer

from modelfix import api
from modelfix.commands.flags import AsFormat, Format, Paths, ReportFile, with_declared_flags
from modelfix.commands.models import run_command

HELP = "Repair a model, export it to ONNX, and prove the export."


@with_declared_flags
def repair(
    context: typer.Context,
    paths: Paths = None,
    *,
    format: AsFormat = Format.text,
    report: ReportFile = None,
    **flags: object,
) -> None:
    run_command(api.repair, context, paths or [], format, report)
