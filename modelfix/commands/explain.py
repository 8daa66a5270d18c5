"""`modelfix explain`."""

from typing import Annotated

import typer
from rich.console import Console

from modelfix import api
from modelfix.commands.output import clear_errors
from modelfix.reports import text

HELP = "Explain a rule, or list them all."


def explain(
    code: Annotated[str | None, typer.Argument(help="A rule's code or name.")] = None,
) -> None:
    with clear_errors():
        Console(soft_wrap=True).print(text.rules_text(api.explain(code)))
