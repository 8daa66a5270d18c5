"""Print a result or an error, and write the report file."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import typer
from rich.console import Console
from rich.text import Text

from modelfix import api
from modelfix.commands.flags import Format
from modelfix.core.findings import Refusal, UsageError
from modelfix.core.results import Result
from modelfix.reports import text
from modelfix.reports.file import write_report
from modelfix.reports.json import as_json

_BY_SUFFIX = {".json": "json", ".xml": "junit", ".sarif": "sarif", ".html": "html", ".htm": "html"}


def chosen_format(format: Format, file: Path | None) -> Format:
    """Return the report's format: the one asked for, or the one that the file's suffix implies.

    GitHub's annotations work only in the log, so with them too the suffix decides for the file.
    """
    if file and format in (Format.text, Format.github):
        return Format(_BY_SUFFIX.get(file.suffix.lower(), format))
    return format


def deliver(
    result: Result, readable: Text, format: Format, file: Path | None, checking: bool = False
) -> None:
    """Print the result, and write it to `file` if there is one.

    `readable` is the result as text. When `checking`, a fault that a repair would mend is
    reported as still there.
    """
    stored = chosen_format(format, file)
    printed = Format.text if file and stored is format else format
    try:
        if printed is Format.text:
            Console(soft_wrap=True).print(readable)
        else:
            sys.stdout.write(_rendered(result, readable, printed, checking))
    finally:  # The file is written even if nothing can be printed.
        if file:
            write_report(file, _rendered(result, readable, stored, checking), result)


def _rendered(result: Result, readable: Text, format: Format, checking: bool) -> str:
    if format is Format.text:
        return readable.plain + "\n"
    if format is Format.json:
        return as_json(result)
    from modelfix.reports import github, html, junit, sarif
    from modelfix.reports.subjects import Subject, subjects_of

    writers: dict[Format, Callable[[Sequence[Subject]], str]] = {
        Format.junit: junit.as_junit,
        Format.sarif: lambda subjects: sarif.as_sarif(subjects, api.explain()),
        Format.github: github.as_annotations,
        Format.html: html.as_html,
    }
    return writers[format](subjects_of(result, checking))


@contextmanager
def clear_errors() -> Iterator[None]:
    """Print a usage error or a refusal without a traceback, and exit with its code."""
    errors = Console(stderr=True, soft_wrap=True)
    try:
        yield
    except UsageError as error:
        errors.print(Text.assemble(("error", "bold red"), f": {text.printable(str(error))}"))
        raise typer.Exit(2) from None
    except Refusal as refusal:
        from modelfix.rules import exit_code

        errors.print(text.findings_text(refusal.findings))
        raise typer.Exit(exit_code(refusal.findings)) from None
