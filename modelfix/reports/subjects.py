"""Any command's result as a list of files with findings, which is what CI formats hold."""

from dataclasses import dataclass
from pathlib import Path

from rich.text import Text

from modelfix.core.findings import Finding, Severity, counted
from modelfix.core.results import Inspection, Migration, ModelReport, Result
from modelfix.reports import text


@dataclass(frozen=True)
class Subject:
    """One file of a report: a model, or a source that `migrate` read.

    `word` is its verdict, `conclusion` the sentence that follows, and `body` all that the terminal
    shows for it. `is_pending` says that the fixes were only proposed, as by `check`.
    """

    path: str
    word: str
    conclusion: str
    exit_code: int
    findings: tuple[Finding, ...]
    is_pending: bool
    body: str
    model: ModelReport | None = None

    @property
    def location(self) -> Path:
        """Return the path, relative to the working folder if it lies below that.

        CI services look for the file from the repository's root.
        """
        path = Path(self.path)
        return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path

    def severity(self, finding: Finding) -> Severity:
        """Return the severity to report. A fault that was mended is only a note."""
        return "note" if finding.fixed and not self.is_pending else finding.severity

    def label(self, finding: Finding) -> str:
        """Return the word that stands before a finding, such as `error` or `fixed`."""
        return text.finding_word(finding, self.is_pending)


def subjects_of(result: Result, checking: bool) -> list[Subject]:
    """Return a subject for each file of a result."""
    if isinstance(result, Inspection):
        body = text.inspection_text(result).plain
        conclusion = f"{result.format}, {counted(sum(result.operators.values()), 'node')}"
        return [Subject(result.path, "read", conclusion, 0, (), False, body)]
    if isinstance(result, Migration):
        return _migrated(result)
    return [
        Subject(
            model.path,
            text.verdict_word(model, checking),
            text.conclusion(model, checking),
            model.exit_code,
            model.findings,
            checking,
            Text("\n").join(text.model_lines(model, checking)).plain,
            model,
        )
        for model in result.models
    ]


def _migrated(result: Migration) -> list[Subject]:
    remains = [any(finding.blocks for finding in file.findings) for file in result.files]
    # Where nothing else explains a failure, `--check` failed on the changes themselves.
    is_pending = bool(result.exit_code) and not result.written and not any(remains)
    subjects = []
    for file, blocks in zip(result.files, remains, strict=True):
        is_failed = blocks or (is_pending and bool(file.diff))
        if file.status == "left":
            word = "left"
            conclusion = "left to do by hand" if blocks else "left as it is"
        elif result.written:
            word = conclusion = file.status
        else:
            word = "pending"
            conclusion = f"`modelfix migrate --write` would have it {file.status}"
        exit_code = 0
        if is_failed:
            word, exit_code = "failed", result.exit_code or 1
        subjects.append(
            Subject(file.path, word, conclusion, exit_code, file.findings, is_pending, file.diff)
        )
    return subjects


def printable_lines(message: str) -> str:
    """Return the message with its control codes escaped, but for the line breaks."""
    return "\n".join(map(text.printable, message.split("\n")))
