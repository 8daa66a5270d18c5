"""`modelfix migrate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from modelfix.commands.flags import AsFormat, Format, ReportFile, option
from modelfix.commands.output import chosen_format, clear_errors, deliver
from modelfix.core.flags import Flag
from modelfix.core.results import Migration

HELP = "Port Horovod code to BytePS or torch.distributed. Prints a diff; --write applies it."
TO = Flag("--to", "TARGET", help="byteps (the default), or torch for torch.distributed.")
WRITE = Flag("--write", help="Change the files, and print no diff.")
CHECK = Flag("--check", help="Exit 1 while Horovod is still used.")
JOBS = Flag("-j --jobs", "N", help="Processes. Default: one for each core.")
Sources = Annotated[
    list[Path],
    typer.Argument(
        metavar="PATH...",
        help="Folders, or Python files, notebooks, scripts, job descriptions and requirements.",
        readable=False,
    ),
]


def migrate(
    paths: Sources,
    to: Annotated[str, option(TO)] = "byteps",
    write: Annotated[bool, option(WRITE)] = False,
    check: Annotated[bool, option(CHECK)] = False,
    jobs: Annotated[int | None, option(JOBS)] = None,
    format: AsFormat = Format.text,
    report: ReportFile = None,
) -> None:
    from modelfix.migration import api
    from modelfix.migration.targets import TARGETS
    from modelfix.migration.text import summary_text

    with clear_errors():
        result = api.migrate(*paths, to=to, write=write, check=check, jobs=jobs)
        summary = summary_text(result, TARGETS[to].title, check)
        if report or write or check or chosen_format(format, report) is not Format.text:
            deliver(result, summary, format, report, checking=check)
        else:
            _print_diff(result)
            Console(stderr=True, soft_wrap=True).print(summary)
    raise typer.Exit(result.exit_code)


def _print_diff(result: Migration) -> None:
    from modelfix.migration.text import diff_text

    if sys.stdout.isatty():
        Console(soft_wrap=True).print(diff_text(result))
    else:  # Print the files' own bytes: re-encoded, the patch would not apply.
        diffs = "".join(file.diff for file in result.files)
        typer.echo(diffs.encode(errors="surrogateescape"), nl=False)
