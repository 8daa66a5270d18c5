"""Measure which branches, comparisons and table rows the samples reached."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from modelfix.core.results import Unreached
from modelfix.validation.child import Arrays, ChildError
from modelfix.validation.graphs.decisions import NUMBERS_A_DECISION, decisions_of, tables_of
from modelfix.validation.runtime import run_variant
from modelfix.validation.samples.reading import ReadGraph


@dataclass(frozen=True)
class Reach:
    """What one sample reached in one graph.

    Each decision has two goals: to be true, and to be false. `met` and `nearness` have an entry for
    each goal. `rows` has the indices that were looked up in each table.
    """

    met: NDArray[np.bool_]
    nearness: NDArray[np.float64]
    rows: list[NDArray[np.int64]]


class Meter:
    """Adds up what samples reach in one graph."""

    def __init__(self, graph: ReadGraph) -> None:
        self.graph = graph
        self.decisions, self._tables = decisions_of(graph.outline), tables_of(graph.outline)
        self.met = np.zeros(2 * len(self.decisions), bool)
        self.is_measured = False
        self._rows = [np.zeros(table.rows, bool) for table in self._tables]

    @property
    def has_goals(self) -> bool:
        """Whether the graph has any decision or table to cover."""
        return bool(self.decisions or self._tables)

    def measure(self, samples: Sequence[Arrays]) -> list[Reach | None]:
        """Return what each sample reaches, or None for one on which the graph does not run."""
        file = self.graph.file
        given = [[values[place] for place in file.inputs] for values in samples]
        try:
            results = run_variant(file.path, "coverage", given)[1] if given else []
        except ChildError as error:
            if len(samples) == 1 or not error.kind:
                return [None] * len(samples)
            return [self.measure([values])[0] for values in samples]
        count = NUMBERS_A_DECISION * len(self.decisions)
        reaches: list[Reach | None] = []
        for result in results:
            numbers = np.array(result[:count], "float64")
            nearness = np.nan_to_num(numbers[1::2], nan=-np.inf, neginf=-np.inf)
            reaches.append(Reach(numbers[::2] > 0, nearness, result[count:]))
        return reaches

    def count(self, reach: Reach) -> None:
        """Add what one sample reached to the totals."""
        self.is_measured = True
        self.met |= reach.met
        for seen, rows in zip(self._rows, reach.rows, strict=True):
            seen[rows[(-len(seen) <= rows) & (rows < len(seen))]] = True

    def unreached(self) -> Iterator[Unreached]:
        """Yield each decision that never went both ways, and each table with unread rows."""
        graph = self.graph.file.label
        if self.has_goals and not self.is_measured:
            yield Unreached("graph", graph, "", "what the samples reach in it was not measured")
            return
        for decision, met in zip(self.decisions, self.met.reshape(-1, 2), strict=True):
            if not met.all():
                what = (
                    "never evaluated" if not met.any() else f"never {'false' if met[0] else 'true'}"
                )
                yield Unreached(decision.kind, graph, decision.node, f"{decision.text} was {what}")
        for table, seen in zip(self._tables, self._rows, strict=True):
            if not seen.all():
                what = f"{len(seen) - seen.sum():,} of the {len(seen):,} rows of {table.name}"
                yield Unreached("table", graph, table.node, f"{what} were never read")
