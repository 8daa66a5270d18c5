"""Work out the inputs' ranks and sizes: trace with unknown sizes, then solve the conditions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from modelfix.core.graph import PartialShape, upstream
from modelfix.core.interface import Feed
from modelfix.export.sizes import Atom, Dim, Shape, SizeSpace, atoms_of
from modelfix.export.solver import Choice, Solver, Unknown
from modelfix.export.tensor import Misfit
from modelfix.formats.mxnet.graph.inputs import RANKS, likely_dtype, likely_shape
from modelfix.formats.mxnet.operators.tracing import Trace, Tracer

# An input's shape before solving. Each size is a number, a name from the user, or None if unknown.
Outline = tuple[int | str | None, ...]

# An unrolled network can have an input for every step, and each try is a whole tracing.
SUSPECTS_TRIED = 8


@dataclass(frozen=True)
class Attempt:
    """One guess at the inputs' ranks, with the trace and the sizes that came of it.

    `shown` are the unknowns of the export's own inputs, and not those of inputs fixed by `--set`.
    `stops` are the positions of the nodes that reject the shapes, so it is empty if the guess fits.
    """

    outlines: dict[str, Outline]
    inputs: dict[str, tuple[Shape, str]]
    trace: Trace
    solver: Solver
    choice: Choice
    shown: list[Unknown]
    stops: list[int]

    @property
    def progress(self) -> tuple[bool, int, int]:
        """A sort key that is greater for an attempt that got further through the graph."""
        return not self.stops, min(self.stops, default=0), len(self.trace.tensors)

    def sized(self, choice: Choice) -> dict[str, tuple[tuple[int, ...], str]]:
        """Return each input's shape and type, with the unknown sizes taken from `choice`."""
        values = self.solver.evaluation(choice)
        return {
            name: (tuple(int(values.of(size)[0]) for size in shape), dtype)
            for name, (shape, dtype) in self.inputs.items()
        }


def search(tracer: Tracer, feeds: Sequence[Feed]) -> Attempt:
    """Try ranks for the inputs. Return the first attempt that fits, or else the furthest."""
    graph = tracer.inference.graph
    readers = graph.readers()
    dtypes = {feed.name: feed.dtype or likely_dtype(feed.node, readers) for feed in feeds}
    given: dict[str, Outline | None] = {
        feed.name: np.shape(feed.constant) or feed.sizes for feed in feeds
    }
    likely = {feed.name: likely_shape(feed.node, readers) for feed in feeds}
    outlines = {
        name: (None,) * len(likely[name]) if known is None else known
        for name, known in given.items()
    }
    best = _attempt(tracer, outlines, dtypes, likely)
    while best.stops:
        behind = upstream([graph.nodes[min(best.stops)]])
        suspects = [f.name for f in feeds if given[f.name] is None and f.node in behind]
        attempts = (
            _attempt(tracer, other, dtypes, likely) for other in _reranked(best.outlines, suspects)
        )
        furthest = best
        for attempt in attempts:
            furthest = max(furthest, attempt, key=lambda each: each.progress)
            if not furthest.stops:
                break
        if furthest is best:
            break
        best = furthest
    # Prefer the shape (N,) to (N, 1) for an input of indices, if the graph takes both.
    indices = {name for fed, use, _ in best.trace.onnx.uses if use == "index" for name in fed}
    sized = best.sized(best.choice)
    if columns := [n for n in indices if given[n] is None and sized[n][0][1:] == (1,)]:
        vectors = _attempt(tracer, best.outlines | dict.fromkeys(columns, (None,)), dtypes, likely)
        return best if vectors.stops else vectors
    return best


def _reranked(outlines: dict[str, Outline], suspects: list[str]) -> Iterator[dict[str, Outline]]:
    """Yield the outlines with other ranks for the `suspects`: one at a time, then all together."""
    singly = [[name] for name in suspects[-SUSPECTS_TRIED:]]
    together = [suspects] if len(suspects) > 1 else []
    for groups in (singly, together):
        for rank, group in product(RANKS, groups):
            if any(len(outlines[name]) != rank for name in group):
                yield outlines | dict.fromkeys(group, (None,) * rank)


def _attempt(
    tracer: Tracer,
    outlines: dict[str, Outline],
    dtypes: Mapping[str, str],
    likely: Mapping[str, PartialShape],
) -> Attempt:
    """Trace the graph with inputs of these outlines, and solve for their sizes."""
    space = SizeSpace()

    def dim(name: str, axis: int, size: int | str | None) -> Dim:
        return (
            size if isinstance(size, int) else space.size(Atom("free", size or f"{name}[{axis}]"))
        )

    inputs = {
        name: (tuple(dim(name, axis, size) for axis, size in enumerate(outline)), dtypes[name])
        for name, outline in outlines.items()
    }
    trace = tracer.trace(space, inputs)
    conditions = trace.onnx.conditions
    undecided = space.depending_on("open") | space.measured
    decidable = [c for c in conditions if undecided.isdisjoint(atoms_of(c.left, c.right))]
    declared = {
        size: number
        for name, (shape, _) in inputs.items()
        if len(shape) == len(likely[name])
        for size, number in zip(shape, likely[name], strict=True)
        if number
    }
    sizes = (size for outputs in trace.tensors.values() for each in outputs for size in each.shape)
    seen = [size for size in dict.fromkeys(sizes) if isinstance(size, int)]
    solver = Solver(space, decidable, [shape for shape, _ in inputs.values()], declared, seen)
    choice, failed = solver.solve()
    # An axis that only inputs fixed by --set have cannot follow a dynamic axis. It becomes 1 where
    # that is valid, so that it broadcasts.
    fed = (inputs[feed.name][0] for feed in tracer.inference.feeds if feed.constant is None)
    shown = {solver.unknown(size) for shape in fed for size in shape}
    if not failed:
        choice = solver.shrunk(choice, [unknown for unknown in choice if unknown not in shown])
    stops = [fault.position for fault in trace.faults if isinstance(fault.error, Misfit)]
    stops += [position for position, _ in trace.onnx.wrong_weights.values()]
    if failed:
        stops.append(conditions[failed])
    return Attempt(
        outlines, inputs, trace, solver, choice, [u for u in choice if u in shown], stops
    )
