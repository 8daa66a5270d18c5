"""The SARIF 2.1.0 report, for code scanning."""

import json
import os
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from modelfix.core.findings import Finding, Rule
from modelfix.reports.subjects import Subject, printable_lines

SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_LINK = re.compile(r"\[([^\[]*?)\]\(")


def as_sarif(subjects: Sequence[Subject], known: Sequence[Rule]) -> str:
    """Return the report. It describes those of the `known` rules that have a finding."""
    codes = {finding.code for subject in subjects for finding in subject.findings}
    rules = [_rule(rule) for rule in known if rule.code in codes]
    run = {
        "tool": {"driver": {"name": "modelfix", "version": version("modelfix"), "rules": rules}},
        "invocations": [{"executionSuccessful": all(each.exit_code < 2 for each in subjects)}],
        "artifacts": [
            {"location": _artifact(each), "properties": {"verdict": each.word}} for each in subjects
        ],
        "results": [_result(each, finding) for each in subjects for finding in each.findings],
    }
    return json.dumps({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _rule(rule: Rule) -> dict[str, Any]:
    explanation = rule.explanation.strip()
    return {
        "id": rule.code,
        "name": rule.name,
        "shortDescription": {"text": explanation.partition("\n")[0]},
        "fullDescription": {"text": " ".join(explanation.split())},
        "help": {"text": explanation, "markdown": explanation},
        "defaultConfiguration": {"level": rule.severity},
    }


def _artifact(subject: Subject) -> dict[str, str]:
    path = subject.location
    return {"uri": path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))}


def _result(subject: Subject, finding: Finding) -> dict[str, Any]:
    place = {"artifactLocation": _artifact(subject), "region": {"startLine": finding.line or 1}}
    nodes = [{"name": name, "kind": "element"} for name in dict.fromkeys(finding.nodes)]
    # In a SARIF message, [text](target) is a link, and {0} is an argument.
    text = _LINK.sub(r"\\[\1\\](", printable_lines(finding.message))
    text = text.replace("{", "{{").replace("}", "}}")
    return {
        "ruleId": finding.code,
        "level": subject.severity(finding),
        "message": {"text": text},
        "locations": [{"physicalLocation": place, "logicalLocations": nodes}],
        "properties": {"fixed": finding.fixed},
    }
