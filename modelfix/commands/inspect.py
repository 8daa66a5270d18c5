"""`modelfix inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from modelfix import api
from modelfix.commands.flags import AsFormat, Debug, Format, Params, ReportFile
from modelfix.commands.output import clear_errors, deliver
from modelfix.reports import text
from modelfix.reports.progress import showing_progress

HELP = "Show a model's inputs, outputs, operators and weights."


def inspect(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="One model.", readable=False)],
    params: Params = None,
    debug: Debug = False,
    format: AsFormat = Format.text,
    report: ReportFile = None,
) -> None:
    with clear_errors():
        with showing_progress() as progress:
            result = api.inspect(path, params=params, progress=progress, debug=debug)
        deliver(result, text.inspection_text(result), format, report)
