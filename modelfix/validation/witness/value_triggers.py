"""Say in words on which values of an input an export fails."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.core.findings import listed
from modelfix.validation.runner import Sample
from modelfix.validation.witness.experiments import Experiments, changed

_MOST_IDS = 16
_HALVINGS = 12


class ValueTrigger:
    """Describes the values that one input has in a sample that fails."""

    def __init__(self, experiments: Experiments, sample: Sample, place: int) -> None:
        self._experiments, self._sample, self._place = experiments, sample, place
        self._sampler = experiments.evidence.sampler
        self._values, self._name = sample.values[place], sample.recipe.inputs[place].feed.name

    def words(self) -> str:
        """Return a phrase for the values that fail, such as "when mask is padded on the left"."""
        values, name, role = self._values, self._name, self._sampler.roles[self._place]
        if role == "switch":
            return f"when {name} is {str(values.tolist()).lower()}"
        if role == "mask":
            return f"when {name} {self._mask()}"
        if role in ("text", "geometry", "container") or not values.size:
            return f"for some values of {name}"
        if not np.isfinite(values).all():
            return f"when {name} holds {'NaN' if np.isnan(values).any() else 'infinity'}"
        if role in ("float", "cache") or (values % 1).any():
            return f"{self._floats()} in {name}"
        noun = {"index": "ids", "length": "lengths"}.get(role, "values")
        return f"for {noun} {self._whole_numbers(role)} in {name}"

    def _fails(self, values: Any) -> bool | None:
        return self._experiments.fails_with(self._sample, self._place, values)

    def _mask(self) -> str:
        kept = (self._values != 0) != self._sampler.domains[self._place].hides_with_one
        rows = kept[..., 0] if kept.ndim > 2 and kept.shape[-1] == 1 else kept
        if rows.all():
            return "hides nothing"
        if not rows.any(axis=-1).all():
            return "hides a whole row"
        if not rows[..., 0].all():
            return "is padded on the left"
        is_sorted = (np.diff(rows.astype(int)) <= 0).all()
        return "is padded on the right" if is_sorted else "has gaps"

    def _whole_numbers(self, role: str) -> str:
        numbers = np.unique(self._values).astype(int)[:_MOST_IDS].tolist()
        results = self._experiments.fail([changed(self._sample, self._place, n) for n in numbers])
        bad = [number for number, fails in zip(numbers, results, strict=True) if fails]
        if not bad:
            return f"such as {listed([*map(str, numbers)])}"
        inputs = self._sample.recipe.inputs
        if role == "index":
            low, high = (
                int(x[np.isfinite(x)].max()) for x in self._sampler.bounds(inputs, self._place)
            )
        elif role == "length":
            low, high = 1, self._sampler.longest(inputs, self._place)
        else:
            low, high = min(0, bad[0]), max(0, bad[-1])
        if bad[-1] < 0:
            return "below 0" if self._fails(-1) else f"such as {bad[-1]}"
        if not low <= bad[0] <= high:
            return f"such as {bad[0]}"
        first, last = (self._last_failing(bad[0], end) for end in (low, high))
        held = (each.values[self._place] for each in self._experiments.evidence.failed)
        is_all = all(((first <= values) & (values <= last)).any() for values in held)
        if role == "length" and is_all and first == low and last == high - 1:
            return "below the longest"
        if (first, last) == (low, high) or not is_all:
            return f"such as {bad[0]}"
        if first == last:
            return f"equal to {first}"
        return f"from {first}" if last == high else f"from {first} to {last}"

    def _last_failing(self, start: int, end: int) -> int:
        """Return the furthest number towards `end` of a stretch that fails, from `start` on."""
        way, step, beyond = int(np.sign(end - start)), 1, None
        while start != end and beyond is None:
            further = start + way * min(step, abs(end - start))
            start, beyond = (further, None) if self._fails(further) else (start, further)
            step *= 4
        while beyond is not None and abs(beyond - start) > 1:
            middle = (start + beyond) // 2
            start, beyond = (middle, beyond) if self._fails(middle) else (start, middle)
        return start

    def _floats(self) -> str:
        values = self._values.astype("float64")
        low, high = float(values.min()), float(values.max())
        if not values.any():
            return "for zeros"
        if self._fails(self._sampler.nudged(self._sample.values)[self._place]) is False:
            if (values % 1 == 0.5).all():
                return "for halves"
            constants = sorted(self._sampler.domains[self._place].thresholds)
            if met := [x for x in constants if (self._values == self._values.dtype.type(x)).any()]:
                return f"for exactly {' or '.join(f'{x:g}' for x in met)}"
            if (values % 1 == 0).all():
                return "for whole numbers"
        if max(-low, high) < 0.1:
            return f"for small values, up to {max(-low, high):.1g},"
        if high > 1 and self._fails(np.minimum(values, 1)) is False:
            return f"only above {self._edge(1, high, lambda x: np.minimum(values, x))}"
        if low < 0 and self._fails(np.maximum(values, 0)) is False:
            return f"only below {self._edge(0, low, lambda x: np.maximum(values, x))}"
        return f"for values from {low:.3g} to {high:.3g}"

    def _edge(
        self, passing: float, failing: float, clipped: Callable[[float], NDArray[Any]]
    ) -> str:
        """Return the bound up to which the values, clipped there, still pass."""
        start = passing
        for _ in range(_HALVINGS):
            middle = (passing + failing) / 2
            passing, failing = (
                (passing, middle) if self._fails(clipped(middle)) else (middle, failing)
            )
        slack = abs(failing - passing) + 0.01 * abs(failing)
        constants = (*self._sampler.domains[self._place].thresholds, start)
        near = [x for x in constants if abs(x - passing) <= slack]
        return f"{near[0]:g}" if near else f"{float(f'{passing:.2g}'):g}"
