"""Repair a broken ONNX file, and see that the result is sound."""

from pathlib import Path

import onnx

import modelfix
from tests.onnx_support import failure, gate
from tests.support import repair, rules


def mended(path, rule, verdict="verified", **options):
    """The repaired file. The gate reports the broken one for the same rule."""
    assert rule in rules(gate(path))
    report = repair(path, validate=True, **options)
    assert (report.verdict, report.exit_code) == (verdict, 0), report.findings
    assert rule in [finding.rule for finding in report.findings if finding.fixed]
    result = Path(report.files[-1])
    onnx.checker.check_model(result, full_check=True)
    assert modelfix.check(result).models[0].findings == ()
    return result


def refused(path, rule, **options):
    message = failure(repair(path, validate=True, **options), rule)
    assert not list(Path().glob("*-fixed/*.onnx"))
    assert gate(path).exit_code == 1
    return message
