"""Read from a graph what each input is taken for, and which of its values could make a difference.

Each input is followed through the operators that only move, scale or shift its values. What reads
it then says whether it is an index, a length or a mask, and what it is compared with.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from modelfix.validation.graphs.caches import cache_axis
from modelfix.validation.graphs.containers import Container, container_of
from modelfix.validation.graphs.decisions import LARGEST_BOUND, clip_bounds, table_of
from modelfix.validation.graphs.outline import (
    COMPARISONS,
    LOOKUPS,
    MOVES,
    ORDERINGS,
    RESHAPES,
    SIZE_INPUTS,
    Outline,
    attribute,
    operators,
)

Columns = tuple[int, ...] | None
# A number, or an axis of an input: the input's number and the axis.
Limit = int | tuple[int, int]

_KEEP_VALUES = operators("Concat Clip Min Max Floor Ceil Round Abs ReduceMax ReduceMin ReduceMean")
_KEEP_LAYOUT = operators("Identity Cast CastLike Clip Min Max Add Sub Mul Div Neg")
_MASK_READERS = MOVES | COMPARISONS
_MASK_READERS |= operators("Concat Add Sub Mul Div Not And Or Where Shape Size ReduceSum CumSum")
_MASK_READERS |= operators("ReduceMax ReduceMin NonZero Clip Min Max MatMul Neg")
# After these, the size of a value no longer follows the size of the input's.
_BOUNDED = COMPARISONS | operators("Shape Size NonZero ArgMax ArgMin NonMaxSuppression Softmax")
_SEQUENCE_LENGTHS = {("RNN", 4), ("GRU", 4), ("LSTM", 4), ("ReverseSequence", 1)}
_HIDING_FACTOR = 1000
_MOST_THRESHOLDS = 16


class Lookup(NamedTuple):
    """`scale` times some `columns` of an input, plus `offset`, is an index below `rows`."""

    rows: Limit
    scale: float
    offset: NDArray[Any]
    columns: Columns
    table: str


@dataclass
class Domain:
    """What the graphs show of one input. Columns are places on its last axis."""

    lookups: list[Lookup] = field(default_factory=list)
    # The rows of the largest table that it picks from in some way, as behind a hash.
    reached_rows: int = 0
    is_index: bool = False
    is_length: bool = False
    longest: list[Limit] = field(default_factory=list)
    thresholds: set[float] = field(default_factory=set)
    # The values that it is tested to be equal to, as the one that marks padding is.
    markers: set[float] = field(default_factory=set)
    # The columns that are tested for NaN or for infinity, by the testing operator. None is all.
    tests: dict[str, Columns] = field(default_factory=dict)
    acts_as_mask: bool = False
    hides_with_one: bool = False
    # It goes into arithmetic that no mask would.
    is_quantity: bool = False
    # It is divided, or its sign is taken, so a negative value makes a difference.
    is_signed: bool = False
    is_hashed: bool = False
    # Large values could make a tensor too large for memory.
    sets_a_size: bool = False
    container: Container | None = None
    # The free axis along which the graph appends to it, and then returns it, as a decoder does.
    cache_axis: int | None = None


class _Carrier(NamedTuple):
    """A tensor that holds `scale` times the input plus `offset`.

    NaN stands for a factor or an offset that differs from value to value. One that `is_aligned`
    still has the input's `columns` on its last axis.
    """

    name: str
    scale: float = 1.0
    offset: NDArray[Any] = np.zeros(())
    columns: Columns = None
    is_aligned: bool = True


def read_domain(
    outline: Outline, number: int, domain: Domain, places: tuple[int, ...]
) -> list[Lookup]:
    """Add to `domain` what a graph shows of one input. `places` renumbers the graph's inputs.

    Return the input's lookups in this graph. Behind a hash, its value is taken for the row.
    """
    name, known, hashed = outline.inputs[number], len(domain.lookups), []
    _Reader(outline, name, domain, places).read()
    domain.container = domain.container or container_of(outline, name)
    if domain.cache_axis is None:
        domain.cache_axis = cache_axis(outline, name)
    reached = outline.downstream([name], stops=_BOUNDED)
    for node, slot in (each for tensor in reached for each in outline.readers.get(tensor, ())):
        domain.sets_a_size |= slot in SIZE_INPUTS.get(node.op_type, ())
        if slot == 1 and (table := table_of(outline, node)):
            domain.reached_rows = max(domain.reached_rows, table.rows)
            hashed.append(Lookup(table.rows, 1, np.zeros(()), None, table.name))
    return domain.lookups[known:] or sorted(hashed, key=lambda lookup: lookup.table)


class _Reader:
    """Follows one input through a graph, and notes in `domain` what its readers show."""

    def __init__(
        self, outline: Outline, name: str, domain: Domain, places: tuple[int, ...]
    ) -> None:
        self._outline, self._name, self._domain, self._places = outline, name, domain, places
        self._is_whole = not outline.dtype(name).startswith("float")

    def read(self) -> None:
        carriers, seen = [_Carrier(self._name)], {self._name}
        for carrier in carriers:
            self._domain.is_quantity |= carrier.name in self._outline.outputs
            for node, slot in self._outline.readers.get(carrier.name, ()):
                self._note_lookup(carrier, node, slot)
                self._note_comparison(carrier, node, slot)
                self._note_arithmetic(carrier, node, slot)
                fresh = [
                    each for each in self._passed(carrier, node, slot) if each.name not in seen
                ]
                seen.update(each.name for each in fresh)
                carriers += fresh

    def _passed(self, carrier: _Carrier, node: NodeProto, slot: int) -> list[_Carrier]:
        """Return the results of a node that still hold the input's values."""
        op, outline = node.op_type, self._outline
        other = outline.constant(node.input[1 - slot]) if len(node.input) == 2 else None
        number = None if other is None else outline.scalar(node.input[1 - slot])
        scale, offset = carrier.scale, carrier.offset
        if op in ("Add", "Sub") and other is not None:
            is_row = carrier.is_aligned and other.size == (other.shape or (1,))[-1]
            if number is not None or (is_row and offset.size in (1, other.size)):
                shift = other.ravel().astype(float) if number is None else number
            else:
                shift = math.nan
            sign = -1 if (op, slot) == ("Sub", 1) else 1
            scale, offset = (
                sign * scale,
                sign * offset + (-shift if (op, slot) == ("Sub", 0) else shift),
            )
        elif number and math.isfinite(number) and (op == "Mul" or (op, slot) == ("Div", 0)):
            factor = number if op == "Mul" else 1 / number
            scale, offset = scale * factor, offset * factor
        elif other is not None and not self._is_whole and (op == "Mul" or (op, slot) == ("Div", 0)):
            scale = math.nan
        elif op in ("Neg", "Not"):
            scale, offset = -scale, int(op == "Not") - offset
        elif op == "Where" and slot:
            pass
        elif op not in _KEEP_VALUES and not (op in MOVES and slot == 0):
            return []
        moved = carrier._replace(scale=scale, offset=np.asarray(offset))
        if op in _KEEP_LAYOUT:
            return [moved._replace(name=node.output[0])]
        if moved.offset.size > 1 and op not in RESHAPES:
            return []
        picks = self._picked(carrier, node) or [carrier.columns] * len(node.output)
        return [
            moved._replace(name=name, columns=columns, is_aligned=False)
            for name, columns in zip(node.output, picks, strict=True)
        ]

    def _picked(self, carrier: _Carrier, node: NodeProto) -> list[Columns]:
        """Return the input's columns in each result of a node that picks some."""
        op, outline = node.op_type, self._outline
        dims = outline.dims(carrier.name) or ()
        if not carrier.is_aligned or not dims or not isinstance(dims[-1], int):
            return []
        every, last = np.arange(dims[-1]), (-1, len(dims) - 1)
        if op == "Gather" and attribute(node, "axis", 0) in last:
            chosen = outline.constant(node.input[1])
            return (
                []
                if chosen is None
                else [tuple(every.take(chosen.ravel().astype(int), mode="wrap"))]
            )
        if op == "Split" and attribute(node, "axis", 0) in last:
            sizes = outline.operand(node, 1, "split")
            cuts = len(node.output) if sizes is None else np.cumsum(sizes)[:-1]
            return [tuple(part) for part in np.array_split(every, cuts)]
        if op == "Slice":
            names = enumerate(("starts", "ends", "axes", "steps"), start=1)
            starts, ends, axes, steps = (outline.operand(node, *each) for each in names)
            if starts is not None and ends is not None:
                for n, axis in enumerate(range(starts.size) if axes is None else axes.flat):
                    if axis in last:
                        step = 1 if steps is None else steps.flat[n] or 1
                        return [tuple(every[starts.flat[n] : ends.flat[n] : step])]
        return []

    def _note_lookup(self, carrier: _Carrier, node: NodeProto, slot: int) -> None:
        op, outline, domain = node.op_type, self._outline, self._domain
        rows: Limit | None = None
        if op in LOOKUPS and slot == 1:
            rows = self._limit(node.input[0], attribute(node, "axis", 0))
        elif op == "OneHot" and slot == 0:
            rows = int(outline.scalar(node.input[1]) or 0)
        elif (op, slot) in _SEQUENCE_LENGTHS:
            axis = attribute(node, "time_axis", attribute(node, "layout", 0))
            return self._note_length(carrier, self._limit(node.input[0], axis))
        elif (op, slot) == ("Slice", 2) and self._is_whole:
            axes = outline.operand(node, 3, "axes")
            axis = 0 if axes is None else int(axes.flat[0])
            return self._note_length(carrier, self._limit(node.input[0], axis))
        else:
            return None
        # A float that is scaled on its way to a table is a measurement, and any value may come.
        if (self._is_whole or carrier.scale == 1) and np.isfinite(carrier.offset).all():
            domain.is_index = True
            if rows:
                lookup = Lookup(rows, carrier.scale, carrier.offset, carrier.columns, node.input[0])
                domain.lookups.append(lookup)
        return None

    def _note_length(self, carrier: _Carrier, limit: Limit | None) -> None:
        self._domain.is_length = True
        if limit and carrier.scale == 1:
            self._domain.longest.append(limit)

    def _note_comparison(self, carrier: _Carrier, node: NodeProto, slot: int) -> None:
        op, outline, domain = node.op_type, self._outline, self._domain
        if op in ("IsNaN", "IsInf") or (op == "Equal" and node.input[0] == node.input[1]):
            test = "IsInf" if op == "IsInf" else "IsNaN"
            known = domain.tests.get(test, ())
            is_all = known is None or carrier.columns is None
            domain.tests[test] = None if is_all else (*(known or ()), *(carrier.columns or ()))
        for place, bound, is_upper in clip_bounds(outline, node):
            if place == slot:
                self._note_threshold(carrier, np.asarray(bound), 1 if is_upper else -1)
        if op in ("Min", "Max") and len(node.input) == 2:
            bounds = outline.constant(node.input[1 - slot])
            if bounds is not None and bounds.size > 1:
                self._note_threshold(carrier, bounds, 1 if op == "Min" else -1)
        if op not in COMPARISONS:
            return
        other = node.input[1 - slot]
        values = outline.constant(other)
        is_count = values is not None and values.size > 1 and (np.diff(values.ravel()) == 1).all()
        if op in ORDERINGS and values is not None and is_count:
            self._note_length(carrier, values.size)
        elif op in ORDERINGS and (positions := self._range_behind(other)):
            self._note_length(carrier, self._size_in(positions.input[1]))
        elif op in ORDERINGS and self._is_whole and self._may_count_steps(other):
            self._note_length(carrier, None)
        elif values is not None:
            # x > c and x <= c turn between c and c + 1. The other two turn between c - 1 and c.
            turns_above = (op in ("Greater", "LessOrEqual")) == (slot == 0)
            self._note_threshold(carrier, values, 0 if op == "Equal" else 1 if turns_above else -1)
            if op == "Equal" and values.size == carrier.offset.size == 1:
                domain.markers.add((values.item() - carrier.offset.item()) / carrier.scale)
            if op == "Equal" and values.size == 1 and values.item() in (0, 1):
                self._note_condition(carrier, node.output[0], true_at=values.item())
            elif (op, slot) in (("Greater", 0), ("Less", 1)) and not values.any():
                self._note_condition(carrier, node.output[0], true_at=1)

    def _note_threshold(self, carrier: _Carrier, values: NDArray[Any], step: int) -> None:
        """Note the input's values at these constants, and for whole ones those a `step` beyond."""
        targets = np.unique(values.astype(float))[:_MOST_THRESHOLDS, None]
        found = np.ravel((targets - carrier.offset.ravel()) / carrier.scale)[:_MOST_THRESHOLDS]
        found = found[np.abs(found) < LARGEST_BOUND]
        if self._is_whole:
            beyond = found + step * np.sign(carrier.scale) * (found % 1 == 0)
            found = np.concatenate([np.floor(found), np.ceil(beyond)])
        self._domain.thresholds.update(found.tolist())

    def _note_arithmetic(self, carrier: _Carrier, node: NodeProto, slot: int) -> None:
        op, outline, domain = node.op_type, self._outline, self._domain
        has_weights = op == "MatMul" and not outline.dynamic.issuperset(node.input)
        is_operand = op in ("Where", "Div") and slot > 0
        domain.is_quantity |= op not in _MASK_READERS or has_weights or is_operand
        domain.is_signed |= slot == 0 and op in ("Div", "Mod", "Abs", "Sign")
        domain.is_hashed |= slot == 0 and op in ("Mod", "BitwiseAnd", "BitwiseXor")
        if outline.dtype(carrier.name) == "bool":
            self._note_condition(carrier, carrier.name, true_at=1)
        elif op == "Mul" and abs(outline.scalar(node.input[1 - slot]) or 0) >= _HIDING_FACTOR:
            factor = outline.scalar(node.input[1 - slot]) or 0
            at_zero, at_one = (factor * (carrier.scale * x + carrier.offset.max()) for x in (0, 1))
            if max(at_zero, at_one) == 0:
                domain.acts_as_mask, domain.hides_with_one = True, at_one < 0

    def _note_condition(self, carrier: _Carrier, condition: str, true_at: float) -> None:
        """Note a boolean tensor that is true where the carrier holds `true_at`."""
        outline, domain = self._outline, self._domain
        domain.acts_as_mask = True
        is_true_at_one = carrier.scale + carrier.offset.max() == true_at
        names = [condition]
        for name in names:
            for node, slot in outline.readers.get(name, ()):
                if slot == 0 and node.op_type in MOVES:
                    names.append(node.output[0])
                elif slot == 0 and node.op_type == "Where":
                    fills = [each not in outline.computed for each in node.input[1:]]
                    if fills[0] != fills[1]:
                        domain.hides_with_one = fills[0] == is_true_at_one

    def _limit(self, name: str, axis: int) -> Limit | None:
        dims = self._outline.dims(name) or ()
        size = dims[axis] if -len(dims) <= axis < len(dims) else None
        if isinstance(size, str) and size in self._outline.axes:
            number, own_axis = self._outline.axes[size]
            return self._places[number], own_axis
        return size if isinstance(size, int) else None

    def _may_count_steps(self, name: str) -> bool:
        """Return whether a tensor follows the inputs' sizes alone, and is no single number."""
        outline = self._outline
        is_sized = name in outline.dynamic and name not in outline.computed
        return is_sized and outline.dims(name) not in ((), (1,))

    def _range_behind(self, name: str) -> NodeProto | None:
        while (node := self._outline.makers.get(name)) and node.op_type in MOVES:
            name = node.input[0]
        return node if node and node.op_type == "Range" else None

    def _size_in(self, name: str) -> Limit | None:
        """Return the size that a tensor holds, if it is a constant or one entry of a shape."""
        outline, axis = self._outline, 0.0
        while (node := outline.makers.get(name)) and node.op_type in MOVES:
            if node.op_type in ("Gather", "Slice") and node.input[1:]:
                axis = outline.scalar(node.input[1]) or 0
            name = node.input[0]
        if node and node.op_type == "Shape":
            return self._limit(node.input[0], int(axis) + attribute(node, "start", 0))
        return int(outline.scalar(name) or 0) or None
