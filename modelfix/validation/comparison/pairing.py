"""Work out which tensor of an export is which of its source, from the values that they hold.

Exporters rename, transpose and fuse, so names alone cannot say. Each tensor is kept as a short
sketch, in which two tensors are about as far apart as they are themselves.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from modelfix.core.graph import Graph, Node, Value
from modelfix.core.interface import Place, Probe
from modelfix.validation.child import Arrays, ChildError
from modelfix.validation.trial import Trial

Item = TypeVar("Item")
Axes = tuple[int, ...] | None

VALUES_AT_ONCE = 2**25
SKETCH_VALUES = 128
# As shares of a tensor's length: this near is the same, and this far is unrelated.
SAME, UNRELATED = 1e-5, 0.7
# An exporter may give a name to another tensor. Values that are this much nearer overrule it.
MUCH_NEARER = 0.1
# A source may refuse to give some tensors. This many runs go into finding the others.
RETRIES = 6


@dataclass(frozen=True)
class _Sketch:
    name: str
    axes: Axes
    values: NDArray[np.float64]


def batches(items: Iterable[Item], sizes: Iterable[int]) -> Iterator[list[Item]]:
    """Yield the items in batches whose `sizes` fit in memory together."""
    batch: list[Item] = []
    total = 0
    for item, size in zip(items, sizes, strict=False):
        if batch and total + size > VALUES_AT_ONCE:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch


def computed_nodes(trial: Trial, graph: Graph) -> dict[Node, None]:
    """Return the source's operators that depend on an input, in order, as a dict's keys."""
    fed, nodes = {feed.node for feed in trial.feeds}, dict[Node, None]()
    for node in graph.nodes:
        reads = (*(value.node for value in node.inputs), *node.control_inputs)
        if not node.is_variable and any(each in fed or each in nodes for each in reads):
            nodes[node] = None
    return nodes


def computed_values(trial: Trial, graph: Graph) -> list[Value]:
    """Return the tensors of the `computed_nodes` that are read, and have a place in the source."""
    position = {node: place for place, node in enumerate(computed_nodes(trial, graph))}
    read = {*graph.outputs, *(value for node in graph.nodes for value in node.inputs)}
    return sorted(
        (value for value in read if value.node in position and value.node.origin),
        key=lambda value: (position[value.node], value.port),
    )


def pair_tensors(
    trial: Trial, graph: Graph, sample: Arrays, sizes: Mapping[str, int]
) -> list[Probe]:
    """Return a probe for each tensor of the source that was matched with one of the export.

    `sizes` gives the number of values in each of the export's tensors, by name.
    """
    count = len(trial.fetches)
    exported: defaultdict[int, list[_Sketch]] = defaultdict(list)
    for names in batches(sizes, sizes.values()):
        for name, array in zip(names, trial.export_at([sample], names)[1][0][count:], strict=True):
            if is_telling(array):
                exported[array.size] += [
                    _Sketch(name, axes, _sketch(array.transpose(axes) if axes else array))
                    for axes in layouts(array.ndim)
                ]
    values = computed_values(trial, graph)
    original: defaultdict[int, dict[Value, NDArray[np.float64]]] = defaultdict(dict)
    unmet = dict(sizes)
    for value, array in source_tensors(trial, sample, values, unmet):
        if is_telling(array) and array.size in exported:
            sketch = original[array.size][value] = _sketch(array)
            for name in _nearest_names(sketch, exported[array.size]):
                unmet.pop(name, None)
    repeats = Counter(_plain(place_of(value).origin.name, value.port) for value in values)
    pairs = {
        value: match
        for size, sketches in original.items()
        for value, match in _matches(sketches, exported[size], repeats)
    }
    found = {value: (match.name, match.axes) for value, match in pairs.items()}
    found |= {fetch.value: (fetch.name, None) for fetch in trial.fetches if not fetch.is_random}
    return [
        Probe(found[value][0], place_of(value), value.node.op, False, 0, axes=found[value][1])
        for value in values
        if value in found
    ]


def source_tensors(
    trial: Trial, sample: Arrays, values: Sequence[Value], unmet: Mapping[str, int]
) -> Iterator[tuple[Value, NDArray[Any]]]:
    """Yield the source's array for each of `values` that it can give, running in batches.

    The source's sizes are unknown. So a batch is sized by the export's tensors that are still
    `unmet`, which those to come should resemble.
    """
    rest, retries, last_size = list(values), RETRIES, 1
    halves: list[list[Value]] = []
    while rest or halves:
        if halves:
            batch = halves.pop(0)
        else:
            count = max(1, VALUES_AT_ONCE // max([1, last_size, *unmet.values()]))
            batch, rest = rest[:count], rest[count:]
        try:
            (results,) = trial.source_at([sample], [*map(place_of, batch)])[1]
        except ChildError:
            if len(batch) > 1 and retries > 0:
                halves += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
                retries -= 2
            continue
        yield from zip(batch, results[len(trial.fetches) :], strict=True)
        last_size = results[-1].size
        del results


def _nearest_names(sketch: NDArray[np.float64], exported: list[_Sketch]) -> list[str]:
    distances = np.linalg.norm(np.stack([each.values for each in exported]) - sketch, axis=1)
    length = float(np.linalg.norm(sketch))
    limit = min(distances.min() + SAME * length, UNRELATED * length)
    return [exported[place].name for place in np.flatnonzero(distances <= limit)]


def _matches(
    sources: Mapping[Value, NDArray[np.float64]], exported: list[_Sketch], repeats: Counter[str]
) -> Iterator[tuple[Value, _Sketch]]:
    """Yield pairs of tensors of one size that are equal, share a name, or are mutually nearest."""
    theirs, ours = np.stack([each.values for each in exported]), np.stack([*sources.values()])
    by_name = defaultdict(list)
    for place, each in enumerate(exported):
        by_name[_plain(each.name)].append(place)
    for value, sketch in sources.items():
        length = float(np.linalg.norm(sketch))
        distances = np.linalg.norm(theirs - sketch, axis=1)
        nearest = int(distances.argmin())
        name = _plain(place_of(value).origin.name, value.port)
        if (least := distances[nearest]) <= SAME * length:
            yield value, exported[nearest]
            continue
        back = np.linalg.norm(ours - theirs[nearest], axis=1).min()
        is_mutual = least < UNRELATED * length and least <= back + SAME * length
        namesakes = by_name[name] if repeats[name] == 1 else []
        named = min(namesakes, key=distances.__getitem__, default=None)
        if named is not None and not (is_mutual and least < MUCH_NEARER * distances[named]):
            yield value, exported[named]
        elif is_mutual:
            yield value, exported[nearest]


def place_of(value: Value) -> Place:
    """Return where a tensor stands in the source."""
    assert value.node.origin
    return Place(value.node.origin, value.port)


def _plain(name: str, port: int = 0) -> str:
    return re.sub(r"(:0|_output|_output_?0)$", "", name) + (f":{port}" if port else "")


def is_telling(array: NDArray[Any]) -> bool:
    """Return whether values identify a tensor.

    Sizes, indices and zeros resemble too many others.
    """
    return array.dtype.kind == "f" and bool(array.any())


def layouts(rank: int) -> list[Axes]:
    """Return the orders of axes to try: unchanged, channels moved, and the first two swapped."""
    if rank < 3:
        return [None]
    moved = [(0, *range(2, rank), 1), (0, rank - 1, *range(1, rank - 1)), (1, 0, *range(2, rank))]
    return [None, *dict.fromkeys(moved)]


def _sketch(array: NDArray[Any]) -> NDArray[np.float64]:
    """Return a short random projection of an array, the same for all arrays of its size."""
    rows = -(-array.size // SKETCH_VALUES)
    padded = np.zeros(rows * SKETCH_VALUES)
    padded[: array.size] = array.ravel()
    np.nan_to_num(padded, copy=False, posinf=0, neginf=0)
    return np.random.default_rng(0).standard_normal(rows) @ padded.reshape(rows, SKETCH_VALUES)
