"""`modelfix validate`."""

from pathlib import Path
from typing import Annotated

import typer

from modelfix import api
from modelfix.commands.flags import AsFormat, Format, ReportFile, with_declared_flags
from modelfix.commands.models import run_command

HELP = "Prove an ONNX file, whatever made it."
Exports = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="MODEL.onnx...",
        help="Exports, or folders of them. Default: those in the settings.",
        show_default=False,
        readable=False,
    ),
]


@with_declared_flags
def validate(
    context: typer.Context,
    paths: Exports = None,
    *,
    format: AsFormat = Format.text,
    report: ReportFile = None,
    **flags: object,
) -> None:
    run_command(api.validate, context, paths or [], format, report)
