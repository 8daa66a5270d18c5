"""Try changed copies of a sample that fails, within a budget, and make it as small as it can be."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from modelfix.validation.child import Arrays
from modelfix.validation.evidence import Evidence
from modelfix.validation.runner import Sample
from modelfix.validation.samples.plans import Budget
from modelfix.validation.samples.sizes import free_sizes, groups_of, resized

# Each size up to this is tried in turn. A larger one is halved.
_COUNTED_SIZES = 40
_AT_ONCE = 8


class Experiments:
    """Runs changed samples, to see whether they fail in the same outputs as the `original`."""

    def __init__(self, evidence: Evidence, original: Sample, budget: Budget) -> None:
        self.evidence, self._original, self._budget = evidence, original, budget
        self.is_spent = False
        self._outputs = [n for n, each in original.differences.items() if not each.passed]

    def fail(self, samples: Sequence[Sample]) -> list[bool | None]:
        """Return whether each sample fails. None is for one that proves nothing, or was not run."""
        paid = [each for each in samples if self._budget.take(each.recipe.inputs)]
        self.is_spent |= len(paid) < len(samples)
        self.evidence.run(paid)
        return [self.outcome(each) for each in samples]

    def fails_with(self, sample: Sample, place: int, values: object) -> bool | None:
        """Return whether the sample still fails with other values for one input."""
        return self.fail([changed(sample, place, values)])[0]

    def outcome(self, sample: Sample) -> bool | None:
        """Return whether a sample fails as the original does, or None if it proves nothing."""
        if not sample.want or sample.dropped or (sample.makes_nan and not self._original.makes_nan):
            return None
        if sample.export_error or self._original.export_error:
            is_alike = bool(sample.export_error) == bool(self._original.export_error)
            if is_alike:
                return True
            return None if sample.export_error else False
        return any(not sample.differences[place].passed for place in self._outputs)

    def smallest(self, sample: Sample) -> Sample:
        """Return the smallest cut of a sample that was found to fail too."""
        for group in groups_of(sample.recipe.inputs):
            for names in [group, *([name] for name in group if len(group) > 1)]:
                sample = self._shrunk(sample, names)
        return sample

    def _shrunk(self, sample: Sample, names: list[str]) -> Sample:
        def size() -> int:
            return min(free_sizes(sample.recipe.inputs)[name] for name in names)

        while size() > 1:
            half = (size() + 1) // 2
            cuts = [(start, half) for start in (0, size() - half)]
            if not (smaller := self._first_failing(sample, names, cuts)):
                break
            sample = smaller
        counted = [(0, length) for length in range(1, min(size(), _COUNTED_SIZES))]
        for start in range(0, len(counted), _AT_ONCE):
            if smaller := self._first_failing(sample, names, counted[start : start + _AT_ONCE]):
                return smaller
        # What is left may fail from some length on, as beyond a window.
        passing = _COUNTED_SIZES - 1
        while size() - passing > 1:
            middle = (size() + passing) // 2
            smaller = self._first_failing(sample, names, [(0, middle)])
            sample, passing = (smaller, passing) if smaller else (sample, middle)
        return sample

    def _first_failing(
        self, sample: Sample, names: list[str], cuts: list[tuple[int, int]]
    ) -> Sample | None:
        made = [each for cut in cuts for each in self._cut(sample, names, *cut)]
        return next(
            (each for each, fails in zip(made, self.fail(made), strict=True) if fails), None
        )

    def _cut(self, sample: Sample, names: list[str], start: int, length: int) -> Iterator[Sample]:
        """Yield the sample with these sizes cut to a stretch, unless the graph cannot take that."""
        if not (inputs := resized(sample.recipe.inputs, dict.fromkeys(names, length))):
            return
        sampler, recipe = self.evidence.sampler, replace(sample.recipe, inputs=inputs)
        values: Arrays = []
        for place, (each, array) in enumerate(zip(inputs, sample.values, strict=True)):
            kept = (slice(start, start + length) if n in names else slice(None) for n in each.free)
            # A size that is a sum of others, as a mask's beside a cache, keeps its end.
            ends = (..., *(slice(-size, None) if size else slice(0) for size in each.shape))
            part = np.array(array[tuple(kept)])[ends]
            if sampler.roles[place] == "length":
                part = np.asarray(np.minimum(part, sampler.longest(inputs, place)), part.dtype)
            elif sampler.roles[place] == "geometry":
                part = sampler.draw(recipe)[place]
            elif sampler.roles[place] == "mask":
                is_kept = (part != 0) != sampler.domains[place].hides_with_one
                if start and not is_kept.any():
                    return  # A cut of padding alone would be another kind of input.
            values.append(part)
        yield Sample(recipe, values)


def changed(sample: Sample, place: int, values: object) -> Sample:
    """Return a sample that has not been run, with other values for one input."""
    old = sample.values[place]
    new = np.broadcast_to(np.asarray(values), old.shape).astype(old.dtype)
    return Sample(sample.recipe, [new if n == place else x for n, x in enumerate(sample.values)])
