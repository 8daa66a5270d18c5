"""Find which tensors of a source and of its export are alike, from excerpts of their values."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelfix.core.graph import Value
from modelfix.validation.comparison import pairing

_EXCERPT_VALUES = 2048


class View(NamedTuple):
    """A tensor of the export, with the `axes` that transpose it into the source's layout."""

    name: str
    axes: pairing.Axes


Pairs = Mapping[Value, View]
# By the size of the tensors, and then by each one's value or view.
Excerpts = dict[int, dict[Any, NDArray[np.float64]]]


def tables(
    sources: Excerpts, exports: Excerpts
) -> Iterator[tuple[list[Value], list[View], Any, Any]]:
    """Yield, for each size, both sides' tensors with their distances and their cosines."""
    for size, exported in exports.items():
        theirs, ours = np.stack([*sources[size].values()]), np.stack([*exported.values()])
        products = theirs @ ours.T
        own, other = (theirs**2).sum(1)[:, None] + 1e-300, (ours**2).sum(1) + 1e-300
        distances = np.sqrt(np.maximum(own + other - 2 * products, 0) / own)
        yield [*sources[size]], [*exported], distances, products / np.sqrt(own) / np.sqrt(other)


def near(sources: Excerpts, exports: Excerpts, distance: float) -> Pairs:
    """Return the tensors within a distance that are nearer to each other than to any other."""
    return {
        values[row]: views[column]
        for values, views, distances, _ in tables(sources, exports)
        for row, column in _mutual(distances)
        if distances[row, column] < distance
    }


def candidates(views: list[View], cosines: NDArray[np.float64], names: set[str]) -> list[View]:
    """Return the view of one of `names` that is most like a tensor, and the two that come first.

    Clipping can leave no likeness, and a layer's result may follow one that lacks only its bias.
    """
    best: dict[str, int] = {}
    for n, view in enumerate(views):
        if view.name in names and (view.name not in best or cosines[n] > cosines[best[view.name]]):
            best[view.name] = n
    likest = sorted(best.values(), key=lambda n: -cosines[n])[:1]
    return [views[n] for n in dict.fromkeys([*likest, *[*best.values()][:2]])]


def joined(*sets: Pairs) -> Pairs:
    """Return the pairs with each tensor in one of them. Later sets win."""
    by_value = {value: view for pairs in sets for value, view in pairs.items()}
    by_name = {view.name: value for pairs in sets for value, view in pairs.items()}
    return {value: view for value, view in by_value.items() if by_name[view.name] == value}


def _mutual(distances: NDArray[np.float64]) -> Iterator[tuple[int, int]]:
    """Yield each row and column that are each other's nearest. Among equals, the first counts."""
    rounded = distances.round(6)
    rows = rounded.argmin(0)
    return ((row, int(n)) for row, n in enumerate(rounded.argmin(1)) if rows[n] == row)


def excerpt(array: NDArray[Any]) -> NDArray[np.float64]:
    """Return some of an array's values, from the same places in all arrays of its size."""
    values = array.flat[_places(array.size)].astype("float64")
    return np.nan_to_num(values, posinf=0, neginf=0)


@cache
def _places(size: int) -> NDArray[np.int64]:
    return np.random.default_rng(0).choice(size, min(size, _EXCERPT_VALUES), replace=False)
