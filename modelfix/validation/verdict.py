"""Validate an export, and give a verdict that claims no more than the evidence shows."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from modelfix.core import faults
from modelfix.core.findings import Finding, Refusal, counted, listed
from modelfix.core.interface import SampleInput
from modelfix.core.options import Options
from modelfix.core.results import (
    Coverage,
    LayerError,
    OutputComparison,
    Trigger,
    Unreached,
    Validation,
    Verdict,
)
from modelfix.validation import mismatches
from modelfix.validation.child import ChildError, within_budget
from modelfix.validation.comparison.compare import FLOAT16_RTOL, Difference, finite
from modelfix.validation.comparison.divergence import Location, divergence_at, locate
from modelfix.validation.comparison.hidden import hidden_location
from modelfix.validation.evidence import Evidence
from modelfix.validation.precision.assessment import Assessment
from modelfix.validation.precision.proof import with_precision
from modelfix.validation.recording import Recording
from modelfix.validation.references import NO_SOURCE, NOT_INSTALLED, IsCode
from modelfix.validation.repaired import repair_faults
from modelfix.validation.runner import Sample
from modelfix.validation.runtime import NO_DEVICE, check_export
from modelfix.validation.samples.exercise import (
    SENSITIVITY,
    constant_outputs,
    empty_outputs,
    saturated_outputs,
    still_outputs,
)
from modelfix.validation.samples.exploration import Exploration
from modelfix.validation.samples.free_sizes import refused_by_source, settle_sizes
from modelfix.validation.samples.reading import Reading
from modelfix.validation.samples.sampler import Sampler
from modelfix.validation.samples.sizes import with_names
from modelfix.validation.saving import save_data
from modelfix.validation.trial import Trial
from modelfix.validation.witness.smallest import Witness, find_witness

Sizes = Sequence[Sequence[SampleInput]]


@dataclass(frozen=True)
class Proof:
    """A validation's result. A finding that withholds proof still lowers `verified` to `ran`."""

    verdict: Verdict
    validation: Validation
    findings: list[Finding]
    layers: tuple[LayerError, ...] = ()
    files: list[str] = field(default_factory=list)


def validate(trial: Trial, sizes: Sizes, options: Options, recording: Recording | None) -> Proof:
    """Return the proof of an export, or raise `Refusal` if it does not run.

    `sizes` has the inputs once for each set of shapes that is to be tried.
    """
    with within_budget(options) as internal_errors:
        reading = _read(trial)
        sizes = [_with_containers(each, reading) for each in sizes]
        sampler = Sampler(sizes[0], reading.domains, options.seed)
        sizes, findings = (sizes, []) if recording else settle_sizes(trial, sampler, sizes)
        evidence = Evidence(trial, reading, sampler, options, recording)
        exploration = Exploration(evidence, [*map(with_names, sizes)])
        try:
            exploration.run()
            witness = find_witness(evidence, exploration.cost) if _has_trigger(evidence) else None
        except ChildError as error:
            if error.kind == NO_DEVICE:
                finding = faults.WRONG_OPTION.unfixed(f"--device cuda: {error}")
            else:
                finding = mismatches.does_not_run(trial, error, bool(recording))
            raise Refusal(finding, *_unreported(internal_errors, [finding], options)) from None
        proof = _judge(evidence, witness, exploration.unreached())
        proof.findings.extend(repair_faults(evidence))
    proof.findings.extend([*findings, *_size_warnings(evidence)])
    # The source's answers are right even where the export is not.
    if options.save_data and (evidence.source or not any(f.blocks for f in proof.findings)):
        try:
            save_data(options.save_data, evidence, witness.sample if witness else None)
            proof.files.append(str(options.save_data))
        except Refusal as refusal:
            proof.findings.extend(refusal.findings)
    proof.findings.extend(_unreported(internal_errors, proof.findings, options))
    return proof


def _has_trigger(evidence: Evidence) -> bool:
    """Return whether some samples fail in a way that a smaller input could explain.

    If ordinary samples miss a limit for reduced precision, no single input is the cause.
    """
    failed = evidence.failed
    if not failed or not evidence.is_judged_by_limits:
        return bool(failed)
    is_broken = failed[0].export_error or any(d.cause for d in failed[0].differences.values())
    return bool(is_broken) or not failed[0].is_basic


def _unreported(errors: list[str], findings: list[Finding], options: Options) -> list[Finding]:
    """Return, under `--debug`, a note for each internal error of a child that no finding shows.

    Many runs are optional, such as the search for the first divergence, and may fail unnoticed.
    """
    if not options.debug:
        return []
    shown = "\n".join(finding.message for finding in findings)
    return [
        faults.INTERNAL_ERROR.unfixed(f"a run in a child process failed: {error}", severity="note")
        for error in dict.fromkeys(errors)
        if error not in shown
    ]


def _read(trial: Trial) -> Reading:
    try:
        return Reading(trial)
    except (LookupError, ValueError, TypeError):
        # A node that lacks an input or an attribute is explained better by the checker.
        try:
            check_export(trial.path)
        except ChildError as error:
            raise Refusal(mismatches.does_not_run(trial, error, has_data=True)) from None
        raise


def _with_containers(inputs: Sequence[SampleInput], reading: Reading) -> list[SampleInput]:
    """Return the inputs with the type of text for each sequence and map, which travel as JSON."""
    pairs = zip(inputs, reading.domains, strict=True)
    return [replace(each, dtype="str") if domain.container else each for each, domain in pairs]


def _size_warnings(evidence: Evidence) -> Iterator[Finding]:
    """Yield a warning for each other input size that the source refused."""
    first, *others = (sample for sample in evidence.tried if sample.is_basic)
    if not first.want or evidence.recording:
        return
    for sample in others:
        if sample.source_error and sample.recipe.shapes != first.recipe.shapes:
            yield refused_by_source(first.recipe.inputs, sample.recipe.inputs)


def _judge(evidence: Evidence, witness: Witness | None, unreached: list[Unreached]) -> Proof:
    """Return the verdict on the evidence, with its report and findings."""
    trial, options = evidence.trial, evidence.options
    assessment = Assessment(evidence) if evidence.reduction.reason(evidence.source) else None
    worst = assessment.worst if assessment else evidence.worst_differences()
    empty, still = empty_outputs(evidence), constant_outputs(evidence)
    idle = [place for place in worst if place in empty or place in still]
    failed = {place: difference for place, difference in worst.items() if not difference.passed}
    if not witness and not failed:
        for place in idle:
            how = "was empty" if place in empty else "was the same"
            name = trial.fetches[place].name
            unreached = [
                Unreached("output", "export", name, f"{name} {how} on every sample"),
                *unreached,
            ]
    report = _report(evidence, worst, unreached)
    if witness:
        report = replace(report, witness=Trigger(witness.trigger, _shapes(trial, witness.sample)))
    if witness and witness.sample.export_error:
        return Proof("failed", report, [mismatches.fails_to_run(trial, witness)])
    if assessment:
        report, errors = with_precision(evidence, assessment, report)
        if errors:
            return Proof("failed", report, errors)
        dull = still_outputs(evidence, SENSITIVITY)
        findings = [*_exercise_warnings(evidence, idle, dull), *assessment.warnings()]
        return _passed(evidence, report, findings, ())
    location = _location(evidence, failed) if failed or options.details else Location()
    if failed:
        report = replace(report, first_divergence=location.divergence)
        mismatch = mismatches.in_outputs(evidence, failed, report, location, witness)
        return Proof("failed", report, [mismatch], location.layers)
    dull = still_outputs(evidence, SENSITIVITY)
    if trial.is_foreign and evidence.source:
        dull = sorted({*dull, *saturated_outputs(evidence)})
    names = [trial.fetches[place].name for place in dull]
    if (hidden := hidden_location(evidence, dull)).divergence:
        report = replace(report, first_divergence=hidden.divergence)
        return Proof(
            "failed", report, [mismatches.in_layers(evidence, names, hidden)], hidden.layers
        )
    return _passed(evidence, report, [*_exercise_warnings(evidence, idle, dull)], location.layers)


def _passed(
    evidence: Evidence, report: Validation, findings: list[Finding], layers: tuple[LayerError, ...]
) -> Proof:
    """Return the proof of an export that differs in no output."""
    trial = evidence.trial
    findings = [*findings, *_warnings(trial, evidence, evidence.options)]
    proved = len(report.outputs) == len(trial.fetches) and not any(each.blocks for each in findings)
    return Proof("verified" if proved else "ran", report, findings, layers)


def _report(
    evidence: Evidence, worst: dict[int, Difference], unreached: list[Unreached]
) -> Validation:
    trial, options = evidence.trial, evidence.options
    shapes = (
        _shapes(trial, sample) for sample in evidence.samples if sample.want or not evidence.source
    )
    dropped = sum(evidence.dropped.values())
    count = sum(
        bool(each.want or not evidence.source) for each in evidence.tried if not each.dropped
    )
    return Validation(
        evidence.runtime["provider"],
        reference=evidence.references() or None,
        reference_edits=tuple(evidence.source.get("edits", ())),
        input_shapes=tuple({str(each): each for each in shapes}.values()),
        outputs=tuple(
            OutputComparison(
                trial.fetches[place].name,
                finite(d.error),
                d.tolerance,
                d.passed,
                _passing(d, options),
            )
            for place, d in worst.items()
            if not (trial.fetches[place].is_random and d.passed)
        ),
        notes=tuple(dict.fromkeys(_notes(trial, evidence, options))),
        cpu_nodes=tuple(evidence.runtime["cpu_nodes"]),
        coverage=Coverage(count, dropped, tuple(unreached)),
    )


def _shapes(trial: Trial, sample: Sample) -> dict[str, tuple[int, ...]]:
    return {feed.name: x.shape for feed, x in zip(trial.feeds, sample.values, strict=True)}


def _location(evidence: Evidence, failed: dict[int, Difference]) -> Location:
    """Return the first node that differs or, if none is found, the first output that does."""
    trial, differing = evidence.trial, [sample for sample in evidence.samples if not sample.passed]
    location = Location()
    if evidence.source and evidence.samples and (differing or not failed):
        with suppress(ChildError):
            location = locate(trial, (differing or evidence.samples)[0].values, evidence.tolerance)
    if location.divergence or not differing or not failed:
        return location
    place, difference = next(iter(failed.items()))
    output = divergence_at(trial.fetches[place].value.node, finite(difference.error))
    return replace(location, divergence=output)


def _exercise_warnings(evidence: Evidence, idle: list[int], dull: list[int]) -> Iterator[Finding]:
    """Yield warnings for outputs that never changed (`idle`) or hardly did (`dull`)."""
    trial = evidence.trial
    if names := [trial.fetches[place].name for place in idle]:
        message = (
            f"{counted(len(names), 'output')} stayed empty or constant on every sample: "
            f"{listed(names)}\nAgreement on that proves nothing. "
            "--data with one real input, which gives a result there, would settle it"
        )
        yield faults.UNEXERCISED_OUTPUT.unfixed(message, names)
    if names := [trial.fetches[place].name for place in dull if place not in idle]:
        advice = "" if trial.is_foreign else ", or add an earlier --output"
        message = (
            f"{counted(len(names), 'output')} hardly changed with the inputs: {listed(names)}\n"
            f"That proves little about the layers before. Pass real inputs with --data{advice}"
        )
        yield faults.INSENSITIVE_OUTPUT.unfixed(message, names)


def _passing(difference: Difference, options: Options) -> float | None:
    """Return the least `--rtol`, to two digits, with which an output that failed would pass."""
    if difference.passed or difference.cause or difference.part or not difference.is_float:
        return None
    if difference.is_within_limits is not None:
        return None
    share = (difference.error - options.atol) / difference.scale
    step = 10.0 ** (math.floor(math.log10(share)) - 1)
    return float(f"{(math.floor(share / step) + 1) * step:.2g}")


def _notes(trial: Trial, evidence: Evidence, options: Options) -> Iterator[str]:
    runtime, recording, error = evidence.runtime, evidence.recording, evidence.source_error
    if len(packages := runtime["packages"]) > 1:
        yield f"{' and '.join(packages)} overwrite each other: keep only one installed"
    if runtime["no_cuda"]:
        yield f"There is a GPU, but the export ran on the CPU: {runtime['no_cuda']}"
    if nodes := runtime["cpu_nodes"]:
        yield f"{counted(len(nodes), 'node')} fell back to the CPU: {listed(nodes)}"
    if error and error.kind == NOT_INSTALLED and not options.against:
        yield str(error)
    if error and error.kind == NO_SOURCE:
        compared = evidence.worst_differences()
        if open_names := [f.name for place, f in enumerate(trial.fetches) if place not in compared]:
            yield (
                f"There was nothing to compare {listed(open_names)} with: "
                "pass --against SOURCE, or --data FILE.npz with the expected outputs"
            )
    if evidence.source.get("float16") and options.rtol is None:
        yield f"The tolerance is {FLOAT16_RTOL:g} of the largest value, since the model is float16"
    if evidence.reduction.limits.are_stated and not evidence.is_judged_by_limits:
        yield "The limits for reduced precision were not used: the usual tolerance holds here"
    for place, (low, high) in evidence.calibration.ranges.items() if evidence.calibration else ():
        name = trial.feeds[place].name
        yield f"{name} was kept within its calibrated range, from {low:.3g} to {high:.3g}"
    if recording:
        yield from recording.notes
    yield from (note for sample in evidence.samples for note in sample.notes)
    for reason, count in evidence.dropped.items():
        yield f"Left out {counted(count, 'sample')} {reason}"


def _warnings(trial: Trial, evidence: Evidence, options: Options) -> Iterator[Finding]:
    """Yield a finding for each reason why the outputs were not compared, or prove nothing."""
    if not evidence.samples:
        message = (
            f"none of the {counted(len(evidence.tried), 'sample')} was left to compare\n"
            f"{evidence.tried[0].source_error or 'The source gives no stable result on them'}\n"
            "--data with one real input would settle it"
        )
        yield faults.NOT_COMPARED.unfixed(message)
        return
    if why := evidence.source_error:
        if options.against:
            message = f"{options.against} cannot be run here, so nothing was compared\n{why}"
            yield faults.CANNOT_COMPARE.unfixed(message)
        elif why.kind not in (NOT_INSTALLED, NO_SOURCE) and not evidence.worst_differences():
            message = f"the source framework could not run the original graph\n{why}"
            yield faults.NOT_COMPARED.unfixed(message)
    elif evidence.recording and isinstance(trial.reference, IsCode):
        for sample in [each for each in evidence.tried if each.source_error][:1]:
            number = evidence.tried.index(sample)
            message = (
                f"{options.against} raises on sample {number} of the data\n{sample.source_error}"
            )
            yield faults.CANNOT_COMPARE.unfixed(message)
    names = [fetch.name for fetch in trial.fetches if fetch.is_random]
    if names and isinstance(trial.reference, IsCode):
        message = (
            f"{options.against} is random: it gives two answers to one input, in {listed(names)}\n"
            "Their numbers were not compared. Switch the draw off, or make it an input"
        )
        yield faults.RANDOM_SOURCE.unfixed(message, names)
    compared = evidence.worst_differences()
    if options.data and compared and compared.keys() <= {*empty_outputs(evidence)}:
        message = (
            "the outputs are empty on every sample, so no number was compared\n"
            "Pass inputs that give a result with --data, or other sizes with --input"
        )
        yield faults.CANNOT_COMPARE.unfixed(message)
    for place, fetch in enumerate(trial.fetches):
        results = [sample.got[place] for sample in evidence.samples]
        if results[0].dtype.kind != "f" or not any(each.size for each in results):
            continue
        advice = "The weights may hold NaN, or the model may need other inputs: pass --data"
        if trial.is_foreign and place not in compared and all(np.isnan(x).any() for x in results):
            message = f"{fetch.name} holds NaN on every sample\n{advice}"
            yield faults.NOT_FINITE.unfixed(message, [fetch.name])
        elif not any(np.isfinite(each).any() for each in results):
            rule = faults.NOT_FINITE if trial.is_foreign else faults.NOT_COMPARED
            yield rule.unfixed(
                f"there is only NaN or infinity in {fetch.name}\n{advice}", [fetch.name]
            )
