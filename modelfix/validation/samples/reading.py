"""What the export's graph and its source's say together about the samples to try."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from modelfix.validation.graphs import size_hints
from modelfix.validation.graphs.cost import Cost, Shapes, estimate
from modelfix.validation.graphs.domains import Domain, Lookup, read_domain
from modelfix.validation.graphs.outline import Outline, operators
from modelfix.validation.references import IsCode
from modelfix.validation.trial import OnnxFile, Trial

# A table is compared with the other graph's up to this many values.
LARGEST_TABLE = 2**26
_NARROW = operators("QuantizeLinear DynamicQuantizeLinear QLinearConv QLinearMatMul")
_DECIDING = operators(
    "Round Floor Ceil Sign Cast ArgMax ArgMin TopK Hardmax Mod "
    "Greater GreaterOrEqual Less LessOrEqual Equal"
)


@dataclass(frozen=True)
class ReadGraph:
    """An ONNX file of a trial, with its outline."""

    file: OnnxFile
    outline: Outline


class Reading:
    """What the ONNX graphs of a trial show about its inputs.

    `graphs` has the source's ONNX form if there is one, and then the export. `domains` has an entry
    for each input.
    """

    def __init__(self, trial: Trial) -> None:
        self.graphs = [ReadGraph(file, Outline(file.path)) for file in trial.onnx_files]
        self.source_is_code = isinstance(trial.reference, IsCode)
        self.domains = [Domain() for _ in trial.feeds]
        self._lookups: list[list[tuple[Outline, Lookup]]] = [[] for _ in trial.feeds]
        for graph in self.graphs:
            for number, place in enumerate(graph.file.inputs):
                found = read_domain(graph.outline, number, self.domains[place], graph.file.inputs)
                self._lookups[place] += ((graph.outline, each) for each in found)

    @cached_property
    def stride(self) -> int:
        """The largest factor by which either graph shrinks an axis."""
        return max(size_hints.total_stride(graph.outline) for graph in self.graphs)

    @cached_property
    def size_constants(self) -> list[int]:
        """The constants that input sizes are compared with or cut to, the most telling first.

        Those that only one graph has come first, and small ones come last.
        """
        found = [size_hints.size_constants(graph.outline) for graph in self.graphs]
        shared = set.intersection(*found)
        # A length can pass a constant only in an input that is longer than that.
        limits = (x for domain in self.domains if domain.is_length for x in domain.thresholds)
        found.append({int(x) for x in limits if 2 <= x <= size_hints.LARGEST_CONSTANT})
        return sorted(set.union(*found), key=lambda number: (number in shared, number < 16, number))

    @cached_property
    def operators(self) -> set[str]:
        return {node.op_type for graph in self.graphs for node in graph.outline.nodes}

    @property
    def decides(self) -> bool:
        """Whether a graph rounds, ranks or compares, so a tiny error can change a result much."""
        return not self.operators.isdisjoint(_DECIDING)

    @property
    def is_narrow(self) -> bool:
        """Whether the export computes in float16 or in integers, which hold a small range only."""
        outline = self.graphs[-1].outline
        is_half = any(outline.dtype(name) == "float16" for name in outline.makers)
        return is_half or any(node.op_type in _NARROW for node in outline.nodes)

    def depends_on_values(self, output: int) -> bool:
        """Return whether either graph computes this output from the values of the inputs."""
        return any(
            graph.outline.outputs[graph.file.outputs[output]] in graph.outline.computed
            for graph in self.graphs
        )

    def cost(self, shapes: Shapes) -> Cost:
        """Return the estimated cost of a run on inputs of these shapes."""
        export = self.graphs[-1]
        return Cost(shapes, *estimate(export.outline, [shapes[n] for n in export.file.inputs]))

    def differing_rows(self, place: int) -> list[int]:
        """Return the values of an input that pick a row on which the graphs' tables differ."""
        return [*dict.fromkeys(_differing_rows(self._lookups[place]))]


def _differing_rows(lookups: Sequence[tuple[Outline, Lookup]]) -> Iterator[int]:
    for number, (outline, lookup) in enumerate(lookups):
        for other_outline, other in lookups[number + 1 :]:
            dims = outline.dims(lookup.table)
            if other_outline is outline or dims != other_outline.dims(other.table):
                continue
            if not dims or dims[0] != lookup.rows or lookup.scale != 1 or lookup.offset.size > 1:
                continue
            one = outline.constant(lookup.table, LARGEST_TABLE)
            two = other_outline.constant(other.table, LARGEST_TABLE)
            if one is not None and two is not None and one.shape == two.shape == dims:
                rows = np.flatnonzero((one != two).reshape(len(one), -1).any(axis=1))
                # If most rows differ, any sample shows it, or a factor was folded into the table.
                values = rows - int(lookup.offset.item()) if 2 * len(rows) < len(one) else rows[:0]
                yield from values[values >= 0].tolist()
