"""`--save-data`: keep a validation's inputs and answers, so that the next needs no framework."""

from pathlib import Path

from modelfix.faults import CANNOT_COMPARE, CANNOT_WRITE
from modelfix.findings import Refusal
from modelfix.options import Options
from modelfix.validation.compare import DEFAULT_RTOL
from modelfix.validation.evidence import Evidence
from modelfix.validation.recording import write_recording
from modelfix.validation.trial import Trial


def save_data(path: Path, trial: Trial, evidence: Evidence, options: Options) -> None:
    """Without a source, the export's own outputs are kept, as a baseline for later ones."""
    if options.data and path.resolve() == options.data.resolve():
        raise Refusal(CANNOT_WRITE.unfixed(f"--save-data {path} is the --data file: name another"))
    if trial.reference and not evidence.source:
        message = (
            f"--save-data has no answers to record: the source did not run\n{evidence.source_error}"
        )
        raise Refusal(CANNOT_COMPARE.unfixed(message))
    inputs = [feed.name for feed in trial.feeds if trial.is_open(feed)]
    samples, widened = [], dict[str, float]()
    for sample in evidence.samples:
        if evidence.source and not sample.differences:
            continue
        arrays = dict(zip(inputs, trial.open_inputs(sample.values), strict=True))
        for place, fetch in enumerate(trial.fetches):
            answer = (sample.want or sample.got)[place]
            # The reference ran a float16 model in float32.
            if evidence.source.get("float16") and sample.got[place].dtype == "float16":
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
