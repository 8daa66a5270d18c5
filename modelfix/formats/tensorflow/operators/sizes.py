"""Find the inputs' ranks, and sizes that work, by asking TensorFlow's shape inference."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from modelfix.core.faults import INPUT_SHAPE
from modelfix.core.findings import Refusal, listed, shape_text
from modelfix.core.graph import Graph, Node, PartialShape, Value
from modelfix.core.interface import Feed
from modelfix.formats.tensorflow.graph.constants import Constants
from modelfix.formats.tensorflow.graph.kinds import IDENTITIES
from modelfix.formats.tensorflow.graph.nodes import attribute, partial_shape, text
from modelfix.formats.tensorflow.graph.shapes import ShapeError, inferred_shapes, set_input_shapes

Axis = tuple[Node, int]
Sizes = Mapping[Axis, int]
Declared = tuple[int | str, ...]

_BATCH, _LENGTH, _SIDE = 2, 8, 64
_SIDES = (224, 256, 299, 32, 28, 128, 227, 96, 112, 48, 24, 512)
_RANKS = (1, 2, 4, 3, 5, 0)
_MOST_CANDIDATES = 80


@dataclass(frozen=True)
class Interface:
    """The shapes of an export's inputs and outputs.

    `declared` has each input's shape, with a name for each dynamic axis. `samples` has one or two
    sets of input shapes that work.
    """

    declared: dict[Node, Declared]
    samples: list[dict[Node, tuple[int, ...]]]
    outputs: list[PartialShape | None]


def find_interface(graph: Graph, graph_def: Any, feeds: Sequence[Feed]) -> Interface:
    """Return the shapes of the inputs and outputs. Raise `Refusal` if no input shapes work."""
    search = _Search(graph, graph_def, feeds)
    groups = search.groups()
    first = search.first_sizes(groups)
    second, pinned = _other_sizes(search, groups, first)
    declared = {
        feed.node: tuple(
            size or search.size_name(feed, axis)
            for axis, size in enumerate(search.shapes(pinned)[feed.node])
        )
        for feed in feeds
    }
    # An output's rank may be known only at fixed input sizes. Then take just the rank from there.
    pairs = zip(search.outputs(pinned), search.outputs(first), strict=True)
    outputs = [(rough and (None,) * len(rough)) if free is None else free for free, rough in pairs]
    samples = [first] if second == first else [first, second]
    return Interface(declared, [search.whole_shapes(sizes) for sizes in samples], outputs)


def _other_sizes(search: "_Search", groups: list[list[Axis]], first: Sizes) -> tuple[Sizes, Sizes]:
    """Return a second set of sizes, and the sizes of the axes that must stay as in `first`.

    The second set differs from the first in as many axes as the graph allows.
    """

    def alternatives(group: list[Axis]) -> list[Sizes]:
        size = first[group[0]]
        # Twice the size keeps the ratios between the inputs, and what a size must divide by.
        sizes = [size + 1, size * 2] if group[0][1] == 0 else [size * 2, size + 1]
        return [dict.fromkeys(group, each) for each in (*sizes, size - 1) if each > 1]

    boldest = {axis: size for group in groups for axis, size in alternatives(group)[0].items()}
    if search.works(boldest):
        return boldest, {}
    others, pinned = [], dict[Axis, int]()
    for group in groups:
        if other := next(filter(search.works, alternatives(group)), None):
            others.append(other)
        else:
            pinned |= {axis: first[axis] for axis in group}
    second = {**first, **{axis: size for other in others for axis, size in other.items()}}
    if not search.works(second):
        second = {**first}
        for other in others:
            second = {**second, **other} if search.works({**second, **other}) else second
    return second, pinned


class _Search:
    """Tries input shapes on TensorFlow's shape inference. Creating it settles the inputs' ranks."""

    def __init__(self, graph: Graph, graph_def: Any, feeds: Sequence[Feed]) -> None:
        self._graph, self._graph_def, self._feeds = graph, graph_def, feeds
        self._results: dict[object, list[PartialShape | None] | ShapeError] = {}
        first = (node for node in graph.nodes if text(node, "data_format").startswith("NC"))
        self._channels_first = {node.inputs[0].node for node in first}
        self._open_convolutions: set[Node] = set()
        self._known = {feed.node: _requested(feed) for feed in feeds}
        self.outputs({})
        for node in [node for node, shape in self._known.items() if shape is None]:
            for guess in _shape_guesses(graph, node):
                self._known[node] = guess
                if self.works({}):
                    break
            else:
                self._known[node] = None
                raise self._refusal(f"no rank was found for {node.name}")

    def shapes(self, sizes: Sizes) -> dict[Node, PartialShape]:
        """Return the shape of each input whose rank is known, with `sizes` filled in."""
        return {
            node: tuple(sizes.get((node, axis), size) for axis, size in enumerate(shape))
            for node, shape in self._known.items()
            if shape is not None
        }

    def whole_shapes(self, sizes: Sizes) -> dict[Node, tuple[int, ...]]:
        """Return the inputs' shapes as plain numbers, for `sizes` that cover every free axis."""
        return {node: tuple(n or 0 for n in shape) for node, shape in self.shapes(sizes).items()}

    def outputs(self, sizes: Sizes) -> list[PartialShape | None]:
        """Return the outputs' shapes at these sizes. Raise `Refusal` if inference fails."""
        result = self._infer(sizes)
        if isinstance(result, ShapeError):
            raise self._refusal(str(result))
        return result

    def works(self, sizes: Sizes, keeps_batch: bool = False) -> bool:
        """Return whether shape inference succeeds at these sizes and leaves no output empty.

        With `keeps_batch`, some output must also be able to have the batch size as its first size.
        """
        result = self._infer(sizes)
        if isinstance(result, ShapeError) or any(0 in (shape or ()) for shape in result):
            return False
        batches = {None, *(size for (_, axis), size in sizes.items() if axis == 0)}
        return not keeps_batch or any(not shape or shape[0] in batches for shape in result)

    def groups(self) -> list[list[Axis]]:
        """Return the free axes in groups that share a size: batches, channels, then the rest."""
        groups: dict[tuple[int, object], list[Axis]] = {}
        for feed in self._feeds:
            shape = self._known[feed.node] or ()
            for axis in (axis for axis, size in enumerate(shape) if size is None):
                key: tuple[int, object] = (2, (feed.node, axis))
                if axis == 0:
                    key = 0, None
                elif feed.sizes and isinstance(feed.sizes[axis], str):
                    key = 2, feed.sizes[axis]
                elif self._is_side(feed.node, axis):
                    key = 2, feed.node
                elif axis == len(shape) - 1 or len(shape) > 3:
                    key = 1, (feed.node, axis)
                groups.setdefault(key, []).append((feed.node, axis))
        return [groups[key] for key in sorted(groups, key=lambda key: key[0])]

    def first_sizes(self, groups: list[list[Axis]]) -> dict[Axis, int]:
        """Return a size that works for every free axis, or raise `Refusal`."""
        usual = {axis: self._usual(group[0]) for group in groups for axis in group}
        if self.works(usual, keeps_batch=any(self._is_side(*axis) for axis in usual)):
            return usual
        sizes: dict[Axis, int] = {}
        for group in groups:
            candidates = [*dict.fromkeys(self._candidates(group[0], sizes))][:_MOST_CANDIDATES]
            # A Reshape to (-1, n) accepts a wrong image size too, but then changes the batch size.
            demands = [True, False] if self._is_side(*group[0]) else [False]
            attempts = ((sizes | dict.fromkeys(group, n), d) for d in demands for n in candidates)
            found = next((each for each, demand in attempts if self.works(each, demand)), None)
            if found is None:
                raise self._refusal(
                    f"no size was found for axis {group[0][1]} of {group[0][0].name}"
                )
            sizes = found
        return sizes

    def size_name(self, feed: Feed, axis: int) -> str:
        """Return the name of a dynamic axis: the user's, or a letter such as N or H.

        Each input gets names of its own, since nothing proves that two sizes must be equal.
        """
        if feed.sizes and isinstance(given := feed.sizes[axis], str):
            return given
        rank, number = len(self._known[feed.node] or ()), self._feeds.index(feed)
        sides = [each for each in range(rank) if self._is_side(feed.node, each)]
        letters = {0: "N", **dict(zip(reversed(sides), "WHD", strict=False))}
        letter = letters.get(axis, f"D{axis}")
        return f"{letter}_{number + 1}" if number else letter

    def _is_side(self, node: Node, axis: int) -> bool:
        """Return whether an axis of an input is a spatial axis of an image or a volume."""
        rank = len(self._known[node] or ())
        is_first = node in self._channels_first
        return rank > 3 and axis in (range(2, rank) if is_first else range(1, rank - 1))

    def _usual(self, axis: Axis) -> int:
        if axis[1] == 0:
            return _BATCH
        if self._is_side(*axis):
            return _SIDE if len(self._known[axis[0]] or ()) == 4 else _SIDE // 4
        return 3 if len(self._known[axis[0]] or ()) > 3 else _LENGTH

    def _candidates(self, axis: Axis, chosen: Sizes) -> Iterator[int]:
        """Yield sizes to try for an axis, the likeliest first."""
        yield self._usual(axis)
        yield from (
            n * factor for n in set(chosen.values()) - {_BATCH} for factor in (1, 2, 3, 4, 8)
        )
        if self._is_side(*axis):
            yield from _SIDES
        elif len(self._known[axis[0]] or ()) > 3:
            yield 1  # The one channel of a grey image.
        for node in self._graph.nodes:
            if node.op == "Const":
                shape = partial_shape(attribute(node, "value").tensor_shape) or ()
                yield from (size for size in shape if size and size > 1)
            elif node.op == "Reshape":
                yield from (size for size in _stated_sizes(node.inputs[1]) if size > 1)
            elif node.op in ("Unpack", "Split"):
                yield attribute(node, "num") or attribute(node, "num_split")
        yield from range(1, 33)

    def _infer(self, sizes: Sizes) -> list[PartialShape | None] | ShapeError:
        shapes = {**dict.fromkeys(self._known), **self.shapes(sizes)}
        key = tuple(shapes.values())
        if key not in self._results:
            set_input_shapes(self._graph_def, shapes)
            try:
                self._results[key] = self._checked_outputs()
            except ShapeError as error:
                self._results[key] = error
        return self._results[key]

    def _checked_outputs(self) -> list[PartialShape | None]:
        """Return the outputs' inferred shapes, or raise `ShapeError`.

        TensorFlow accepts any multiple of a kernel's channels, as a grouped convolution. Where the
        channels are being guessed, only the kernel's own number is accepted here.
        """
        count = len(self._graph.outputs)
        convolutions = [node for node in self._graph.nodes if node.op in ("Conv2D", "Conv3D")]
        given = [value for node in convolutions for value in node.inputs]
        shapes = inferred_shapes(self._graph_def, [*self._graph.outputs, *given])
        for node, x, kernel in zip(
            convolutions, shapes[count::2], shapes[count + 1 :: 2], strict=True
        ):
            channels = x and x[1 if text(node, "data_format").startswith("NC") else -1]
            if not self._results and not channels:
                self._open_convolutions.add(node)
            if node in self._open_convolutions and channels and kernel and kernel[-2] != channels:
                raise ShapeError(f"{node.name} takes {kernel[-2]} channels, and not {channels}")
        return shapes[:count]

    def _refusal(self, why: str) -> Refusal:
        shapes = self.shapes({})
        inputs = [
            f"{f.name} {shape_text(shapes[f.node]) if f.node in shapes else 'of unknown rank'}"
            for f in self._feeds
        ]
        message = (
            f"the graph does not work out for {listed(inputs) or 'its constants'}\n{why}\n"
            "Give each input's shape, with letters for free sizes: --input NAME=N,H,W,3"
        )
        return Refusal(INPUT_SHAPE.unfixed(message, [feed.name for feed in self._feeds]))


def _requested(feed: Feed) -> PartialShape | None:
    """Return an input's shape from the graph and `--input`, with None for each free size."""
    if feed.sizes is None:
        return feed.node.shape
    stated = feed.node.shape or (None,) * len(feed.sizes)
    pairs = zip(feed.sizes, stated, strict=True)
    return tuple(None if isinstance(size, str) else size or old for size, old in pairs)


def _shape_guesses(graph: Graph, node: Node) -> Iterator[PartialShape]:
    """Yield shapes to try for an input of unknown rank.

    An input that is reshaped at once would work at any rank. It is most often flat, so that guess
    comes first.
    """
    readers, reached = graph.readers(), [node]
    for each in reached:
        for reader, slot in readers[each]:
            if reader.op in IDENTITIES | {"Cast"}:
                reached.append(reader)
            elif reader.op == "Reshape" and slot == 0:
                first, *rest = _stated_sizes(reader.inputs[1]) or [-1]
                if rest and min(rest) > 0:
                    yield first if first > 0 else None, math.prod(rest)
    yield from ((None,) * rank for rank in _RANKS)


def _stated_sizes(target: Value) -> list[int]:
    """Return the sizes in a Reshape's target as far as they are constant, with -1 for others."""
    constants = Constants()
    if target.node.op == "Pack":
        return [constants.scalar(value) or -1 for value in target.node.inputs]
    array = constants.of(target)
    return [] if array is None else [*map(int, array.ravel())]
