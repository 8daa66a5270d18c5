"""Choose the further samples to try: other sizes, and other values, as far as a budget goes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from modelfix.validation.graphs.cost import Cost
from modelfix.validation.samples import kinds
from modelfix.validation.samples.containers import CONTAINER_KINDS
from modelfix.validation.samples.decoders import decoding_steps
from modelfix.validation.samples.kinds import FEW, Kind
from modelfix.validation.samples.reading import Reading
from modelfix.validation.samples.sampler import Inputs, Recipe, Sampler
from modelfix.validation.samples.sizes import Sizes, free_sizes, resized, roles_of, variations

# At an effort of 1, in the units of `Cost`: about half a second of each runtime's time.
BUDGET = 1e10
# The samples of rank 0 have a budget of their own, so many times as large.
FIRST_RANK_FACTOR = 4
_MOST_CONSTANTS = 6
_MOST_MARKERS = 2
_MOST_SWEEPS = 64
_LARGEST_HASHED = 2**31 - 1


@dataclass
class Budget:
    """How much running is `left` to spend, in the units of `Cost`."""

    cost: Cost
    left: float

    def take(self, inputs: Inputs, runs: float = 1) -> bool:
        """Pay for runs at these sizes, and return whether there was enough left."""
        price = runs * self.cost.at([each.shape for each in inputs])
        if price > self.left:
            return False
        self.left -= price
        return True


@dataclass(frozen=True)
class _Wish:
    """A sample that is worth trying. One of a lower `rank` matters more."""

    rank: int
    spread: Kind | None = None
    own: tuple[tuple[int, Kind], ...] = ()
    sizes: tuple[tuple[str, int], ...] = ()


class Planner:
    """Plans the samples beyond the basic ones.

    `base` has the inputs at small sizes that work, and `spread` is a kind of values that works.
    """

    def __init__(self, reading: Reading, sampler: Sampler, base: Inputs, spread: Kind) -> None:
        self._reading, self._sampler, self._base, self._spread = reading, sampler, base, spread

    def recipes(self, cost: Cost, effort: float) -> list[Recipe]:
        """Return the recipes that the budget for `effort` pays for, the most important first."""
        budgets = [Budget(cost, effort * BUDGET * factor) for factor in (FIRST_RANK_FACTOR, 1)]
        steps = decoding_steps(self._base, self._sampler.roles, self._sampler.domains)
        wishes = [_Wish(0, sizes=tuple(each.items())) for each in steps]
        wishes += [*self._for_floats(), *self._for_switches()]
        for place, role in enumerate(self._sampler.roles):
            wishes += self._for_input(place, role)
            wishes += self._sweeps(place, Budget(cost, effort * BUDGET / 4))
        wishes += self._for_sizes()
        if effort > 1:
            # More draws of the same kinds meet rarer combinations.
            wishes += [
                _Wish(9 + n, w.spread, w.own, w.sizes) for n in range(int(effort)) for w in wishes
            ]
        recipes, least = [], cost.fixed
        for wish in sorted(dict.fromkeys(wishes), key=lambda wish: wish.rank):
            budget = budgets[min(wish.rank, 1)]
            inputs = resized(self._base, dict(wish.sizes)) if budget.left >= least else None
            if inputs and budget.take(inputs):
                recipes.append(Recipe(inputs, wish.spread or self._spread, dict(wish.own)))
        return recipes

    def _for_sizes(self) -> Iterator[_Wish]:
        seen: list[Sizes] = [sizes := free_sizes(self._base)]
        changes = variations(self._base, self._reading.stride, self._reading.size_constants)
        for rank, change in sorted(changes, key=lambda pair: pair[0]):
            if (whole := {**sizes, **change}) not in seen:
                seen.append(whole)
                yield _Wish(rank, sizes=tuple(change.items()))

    def _for_floats(self) -> Iterator[_Wish]:
        floats = self._sampler.floats
        if not floats:
            return
        ranked = [(2, kinds.ZEROS), (3, kinds.NEGATIVE), (3, kinds.PATCHES), (3, kinds.SMALL)]
        ranked += [
            (1 if self._reading.decides else 4, each) for each in (kinds.HALVES, kinds.WHOLE)
        ]
        if not self._reading.is_narrow:
            has_rows = all(min(self._base[place].shape[:1], default=0) > 1 for place in floats)
            if has_rows:
                ranked.append((0, kinds.PACKED))
            ranked += [(2 if has_rows else 0, each) for each in (kinds.PIXELS, kinds.FAINT)]
            ranked += [(2, kinds.WIDE)]
            # Code may compare with a constant that tracing left out of the export.
            sets_a_size = any(self._sampler.domains[place].sets_a_size for place in floats)
            if self._reading.source_is_code and not sets_a_size:
                ranked.append((2, kinds.HUGE))
        for rank, kind in ranked:
            yield _Wish(rank, kind)
        if len(floats) == 1:
            return
        for place in floats:
            yield from (_Wish(4, own=((place, each),)) for each in (kinds.ZEROS, kinds.NEGATIVE))

    def _for_switches(self) -> Iterator[_Wish]:
        places = [place for place, role in enumerate(self._sampler.roles) if role == "switch"]
        if not places:
            return
        count = len(places)
        # All off and each one on alone, and then the opposite of each of those.
        settings = [tuple(n == own for n in range(count)) for own in range(-1, count)]
        settings += [tuple(not value for value in each) for each in settings]
        ranked = [(0, each) for each in settings]
        if count <= 5:
            ranked += [
                (3, each) for each in product((False, True), repeat=count) if each not in settings
            ]
        for rank, setting in ranked:
            values = (Kind("equal", (value,)) for value in setting)
            yield _Wish(rank, own=tuple(zip(places, values, strict=True)))

    def _for_input(self, place: int, role: str) -> Iterator[_Wish]:
        domain, sample = self._sampler.domains[place], self._base[place]
        ranked: list[tuple[int, Kind]] = []
        count = max(math.prod(sample.shape), 1)
        is_hashed = role == "whole" and domain.reached_rows and not domain.sets_a_size
        if (role == "index" or is_hashed) and (rows := self._reading.differing_rows(place)):
            ranked += [(0, Kind("only", tuple(rows[:count])))]
        if is_hashed:
            ranked += [(0, Kind("sweep", (max(domain.reached_rows - count, 0),)))]
        if role == "mask":
            ranked += [(number // 2, kind) for number, kind in enumerate(kinds.MASKS)]
        elif role == "container":
            ranked += [(0, kind) for kind in CONTAINER_KINDS]
        elif role == "length":
            longest = self._sampler.longest(self._base, place)
            ranked += [(1, Kind("equal", (each,))) for each in (longest, 1, max(longest - 1, 1))]
        elif role == "index":
            ranked += [(0, Kind("sweep", (-(count // 2),))), (1, Kind("sweep", (-count,)))]
        elif role == "whole" and not domain.sets_a_size:
            ranked += [(1, Kind("between", each)) for each in self._whole_ranges(place)]
        is_unknown = role in ("whole", "float") and not domain.is_quantity and len(sample.shape) > 1
        if is_unknown and len(self._base) > 1:  # It may be a mask that is only multiplied with.
            ranked += [(3, kind) for kind in kinds.MASKS]
        if role in ("index", "whole", "float"):
            ranked += self._at_constants(place, role)
        if sample.dtype.startswith("float"):
            ranked += [(1, Kind(test, columns or ())) for test, columns in domain.tests.items()]
        return (_Wish(rank, own=((place, kind),)) for rank, kind in ranked)

    def _whole_ranges(self, place: int) -> Iterator[tuple[int, int]]:
        domain, limits = self._sampler.domains[place], np.iinfo(self._base[place].dtype)
        ranges = [(0, 1)]
        if domain.reached_rows:
            ranges += [(0, domain.reached_rows - 1)]
        elif domain.is_signed or (domain.is_quantity and limits.bits <= 16):
            ranges += [(-2 * FEW, 2 * FEW), (-1000, 1000)]
        if domain.is_quantity or domain.is_signed:
            ranges.append((0, 255))
        if domain.is_hashed and domain.reached_rows:
            ranges.append((0, _LARGEST_HASHED))
        return ((max(low, limits.min), min(high, limits.max)) for low, high in ranges)

    def _at_constants(self, place: int, role: str) -> Iterator[tuple[int, Kind]]:
        """Yield kinds that put an input at and around the constants that it is compared with."""
        domain, dtype = self._sampler.domains[place], self._base[place].dtype
        limits = np.iinfo(dtype) if "int" in dtype else np.finfo(dtype)
        numbers = sorted(x for x in domain.thresholds if limits.min <= x <= limits.max)
        if domain.sets_a_size:
            numbers = [x for x in numbers if abs(x) <= 255]
        if role == "index":
            low, high = self._sampler.bounds(self._base, place)
            # Each index outside of the table gets a sample of its own, which the source may reject.
            outside = [x for x in numbers if not low.max() <= x <= high.min()]
            yield from ((1, Kind("among", (x,))) for x in outside[:_MOST_CONSTANTS])
            numbers = [x for x in numbers if x not in outside]
        if numbers:
            yield 0, Kind("among", tuple(numbers))
        markers = [x for x in numbers if x in domain.markers]
        # Several are the categories of a feature, and no padding.
        if len(markers) <= _MOST_MARKERS and len(self._base[place].shape) > 1:
            for marker, (rank, name) in product(markers, enumerate(kinds.PADDINGS)):
                yield rank // 2, Kind(name, (marker,))
        for number in numbers[:: math.ceil(len(numbers) / _MOST_CONSTANTS) or 1]:
            yield 2, Kind("equal", (number,))
            if role == "float":
                reach = max(abs(number), 0.01) / 4
                yield from ((2, Kind("near", (number, way * reach))) for way in (1, -1))

    def _sweeps(self, place: int, budget: Budget) -> Iterator[_Wish]:
        """Yield samples that go through the rows of an input's table, in as few as will do."""
        role, rows = self._sampler.roles[place], self._sampler.domains[place].reached_rows
        columns = 1
        if role == "index":
            low, high = self._sampler.bounds(self._base, place)
            spans = (high - low + 1)[np.isfinite(low)]
            rows = int(spans.max())
            if np.ptp(spans) or np.ptp(low[np.isfinite(low)]) or len(spans) < len(low):
                columns = len(low)
        elif role != "whole" or self._sampler.domains[place].sets_a_size:
            return

        def count(inputs: Inputs) -> int:
            return max(math.prod(inputs[place].shape) // columns, 1)

        inputs, sizes = self._base, free_sizes(self._base)
        batches = [name for name, each in roles_of(inputs).items() if each == "batch"]
        change: dict[str, int] = {}
        factor = math.ceil(rows / count(inputs)) if batches else 1
        while factor > 1 and not change:
            wanted = {name: sizes[name] * factor for name in batches}
            if (larger := resized(inputs, wanted)) and budget.take(larger):
                inputs, change = larger, wanted
            factor //= 2
        for start in range(0, rows, count(inputs))[:_MOST_SWEEPS]:
            own = ((place, Kind("sweep", (start,))),)
            yield _Wish(5 if start else 2, own=own, sizes=tuple(change.items()))
