"""Say in words at which sizes an export fails."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby

from modelfix.validation.runner import Sample
from modelfix.validation.samples.sizes import Sizes, free_sizes, groups_of, resized, roles_of
from modelfix.validation.witness.experiments import Experiments

_MOST_COUNTED = 66
_RUNS_SHOWN = 3


class SizeTrigger:
    """Finds which sizes cause a failure, by resizing a sample that is `passing`."""

    def __init__(self, experiments: Experiments, passing: Sample) -> None:
        self._experiments, self._passing = experiments, passing

    def fail(self, choices: list[Sizes]) -> list[bool | None]:
        """Return whether values like the passing sample's fail at each choice of sizes."""
        recipe, evidence = self._passing.recipe, self._experiments.evidence
        inputs = [resized(recipe.inputs, sizes) for sizes in choices]
        samples = [evidence.drawn(replace(recipe, inputs=each)) for each in inputs if each]
        results = iter(self._experiments.fail(samples))
        return [next(results) if each else None for each in inputs]

    def words(self, failing: Sizes) -> str:
        """Return a clause on which of the `failing` sizes matter, such as "when H is odd"."""
        inputs = self._passing.recipe.inputs
        usual, sizes = free_sizes(inputs), dict(failing)
        groups = groups_of(inputs)
        # Each size that can go back to the passing one is not the cause.
        for names in (*groups, *([name] for group in groups if len(group) > 1 for name in group)):
            back = sizes | {name: usual[name] for name in names}
            if back not in (sizes, usual) and self.fail([back])[0]:
                sizes = back
        clauses = []
        for group in groups:
            causes = [name for name in group if sizes[name] != usual[name]]
            is_one = len({sizes[name] for name in causes}) == 1
            for names in [causes] if is_one else ([name] for name in causes):
                clauses.append(self._clause(names, sizes, usual[names[0]]))
        return f"when {' and '.join(clauses)}"

    def _clause(self, names: list[str], sizes: Sizes, passing: int) -> str:
        def fail(values: list[int]) -> dict[int, bool]:
            results = self.fail([{**sizes, **dict.fromkeys(names, value)} for value in values])
            return {v: fails for v, fails in zip(values, results, strict=True) if fails is not None}

        own, stride = sizes[names[0]], self._experiments.evidence.reading.stride
        roles = roles_of(self._passing.recipe.inputs)
        others = {
            n: size for n, size in sizes.items() if n not in names and roles[n] == roles[names[0]]
        }
        counted = range(1, min(max(4 * stride, 8) + 2, _MOST_COUNTED))
        near = {own - 1, own + 1, passing - 1, passing + 1, *others.values()} - {-1, 0}
        known = fail(sorted({*near, *counted} - {own, passing})) | {own: True, passing: False}
        good, bad = ([v for v in sorted(known) if known[v] == side] for side in (False, True))
        # A threshold may lie between two sizes that were tried.
        while good[-1] < bad[0] - 1 and (more := fail([(good[-1] + bad[0]) // 2])):
            known |= more
            good, bad = ([v for v in sorted(known) if known[v] == side] for side in (False, True))
        return f"{names[0]} {next(_patterns(good, bad, others))}"


def _patterns(good: list[int], bad: list[int], others: Mapping[str, int]) -> Iterator[str]:
    """Yield the phrases that fit the sizes which passed and those which failed, the best first."""
    if good[-1] < bad[0]:
        yield f"is above {good[-1]}" if good[-1] + 1 == bad[0] else f"is {bad[0]} or more"
    if len(bad) == 1:
        yield f"is {bad[0]}"
    if bad[-1] < good[0]:
        yield f"is {bad[-1]} or less"
    # A size of 1 often passes or fails for a reason of its own.
    good, bad = ([size for size in side if size > 1] or side for side in (good, bad))
    if len(good) == 1:
        yield from (f"differs from {name}" for name, size in others.items() if size == good[0])
        yield f"is not {good[0]}"
    for word, remainder in (("odd", 1), ("even", 0)):
        if all(size % 2 == remainder for size in bad) and all(
            size % 2 != remainder for size in good
        ):
            yield f"is {word}"
    for step in range(3, good[-1] + 1):
        if all(size % step for size in bad) and not any(size % step for size in good):
            yield f"is no multiple of {step}"
    stretches = groupby(enumerate(bad), key=lambda pair: pair[1] - pair[0])
    runs = [[size for _, size in stretch] for _, stretch in stretches]
    texts = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    yield f"is {', '.join(texts[:_RUNS_SHOWN])}{', ...' if len(texts) > _RUNS_SHOWN else ''}"
