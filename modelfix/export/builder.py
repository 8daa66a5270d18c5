"""Collect ONNX nodes, while keeping track of every tensor's shape and type.

A shape holds a symbolic `Size` wherever it depends on a dynamic axis of an input. A requirement on
such a size is recorded as a condition for the solver. A requirement on plain numbers is checked at
once, and raises `Misfit` with the text given as `what`.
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
    """An ONNX graph: the model's main graph, or the subgraph of a loop or a branch."""

    inputs: list[Tensor] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)


class Builder:
    """The ONNX graph under construction. Lowerings receive it as their parameter `onnx`.

    `inferred` maps the atom of each open size (see `open_size`) to the size found for it. The
    builder adds to it, and the caller passes it on to the next trace of the same graph.
    """

    def __init__(self, opset: int, space: SizeSpace, inferred: dict[int, Dim]) -> None:
        self.opset = opset
        self.space = space
        self.main = Body()
        # The nodes that compute sizes. They go first in the main graph, so subgraphs see them.
        self.size_steps: list[Step] = []
        # The source node being lowered: its name, its index, and whether no layer comes after it.
        self.scope = ""
        self.position = 0
        self.after_last_layer = False
        # Each requirement on symbolic sizes, with the position of the first node that made it.
        self.conditions: dict[Condition, int] = {}
        self.inferred = inferred
        # For the atom of each open size that has no value yet: the name of its source node.
        self.open_sizes: dict[int, str] = {}
        # For each weight of the wrong shape: the position of its reader, and what is wrong.
        self.wrong_weights: dict[str, tuple[int, str]] = {}
        # What `used_as` recorded: the inputs' names, the meaning of their values, and its limits.
        self.uses: list[tuple[frozenset[str], Meaning, Shape]] = []
        # Names that lowerings suggest for dynamic axes, such as T for time.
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
        """Add a node with one output, and return that output.

        The output has the shape and type of the first input, unless `shape` or `dtype` is given.
        """
        first = inputs[0] if inputs else None
        if shape is None:
            shape = first.shape if first else ()
        dtype = dtype or (first.dtype if first else "float32")
        return self.multi(op, inputs, [(shape, dtype)], **attributes)[0]

    def multi(
        self,
        op: str,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[tuple[Sequence[Dim], str]],
        **attributes: Any,
    ) -> list[Tensor]:
        """Add a node, and return its outputs. `outputs` gives the shape and type of each."""
        results = [Tensor(self, tuple(shape), dtype) for shape, dtype in outputs]
        if op in _MOVERS:
            moved = inputs if op == "Concat" else inputs[:1]
            fed_by = frozenset(name for tensor in moved if tensor for name in tensor.fed_by)
            for result in results:
                result.fed_by = fed_by
        self._steps.append(Step(op, inputs, results, attributes, self.scope))
        return results

    def input(self, name: str, shape: Shape, dtype: str) -> Tensor:
        """Add an input to the main graph and return it. Its dynamic axes become usable as sizes."""
        tensor = Tensor(self, shape, dtype, name, fed_by=frozenset([name]))
        self.main.inputs.append(tensor)
        for axis, size in enumerate(shape):
            if isinstance(size, Size) and size.atom is not None and size.atom not in self._atoms:
                with self._computing_sizes():
                    sizes = self.op("Shape", tensor, shape=(len(shape),), dtype="int64")
                    self._atoms[size.atom] = sizes.narrow(0, axis, axis + 1)
        return tensor

    def constant(self, values: ArrayLike, dtype: str) -> Tensor:
        """Return a constant tensor. Equal constants share one initializer."""
        with np.errstate(all="ignore"):
            array = np.asarray(values).astype(dtype)
        key = (dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = Tensor(self, array.shape, dtype, values=array)
        return self._constants[key]

    def scalar(self, value: float | Dim, dtype: str) -> Tensor:
        """Return a number or a symbolic size as a tensor of rank 0."""
        if isinstance(value, Size):
            return self.sizes([value]).reshape(()).cast(dtype)
        return self.constant(value, dtype)

    def sizes(self, sizes: Sequence[Dim]) -> Tensor:
        """Return the sizes as an int64 vector. Symbolic sizes are computed at run time."""
        key = tuple(sizes)
        numbers = [size for size in key if isinstance(size, int)]
        if len(numbers) == len(key):
            return self.constant(numbers, "int64")
        if key not in self._sizes:
            with self._computing_sizes():
                for number in self.space.reached(key, known=self._atoms):
                    kind, _, operands = self.space.atoms[number]
                    if operands:
                        self._atoms[number] = self.op(kind, *map(self._polynomial, operands))
                    else:
                        # An open size has no value yet. The graph is traced again once it has.
                        self._atoms[number] = self.constant([1], "int64")
                parts = [self._polynomial(size) for size in key]
                self._sizes[key] = self.op("Concat", *parts, shape=(len(key),), axis=0)
        return self._sizes[key]

    def open_size(self, axis: int) -> Dim:
        """Return a size that the source file leaves out, on one axis of the current node.

        The size is symbolic until a call of `equal` infers it. The next trace gets what was
        inferred.
        """
        size = self.space.size(Atom("open", f"{self.position}:{self.scope}:{axis}"))
        assert size.atom is not None
        if size.atom in self.inferred:
            return self.inferred[size.atom]
        self.open_sizes[size.atom] = self.scope
        return size

    def equal(self, one: Dim, other: Dim, what: str) -> Dim:
        """Require two sizes to be equal, and return one of them: a plain number if there is one.

        If one of them is an open size, it is inferred to be the other.
        """
        for size, value in ((one, other), (other, one)):
            is_open = isinstance(size, Size) and size.atom in self.open_sizes
            if is_open and not self.space.made_of(value, "open"):
                assert isinstance(size, Size) and size.atom is not None
                self.inferred.setdefault(size.atom, value)
                return value
        self._require(Condition("equal", one, other), one - other, what)
        return other if isinstance(other, int) else one

    def at_least(self, size: Dim, least: Dim, what: str) -> None:
        """Require `size >= least`."""
        self._require(Condition("at least", size, least), size - least, what)

    def divided(self, size: Dim, parts: Dim, what: str) -> Dim:
        """Require `size` to be a multiple of `parts`, and return the quotient."""
        quotient = size // parts
        self.equal(size, quotient * parts, what)
        return quotient

    def same_shape(self, one: Shape, other: Shape) -> Shape:
        """Require two shapes to be equal, and return that shape, preferring plain numbers."""
        if len(one) != len(other):
            raise Misfit("their ranks differ")
        return tuple(
            self.equal(a, b, "their shapes differ") for a, b in zip(one, other, strict=True)
        )

    def broadcast(self, one: Shape, other: Shape) -> Shape:
        """Require two shapes to broadcast as in numpy, and return the shape of the result."""
        rank = max(len(one), len(other))
        padded = [(1,) * (rank - len(shape)) + shape for shape in (one, other)]
        return tuple(self._broadcast(a, b) for a, b in zip(*padded, strict=True))

    def parameter(self, tensor: Tensor, shape: Sequence[Dim]) -> Tensor:
        """Require a layer's weight to have `shape`, and return the weight.

        A stored weight of another shape is recorded in `wrong_weights`, and a stand-in is returned.
        The trace can then go on and find the other wrong weights.
        """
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
        """Record what a tensor's values mean, so that valid sample inputs can be generated.

        `sizes` are the limits, such as the table's length for an index. Nothing is recorded unless
        the values come straight from an input of the model.
        """
        if tensor.fed_by:
            self.uses.append((tensor.fed_by, meaning, sizes))

    def needs_opset(self, opset: int, what: str) -> None:
        """Raise `Unsupported` if the export's opset is older than `opset`."""
        if self.opset < opset:
            raise Unsupported(f"{what} needs --opset {opset} or later")

    @contextmanager
    def body(self, inputs: Sequence[tuple[Shape, str]]) -> Iterator[Body]:
        """Yield a subgraph with inputs of these shapes and types. Nodes added meanwhile go into it.

        The caller must set the subgraph's `outputs` before the `with` block ends.
        """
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
        """Return a vector of length 1 that holds `size`. Its atoms must be computed already."""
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
        """Record a condition, or check it now if `excess` (left side minus right) is a number."""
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
        fixed = next((size for size in (one, other) if isinstance(size, int)), None)
        return fixed or larger(one, other)
