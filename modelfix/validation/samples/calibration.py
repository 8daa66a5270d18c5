"""Keep the samples for a quantized export within the ranges that it was calibrated for.

Outside of them the export clips by design, and its source does not.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.validation.child import Arrays, ChildError
from modelfix.validation.graphs.outline import Outline
from modelfix.validation.graphs.quantizers import input_range, quantizers_of, to_qdq
from modelfix.validation.runtime import run_variant
from modelfix.validation.samples.kinds import PATCHES, PIXELS, UNIT, Kind
from modelfix.validation.samples.sampler import Recipe
from modelfix.validation.trial import Trial

# A tensor leaves its range if its mean square overshoot, in steps, is above this.
_OVERSHOOT = 0.25
# The factors by which a sample shrinks. It goes below a quarter only if several tensors still leave
# their ranges: a single range that is so much narrower than the others is a fault.
_FACTORS = (1, 0.8, 0.64, 0.5, 0.4, 0.32, 0.25)
_SMALL_FACTORS = (0.18, 0.125, 0.09, 0.06)


class Calibration:
    """The stored ranges of an export. `ranges` has those of the `floats`, where it has one."""

    def __init__(self, trial: Trial, floats: Sequence[int]) -> None:
        outline = Outline(trial.path, to_qdq)
        self._trial, self._count = trial, len([*quantizers_of(outline)])
        inputs = zip(trial.onnx_files[-1].inputs, outline.inputs, strict=True)
        found = {place: input_range(outline, name) for place, name in inputs if place in floats}
        self._floats = [*found]
        self.ranges = {place: ends for place, ends in found.items() if ends}

    def fitted(self, recipe: Recipe, values: Arrays) -> tuple[Arrays, int]:
        """Return a sample that is moved into the ranges, and the number that it still leaves.

        Noise that fills an input's range is stronger than real data, and would leave the inner
        ranges. So the sample shrinks until as few as possible are left.
        """
        values = [
            _spread(x, recipe.own.get(n, recipe.spread), *self.ranges[n]) if n in self.ranges else x
            for n, x in enumerate(values)
        ]
        best, least = values, (self._count, np.inf)
        for factor in (*_FACTORS, *_SMALL_FACTORS) if self._floats else (1,):
            if least[0] <= (max(self._count // 4, 1) if factor in _SMALL_FACTORS else 0):
                break
            for shrunk in self._shrunk(values, factor):
                if (excess := self._excess(shrunk)) < least:
                    best, least = shrunk, excess
        return best, least[0]

    def _shrunk(self, values: Arrays, factor: float) -> Iterator[Arrays]:
        """Yield the sample shrunk towards the middle of each range, and towards zero."""
        middles = {place: (low + high) / 2 for place, (low, high) in self.ranges.items()}
        zeros = {place: float(np.clip(0, *ends)) for place, ends in self.ranges.items()}
        is_lopsided = any(abs(middles[n]) > (b - a) / 4 for n, (a, b) in self.ranges.items())
        for centres in (middles, zeros) if is_lopsided and factor < 1 else (middles,):
            yield [
                np.asarray(factor * x + (1 - factor) * centres.get(place, 0), x.dtype)
                if place in self._floats
                else x
                for place, x in enumerate(values)
            ]

    def _excess(self, values: Arrays) -> tuple[int, float]:
        """Return the number of ranges that a sample leaves and, if that is most, by how much."""
        trial = self._trial
        try:
            (overshoots,) = run_variant(trial.path, "ranges", [trial.open_inputs(values)])[1]
        except ChildError:
            return 0, 0  # Nothing is known against the sample, so it counts.
        count = int((np.array(overshoots) > _OVERSHOOT).sum())
        return count, float(np.log1p(overshoots).sum()) if 2 * count > self._count else 0


def _spread(values: NDArray[Any], kind: Kind, low: float, high: float) -> NDArray[Any]:
    """Return values in a range. Kinds that fill a range of their own are stretched over it."""
    if kind in (UNIT, PATCHES, PIXELS):
        spread = low + (high - low) * values / (255 if kind == PIXELS else 1)
    elif kind.name == "normal":
        spread = (low + high) / 2 + (high - low) / 4 * values / max(kind.numbers[0], 1)
    else:
        spread = values
    return np.asarray(np.clip(spread, low, high), values.dtype)
