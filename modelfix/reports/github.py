"""Workflow commands, which GitHub Actions shows as annotations on the files."""

from collections.abc import Sequence

from modelfix.reports.subjects import Subject, printable_lines
from modelfix.reports.text import printable

_IN_MESSAGE = {ord("%"): "%25", ord("\n"): "%0A"}
_IN_PROPERTY = _IN_MESSAGE | {ord(":"): "%3A", ord(","): "%2C"}


def as_annotations(subjects: Sequence[Subject]) -> str:
    """Return a workflow command for each finding, and a line with each file's conclusion."""
    lines = []
    for subject in subjects:
        file = printable(subject.location.as_posix())
        for finding in subject.findings:
            level = subject.severity(finding).replace("note", "notice")
            place = {"file": file, "line": finding.line, "title": f"{finding.code} {finding.rule}"}
            stated = (f"{key}={str(x).translate(_IN_PROPERTY)}" for key, x in place.items() if x)
            message = printable_lines(finding.message).translate(_IN_MESSAGE)
            lines.append(f"::{level} {','.join(stated)}::{message}")
        lines.append(printable(f"{subject.word}: {file}: {subject.conclusion}"))
    return "".join(f"{line}\n" for line in lines)
