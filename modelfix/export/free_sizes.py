"""The inputs' sizes as an export declares them, their limits, and the sizes to test it at."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from modelfix.core.findings import listed
from modelfix.core.interface import Feed, SampleInput, Uses
from modelfix.export.builder import Builder
from modelfix.export.program import multiplications
from modelfix.export.sizes import Atom, Dim, Evaluation, Numbers, Shape, Size, SizeSpace
from modelfix.export.solver import LARGEST_TRIED, Choice, Solver, Unknown

# Sample sizes come down, where they can, until a run takes about a second.
QUICK_MULTIPLICATIONS = 2 * 10**10
# To describe an axis's limits, every value up to twice its size is tried.
_LARGEST_DESCRIBED = 2**18


@dataclass(frozen=True)
class Sizes:
    """The shapes and types of the inputs, as the export declares them.

    Each entry of `tried` maps the names of the dynamic axes to the values of one sample. `notes`
    tell the user of limits and guesses.
    """

    space: SizeSpace
    inputs: dict[str, tuple[Shape, str]]
    tried: list[dict[str, int]]
    notes: list[str]

    def evaluations(self) -> list[Evaluation]:
        """Return an `Evaluation` for each entry of `tried`."""
        return [*map(self.evaluation, self.tried)]

    def evaluation(self, values: Mapping[str, int]) -> Evaluation:
        """Return an `Evaluation` with the dynamic axes at `values`.

        An axis not named there is 1.
        """
        by_atom = [values.get(atom.label, 1) for atom in self.space.atoms]
        return Evaluation(self.space, by_atom.__getitem__)


def settle_sizes(
    onnx: Builder, solver: Solver, choice: Choice, feeds: Sequence[Feed], shapes: Sequence[Shape]
) -> Sizes:
    """Return the inputs' final shapes, given a trace at `shapes` and a valid choice of sizes.

    Each free atom's label is its name. An axis stays dynamic if the solver finds a second valid
    value for it, and the others are fixed. Axes that must be equal get one name.
    """
    space, work = onnx.space, multiplications(onnx.main)
    choice = solver.within(choice, work, QUICK_MULTIPLICATIONS)
    varied = solver.vary(choice, [*choice])
    asked = {size for feed in feeds for size in feed.sizes or ()}
    labels = {u: [space.atoms[number].label for number in u.atoms] for u in choice}
    names = {
        unknown: min(own, key=lambda label: label not in asked)
        for unknown, own in labels.items()
        if varied[unknown] != choice[unknown]
    }

    def settled(size: Dim) -> Dim:
        if unknown := solver.unknown(size):
            return space.size(Atom("free", names[unknown])) if unknown in names else choice[unknown]
        return size

    inputs = {
        feed.name: (tuple(map(settled, shape)), feed.dtype or "float32")
        for feed, shape in zip(feeds, shapes, strict=True)
    }
    choices = choice, varied
    if solver.evaluation(choice).of(work)[0] > QUICK_MULTIPLICATIONS:
        choices = solver.with_small_batches(choice, varied)
    tried = [{name: each[u] for u, name in names.items()} for each in choices[: 1 + bool(names)]]
    notes = limit_notes(solver, choice, names)
    notes += (
        f"{label} cannot vary: the model needs {choice[unknown]}"
        for unknown, own in labels.items()
        for label in own
        if label in asked and unknown not in names
    )
    return Sizes(space, inputs, tried, notes)


def sample_inputs(
    feeds: Sequence[Feed], sizes: Sizes, onnx: Builder, base: Evaluation
) -> list[SampleInput]:
    """Return a `SampleInput` for each input, with its dynamic axes at the values of `base`."""
    is_measured = sizes.space.is_measured
    conditions = [each for each in onnx.conditions if not is_measured(each.left, each.right)]

    def numbers(shape: Shape, values: Evaluation) -> tuple[int, ...]:
        return tuple(int(values.of(size)[0]) for size in shape)

    def uses(name: str, values: Evaluation) -> Uses:
        own = ((use, at) for fed, use, at in onnx.uses if name in fed)
        return tuple((use, numbers(at, values)) for use, at in own if not is_measured(*at))

    @cache
    def valid(chosen: tuple[tuple[str, int], ...]) -> Evaluation | None:
        """Return an evaluation at these sizes, or None if they break a condition `base` meets."""
        values = sizes.evaluation(dict(chosen))
        broken = (each for each in conditions if not values.holds(each)[0])
        return None if any(base.holds(each)[0] for each in broken) else values

    def uses_at(name: str, chosen: Mapping[str, int]) -> Uses | None:
        values = valid(tuple(chosen.items()))
        return uses(name, values) if values else None

    return [
        SampleInput(
            feed,
            numbers(shape := sizes.inputs[feed.name][0], base),
            sizes.inputs[feed.name][1],
            uses(feed.name, base),
            tuple(dict.fromkeys(onnx.vocabularies.get(feed.name, ()))),
            free=tuple(size.label if isinstance(size, Size) else None for size in shape),
            is_settled=True,
            uses_at=partial(uses_at, feed.name),
        )
        for feed in feeds
    ]


def limit_notes(solver: Solver, choice: Choice, names: Mapping[Unknown, str]) -> list[str]:
    """Return notes on those of the named dynamic axes that cannot take every size."""
    alike = defaultdict(list)
    for unknown, name in names.items():
        size = choice[unknown]
        if (largest := max(LARGEST_TRIED, 2 * size)) <= _LARGEST_DESCRIBED:
            alike[_describe(solver.allowed(choice, unknown, largest), size, largest)].append(name)
    return [f"{listed(limited)} must be {limit}" for limit, limited in alike.items() if limit]


def _describe(values: Numbers, size: int, largest: int) -> str | None:
    """Return the words after "must be" for an axis, or None if it has no limit.

    `values` are those up to `largest` that it may take in place of `size`.
    """
    if len(values) < 2:
        return "changed together with the other sizes"
    if [*values] == [1, size]:  # It broadcasts.
        return "1, or changed together with the other sizes"
    if (np.diff(values) > 1).any():
        more = "..." if len(values) > 4 else ""
        return f"one of {', '.join(map(str, values[:4]))}{more}"
    if values[-1] < largest:
        return f"from {values[0]} to {values[-1]}"
    return f"at least {values[0]}" if values[0] > 1 else None
