"""`--save-data`: keep a validation's inputs and answers, so that the next needs no framework."""

from collections.abc import Iterator
from pathlib import Path

from modelfix.core.faults import CANNOT_COMPARE, CANNOT_WRITE
from modelfix.core.findings import Refusal
from modelfix.validation.comparison.compare import DEFAULT_RTOL
from modelfix.validation.evidence import Evidence
from modelfix.validation.recording import write_recording
from modelfix.validation.runner import Sample

# Beyond the witness and the basic samples, others are recorded while the arrays stay below this.
RECORDED_BYTES = 2**22


def save_data(path: Path, evidence: Evidence, witness: Sample | None) -> None:
    """Record the samples with the source's answers, and first the `witness` of a mismatch.

    Without a source, the export's own outputs are kept, as a baseline for later ones.
    """
    trial, options = evidence.trial, evidence.options
    if options.data and path.resolve() == options.data.resolve():
        raise Refusal(CANNOT_WRITE.unfixed(f"--save-data {path} is the --data file: name another"))
    if trial.reference and not evidence.source:
        message = (
            f"--save-data has no answers to record: the source did not run\n{evidence.source_error}"
        )
        raise Refusal(CANNOT_COMPARE.unfixed(message))
    inputs = [feed.name for feed in trial.feeds if trial.is_open(feed)]
    samples, widened = [], dict[str, float]()
    for sample in _chosen(evidence, witness):
        arrays = dict(zip(inputs, trial.open_inputs(sample.values), strict=True))
        for place, fetch in enumerate(trial.fetches):
            answer = (sample.want or sample.got)[place]
            # The reference ran a float16 model in float32.
            if evidence.source.get("float16") and evidence.samples[0].got[place].dtype == "float16":
                answer = answer.astype("float16") if answer.dtype.kind == "f" else answer
            if not fetch.is_random:
                arrays[fetch.name] = answer
            if sample.differences and options.rtol is None:
                difference = sample.differences[place]
                share = (difference.tolerance - options.atol) / difference.scale
                if share > max(1.001 * DEFAULT_RTOL, widened.get(fetch.name, 0)):
                    widened[fetch.name] = share
        samples.append(arrays)
    reference = evidence.source.get("name", "an earlier run of the export itself")
    # An export's own outputs say nothing of its source, unless the export rests on an assumption.
    assumptions = trial.assumptions if evidence.source or trial.assumptions else None
    outputs = [fetch.name for fetch in trial.fetches]
    write_recording(path, reference, samples, outputs, widened, assumptions)


def _chosen(evidence: Evidence, witness: Sample | None) -> Iterator[Sample]:
    """Yield the samples to record: the witness, the basic ones, and others that fit."""
    room = RECORDED_BYTES
    for sample in dict.fromkeys([*filter(None, [witness]), *evidence.samples]):
        if evidence.source and not sample.want:
            continue
        size = sum(array.nbytes for array in (*sample.values, *sample.want))
        if sample is witness or sample.is_basic:
            yield sample
        # One that needed an allowance, or has NaN, may not pass on another runtime.
        elif sample.passed and not sample.notes and not sample.makes_nan and size <= room:
            room -= size
            yield sample
