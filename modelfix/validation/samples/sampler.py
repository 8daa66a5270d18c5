"""Draw seeded sample inputs that suit their use in the graphs, such as indices or masks."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from modelfix.core.faults import NO_SAMPLES
from modelfix.core.findings import Refusal, listed, shape_text
from modelfix.core.interface import SampleInput
from modelfix.core.limits import SAMPLE_VALUES
from modelfix.validation.child import Arrays
from modelfix.validation.graphs.domains import Domain, Limit
from modelfix.validation.samples import decoders
from modelfix.validation.samples.containers import draw_container
from modelfix.validation.samples.kinds import (
    FEW,
    MASKS,
    NORMAL,
    PADDINGS,
    TEXTS,
    UNIT,
    Kind,
    draw_floats,
    draw_mask,
    pad_steps,
)

Inputs = Sequence[SampleInput]
Role = Literal[
    "constant",
    "text",
    "geometry",
    "length",
    "index",
    "mask",
    "switch",
    "whole",
    "float",
    "cache",
    "container",
]

_PLAIN_TYPE = re.compile("bool|str|u?int(8|16|32|64)|float(16|32|64)")
_LENGTH_NAME = re.compile(r"(^|_)len(gths?)?($|_)")
_MASK_NAME = re.compile(r"(^|[_/])masks?($|[_:])", re.IGNORECASE)


@dataclass(frozen=True)
class Recipe:
    """How to draw one sample: the shapes of the `inputs`, and the kinds of their values.

    `own` gives the kind for some inputs, by their index. All others get the kind `spread`.
    """

    inputs: Inputs
    spread: Kind = UNIT
    own: Mapping[int, Kind] = field(default_factory=dict)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [each.shape for each in self.inputs]


class Sampler:
    """Draws samples. `domains` say what the graphs show of each input."""

    def __init__(self, inputs: Inputs, domains: Sequence[Domain], seed: int) -> None:
        self.domains = domains
        self.random = np.random.default_rng(seed)
        has_others = sum(each.feed.constant is None for each in inputs) > 1
        self.roles = [_role(x, d, has_others) for x, d in zip(inputs, domains, strict=True)]
        if "index" in self.roles:
            for place, domain in enumerate(domains):
                if self.roles[place] == "float" and domain.cache_axis is not None:
                    self.roles[place] = "cache"
        # The inputs for which any number will do.
        self.floats = [place for place, role in enumerate(self.roles) if role == "float"]

    def draw(self, recipe: Recipe) -> Arrays:
        """Return an array for each input. Raise `Refusal` if its type or size rules that out."""
        _check_possible(recipe.inputs)
        values = [np.asarray(self._values(recipe, place)) for place in range(len(recipe.inputs))]
        for place, each in enumerate(recipe.inputs):
            if self.roles[place] in ("index", "whole") and values[place].size:
                values[place] = self._in_order(recipe, place, values)
            values[place] = values[place].astype(each.dtype)
        return values

    def constant(self, sample: SampleInput) -> NDArray[Any]:
        """Return the array for an input that is fixed to a constant."""
        return np.broadcast_to(sample.feed.constant, sample.shape).astype(sample.dtype)

    def nudged(self, values: Arrays) -> Arrays:
        """Return the sample about 1% larger, and unevenly so, since a model may normalise it."""
        return [
            np.asarray(x * self.random.normal(1.01, 0.01, x.shape), x.dtype)
            if place in self.floats
            else x
            for place, x in enumerate(values)
        ]

    def jittered(self, values: Arrays) -> Arrays:
        """Return the sample with its last bits changed, which changes every rounding after them.

        A value that marks padding stays, since the least change would make it data.
        """
        shaken = [*values]
        for place, x in enumerate(values):
            way = self.random.choice([-np.inf, np.inf], x.shape)
            if place in self.floats:
                is_marker = np.isin(x, np.array([*self.domains[place].markers], x.dtype))
                shaken[place] = np.where(is_marker, x, np.nextafter(x, way.astype(x.dtype)))
        return shaken

    def bounds(self, inputs: Inputs, place: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the lowest and the highest valid index for each column of an input.

        Both are infinite for a column that holds no index.
        """
        sample, domain = inputs[place], self.domains[place]
        width = sample.shape[-1] if sample.shape else 1
        low, high = np.full(width, -np.inf), np.full(width, np.inf)
        for rows, scale, offset, columns, _ in domain.lookups:
            if offset.size not in (1, width) or max(columns or [0]) >= width:
                continue
            ends = [(end - offset.ravel()) / scale for end in (0, _size(rows, inputs) - 1)]
            first, last = np.ceil(np.minimum(*ends)), np.floor(np.maximum(*ends))
            # An offset may skip rows that are reserved, so it is no sign of negative indices.
            first = np.where(last >= 0, np.maximum(first, 0), first)
            chosen = np.isin(np.arange(width), columns) if columns else np.ones(width, bool)
            low = np.where(chosen, np.maximum(low, first), low)
            high = np.where(chosen, np.minimum(high, last), high)
        if np.isinf(high).all():
            stated = [sizes[0] for use, sizes in sample.uses if use == "index"]
            low[:], high[:] = 0, min(stated, default=2) - 1
        elif not sample.dtype.startswith("float"):
            low, high = np.nan_to_num(low, neginf=0), np.nan_to_num(high, posinf=FEW - 1)
        return low, np.clip(high, low, _largest(sample.dtype))

    def longest(self, inputs: Inputs, place: int) -> int:
        """Return the longest length that an input may state."""
        limits = [sizes[0] for use, sizes in inputs[place].uses if use == "length" and sizes[0] > 1]
        limits += (_size(limit, inputs) for limit in self.domains[place].longest)
        others = [x.shape[1] for n, x in enumerate(inputs) if n != place and len(x.shape) > 1]
        if any(use == "length" for use, _ in inputs[place].uses) and not limits:
            return 1
        return max(min(limits or others or [FEW]), 1)

    def _in_order(self, recipe: Recipe, place: int, values: Arrays) -> NDArray[Any]:
        """Return an input's values, with positions and token types in a tokenizer's order."""
        sample, own = recipe.inputs[place], values[place]
        if decoders.holds_token_types(sample) and place not in recipe.own:
            return np.sort(own)
        if not decoders.holds_positions(sample):
            return own
        if place in recipe.own:
            # A model may take a step back in the positions for the start of another sequence.
            steps = np.arange(own.shape[-1])
            last = max(int(own.max()) - int(steps[-1]), 0)
            return np.asarray(np.clip(own[..., :1], 0, last) + steps)
        known = [*zip(values, self.roles, self.domains, strict=True)]
        cached = (x.shape[d.cache_axis] for x, _, d in known if d.cache_axis is not None)
        kept = [(x != 0) != d.hides_with_one for x, role, d in known if role == "mask"]
        return decoders.positions(sample.shape, next(cached, 0), kept)

    def _values(self, recipe: Recipe, place: int) -> Any:
        sample, random = recipe.inputs[place], self.random
        shape, role = sample.shape, self.roles[place]
        own = recipe.own.get(place)
        if role == "constant":
            return self.constant(sample)
        if own and own.name == "equal":
            return np.full(shape, own.numbers[0])
        if own and own.name == "only":
            return np.resize(own.numbers, shape)
        if own and own.name == "between":
            return random.integers(int(own.numbers[0]), int(own.numbers[1]), shape, endpoint=True)
        if own and own in MASKS and role != "mask":
            return draw_mask(own, shape, random)
        if own and own.name in PADDINGS:
            return pad_steps(self._usual(recipe, place, recipe.spread), own, random)
        values = self._usual(recipe, place, own or recipe.spread)
        if own and own.name == "among":
            return _mixed(values, np.array(own.numbers), random.random(shape) < 0.5, random)
        if own and own.name in ("IsNaN", "IsInf"):
            width = shape[-1] if shape else 1
            is_tested = np.isin(np.arange(width), own.numbers or range(width)).reshape(shape[-1:])
            gaps = np.array([np.nan] if own.name == "IsNaN" else [np.inf, -np.inf])
            return np.where(
                is_tested, _mixed(values, gaps, random.random(shape) < 0.3, random), values
            )
        return values

    def _usual(self, recipe: Recipe, place: int, kind: Kind) -> Any:
        sample, random = recipe.inputs[place], self.random
        shape = sample.shape
        match self.roles[place]:
            case "text":
                return random.choice(np.array(sample.vocabulary or TEXTS), shape)
            case "container":
                container = self.domains[place].container
                assert container
                return draw_container(container, kind, random)
            case "cache":
                return draw_floats(UNIT if kind == UNIT else NORMAL, shape, random)
            case "geometry":
                return _geometry(sample, random)
            case "length":
                longest = self.longest(recipe.inputs, place)
                lengths = np.asarray(random.integers(1, longest, shape, endpoint=True))
                if lengths.size > 1:
                    lengths.flat[0] = longest
                return lengths
            case "index":
                return self._indices(recipe, place, kind)
            case "mask":
                return draw_mask(kind, shape, random) != self.domains[place].hides_with_one
            case "switch":
                return random.random(shape) < 0.5
            case "whole":
                if kind.name == "sweep":
                    return (kind.numbers[0] + np.arange(math.prod(shape))).reshape(shape)
                return random.integers(256 if sample.dtype == "uint8" else FEW, size=shape)
        is_risky = kind.is_large and self.domains[place].sets_a_size
        return draw_floats(UNIT if is_risky else kind, shape, random)

    def _indices(self, recipe: Recipe, place: int, kind: Kind) -> Any:
        shape, bounds = recipe.inputs[place].shape, self.bounds(recipe.inputs, place)
        low, high = (each.reshape(shape[-1:]) for each in bounds)
        is_index = np.isfinite(low)
        first, count = np.where(is_index, low, 0), np.where(is_index, high - low + 1, 1)
        if kind.name == "sweep":
            # Columns with tables of their own each go through all their rows.
            is_even = np.ptp(first) == np.ptp(count) == 0
            steps = np.arange(math.prod(shape)).reshape(shape) // (1 if is_even else shape[-1])
            indices = first + (kind.numbers[0] + steps) % count
        else:
            shares = np.asarray(self.random.random(shape))
            # An index into another input reaches that one's end, whatever its size.
            if not all(isinstance(each.rows, int) for each in self.domains[place].lookups):
                shares.flat[:1] = 1
            indices = first + np.minimum(np.floor(shares * count), count - 1)
        return np.where(is_index, indices, draw_floats(recipe.spread, shape, self.random))


def _role(sample: SampleInput, domain: Domain, has_others: bool) -> Role:
    """Return what an input is taken for. Its name counts only where the graphs do not say."""
    uses, is_float = {use for use, _ in sample.uses}, sample.dtype.startswith("float")
    if sample.feed.constant is not None:
        return "constant"
    if domain.container:
        return "container"
    if sample.vocabulary or sample.dtype == "str":
        return "text"
    if ("image size" in uses and sample.shape[-1:] == (3,)) or (
        "boxes" in uses and sample.shape[-1:] == (5,)
    ):
        return "geometry"
    if sample.dtype == "bool":
        return "mask" if len(sample.shape) > 1 else "switch"
    if "length" in uses:
        return "length"
    if "index" in uses or domain.lookups or (domain.is_index and not is_float):
        return "index"
    if domain.is_length or _LENGTH_NAME.search(sample.feed.name):
        return "length"
    is_named_mask = _MASK_NAME.search(sample.feed.name)
    is_binary = not domain.is_quantity and domain.thresholds <= {-1, 0, 0.5, 1}
    may_mask = sample.shape and is_binary and not domain.reached_rows
    if may_mask and has_others and (domain.acts_as_mask or is_named_mask):
        return "mask"
    if is_named_mask and sample.shape and not is_float:
        return "mask"
    return "float" if is_float else "whole"


def _check_possible(inputs: Inputs) -> None:
    if odd := [each.feed.name for each in inputs if not _PLAIN_TYPE.fullmatch(each.dtype)]:
        message = (
            f"no sample can be made for {listed(odd)}, which holds neither numbers nor text\n"
            "Cut the graph after it with --input, or do without a proof: --no-validate"
        )
        raise Refusal(NO_SAMPLES.unfixed(message, odd))
    if (total := sum(math.prod(each.shape) for each in inputs)) > SAMPLE_VALUES.most:
        shapes = listed([f"{each.feed.name} {shape_text(each.shape)}" for each in inputs])
        message = (
            f"a sample would have {total:,} values, and the limit is {SAMPLE_VALUES.most:,}\n"
            f"{shapes}\nLeave sizes free with --input, or do without a proof: --no-validate"
        )
        raise Refusal(NO_SAMPLES.unfixed(message))


def _size(limit: Limit, inputs: Inputs) -> int:
    return limit if isinstance(limit, int) else inputs[limit[0]].shape[limit[1]]


def _largest(dtype: str) -> float:
    return float(np.iinfo(dtype).max) if "int" in dtype else np.inf


def _mixed(
    values: Any, special: NDArray[Any], is_replaced: Any, random: np.random.Generator
) -> NDArray[Any]:
    """Return the values with some of them replaced, of which the first is always one."""
    chosen = np.array(is_replaced)
    chosen.flat[:1] = True
    result = np.array(values, "float64")
    result[chosen] = np.resize(random.permutation(special), chosen.sum())
    return result


def _geometry(sample: SampleInput, random: np.random.Generator) -> NDArray[Any]:
    """Return an image's size, or boxes that lie in it, each after the number of its image."""
    uses, shape = dict(sorted(sample.uses, reverse=True)), sample.shape  # The lowest limit stays.
    if shape[-1] == 3:
        return np.broadcast_to([*uses["image size"], 1], shape)
    images, height, width = uses["boxes"]
    corners = np.sort(random.random((*shape[:-1], 2, 2)), axis=-2) * (width - 1, height - 1)
    image = random.integers(images, size=(*shape[:-1], 1))
    return np.concatenate([image, corners.reshape((*shape[:-1], 4))], axis=-1)
