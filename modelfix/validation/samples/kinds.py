"""The kinds of values that a sample can hold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Whole numbers of no known use stay below this, where most graphs accept them.
FEW = 8
TEXTS = ("a", "one two three", "x = f(y) + 1;", "The quick brown fox, 42 times")


@dataclass(frozen=True)
class Kind:
    """How the values of one input are drawn. What the `numbers` are depends on the `name`."""

    name: str
    numbers: tuple[float, ...] = ()

    @property
    def is_large(self) -> bool:
        """Whether the values may lie far above 1."""
        return self.name in ("pixels", "packed", "found") or (
            self.name == "normal" and self.numbers[0] > 1
        )

    @property
    def makes_ties(self) -> bool:
        """Whether the values lie exactly where a graph may round or compare."""
        return self.name in ("whole", "halves", "among", "equal")


# From 0 to 1, where roots and logarithms exist.
UNIT = Kind("unit")
NORMAL = Kind("normal", (1,))
SMALL = Kind("normal", (0.1,))
WIDE = Kind("normal", (30,))
HUGE = Kind("normal", (1e3,))
FAINT = Kind("normal", (1e-3,))
PIXELS = Kind("pixels")
ZEROS = Kind("equal", (0,))
WHOLE = Kind("whole")
HALVES = Kind("halves")
NEGATIVE = Kind("near", (0, -1))
# Flat patches, which pooling does not average away as it does noise.
PATCHES = Kind("patches")
# Each row of the batch has another kind.
PACKED = Kind("packed")
# What the search arrived at.
FOUND = Kind("found")

MASKS = tuple(map(Kind, ("left", "empty row", "full", "holes", "right")))
# The kinds that fill some steps of a sequence with their number, and the mask of each.
PADDINGS = {f"padded {name}": Kind(name) for name in ("right", "holes", "left")}
_PACKED_ROWS = (PIXELS, FAINT, WIDE, NORMAL)
_PATCHES_A_SIDE = 4


def draw_floats(kind: Kind, shape: tuple[int, ...], random: np.random.Generator) -> NDArray[Any]:
    """Return floats of a kind. A kind that is meant for other inputs gives values from 0 to 1."""
    match kind.name:
        case "normal":
            return random.standard_normal(shape) * kind.numbers[0]
        case "pixels":
            return np.asarray(random.random(shape) * 255)
        case "whole" | "halves":
            return random.integers(-6, 7, shape) + (0.5 if kind == HALVES else 0.0)
        case "equal":
            return np.full(shape, float(kind.numbers[0]))
        case "near":  # From a number, up to a distance that may be negative.
            return np.asarray(kind.numbers[0] + kind.numbers[1] * (1 - random.random(shape)))
        case "packed" if shape:
            kinds = (_PACKED_ROWS[row % len(_PACKED_ROWS)] for row in range(shape[0]))
            return np.array([draw_floats(each, shape[1:], random) for each in kinds]).reshape(shape)
        case "patches":
            values = random.random([min(size, _PATCHES_A_SIDE) for size in shape])
            for axis, size in enumerate(shape):
                values = values.take(np.arange(size) * values.shape[axis] // max(size, 1), axis)
            return np.asarray(values)
    return np.asarray(random.random(shape))


def draw_mask(kind: Kind, shape: tuple[int, ...], random: np.random.Generator) -> NDArray[Any]:
    """Return True for the places to keep. Unless the kind says otherwise, rows end in padding."""
    if kind.name == "full" or kind.is_large or not shape or 0 in shape:
        # A mask that adds -10000 is not made for the scores that large inputs give.
        return np.ones(shape, bool)
    if len(shape) > 2 and shape[-1] == 1:
        return draw_mask(kind, shape[:-1], random)[..., None]
    places = np.arange(size := shape[-1])
    if kind.name == "holes":
        return np.asarray((random.random(shape) < 0.7) | (places == 0))
    lengths = random.integers(1, size, (*shape[:-1], 1), endpoint=True)
    lengths.flat[0] = size
    lengths.flat[-1] = 0 if kind.name == "empty row" else (size + 1) // 2
    return np.asarray((places[::-1] if kind.name == "left" else places) < lengths)


def pad_steps(values: NDArray[Any], kind: Kind, random: np.random.Generator) -> NDArray[Any]:
    """Return sequences with padding. From three axes on, the last is that of a step's features."""
    steps = values.shape[:-1] if values.ndim > 2 else values.shape
    is_kept = draw_mask(PADDINGS[kind.name], steps, random)
    return np.where(is_kept[..., None] if values.ndim > 2 else is_kept, values, kind.numbers[0])
