"""The command line. Each command is a file in `commands`."""

import atexit
import gc
import io
import signal
import sys
import threading
from typing import Annotated

import typer

from modelfix.commands import check, explain, inspect, migrate, repair, validate

app = typer.Typer(
    help="Repair a stranded model, export it to ONNX, and prove the result.",
    no_args_is_help=True,
    add_completion=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


# The help is no docstring, because `python -OO` drops those.
app.command(help=repair.HELP)(repair.repair)
app.command(help=check.HELP)(check.check)
app.command(help=validate.HELP)(validate.validate)
app.command(help=inspect.HELP)(inspect.inspect)
app.command(help=migrate.HELP)(migrate.migrate)
app.command(help=explain.HELP)(explain.explain)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"modelfix {version('modelfix')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    # A graph is many long-lived objects, so frequent garbage collection, and the one at exit,
    # would cost time and free nothing.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if threading.current_thread() is threading.main_thread():
        # A CI runner cancels with this signal, and it must tidy up as Ctrl-C does.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
