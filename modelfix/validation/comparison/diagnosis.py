"""After a mismatch, work out whether rounding alone explains it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.core.interface import Probe
from modelfix.validation.child import Arrays
from modelfix.validation.comparison.compare import (
    DEFAULT_RTOL,
    Difference,
    Tolerance,
    layout_difference,
)
from modelfix.validation.comparison.parts import compare_parts
from modelfix.validation.comparison.rounding import Noise
from modelfix.validation.references import HasOtherKernels
from modelfix.validation.trial import Result, Trial

# An export may be this many times as far off as the reference is from itself.
NOISE_FACTOR = 4
# Two outputs that are both noise differ by at least this share of their size.
_NEAR_ZERO_ERROR = 1e-3


def in_stages(
    trial: Trial, samples: Sequence[Arrays], tolerance: Tolerance
) -> tuple[Result, Result] | None:
    """Compare stage by stage. Return both sides' outputs, or None if a stage differs.

    Sorting, suppression and rounding turn a last-bit difference into a large one. So the reference
    computes each tensor that goes into such a decision, and then goes on from the export's value of
    it. Every stage of the graph is still compared. A graph with no such decision gives None too.
    """
    probes = [probe for probe in trial.probes if probe.decisive]
    if not probes:
        return None
    count = len(trial.fetches)
    runtime, got = trial.export(samples, probes)
    extended = [[*sample, *ours[count:]] for sample, ours in zip(samples, got, strict=True)]
    source, want = trial.source(extended, probes, fed=True)
    names = [*(feed.name for feed in trial.feeds), *(probe.onnx_name for probe in probes)]
    for values, ours, theirs in zip(extended, got, want, strict=True):
        known = dict(zip(names, values, strict=True))
        for probe, a, b in zip(probes, ours[count:], theirs[count:], strict=True):
            if not tolerance.compare(a, b).passed and not _only_ties_differ(probe, known, a, b):
                return None
        # An output that is fed on must be compared as the reference computed it.
        computed = {
            p.place[:2]: x for p, x in zip(probes, theirs[count:], strict=True) if not p.ranks
        }
        for number, fetch in enumerate(trial.fetches):
            theirs[number] = computed.get(fetch.place[:2], theirs[number])
    return (runtime, [each[:count] for each in got]), (source, [each[:count] for each in want])


def _only_ties_differ(
    probe: Probe, known: dict[str, NDArray[Any]], got: NDArray[Any], want: NDArray[Any]
) -> bool:
    """Return whether two lists of sorted indices point at the same values, each place once."""
    if not probe.ranks or probe.ranks[0] not in known or layout_difference(got, want):
        return False
    name, axis = probe.ranks
    ours, theirs = (np.take_along_axis(known[name], x.astype(np.int64), axis) for x in (got, want))
    return np.array_equal(ours, theirs) and bool(
        np.diff(np.sort(got, axis or 0), axis=axis or 0).all()
    )


def with_noise(
    trial: Trial,
    jittered: Arrays,
    want: Arrays,
    differences: Sequence[Difference],
    tolerance: Tolerance,
) -> list[Difference]:
    """Return the differences, with a new tolerance for each one that failed.

    That tolerance is a multiple of how far the source's own output moves on the `jittered` sample.
    """
    if isinstance(trial.reference, HasOtherKernels):
        trial = replace(trial, reference=trial.reference.with_other_kernels())
    (again,) = trial.source([jittered])[1]
    return [
        difference
        if difference.passed or difference.cause or not difference.tolerance
        else replace(difference, tolerance=NOISE_FACTOR * tolerance.compare(one, other).error)
        for difference, one, other in zip(differences, again, want, strict=True)
    ]


def parts_with_noise(
    got: NDArray[Any], want: NDArray[Any], tolerance: Tolerance, noises: Sequence[Noise]
) -> Difference:
    """Compare an output's parts again, each allowed what rounding does to it in either graph."""
    moved = [each.moved for each in noises if each.moved.shape == want.shape]
    allowed = NOISE_FACTOR * np.max(moved, axis=0) if moved else None
    return compare_parts(got, want, tolerance.compare(got, want), tolerance, allowed)


def may_be_near_zero(difference: Difference) -> bool:
    """Return whether an output fails in a way that it could if it were nothing but noise."""
    is_large = difference.error > _NEAR_ZERO_ERROR * difference.scale or difference.scale == 1
    return difference.is_float and not difference.passed and not difference.cause and is_large


def near_zero(want: NDArray[Any], difference: Difference, noise: Noise) -> Difference:
    """Return the difference with the noise as its tolerance, if the output is all noise."""
    if want.dtype == "float64":
        return difference  # The noise is float32's, which would excuse a float64 source's loss.
    allowed = NOISE_FACTOR * float(noise.smooth.max(initial=0))
    if difference.error <= allowed and np.abs(want[np.isfinite(want)]).max(initial=0) <= allowed:
        return replace(difference, tolerance=allowed, scale=allowed / DEFAULT_RTOL)
    return difference


def is_explained(
    got: NDArray[Any], want: NDArray[Any], difference: Difference, noise: Noise, by_value: bool
) -> bool:
    """Return whether rounding moves an output about as far as the export is off.

    With `by_value`, a tie that flips excuses only the values that it moves.
    """
    if got.shape != want.shape:
        return 0 < abs(got.size - want.size) <= NOISE_FACTOR * noise.count_change
    if difference.cause or noise.moved.shape != want.shape:
        return False
    if not by_value:
        return bool(difference.error <= NOISE_FACTOR * noise.moved.max(initial=0))
    allowed = NOISE_FACTOR * np.maximum(noise.moved, noise.smooth.max(initial=0))
    with np.errstate(invalid="ignore"):
        errors = np.abs(got.astype("float64") - want)
    return not (errors > np.maximum(allowed, difference.tolerance)).any()
