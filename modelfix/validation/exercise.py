"""Find the outputs that the samples did not exercise, so that their agreement proves little."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.validation.child import ChildError
from modelfix.validation.compare import Tolerance
from modelfix.validation.evidence import Evidence, Sample
from modelfix.validation.parts import compare_parts

# An output that moves by less than this many tolerances proves little.
SENSITIVITY = 10
_MOST_NUDGES = 12


def empty_outputs(evidence: Evidence) -> list[int]:
    places = range(len(evidence.trial.fetches))
    return [n for n in places if not any(sample.got[n].size for sample in evidence.samples)]


def still_outputs(evidence: Evidence, tolerances: float = 1) -> list[int]:
    """Return the outputs that follow the inputs' values, yet moved so many tolerances at most."""
    if evidence.recording or not evidence.samples:
        return []  # One real input is enough, and cannot show a change.
    # A tolerance that the user widened must not make a moving output count as still.
    tolerance = Tolerance(Tolerance().rtol * tolerances)
    return [
        place
        for place in range(len(evidence.trial.fetches))
        if evidence.reading.depends_on_values(place)
        if not any(_differ(*pair, tolerance) for pair in _pairs(evidence.samples, place))
    ]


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
    kinds = enumerate(x.dtype.kind for x in samples[0].got)
    left = [n for n, kind in kinds if kind == "f" and evidence.reading.depends_on_values(n)]
    for sample in [*{each.recipe.spread: each for each in reversed(samples)}.values()][::-1][
        :_MOST_NUDGES
    ]:
        if not left:
            break
        try:
            (nearby,) = evidence.trial.export([evidence.sampler.nudged(sample.values)])[1]
        except ChildError:
            continue
        left = [n for n in left if Tolerance().compare(nearby[n], sample.got[n]).passed]
    return left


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
