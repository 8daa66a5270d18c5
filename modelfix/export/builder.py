"""Collect ONNX nodes, while keeping track of every tensor's shape and type.

A shape holds a symbolic `Size` wherever it depends on a dynamic axis of an input. A requirement on
such a size is recorded as a condition for the solver. A requirement on plain numbers is checked at
once, and raises `Misfit` with the text given as `what`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from modelfix.core.findings import shape_text
from modelfix.core.interface import Meaning
from modelfix.export.size_nodes import SizeNodes
from modelfix.export.sizes import Atom, Condition, Dim, Shape, Size, SizeSpace
from modelfix.export.tensor import Misfit, NeedsOpset, Tensor

_MOST_WORDS = 1000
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
        # For a sequence that is costly to compute: its last step, which is not.
        self.last_steps: dict[Tensor, Tensor] = {}
        # For each input: the keys of the tables that it is looked up in.
        self.vocabularies: dict[str, list[str | int]] = {}
        # Where new nodes go.
        self.steps = self.main.steps
        self._constants: dict[tuple[str, tuple[int, ...], Hashable], Tensor] = {}
        self._size_nodes = SizeNodes(self)
        self._sizes_from: dict[Tensor, Size] = {}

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
        if self._size_nodes.pending:
            self._size_nodes.place(results)
        self.steps.append(Step(op, inputs, results, attributes, self.scope))
        return results

    def input(self, name: str, shape: Shape, dtype: str) -> Tensor:
        """Add an input to the main graph and return it. Its dynamic axes become usable as sizes."""
        tensor = Tensor(self, shape, dtype, name, fed_by=frozenset([name]))
        self.main.inputs.append(tensor)
        for axis, size in enumerate(shape):
            if isinstance(size, Size) and size.atom is not None:
                self._size_nodes.take_from(size, tensor, axis)
        return tensor

    def constant(self, values: ArrayLike, dtype: str) -> Tensor:
        """Return a constant tensor. Equal constants share one initializer."""
        with np.errstate(all="ignore"):
            array = np.array(values, object) if dtype == "str" else np.asarray(values).astype(dtype)
        key = (dtype, array.shape, tuple(array.flat) if dtype == "str" else array.tobytes())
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
        return self._size_nodes.vector(key)

    def measured(self) -> Size:
        """Return a new size that depends on the data, such as the number of boxes that are kept.

        Put it in the shape of a node's output or a subgraph's input. Where it is needed at run
        time, it is read off the first tensor that has it as the size of an axis.
        """
        size = self.space.measure()
        assert size.atom is not None
        self._size_nodes.pending.add(size.atom)
        return size

    def size_from(self, x: Tensor) -> Dim:
        """Return the one integer in `x` as a size. It must not be negative."""
        known = x.entries if x.values is None else x.values.astype("int64")
        if known is not None and known.item() is not None:
            size: Dim = known.item()
            return size
        if x not in self._sizes_from:
            self._sizes_from[x] = self.space.measure()
            self._size_nodes.take_from(self._sizes_from[x], x, None)
        return self._sizes_from[x]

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
        if one == other or not other:
            return one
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

    def looked_up(self, tensor: Tensor, keys: Iterable[str | bytes | int]) -> None:
        """Record the keys that a tensor's values are looked up among, for the sample inputs."""
        for name in tensor.fed_by:
            self.vocabularies.setdefault(name, []).extend(
                key.decode(errors="replace") if isinstance(key, bytes) else key
                for key in islice(keys, _MOST_WORDS)
            )

    def needs_opset(self, opset: int, what: str) -> None:
        """Raise `NeedsOpset` if the export's opset is older than `opset`."""
        if self.opset < opset:
            raise NeedsOpset(opset, what)

    @contextmanager
    def body(self, inputs: Sequence[tuple[Shape, str]]) -> Iterator[Body]:
        """Yield a subgraph with inputs of these shapes and types. Nodes added meanwhile go into it.

        The caller must set the subgraph's `outputs` before the `with` block ends.
        """
        body = Body([Tensor(self, shape, dtype) for shape, dtype in inputs])
        self._size_nodes.place(body.inputs)
        with self.inside(body):
            yield body
            # ONNX wants each output of a subgraph to be made inside it, and only once.
            body.outputs = [self.op("Identity", output) for output in body.outputs]

    @contextmanager
    def inside(self, body: Body) -> Iterator[None]:
        """Put the nodes that are added in the block into a subgraph, after those that it has."""
        with self.writing_to(body.steps), self._size_nodes.subgraph():
            yield

    @contextmanager
    def writing_to(self, steps: list[Step]) -> Iterator[None]:
        """Put the nodes that are added in the block into `steps`."""
        outer, self.steps = self.steps, steps
        try:
            yield
        finally:
            self.steps = outer

    @contextmanager
    def at_the_start(self) -> Iterator[None]:
        """Put the nodes that are added in the block before all others, where sizes are computed."""
        outer, self.scope = self.scope, "sizes"
        with self.writing_to(self.size_steps):
            yield
        self.scope = outer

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
        return self.space.stretched(one, other) if fixed is None else fixed
