"""Gather what the report says of an export in reduced precision."""

from dataclasses import replace

from modelfix.core.findings import Finding
from modelfix.core.results import Validation
from modelfix.validation.evidence import Evidence
from modelfix.validation.precision.assessment import Assessment
from modelfix.validation.precision.overflow import overflow_in
from modelfix.validation.precision.ranking import ranked_layers


def with_precision(
    evidence: Evidence, assessment: Assessment, report: Validation
) -> tuple[Validation, list[Finding]]:
    """Return the report with the measures and the ranked layers, and the errors that they show."""
    sample = assessment.telling_sample() if evidence.trial.is_foreign else None
    layers = ranked_layers(evidence.trial, sample.values) if sample else ()
    report = replace(report, precision=assessment.report(layers))
    errors = [*filter(None, [overflow_in(evidence)])]
    if not all(each.passed for each in assessment.worst.values()):
        errors.append(assessment.mismatch(report))
    return report, errors
