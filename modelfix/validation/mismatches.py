"""The findings for an export that differs from its reference, or does not run."""

from modelfix.core import faults
from modelfix.core.findings import Finding, counted, listed
from modelfix.core.results import Divergence, Validation
from modelfix.validation.child import REJECTED, ChildError
from modelfix.validation.comparison.compare import Difference
from modelfix.validation.comparison.divergence import Location
from modelfix.validation.evidence import Evidence
from modelfix.validation.references import IsCode
from modelfix.validation.trial import Trial
from modelfix.validation.witness.smallest import Witness


def does_not_run(trial: Trial, error: ChildError, has_data: bool) -> Finding:
    """Return the finding for an export that does not load, or runs on no sample."""
    lines = ["the export does not run", _cause(trial, error)]
    if trial.is_foreign and not has_data and error.kind == REJECTED:
        lines.append("If it needs other inputs, pass --input NAME=DIMS or --data")
    return faults.INVALID_EXPORT.unfixed("\n".join(lines))


def fails_to_run(trial: Trial, witness: Witness) -> Finding:
    """Return the finding for an export that rejects an input which its source takes."""
    assert witness.sample.export_error
    lines = [
        f"the export does not run {witness.trigger}, and its source does",
        _cause(trial, witness.sample.export_error),
        "--save-data FILE.npz records that input, and --data replays it",
    ]
    return faults.INVALID_EXPORT.unfixed("\n".join(lines))


def in_outputs(
    evidence: Evidence,
    failed: dict[int, Difference],
    report: Validation,
    location: Location,
    witness: Witness | None,
) -> Finding:
    """Return the finding for outputs that differ. `failed` has them by their index."""
    trial, reference = evidence.trial, evidence.references(differing=True)
    names = [trial.fetches[place].name for place in failed]
    ways = [name + each.words for name, each in zip(names, failed.values(), strict=True)]
    lines = [
        f"the export differs from {reference} in {counted(len(failed), 'output')}",
        listed(ways, "\n"),
    ]
    if witness:
        lines.append(f"It differs {witness.trigger}")
    if report.witness and not evidence.recording:
        shapes = report.witness.input_shapes.items()
        if sizes := [f"{name}={','.join(map(str, shape))}" for name, shape in shapes if shape]:
            lines.append(f"The smallest input found to show it is {listed(sizes, ' ')}")
        lines.append("--save-data FILE.npz records that input, and --data replays it")
    if start := location.divergence:
        lines.append(_first_node(start, location.remark))
    shares = [output.passing_rtol for output in report.outputs if not output.passed]
    if any(difference.part for difference in failed.values()):
        lines.append("A part of an output that is much smaller than the rest has its own tolerance")
    elif all(shares):
        # An error as large as the values is not worth accepting.
        if (share := max(filter(None, shares))) < 1:
            lines.append(f"--rtol {share:g} would pass")
    else:
        lines.append("No tolerance would let that pass")
    lines.append(_advice(trial))
    return faults.MISMATCH.unfixed("\n".join(lines), [start.node] if start else names)


def in_layers(evidence: Evidence, outputs: list[str], location: Location) -> Finding:
    """Return the finding for layers that differ although the `outputs` do not show it."""
    assert location.divergence
    lines = [
        f"the export's layers differ from those of {evidence.source['name']}",
        f"The samples do not show it in {listed(outputs)}, which hardly changed with them",
        _first_node(location.divergence, location.remark),
        "Unless that is meant, do not use the export. Real inputs, with --data, can settle it",
    ]
    return faults.MISMATCH.unfixed("\n".join(lines), [location.divergence.node])


def _advice(trial: Trial) -> str:
    if isinstance(trial.reference, IsCode):
        return "Export it again. Tracing keeps only the branches and sizes that its example met"
    if trial.is_foreign:
        advice = "`modelfix repair` makes one from the source"
        return f"Unless that is meant, do not use the export: {advice}"
    return "Do not use it. Export what comes before with --output, and please report the fault"


def _cause(trial: Trial, error: ChildError) -> str:
    """Return an error's message, with the export's final name in place of its staged path."""
    return str(error).replace(str(trial.path), trial.path.name.removesuffix(".unproved"))


def _first_node(start: Divergence, remark: str) -> str:
    by = "" if start.error is None else f", by {start.error:.2g}"
    return f"The first node that differs is {start.node} ({start.op}){by}{remark}"
