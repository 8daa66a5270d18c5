"""Repair models that their framework left behind, export them to ONNX, and prove the result.

The names below are the public API. The modules behind them are not.
"""

from modelfix.api import check, explain, inspect, repair, validate
from modelfix.core.findings import Finding, Refusal, Rule, UsageError
from modelfix.core.results import (
    Assumption,
    Divergence,
    Export,
    FileMigration,
    Inspection,
    Migration,
    ModelReport,
    OutputComparison,
    Report,
    TensorInfo,
    Validation,
)
from modelfix.migration.api import migrate

__all__ = [
    "Assumption",
    "Divergence",
    "Export",
    "FileMigration",
    "Finding",
    "Inspection",
    "Migration",
    "ModelReport",
    "OutputComparison",
    "Refusal",
    "Report",
    "Rule",
    "TensorInfo",
    "UsageError",
    "Validation",
    "check",
    "explain",
    "inspect",
    "migrate",
    "repair",
    "validate",
]
