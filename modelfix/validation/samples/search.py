"""Search for inputs that reach the side of a decision that no sample has reached.

The search climbs: it changes the sample that came nearest, and goes on from the best change.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.validation.child import Arrays
from modelfix.validation.runner import Sample
from modelfix.validation.samples.coverage import Meter, Reach
from modelfix.validation.samples.kinds import FOUND
from modelfix.validation.samples.plans import Budget
from modelfix.validation.samples.sampler import Sampler

# Beyond this, hardly any model gets its inputs.
LARGEST_VALUE = 1e4
# A run of one graph on onnxruntime costs this share of a comparison.
RUN_SHARE = 0.25
_STEPS_A_GOAL = 24
# A goal is given up after this many steps in a row that came no nearer.
_IDLE_STEPS = 6
# The axes along which each random direction varies: all, all but the batch, the channels, the last.
_VARYING_AXES = (slice(None), slice(1, None), slice(1, 2), slice(-1, None))


class Search:
    """A hill climb on the float inputs, towards the goals that `meter` has not seen met."""

    def __init__(self, meter: Meter, sampler: Sampler, budget: Budget) -> None:
        self._meter, self._sampler, self._budget = meter, sampler, budget
        self._floats = [n for n in sampler.floats if not sampler.domains[n].sets_a_size]
        self._met = meter.met.copy()

    def run(self, measured: list[tuple[Sample, Reach]]) -> list[Sample]:
        """Return new samples that each reach something which none of the `measured` ones does."""
        found: list[Sample] = []
        decisions, outline = self._meter.decisions, self._meter.graph.outline
        goals = [n for n in range(len(self._met)) if decisions[n // 2].tensor in outline.computed]
        # A branch hides the most. An outer decision comes before those that it hides.
        for goal in sorted(goals, key=lambda n: decisions[n // 2].kind != "branch"):
            for start, nearness in self._starts(goal, measured) if self._floats else ():
                if not self._met[goal]:
                    reached = [*self._climb(goal, start, nearness)]
                    found += (sample for sample, _ in reached)
                    measured = [*measured, *reached]
        return found

    def _starts(
        self, goal: int, measured: list[tuple[Sample, Reach]]
    ) -> list[tuple[Sample, float]]:
        """Return the samples to climb from, each with its nearness to the goal.

        They are the nearest sample and the smallest, which has fewer values to get right.
        """
        near = [(each, _nearness(reach, goal)) for each, reach in measured]
        near = sorted((pair for pair in near if np.isfinite(pair[1])), key=lambda pair: -pair[1])
        small = sorted(near, key=lambda pair: sum(x.size for x in pair[0].values))
        return [*dict.fromkeys([*near[:1], *small[:1]])]

    def _climb(self, goal: int, start: Sample, nearness: float) -> Iterator[tuple[Sample, Reach]]:
        best, step, idle = start.values, 1.0, 0
        for _ in range(_STEPS_A_GOAL):
            tries = self._changes(best, step)
            if not self._budget.take(start.recipe.inputs, RUN_SHARE * (len(tries) + 3)):
                return
            reaches = self._meter.measure(tries)
            onward = self._along_slope(best, tries, [_nearness(x, goal) for x in reaches])
            tries, reaches = tries + onward, reaches + self._meter.measure(onward)
            scores = [_nearness(reach, goal) for reach in reaches]
            # The one that gets furthest beyond a threshold shows the most of what lies behind it.
            for number in np.argsort(scores, kind="stable")[::-1]:
                if (reach := reaches[number]) and (reach.met & ~self._met).any():
                    self._met |= reach.met
                    yield Sample(replace(start.recipe, spread=FOUND), tries[number]), reach
            if self._met[goal]:
                return
            if max(scores) > nearness:
                best, nearness, idle = tries[int(np.argmax(scores))], max(scores), 0
                step = min(2 * step, 1)
            elif (idle := idle + 1) == _IDLE_STEPS:
                return
            else:
                step /= 3

    def _changes(self, values: Arrays, step: float) -> list[Arrays]:
        """Return the sample moved both ways: along random directions, along itself, and evenly."""
        random = self._sampler.random
        sizes = {n: float(np.abs(values[n]).mean()) or 1.0 for n in self._floats if values[n].size}
        directions = [
            {n: size * random.standard_normal(_shape(values[n], axes)) for n, size in sizes.items()}
            for axes in _VARYING_AXES
        ]
        directions += [
            {n: 3 * values[n] for n in sizes},
            {n: np.array(x) for n, x in sizes.items()},
        ]
        return [_moved(values, each, way * step) for each in directions for way in (1, -1)]

    def _along_slope(
        self, values: Arrays, tries: list[Arrays], scores: list[float]
    ) -> list[Arrays]:
        """Return the sample moved along the sum of the directions, each weighted by its gain."""
        with np.errstate(invalid="ignore"):
            gains = np.nan_to_num(np.subtract(scores[::2], scores[1::2]), posinf=0, neginf=0)
        if not gains.any():
            return []
        weights = gains / np.abs(gains).sum()
        slope = {
            n: np.tensordot(weights, [each[n] - values[n] for each in tries[::2]], 1)
            for n in self._floats
        }
        return [_moved(values, slope, length) for length in (0.3, 1, 4)]


def _shape(array: NDArray[Any], axes: slice) -> list[int]:
    kept = range(array.ndim)[axes]
    return [size if axis in kept else 1 for axis, size in enumerate(array.shape)]


def _nearness(reach: Reach | None, goal: int) -> float:
    return float(reach.nearness[goal]) if reach else -np.inf


def _moved(values: Arrays, direction: dict[int, NDArray[Any]], length: float) -> Arrays:
    return [
        np.asarray(np.clip(x + length * direction[n], -LARGEST_VALUE, LARGEST_VALUE), x.dtype)
        if n in direction
        else x
        for n, x in enumerate(values)
    ]
