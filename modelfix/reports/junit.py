"""The JUnit report: a suite with one test for each file, as Ant's and Jenkins's schemas have it."""

from collections.abc import Sequence
from datetime import UTC, datetime
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from modelfix.reports.subjects import Subject, printable_lines
from modelfix.reports.text import printable


def as_junit(subjects: Sequence[Subject]) -> str:
    """Return the report as XML. Exit code 1 is a test's failure, and 2 is its error."""
    root, now = Element("testsuites"), f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}"
    for number, subject in enumerate(subjects):
        name = printable(subject.location.as_posix())
        time = f"{subject.model.seconds if subject.model else 0:.3f}"
        suite = SubElement(
            root,
            "testsuite",
            name=name,
            package="modelfix",
            id=str(number),
            timestamp=now,
            hostname="localhost",
            tests="1",
            failures=str(int(subject.exit_code == 1)),
            errors=str(int(subject.exit_code > 1)),
            time=time,
        )
        properties = SubElement(suite, "properties")
        SubElement(properties, "property", name="verdict", value=subject.word)
        case = SubElement(suite, "testcase", name=name, classname="modelfix", time=time)
        if subject.exit_code:
            case.append(_failure(subject))
        SubElement(suite, "system-out").text = printable_lines(subject.body)
        SubElement(suite, "system-err")
    indent(root)
    # In ASCII, with character references, so that it is right in any console's encoding.
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + tostring(root).decode() + "\n"


def _failure(subject: Subject) -> Element:
    errors = [finding for finding in subject.findings if subject.severity(finding) == "error"]
    failure = Element(
        "failure" if subject.exit_code == 1 else "error",
        type=errors[0].code if errors else subject.word,
        message=printable(errors[0].message.partition("\n")[0] if errors else subject.conclusion),
    )
    failure.text = printable_lines("\n".join(f"{f.code} {f.rule}: {f.message}" for f in errors))
    return failure
