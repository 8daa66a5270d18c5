"""Work out the inputs' ranks and sizes: trace with unknown sizes, then solve the conditions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from modelfix.core.graph import Graph, Node, Value, upstream
from modelfix.core.interface import Feed
from modelfix.export.free_sizes import Sizes, settle_sizes
from modelfix.export.sizes import Atom, Dim, Shape, SizeSpace
from modelfix.export.solver import Choice, Solver
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.graph.constants import Constants
from modelfix.formats.tensorflow.graph.kinds import IDENTITIES
from modelfix.formats.tensorflow.graph.nodes import text
from modelfix.formats.tensorflow.operators.tracing import Trace, Tracer

# An input's shape before solving. Each size is a number, a name from the user, or None if unknown.
Outline = tuple[int | str | None, ...]

_RANKS = (1, 2, 4, 3, 5, 0)
# An unrolled network can have an input for every step, and each try is a whole tracing.
_SUSPECTS_TRIED = 8


@dataclass(frozen=True)
class Attempt:
    """One guess at the inputs' ranks, with the trace and the sizes that came of it.

    `stop` is the position of the first node that rejects the shapes, or None if the guess fits.
    """

    feeds: Sequence[Feed]
    shapes: list[Shape]
    trace: Trace
    solver: Solver
    choice: Choice
    stop: int | None

    @property
    def progress(self) -> tuple[float, int]:
        """A sort key that is greater for an attempt that got further through the graph."""
        return math.inf if self.stop is None else self.stop, len(self.trace.values)

    def sized(self) -> list[tuple[int, ...]]:
        """Return each input's shape, with the unknown sizes taken from `choice`."""
        values = self.solver.evaluation(self.choice)
        return [tuple(int(values.of(size)[0]) for size in shape) for shape in self.shapes]


def search(tracer: Tracer, feeds: Sequence[Feed]) -> Attempt:
    """Try ranks for the inputs that have none. Return the first that fit, or else the furthest."""
    graph, outlines = tracer.graph, [*map(_requested, feeds)]
    unranked = [number for number, outline in enumerate(outlines) if outline is None]
    readers = graph.readers() if unranked else {}
    guesses = {n: [*_shape_guesses(readers, feeds[n].node)] for n in unranked}
    chosen = [guesses[n][0] if each is None else each for n, each in enumerate(outlines)]
    best = _attempt(tracer, feeds, chosen)
    while best.stop is not None:
        behind = upstream([graph.nodes[best.stop]])
        suspects = [number for number in unranked if feeds[number].node in behind]
        furthest, start = best, chosen
        for other in _reranked(start, suspects, guesses):
            attempt = _attempt(tracer, feeds, other)
            if attempt.progress > furthest.progress:
                furthest, chosen = attempt, other
            if furthest.stop is None:
                break
        if furthest is best:
            break
        best = furthest
    return best


def settle(tracer: Tracer, attempt: Attempt) -> tuple[Sizes, Trace]:
    """Return the inputs' final shapes and the trace at those, given an attempt that fits."""
    feeds, trace = attempt.feeds, attempt.trace
    sizes = settle_sizes(trace.onnx, attempt.solver, attempt.choice, feeds, attempt.shapes)
    shapes = [sizes.inputs[feed.name][0] for feed in feeds]
    if shapes != attempt.shapes:
        trace = tracer.trace(sizes.space, [*zip(feeds, shapes, strict=True)])
    return sizes, trace


def _attempt(tracer: Tracer, feeds: Sequence[Feed], outlines: Sequence[Outline]) -> Attempt:
    """Trace the graph with inputs of these outlines, and solve for their sizes."""
    space, channels_first = SizeSpace(), _channels_first(tracer.graph)
    taken = {size for outline in outlines for size in outline}
    last = [number for number, feed in enumerate(feeds) if feed.node not in channels_first]

    def dim(number: int, axis: int, size: int | str | None) -> Dim:
        if size is None:
            size = _axis_name(number, axis, len(outlines[number]), number in last)
            while size in taken:
                size += "_"
        return size if isinstance(size, int) else space.size(Atom("free", size))

    shapes = [
        tuple(dim(number, axis, size) for axis, size in enumerate(outline))
        for number, outline in enumerate(outlines)
    ]
    trace = tracer.trace(space, [*zip(feeds, shapes, strict=True)])
    conditions = trace.onnx.conditions
    decidable = [each for each in conditions if not space.is_measured(each.left, each.right)]
    tensors = (x for outputs in trace.values.values() for x in outputs if isinstance(x, Tensor))
    seen = dict.fromkeys(size for x in tensors for size in x.shape if isinstance(size, int))
    solver = Solver(space, decidable, shapes, {}, [*filter(None, seen)], last)
    choice, failed = solver.solve()
    stops = (trace.first_misfit, failed and conditions[failed])
    stop = min((each for each in stops if isinstance(each, int)), default=None)
    return Attempt(feeds, shapes, trace, solver, choice, stop)


def _axis_name(number: int, axis: int, rank: int, channels_last: bool) -> str:
    """Return a name such as N or H for a dynamic axis of the input with this number.

    Each input gets names of its own, until the graph shows that two sizes must be equal.
    """
    sides = range(rank - 1 - channels_last, 1 - channels_last, -1) if rank > 3 else ()
    letter = {0: "N", **dict(zip(sides, "WHD", strict=False))}.get(axis, f"D{axis}")
    return f"{letter}_{number + 1}" if number else letter


def _channels_first(graph: Graph) -> set[Node]:
    laid_out = (node for node in graph.nodes if "data_format" in node.attributes and node.inputs)
    return {node.inputs[0].node for node in laid_out if text(node, "data_format").startswith("NC")}


def _requested(feed: Feed) -> Outline | None:
    """Return an input's shape from the graph and `--input`, or None if its rank is unknown."""
    if feed.sizes is None:
        return feed.node.shape
    stated = feed.node.shape or (None,) * len(feed.sizes)
    return tuple(size or old for size, old in zip(feed.sizes, stated, strict=True))


def _reranked(
    outlines: list[Outline], suspects: list[int], guesses: Mapping[int, list[Outline]]
) -> Iterator[list[Outline]]:
    """Yield the outlines with other guesses for the `suspects`: one at a time, then all."""
    changes = [{n: guess} for n in suspects[-_SUSPECTS_TRIED:] for guess in guesses[n]]
    if len(suspects) > 1:
        changes += (dict.fromkeys(suspects, (None,) * rank) for rank in _RANKS)
    if len(suspects) == 2:
        pairs = product(*(guesses[number] for number in suspects))
        changes += (dict(zip(suspects, pair, strict=True)) for pair in pairs)
    for change in changes:
        if (other := [change.get(n, each) for n, each in enumerate(outlines)]) != outlines:
            yield other


def _shape_guesses(readers: Mapping[Node, list[tuple[Node, int]]], node: Node) -> Iterator[Outline]:
    """Yield shapes to try for an input of unknown rank.

    An input that is reshaped at once would work at any rank. It is most often flat, so that guess
    comes first.
    """
    reached = [node]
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
