"""Run the repaired model in today's framework, on the samples that its export was tried on."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from modelfix.core import faults
from modelfix.core.findings import Finding
from modelfix.validation.child import Arrays, ChildError
from modelfix.validation.evidence import Evidence
from modelfix.validation.references import NOT_INSTALLED, Repaired
from modelfix.validation.runner import Sample

MOST_SAMPLES = 12
# If the export used more of the tolerance than this, rounding alone could fail the repaired model.
STEADY = 0.25


def repair_faults(evidence: Evidence) -> Iterator[Finding]:
    """Yield a finding if the repaired model does not load, differs, or cannot be compared."""
    trial = evidence.trial
    if not (repaired := trial.repaired):
        return
    feeds = [feed.place for feed in trial.feeds]
    has_own_inputs = all(place.head is not None or place.port < 0 for place in feeds)
    fetches = {
        number: fetch
        for number, fetch in enumerate(trial.fetches)
        if has_own_inputs and fetch.place.head is not None and not fetch.is_random
    }
    try:
        samples = _from_zero_state(evidence, _steady_samples(evidence)) if fetches else []
        outputs = [fetch.place for fetch in fetches.values()]
        facts, results = repaired.run(feeds, outputs, [sample.values for sample in samples])
    except ChildError as error:
        if error.kind != NOT_INSTALLED:  # The report says that already.
            yield _failure(repaired, f"does not run: {error}")
        return
    if not samples:
        why = "rounding decides every sample" if fetches else "only a part was exported"
        message = f"{repaired.path.name} loads in {facts['name']}, but was not compared: {why}"
        yield faults.REPAIR_NOT_COMPARED.unfixed(message)
    for sample, arrays in zip(samples, results, strict=True):
        for (number, fetch), got in zip(fetches.items(), arrays, strict=True):
            want = (sample.want or sample.got)[number]
            got = got.astype(want.dtype) if got.dtype.kind == want.dtype.kind != "U" else got
            if not (difference := evidence.tolerance.compare(got, want)).passed:
                what = f"differs in {facts['name']}: {fetch.name}{difference.words}"
                yield _failure(repaired, what)
                return


def _failure(repaired: Repaired, what: str) -> Finding:
    what = f"{repaired.path.name} {what}"
    if repaired.needs_code:
        advice = "It is kept, since your code may be the cause. Port that to Keras 3, and run again"
        return faults.REPAIR_NOT_COMPARED.unfixed(f"{what}\n{advice}")
    return faults.WRONG_REPAIR.unfixed(f"{what}\nThe repaired file is left out")


def _steady_samples(evidence: Evidence) -> list[Sample]:
    """Return samples of all kinds, but none on which the export only just agreed."""
    steady = [
        sample
        for sample in evidence.samples
        if sample.got
        and not (sample.passed and sample.noise)
        and all(
            d.error <= STEADY * d.tolerance or not d.passed for d in sample.differences.values()
        )
    ]
    compared = [sample for sample in steady if sample.want] or steady
    return compared[:: max(1, -(-len(compared) // MOST_SAMPLES))]


def _from_zero_state(evidence: Evidence, samples: list[Sample]) -> list[Sample]:
    """A stateful layer that was just loaded starts from zeros. Run the samples again from there."""
    trial = evidence.trial
    is_state = [feed.place.port < 0 for feed in trial.feeds]
    if not any(is_state) or not samples:
        return samples
    values: list[Arrays] = [
        [
            np.zeros_like(x) if zeroed else x
            for x, zeroed in zip(sample.values, is_state, strict=True)
        ]
        for sample in samples
    ]
    _, answers = trial.source(values) if evidence.source else trial.export(values)
    return [replace(s, values=v, want=a) for s, v, a in zip(samples, values, answers, strict=True)]
