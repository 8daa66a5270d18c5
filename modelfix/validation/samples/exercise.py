"""Find the outputs that the samples did not exercise, so that their agreement proves little."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.validation.child import ChildError
from modelfix.validation.comparison.compare import DEFAULT_RTOL, Tolerance
from modelfix.validation.comparison.parts import PART_FACTOR, compare_parts
from modelfix.validation.evidence import Evidence
from modelfix.validation.runner import Sample
from modelfix.validation.samples.kinds import Kind

# An output that moves by less than this many tolerances proves little.
SENSITIVITY = 10
_MOST_NUDGES = 12


def empty_outputs(evidence: Evidence) -> list[int]:
    """Return the indices of the outputs that were empty on every sample."""
    places = range(len(evidence.trial.fetches))
    return [n for n in places if not any(sample.got[n].size for sample in evidence.samples)]


def still_outputs(evidence: Evidence, tolerances: float = 1) -> list[int]:
    """Return the indices of outputs that depend on the inputs' values, yet hardly moved.

    Hardly means by at most `tolerances` times the default tolerance, between samples.
    """
    if evidence.recording or not evidence.samples:
        return []  # One real input is enough, and cannot show a change.
    # A tolerance that the user widened must not make a moving output count as still.
    tolerance = Tolerance(DEFAULT_RTOL * tolerances)
    return [
        place
        for place in _followers(evidence)
        if not any(_differ(*pair, tolerance) for pair in _pairs(evidence.samples, place))
    ]


def constant_outputs(evidence: Evidence) -> list[int]:
    """Return the `still_outputs`, except those whose tiniest values move alike on both sides.

    A softmax that is always certain still shows its logits, in probabilities such as 1e-17.
    """
    still = still_outputs(evidence)
    return [place for place in still if not _small_values_move(evidence.samples, place)]


def saturated_outputs(evidence: Evidence) -> list[int]:
    """Return the float outputs in which a change of 1% in the inputs never showed.

    Such an output may jump from one sample to the next, and yet hide an error of 1% on each.
    """
    roles, samples = evidence.sampler.roles, evidence.samples
    if (
        evidence.recording
        or not samples
        or "float" not in roles
        or {*roles} - {"float", "constant"}
    ):
        return []
    left = [place for place in _followers(evidence) if samples[0].got[place].dtype.kind == "f"]
    by_kind: dict[Kind, Sample] = {}
    for sample in samples:
        by_kind.setdefault(sample.recipe.spread, sample)
    for sample in [*by_kind.values()][:_MOST_NUDGES]:
        if not left:
            break
        try:
            (nearby,) = evidence.trial.export([evidence.sampler.nudged(sample.values)])[1]
        except ChildError:
            continue
        left = [n for n in left if Tolerance().compare(nearby[n], sample.got[n]).passed]
    return left


def _followers(evidence: Evidence) -> list[int]:
    """Return the outputs that should follow the inputs' values."""
    places = range(len(evidence.trial.fetches))
    return [
        n for n in places if evidence.reading.depends_on_values(n) and n not in evidence.near_zero
    ]


def _small_values_move(samples: list[Sample], place: int) -> bool:
    first = samples[0].got[place]
    alike = [each for each in samples if each.want and each.got[place].shape == first.shape]
    if first.dtype.kind != "f" or len(alike) < 2:
        return False
    ours, theirs = (
        np.array([side[place] for side in sides])
        for sides in ([s.got for s in alike], [s.want for s in alike])
    )
    agrees = np.isclose(ours, theirs, rtol=PART_FACTOR * DEFAULT_RTOL, atol=0).all(axis=0)
    return bool((agrees & ~np.isclose(ours, ours[0], rtol=0.1, atol=0).all(axis=0)).any())


def _pairs(samples: Iterable[Sample], place: int) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Yield pairs of an output's values on inputs of one size. Without any, pair its extremes."""
    firsts: dict[str, NDArray[Any]] = {}
    is_paired = False
    for sample in samples:
        key, result = str(sample.recipe.shapes), sample.got[place]
        if key in firsts:
            is_paired = True
            yield result, firsts[key]
        firsts.setdefault(key, result)
    if not is_paired:
        ends = [np.unique(x)[[0, -1]] for x in firsts.values() if x.size]
        yield from ((each, ends[0]) for each in ends[1:])


def _differ(one: NDArray[Any], other: NDArray[Any], tolerance: Tolerance) -> bool:
    if other.dtype.kind == "f" and not other.any():
        one, other = other, one  # Zeros have no scale.
    return not compare_parts(one, other, tolerance.compare(one, other), tolerance).passed
