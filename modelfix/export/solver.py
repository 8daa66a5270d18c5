"""Find input sizes that meet a graph's conditions, and which of them may vary."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, groupby

import numpy as np
from numpy.typing import NDArray

from modelfix.export.sizes import Condition, Dim, Evaluation, Numbers, Size, SizeSpace, atoms_of

# In order of preference: small enough to run quickly, then what networks are usually made for.
USUAL_IMAGE_SIZES = (64, 224, 112, 28, 32, 24, 48, 96, 128, 256, 299, 227, 300, 320, 416, 512, 3)
USUAL_OBLONGS = ((112, 96), (256, 128), (128, 64), (256, 192), (32, 100), (32, 128), (480, 640))
USUAL_LENGTH = 8
USUAL_DEPTH = 16
LARGEST_TRIED = 4096
COMBINATIONS_TRIED = 200_000


@dataclass(eq=False)
class Unknown:
    """One size to choose. Several atoms share it where the graph makes them equal."""

    atoms: list[int]
    input_number: int
    axis: int
    rank: int
    declared: int | None

    @property
    def first_choice(self) -> int:
        if self.declared or self.axis == 0:
            return self.declared or 1
        if self.rank >= 5 and not self.is_side:
            return USUAL_DEPTH
        return USUAL_IMAGE_SIZES[0] if self.rank >= 4 else USUAL_LENGTH

    @property
    def is_side(self) -> bool:
        """Whether this is where an image has its height or its width."""
        return self.rank >= 4 and self.axis >= self.rank - 2


Choice = dict[Unknown, int]
# Candidates for some of the sizes: the first entries of all the arrays are one, and so on.
Move = dict[Unknown, Numbers]


class Solver:
    """`declared` gives sizes to start from, and `seen` the numbers that occur in the graph."""

    def __init__(
        self,
        space: SizeSpace,
        conditions: Sequence[Condition],
        shapes: Sequence[Sequence[Dim]],
        declared: Mapping[Dim, int],
        seen: Sequence[int],
    ) -> None:
        self._space = space
        self._conditions = conditions
        self._seen = seen
        self._unknown_of: dict[int, Unknown] = {}
        for number, shape in enumerate(shapes):
            for axis, size in enumerate(shape):
                if isinstance(size, Size) and size.atom is not None:
                    unknown = Unknown([size.atom], number, axis, len(shape), declared.get(size))
                    self._unknown_of.setdefault(size.atom, unknown)
        for relation, *sides in conditions:
            left, right = map(self.unknown, sides)
            if relation == "equal" and left and right and left is not right:
                left, right = sorted((left, right), key=lambda unknown: unknown.atoms[0])
                left.atoms += right.atoms
                self._unknown_of.update(dict.fromkeys(right.atoms, left))
        self.unknowns = list(dict.fromkeys(self._unknown_of.values()))

    def unknown(self, size: Dim) -> Unknown | None:
        if isinstance(size, Size) and size.atom is not None:
            return self._unknown_of.get(size.atom)
        return None

    def solve(self) -> tuple[Choice, Condition | None]:
        """The choice that gets furthest through the conditions, and the one that stops it."""
        choice = {unknown: unknown.first_choice for unknown in self.unknowns} | self._stated()
        reach = int(self._reach(choice, {}, self._conditions)[0])
        while reach < len(self._conditions):
            best, stop = choice, self._conditions[reach]
            for moves in (self._moves, self._last_resort):
                for move in moves(stop) if best is choice else ():
                    reaches = self._reach(choice, move, self._conditions)
                    if reaches.max() > reach:
                        reach, best = int(reaches.max()), _moved(choice, move, reaches.argmax())
                    if reach == len(self._conditions):
                        break
            if best is choice:
                return choice, stop
            choice = best
        # A size of 1 hides faults, since it broadcasts and commutes with everything.
        batches = [unknown for unknown, size in choice.items() if size == 1 and not unknown.axis]
        choice = self._with(choice, dict.fromkeys(batches, np.array([2])))
        for axis in range(5):
            ones = [
                unknown for unknown, size in choice.items() if size == 1 and unknown.axis == axis
            ]
            for group in (ones, *([unknown] for unknown in ones)):
                if group and choice[group[0]] == 1:
                    choice = self._with(choice, dict.fromkeys(group, np.arange(2, LARGEST_TRIED)))
        return choice, None

    def shrunk(self, choice: Choice, unknowns: Sequence[Unknown]) -> Choice:
        """The choice with each of these sizes at 1, where that is valid."""
        for unknown in unknowns:
            choice = self._with(choice, {unknown: np.array([1])})
        return choice

    def within(self, choice: Choice, work: Dim, budget: int) -> Choice:
        """The choice with the largest smaller image whose work is within the budget.

        If no valid image is, the budget is half as much again as the least that one takes.
        """
        sides = [unknown for unknown in choice if unknown.is_side]
        smallest = min((choice[side] for side in sides), default=0)
        values = np.arange(min(smallest, LARGEST_TRIED), 1, -1)
        present = self.evaluation(choice).of(work)[0]
        if not len(values) or present <= budget:
            return choice
        values = values[self._valid(choice, dict.fromkeys(sides, values))]
        move = dict.fromkeys(sides, values)
        costs = self.evaluation(choice, move).of(work)
        least = costs.min(initial=present)
        allowed = budget if least <= budget else 1.5 * least
        return _moved(choice, move, (costs <= allowed).argmax()) if present > allowed else choice

    def vary(self, choice: Choice, unknowns: Sequence[Unknown]) -> Choice:
        """Another valid choice, which differs in each of these sizes that the graph leaves free."""
        varied = choice

        def stuck() -> list[Unknown]:
            return [unknown for unknown in unknowns if varied[unknown] == choice[unknown]]

        varied = self._with(varied, {u: np.array([choice[u] + 1]) for u in unknowns if not u.axis})
        for unknown in stuck():
            size = choice[unknown]
            # Each aims elsewhere, so that sizes which the export mixes up come apart.
            aim = size + size // (8 if unknown.axis % 2 == 0 else 4) + 1
            aim += unknown.input_number % 4 * unknown.is_side
            varied = self._with(varied, {unknown: _others(size, aim)})
        # Some sizes can only change together: an image and its half, or a height and a width.
        for axes in (*({axis} for axis in range(5)), {2, 3, 4}):
            varied = self._with(
                varied, {u: np.array([2 * choice[u]]) for u in stuck() if u.axis in axes}
            )
        # Where only a product is fixed, to fix its factors would be a guess.
        for _, own in groupby(stuck(), key=lambda unknown: unknown.input_number):
            for one, other in combinations(own, 2):
                if (varied[one], varied[other]) == (choice[one], choice[other]):
                    turned = {one: np.array([choice[other]]), other: np.array([choice[one]])}
                    varied = self._with(varied, turned)
        return varied

    def with_small_batches(self, choice: Choice, varied: Choice) -> tuple[Choice, Choice]:
        """The two choices with their batches down from 2 and 3 to 1 and 2, where that is valid."""
        batches = [u for u in choice if not u.axis and (choice[u], varied[u]) == (2, 3)]
        single = self._with(choice, dict.fromkeys(batches, np.array([1])))
        return (
            (choice, varied)
            if single == choice
            else (single, self._with(varied, dict.fromkeys(batches, np.array([2]))))
        )

    def allowed(self, choice: Choice, unknown: Unknown) -> Numbers:
        """The values up to `LARGEST_TRIED` that one size may take while the others stay."""
        values = np.arange(1, LARGEST_TRIED + 1)
        valid: Numbers = values[self._valid(choice, {unknown: values})]
        return valid

    def evaluation(self, choice: Choice, move: Move | None = None) -> Evaluation:
        def value(atom: int) -> Numbers | int:
            unknown = self._unknown_of.get(atom)
            return (move or {}).get(unknown, choice[unknown]) if unknown else 1

        return Evaluation(self._space, value)

    def _stated(self) -> Choice:
        """The sizes that a condition gives outright, which need no search. The first one counts."""
        return {
            unknown: number
            for relation, left, right in reversed(self._conditions)
            for size, number in ((left, right), (right, left))
            if relation == "equal" and isinstance(number, int) and number > 0
            if (unknown := self.unknown(size))
        }

    @cached_property
    def _conditions_on(self) -> defaultdict[Unknown, list[Condition]]:
        behind: list[set[Unknown]] = []

        def within(*sizes: Dim) -> set[Unknown]:
            return set().union(*(behind[number] for number in atoms_of(*sizes)))

        for number, atom in enumerate(self._space.atoms):
            unknown = self._unknown_of.get(number)
            behind.append({unknown} if unknown else within(*atom.operands))
        conditions = defaultdict(list)
        for condition in self._conditions:
            for unknown in within(condition.left, condition.right):
                conditions[unknown].append(condition)
        return conditions

    def _valid(self, choice: Choice, move: Move) -> NDArray[np.intp]:
        """The candidates that keep a valid choice valid. Only what they touch is looked at."""
        touched = {condition for unknown in move for condition in self._conditions_on[unknown]}
        return np.flatnonzero(self._reach(choice, move, touched) == len(touched))

    def _reach(self, choice: Choice, move: Move, conditions: Iterable[Condition]) -> Numbers:
        """For each candidate of the move, how many conditions hold before one fails."""
        evaluation = self.evaluation(choice, move)
        count = max(map(len, move.values()), default=1)
        alive, reach = np.ones(count, bool), np.zeros(count, np.int64)
        for condition in conditions:
            alive &= evaluation.holds(condition)
            if not alive.any():
                break
            reach += alive
        return reach

    def _with(self, choice: Choice, move: Move) -> Choice:
        """The choice with the move's first valid candidate, or unchanged if there is none."""
        if not move:
            return choice
        valid = self._valid(choice, move)
        return _moved(choice, move, valid[0]) if len(valid) else choice

    def _involved(self, condition: Condition) -> list[Unknown]:
        atoms = self._space.reached([condition.left, condition.right])
        return list(dict.fromkeys(self._unknown_of[a] for a in atoms if a in self._unknown_of))

    def _moves(self, failed: Condition) -> Iterator[Move]:
        """Ways to change the sizes in a failed condition, the most natural first."""
        involved = self._involved(failed)
        inner = [unknown for unknown in involved if unknown.axis]
        values = np.array([*USUAL_IMAGE_SIZES, *range(2, LARGEST_TRIED + 1), *_large(failed), 1])
        if not any(unknown.rank >= 4 for unknown in inner):
            values = values[len(USUAL_IMAGE_SIZES) :]
        # A height that is too small for a layer has a width that is, too.
        sides = [unknown for unknown in self.unknowns if unknown.is_side]
        for together in (sides if set(inner) & set(sides) else [], inner):
            if together:
                yield dict.fromkeys(together, values)
        if len(inner) == 2:
            yield dict(zip(inner, np.array(USUAL_OBLONGS).T, strict=True))
        for unknown in sorted(involved, key=lambda unknown: -unknown.axis):
            yield {unknown: values}
        axes = {unknown.axis for unknown in involved}
        if alike := [unknown for unknown in self.unknowns if unknown.axis in axes]:
            yield dict.fromkeys(alike, values)

    def _last_resort(self, failed: Condition) -> Iterator[Move]:
        """All sizes of one input at once, over the numbers that the graph has elsewhere."""
        for number in dict.fromkeys(unknown.input_number for unknown in self._involved(failed)):
            own = [unknown for unknown in self.unknowns if unknown.input_number == number]
            count = int(COMBINATIONS_TRIED ** (1 / len(own)))
            values = list(dict.fromkeys([1, *self._seen, *range(2, count)]))[:count]
            grids = np.meshgrid(*[values] * len(own), indexing="ij")
            yield {unknown: grid.ravel() for unknown, grid in zip(own, grids, strict=True)}


def _moved(choice: Choice, move: Move, candidate: np.intp) -> Choice:
    return choice | {unknown: int(values[candidate]) for unknown, values in move.items()}


def _others(size: int, aim: int) -> Numbers:
    """Values up to about twice the size, the nearest to the aim first. Of a huge one, only some."""
    near = (np.arange(at - LARGEST_TRIED, at + LARGEST_TRIED) for at in (0, size, aim, 2 * size))
    values = np.unique(np.concatenate([*near])) if size > LARGEST_TRIED else np.arange(2 * size + 2)
    values = values[(values >= 2) & (values != size) & (values < 2 * size + 2)]
    ranked: Numbers = values[np.argsort(abs(values - aim), kind="stable")]
    return ranked


def _large(condition: Condition) -> list[int]:
    """Candidates beyond the range that is tried in full: the divisors of the number wanted."""
    numbers = [side for side in condition[1:] if isinstance(side, int) and side > LARGEST_TRIED]
    return [
        number // divisor
        for number in numbers
        for divisor in range(1, min(math.isqrt(number), LARGEST_TRIED) + 1)
        if number % divisor == 0
    ]
