"""Prove an export from a test."""

from typing import Unpack

from modelfix import api
from modelfix.core.results import ModelReport
from modelfix.reports.text import report_text

__all__ = ["assert_valid_export"]


def assert_valid_export(path: api.AnyPath, **options: Unpack[api.ValidateOptions]) -> ModelReport:
    """Validate one export, and return its report. The keywords are those of `modelfix.validate`.

    So `against` may be a `torch.nn.Module`, or a function of arrays.
    Raise `AssertionError`, with the report as its message, unless the command would exit 0.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    report = api.validate(path, **options)
    if report.exit_code:
        raise AssertionError(report_text(report, checking=False).plain)
    if len(report.models) > 1:
        raise AssertionError(f"{path} holds {len(report.models)} exports: name one of them")
    return report.models[0]
