"""Find input sizes that meet a graph's conditions, and which of them may vary."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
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
USUAL_CHANNELS = 3
LARGEST_TRIED = 4096
COMBINATIONS_TRIED = 200_000


@dataclass(eq=False)
class Unknown:
    """One input size that the solver must choose.

    It has several `atoms` if the graph requires several axes to be equal. `input_number`, `axis`
    and `rank` locate the first of those axes. `declared` is the value to start from, if there is
    one.
    """

    atoms: list[int]
    input_number: int
    axis: int
    rank: int
    declared: int | None
    channels_last: bool = False

    @property
    def first_choice(self) -> int:
        """The value to try first: the declared one, or else a usual one for such an axis."""
        if self.declared or self.axis == 0:
            return self.declared or 1
        if self.channels_last and self.rank >= 4 and self.axis == self.rank - 1:
            return USUAL_CHANNELS
        if self.rank >= 5 and not self.is_side:
            return USUAL_DEPTH
        return USUAL_IMAGE_SIZES[0] if self.rank >= 4 else USUAL_LENGTH

    @property
    def is_side(self) -> bool:
        """Whether this is the height or the width of an image."""
        return self.rank >= 4 and 1 <= self.rank - self.channels_last - self.axis <= 2


# A value for every unknown.
Choice = dict[Unknown, int]
# Candidate values for some of the unknowns. Candidate i takes entry i of every array.
Move = dict[Unknown, Numbers]


class Solver:
    """Chooses values for the symbolic sizes in the inputs' `shapes`, so that `conditions` hold.

    `declared` gives values to start from. `seen` are the fixed sizes that occur in the graph, which
    are tried as a last resort. `channels_last` has the numbers of the inputs in that layout. A
    choice is called valid if it meets every condition.
    """

    def __init__(
        self,
        space: SizeSpace,
        conditions: Sequence[Condition],
        shapes: Sequence[Sequence[Dim]],
        declared: Mapping[Dim, int],
        seen: Sequence[int],
        channels_last: Container[int] = (),
    ) -> None:
        self._space = space
        self._conditions = conditions
        self._seen = seen
        self._unknown_of: dict[int, Unknown] = {}
        for number, shape in enumerate(shapes):
            for axis, size in enumerate(shape):
                if isinstance(size, Size) and size.atom is not None:
                    unknown = Unknown([size.atom], number, axis, len(shape), declared.get(size))
                    unknown.channels_last = number in channels_last
                    self._unknown_of.setdefault(size.atom, unknown)
        # Axes that must be equal become one unknown.
        for relation, *sides in conditions:
            left, right = map(self.unknown, sides)
            if relation == "equal" and left and right and left is not right:
                left, right = sorted((left, right), key=lambda unknown: unknown.atoms[0])
                left.atoms += right.atoms
                self._unknown_of.update(dict.fromkeys(right.atoms, left))
        self.unknowns = list(dict.fromkeys(self._unknown_of.values()))

    def unknown(self, size: Dim) -> Unknown | None:
        """Return the unknown that `size` stands for, or None if it is not a plain input size."""
        if isinstance(size, Size) and size.atom is not None:
            return self._unknown_of.get(size.atom)
        return None

    def solve(self) -> tuple[Choice, Condition | None]:
        """Return a valid choice and None, if the search finds one.

        Otherwise return the choice that got furthest through the conditions, in their order, and
        the first condition that it fails.
        """
        choice = {unknown: unknown.first_choice for unknown in self.unknowns} | self._stated()
        reach = int(self._reach(choice, {}, self._conditions)[0])
        while reach < len(self._conditions):
            best, stop = choice, self._conditions[reach]
            for moves in (self._moves, self._last_resort):
                if best is not choice:
                    break
                for move in moves(stop):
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
        """Return the choice with each of `unknowns` set to 1, where that is valid."""
        for unknown in unknowns:
            choice = self._with(choice, {unknown: np.array([1])})
        return choice

    def within(self, choice: Choice, work: Dim, budget: int) -> Choice:
        """Return the choice with its images made just small enough for `work` to fit the budget.

        If no valid image size fits, the budget becomes 1.5 times the work at the cheapest one.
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
        """Return a second valid choice, which differs in each of `unknowns` that can change."""
        varied = choice

        def stuck() -> list[Unknown]:
            return [unknown for unknown in unknowns if varied[unknown] == choice[unknown]]

        varied = self._with(varied, {u: np.array([choice[u] + 1]) for u in unknowns if not u.axis})
        for unknown in stuck():
            size = choice[unknown]
            # Axes aim at different values, so that an export which confuses two of them fails.
            aim = size + size // (8 if unknown.axis % 2 == 0 else 4) + 1
            if unknown.is_side:
                aim += unknown.input_number % 4
            varied = self._with(varied, {unknown: _others(size, aim)})
        # Some sizes can only change together: an image and its half, or a height and a width.
        for axes in (*({axis} for axis in range(5)), {2, 3, 4}, {1, 2}):
            varied = self._with(
                varied, {u: np.array([2 * choice[u]]) for u in stuck() if u.axis in axes}
            )
        # Or sizes that broadcast with each other, on whatever axes, or all that are left.
        for size in dict.fromkeys(choice[unknown] for unknown in stuck()):
            if len(alike := [unknown for unknown in stuck() if choice[unknown] == size]) > 1:
                varied = self._with(varied, dict.fromkeys(alike, _others(size, size + 1)))
        varied = self._with(varied, {u: np.array([2 * choice[u]]) for u in stuck()})
        # If the graph fixes only the product of two sizes, swapping them shows that both can vary.
        for _, own in groupby(stuck(), key=lambda unknown: unknown.input_number):
            for one, other in combinations(own, 2):
                if (varied[one], varied[other]) == (choice[one], choice[other]):
                    turned = {one: np.array([choice[other]]), other: np.array([choice[one]])}
                    varied = self._with(varied, turned)
        return varied

    def with_small_batches(self, choice: Choice, varied: Choice) -> tuple[Choice, Choice]:
        """Return the two choices with batch sizes 1 and 2 in place of 2 and 3, where valid."""
        batches = [u for u in choice if not u.axis and (choice[u], varied[u]) == (2, 3)]
        single = self._with(choice, dict.fromkeys(batches, np.array([1])))
        if single == choice:
            return choice, varied
        return single, self._with(varied, dict.fromkeys(batches, np.array([2])))

    def allowed(self, choice: Choice, unknown: Unknown, largest: int) -> Numbers:
        """Return the values up to `largest` that one size may take while the others stay."""
        values = np.arange(1, largest + 1)
        valid: Numbers = values[self._valid(choice, {unknown: values})]
        return valid

    def evaluation(self, choice: Choice, move: Move | None = None) -> Evaluation:
        """Return an `Evaluation` of sizes at `choice`, or at each candidate of `move` from it."""

        def value(atom: int) -> Numbers | int:
            unknown = self._unknown_of.get(atom)
            return (move or {}).get(unknown, choice[unknown]) if unknown else 1

        return Evaluation(self._space, value)

    def _stated(self) -> Choice:
        """Return the sizes that a condition equates with a number.

        The first such condition wins.
        """
        return {
            unknown: number
            for relation, left, right in reversed(self._conditions)
            for size, number in ((left, right), (right, left))
            if relation == "equal" and isinstance(number, int) and number > 0
            if (unknown := self.unknown(size))
        }

    @cached_property
    def _conditions_on(self) -> defaultdict[Unknown, list[Condition]]:
        """For each unknown, the conditions that depend on it."""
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
        """Return the indices of the move's candidates that keep a valid choice valid."""
        touched = {condition for unknown in move for condition in self._conditions_on[unknown]}
        return np.flatnonzero(self._reach(choice, move, touched) == len(touched))

    def _reach(self, choice: Choice, move: Move, conditions: Iterable[Condition]) -> Numbers:
        """Return, for each candidate of the move, how many conditions hold before one fails."""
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
        """Return the choice with the move's first valid candidate, or unchanged if it has none."""
        if not move:
            return choice
        valid = self._valid(choice, move)
        return _moved(choice, move, valid[0]) if len(valid) else choice

    def _involved(self, condition: Condition) -> list[Unknown]:
        atoms = self._space.reached([condition.left, condition.right])
        return list(dict.fromkeys(self._unknown_of[a] for a in atoms if a in self._unknown_of))

    def _moves(self, failed: Condition) -> Iterator[Move]:
        """Yield ways to change the sizes in a failed condition, the most natural first."""
        involved = self._involved(failed)
        inner = [unknown for unknown in involved if unknown.axis]
        values = np.array([*USUAL_IMAGE_SIZES, *range(2, LARGEST_TRIED + 1), *_large(failed), 1])
        if not any(unknown.rank >= 4 for unknown in inner):
            values = values[len(USUAL_IMAGE_SIZES) :]
        # If a height is too small for a layer, the width usually is too, so they move together.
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
        """Yield a grid search over all unknowns of an input, for each input in the condition."""
        for number in dict.fromkeys(unknown.input_number for unknown in self._involved(failed)):
            own = [unknown for unknown in self.unknowns if unknown.input_number == number]
            count = int(COMBINATIONS_TRIED ** (1 / len(own)))
            values = list(dict.fromkeys([1, *self._seen, *range(2, count)]))[:count]
            grids = np.meshgrid(*[values] * len(own), indexing="ij")
            yield {unknown: grid.ravel() for unknown, grid in zip(own, grids, strict=True)}


def _moved(choice: Choice, move: Move, candidate: np.intp) -> Choice:
    return choice | {unknown: int(values[candidate]) for unknown, values in move.items()}


def _others(size: int, aim: int) -> Numbers:
    """Return values other than `size`, from 2 to about twice it, the nearest to `aim` first.

    For a size above `LARGEST_TRIED`, only some stretches of that range are returned.
    """
    near = (np.arange(at - LARGEST_TRIED, at + LARGEST_TRIED) for at in (0, size, aim, 2 * size))
    values = np.unique(np.concatenate([*near])) if size > LARGEST_TRIED else np.arange(2 * size + 2)
    values = values[(values >= 2) & (values != size) & (values < 2 * size + 2)]
    ranked: Numbers = values[np.argsort(abs(values - aim), kind="stable")]
    return ranked


def _large(condition: Condition) -> list[int]:
    """Return the large divisors of any number in the condition that exceeds `LARGEST_TRIED`."""
    numbers = [side for side in condition[1:] if isinstance(side, int) and side > LARGEST_TRIED]
    return [
        number // divisor
        for number in numbers
        for divisor in range(1, min(math.isqrt(number), LARGEST_TRIED) + 1)
        if number % divisor == 0
    ]
