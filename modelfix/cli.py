"""The command line. Each command is a file in `commands`."""

import atexit
import gc
import io
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from modelfix.commands import check, explain, inspect, migrate, repair, validate

# A CI runner cancels with the first, and a terminal that closes with the second. Windows lacks it.
_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Commands(TyperGroup):
    def main(self, *arguments: Any, **keywords: Any) -> Any:
        """Run the command. If what it prints cannot be written, exit with 2."""
        try:
            try:
                return super().main(*arguments, **keywords)
            finally:
                if sys.stdout:
                    sys.stdout.flush()
        except OSError as error:
            with suppress(OSError):
                print(f"error: {_failure(error)}", file=sys.stderr, flush=True)
            # At exit, Python would try again to write what is left, and change the exit code.
            for descriptor in (1, 2):
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
            sys.exit(2)


def _failure(error: OSError) -> str:
    # The commands report their own files. An error without a file's name is a stream's.
    return str(error) if error.filename else f"the output cannot be written: {error.strerror}"


app = typer.Typer(
    cls=_Commands,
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
        for number in _ENDINGS:
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, _end)


def _end(number: int, frame: object) -> None:
    """Unwind, and so tidy up, as Ctrl-C does."""
    # A terminal that closes sends its signal twice, which would cut the tidying short.
    for each in _ENDINGS:
        signal.signal(each, signal.SIG_IGN)
    sys.exit(128 + number)
