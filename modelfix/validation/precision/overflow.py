"""Find a float16 node that overflows, and changes the outputs by that."""

import numpy as np

from modelfix.core import faults
from modelfix.core.findings import Finding, listed
from modelfix.validation.child import Arrays, ChildError
from modelfix.validation.evidence import Evidence
from modelfix.validation.graphs.halves import OVERFLOW, may_overflow
from modelfix.validation.runner import Sample
from modelfix.validation.runtime import run_variant

# An overflow that leaves the outputs this close, in dB, does no harm.
_HARMLESS_SNR = 40
# Masks are the lowest number of float16, or far larger ones. They are meant to overflow.
_HALF_MASK, _FLOAT_MASK = 65400, 1e8


def overflow_in(evidence: Evidence) -> Finding | None:
    """Return a finding for the first node that overflows on a sample, if that does harm."""
    trial, count = evidence.trial, len(evidence.trial.fetches)
    nodes = may_overflow(evidence.reading.graphs[-1].outline)
    for sample in evidence.samples if nodes else ():
        try:
            (results,) = run_variant(trial.path, "overflow", [trial.open_inputs(sample.values)])[1]
        except ChildError:
            continue
        made, read = np.array(results[count:], "float64").reshape(-1, 2).T
        is_masked = (read >= _FLOAT_MASK) | ((read >= _HALF_MASK) & (read < OVERFLOW))
        origins = np.flatnonzero((made >= OVERFLOW) & ~is_masked)
        if origins.size and (harmed := _harmed(evidence, sample, results[:count])):
            node, size = nodes[origins[0]], made[origins[0]]
            name = node.name or node.output[0]
            reaches = f"reaches {size:.3g}" if np.isfinite(size) else "becomes infinite"
            message = (
                f"{name} ({node.op_type}) overflows: it {reaches}, and float16 ends at 65,504\n"
                f"That changes {listed(harmed)} wherever the node is computed in float16\n"
                "Keep it in float32, with the nodes that read its large values"
            )
            return faults.FLOAT16_OVERFLOW.unfixed(message, [name])
    return None


def _harmed(evidence: Evidence, sample: Sample, results: Arrays) -> list[str]:
    """Return the outputs that are off when the nodes overflow."""
    harmed = []
    for place, (fetch, got) in enumerate(zip(evidence.trial.fetches, results, strict=True)):
        want = sample.want[place] if sample.want else sample.recorded.get(fetch.name)
        if want is None or fetch.is_random:
            continue
        if want.dtype.kind == "f" and got.shape == want.shape:
            is_harmed = evidence.reduction.closeness(place, got, want).snr < _HARMLESS_SNR
        else:
            is_harmed = not np.array_equal(got, sample.got[place])
        if is_harmed:
            harmed.append(fetch.name)
    return harmed
