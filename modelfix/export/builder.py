"""Collect ONNX nodes, while keeping track of every tensor's shape and type.

Shapes hold `Size`s where an input is free. What an operator requires of them is recorded as a
condition for the solver; what it requires of plain numbers is checked at once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from modelfix.core.findings import shape_text
from modelfix.core.interface import Meaning
from modelfix.export.sizes import Atom, Condition, Dim, Shape, Size, SizeSpace, larger
from modelfix.export.tensor import Misfit, Tensor, Unsupported

# Operators that only move the values of their first input, or for Concat of all.
_MOVERS = frozenset(
    (
        *("Cast", "Concat", "Expand", "Gather", "Identity", "Reshape"),
        *("Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
    )
)


@dataclass(eq=False, slots=True)
class Step:
    """One ONNX node. An input of None is an optional one that is left out."""

    op: str
    inputs: Sequence[Tensor | None]
    outputs: list[Tensor]
    attributes: dict[str, Any]
    scope: str


@dataclass(eq=False)
class Body:
    """A graph: the model's own, or that of a loop or a branch."""

    inputs: list[Tensor] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)


class Builder:
    def __init__(self, opset: int, space: SizeSpace, inferred: dict[int, Dim]) -> None:
        self.opset = opset
        self.space = space
        self.main = Body()
        # Sizes are worked out from the inputs' shapes, ahead of all else, so any body sees them.
        self.size_steps: list[Step] = []
        # Where the tracing stands: the source node's name, its place, and whether weights follow.
        self.scope = ""
        self.position = 0
        self.after_last_layer = False
        self.conditions: dict[Condition, int] = {}
        self.inferred = inferred
        self.open_sizes: dict[int, str] = {}
        self.wrong_weights: dict[str, tuple[int, str]] = {}
        self.uses: list[tuple[frozenset[str], Meaning, Shape]] = []
        self.axis_names: dict[Dim, str] = {}
        # For each tensor of sorted indices: what was sorted, and along which axis.
        self.rankings: dict[Tensor, tuple[Tensor, int | None]] = {}
        self._steps = self.main.steps
        self._constants: dict[tuple[str, tuple[int, ...], bytes], Tensor] = {}
        self._atoms: dict[int, Tensor] = {}
        self._sizes: dict[Shape, Tensor] = {}

    def op(
        self,
        op: str,
        *inputs: Tensor | None,
        shape: Sequence[Dim] | None = None,
        dtype: str | None = None,
        **attributes: Any,
    ) -> Tensor:
        """A node with one output, which is like the first input unless said otherwise."""
        first = inputs[0] if inputs else None
        shape = first.shape if shape is None and first else shape or ()
        dtype = dtype or (first.dtype if first else "float32")
        return self.multi(op, inputs, [(shape, dtype)], **attributes)[0]

    def multi(
        self,
        op: str,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[tuple[Sequence[Dim], str]],
        **attributes: Any,
    ) -> list[Tensor]:
        results = [Tensor(self, tuple(shape), dtype) for shape, dtype in outputs]
        if op in _MOVERS:
            moved = inputs if op == "Concat" else inputs[:1]
            fed_by = frozenset(name for tensor in moved if tensor for name in tensor.fed_by)
            for result in results:
                result.fed_by = fed_by
        self._steps.append(Step(op, inputs, results, attributes, self.scope))
        return results

    def input(self, name: str, shape: Shape, dtype: str) -> Tensor:
        tensor = Tensor(self, shape, dtype, name, fed_by=frozenset([name]))
        self.main.inputs.append(tensor)
        for axis, size in enumerate(shape):
            if isinstance(size, Size) and size.atom is not None and size.atom not in self._atoms:
                with self._computing_sizes():
                    sizes = self.op("Shape", tensor, shape=(len(shape),), dtype="int64")
                    self._atoms[size.atom] = sizes.narrow(0, axis, axis + 1)
        return tensor

    def constant(self, values: ArrayLike, dtype: str) -> Tensor:
        with np.errstate(all="ignore"):
            array = np.asarray(values).astype(dtype)
        key = (dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = Tensor(self, array.shape, dtype, values=array)
        return self._constants[key]

    def scalar(self, value: float | Dim, dtype: str) -> Tensor:
        if isinstance(value, Size):
            return self.sizes([value]).reshape(()).cast(dtype)
        return self.constant(value, dtype)

    def sizes(self, sizes: Sequence[Dim]) -> Tensor:
        """The sizes as a vector, worked out at run time where they are free."""
        key = tuple(sizes)
        numbers = [size for size in key if isinstance(size, int)]
        if len(numbers) == len(key):
            return self.constant(numbers, "int64")
        if key not in self._sizes:
            with self._computing_sizes():
                for number in self.space.reached(key, known=self._atoms):
                    kind, _, operands = self.space.atoms[number]
                    # An open size has no value yet; the graph is traced again once it has.
                    computed = operands and self.op(kind, *map(self._polynomial, operands))
                    self._atoms[number] = computed or self.constant([1], "int64")
                parts = [self._polynomial(size) for size in key]
                self._sizes[key] = self.op("Concat", *parts, shape=(len(key),), axis=0)
        return self._sizes[key]

    def open_size(self, axis: int) -> Dim:
        """A size that the file leaves out, and that a later `equal` gives."""
        size = self.space.size(Atom("open", f"{self.position}:{self.scope}:{axis}"))
        assert size.atom is not None
        if size.atom in self.inferred:
            return self.inferred[size.atom]
        self.open_sizes[size.atom] = self.scope
        return size

    def equal(self, one: Dim, other: Dim, what: str) -> Dim:
        """Require two sizes to be equal, and give the simpler."""
        for size, value in ((one, other), (other, one)):
            is_open = isinstance(size, Size) and size.atom in self.open_sizes
            if is_open and not self.space.made_of(value, "open"):
                assert isinstance(size, Size) and size.atom is not None
                self.inferred.setdefault(size.atom, value)
                return value
        self._require(Condition("equal", one, other), one - other, what)
        return other if isinstance(other, int) else one

    def at_least(self, size: Dim, least: Dim, what: str) -> None:
        self._require(Condition("at least", size, least), size - least, what)

    def divided(self, size: Dim, parts: Dim, what: str) -> Dim:
        """Require a size to divide evenly, and give the quotient."""
        quotient = size // parts
        self.equal(size, quotient * parts, what)
        return quotient

    def same_shape(self, one: Shape, other: Shape) -> Shape:
        if len(one) != len(other):
            raise Misfit("their ranks differ")
        return tuple(
            self.equal(a, b, "their shapes differ") for a, b in zip(one, other, strict=True)
        )

    def broadcast(self, one: Shape, other: Shape) -> Shape:
        rank = max(len(one), len(other))
        padded = [(1,) * (rank - len(shape)) + shape for shape in (one, other)]
        return tuple(self._broadcast(a, b) for a, b in zip(*padded, strict=True))

    def parameter(self, tensor: Tensor, shape: Sequence[Dim]) -> Tensor:
        """Require a shape of a layer's weight. A stored one that misfits is noted, not raised."""
        try:
            self.same_shape(tensor.shape, tuple(shape))
        except Misfit:
            if not tensor.weight:
                raise
            how = f"is {shape_text(tensor.shape)}, but {self.scope} needs {shape_text(shape)}"
            self.wrong_weights.setdefault(tensor.name, (self.position, how))
            return Tensor(self, tuple(shape), tensor.dtype)
        return tensor

    def used_as(self, tensor: Tensor, meaning: Meaning, *sizes: Dim) -> None:
        """Say what the tensor's values mean, so that sample inputs can be made to fit."""
        if tensor.fed_by:
            self.uses.append((tensor.fed_by, meaning, sizes))

    def needs_opset(self, opset: int, what: str) -> None:
        if self.opset < opset:
            raise Unsupported(f"{what} needs --opset {opset} or later")

    @contextmanager
    def body(self, inputs: Sequence[tuple[Shape, str]]) -> Iterator[Body]:
        """Build a subgraph. The caller sets its outputs before the block ends."""
        body = Body([Tensor(self, shape, dtype) for shape, dtype in inputs])
        with self._writing_to(body.steps):
            yield body
            # ONNX wants each output of a subgraph to be made inside it, and only once.
            body.outputs = [self.op("Identity", output) for output in body.outputs]

    @contextmanager
    def _writing_to(self, steps: list[Step]) -> Iterator[None]:
        outer, self._steps = self._steps, steps
        try:
            yield
        finally:
            self._steps = outer

    @contextmanager
    def _computing_sizes(self) -> Iterator[None]:
        outer, self.scope = self.scope, "sizes"
        with self._writing_to(self.size_steps):
            yield
        self.scope = outer

    def _polynomial(self, size: Dim) -> Tensor:
        if isinstance(size, int):
            return self.constant([size], "int64")
        total: Tensor | None = None
        for atoms, factor in size.terms:
            factors = [self._atoms[number] for number in atoms]
            if factor != 1 or not factors:
                factors.append(self.constant([factor], "int64"))
            term = factors[0]
            for other in factors[1:]:
                term = term * other
            total = total + term if total else term
        assert total
        return total

    def _require(self, condition: Condition, excess: Dim, what: str) -> None:
        if isinstance(excess, Size):
            self.conditions.setdefault(condition, self.position)
        elif excess < 0 or (excess and condition.relation == "equal"):
            raise Misfit(what)

    def _broadcast(self, one: Dim, other: Dim) -> Dim:
        if one == other or other == 1:
            return one
        if one == 1:
            return other
        if isinstance(one, int) and isinstance(other, int):
            raise Misfit("their shapes do not broadcast")
        if any(isinstance(size, Size) and size.atom in self.open_sizes for size in (one, other)):
            return self.equal(one, other, "their shapes do not broadcast")
        self.conditions.setdefault(Condition("broadcasts with", one, other), self.position)
        return next((size for size in (one, other) if isinstance(size, int)), 0) or larger(
            one, other
        )
