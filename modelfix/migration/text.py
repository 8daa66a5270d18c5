"""A migration as text for people. The diff is kept apart, so that it can be piped to `patch`."""

from collections import Counter

from rich.text import Text

from modelfix.core.findings import counted, listed
from modelfix.core.results import Migration
from modelfix.migration.remaining import GuidedMigration
from modelfix.reports.text import findings_text, printable

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def diff_text(migration: Migration) -> Text:
    """Return the coloured diff, with the control characters in users' files made printable."""
    lines = "".join(file.diff for file in migration.files).replace("\r\n", "\n").split("\n")[:-1]
    return Text("\n").join(
        Text(printable(line.expandtabs()), _COLOURS.get(line[:1], "")) for line in lines
    )


def summary_text(migration: GuidedMigration, title: str, checking: bool) -> Text:
    """Return the report: the files changed, the findings, the totals and the steps left.

    `title` is the name of the target.
    """
    lines = []
    for file in migration.files:
        if file.status != "left" and (checking or migration.written):
            verb = {"migrated": "migrate", "created": "create"}[file.status]
            what = file.status if migration.written else f"would {verb}"
            lines.append(Text(printable(f"{what} {file.path}")))
        for finding in file.findings:
            place = printable(f"{file.path}:{finding.line}" if finding.line else file.path)
            lines.append(Text.assemble((place, "bold"), ": ", findings_text([finding])))
    lines.append(Text(_conclusion(migration), "bold"))
    if migration.cannot_run:
        programs = printable(listed(migration.cannot_run))
        when = "" if migration.written else "After --write, "
        sentence = f"{when}{programs} cannot run yet: the port to {title} is not complete."
        lines.append(Text(sentence, "bold red"))
    if migration.steps:
        lines.append(Text("Left for you, in this order:", "bold"))
        lines += [Text(printable(f"  {i}. {step}")) for i, step in enumerate(migration.steps, 1)]
    return Text("\n").join(lines)


def _conclusion(migration: Migration) -> str:
    counts = Counter(
        file.status
        for file in migration.files
        if file.status != "left" or any(finding.blocks for finding in file.findings)
    )
    if not counts:
        return f"no Horovod in {counted(migration.files_read, 'file')}"
    done = migration.written
    migrated, created = ("migrated", "created") if done else ("to migrate", "to create")
    parts = {
        "migrated": f"{counted(counts['migrated'], 'file')} {migrated}",
        "created": f"{counted(counts['created'], 'helper module')} {created}",
        "left": f"{counted(counts['left'], 'file')} left to you",
    }
    is_pending = not done and counts.keys() - {"left"} and migration.exit_code < 2
    hint = "; --write applies the changes" if is_pending else ""
    return ", ".join(text for status, text in parts.items() if status in counts) + hint
