"""Turn symbolic sizes into the ONNX nodes that compute them at run time."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, MutableMapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from modelfix.export.sizes import Dim, Shape, Size
from modelfix.export.tensor import Tensor, Unsupported

if TYPE_CHECKING:
    from modelfix.export.builder import Builder


class SizeNodes:
    """Computes each size once, and remembers the tensor that holds it.

    A size that follows from the inputs' shapes is computed at the start of the main graph. One that
    depends on a measured atom is computed where it is first needed, and is forgotten at the end of
    that subgraph.
    """

    def __init__(self, onnx: Builder) -> None:
        self._onnx = onnx
        # The atoms that have no source yet.
        self.pending: set[int] = set()
        # For each atom: a tensor and its axis of that size, or a scalar of that value and None.
        self._sources: dict[int, tuple[Tensor, int | None]] = {}
        # Vectors of sizes by their shape, and vectors of length 1 by their atom's number.
        self._everywhere: dict[Shape | int, Tensor] = {}
        self._known = ChainMap[Shape | int, Tensor]({}, self._everywhere)

    def place(self, tensors: Iterable[Tensor]) -> None:
        """Make each tensor the source of the pending atoms that are sizes of its axes."""
        for tensor in tensors:
            for axis, size in enumerate(tensor.shape):
                if isinstance(size, Size) and size.atom in self.pending:
                    self.take_from(size, tensor, axis)

    def take_from(self, size: Size, tensor: Tensor, axis: int | None) -> None:
        """Make an axis of a tensor, or without `axis` its one value, the source of an atom."""
        assert size.atom is not None
        self.pending.discard(size.atom)
        self._sources.setdefault(size.atom, (tensor, axis))

    def vector(self, sizes: Shape) -> Tensor:
        """Return the sizes as an int64 vector."""
        onnx = self._onnx
        if sizes not in self._known:
            for number in onnx.space.reached(sizes, known=self._known):
                with self._where(number in onnx.space.measured) as known:
                    known[number] = self._atom(number)
            with self._where(onnx.space.is_measured(*sizes)) as known:
                parts = [self._polynomial(size) for size in sizes]
                known[sizes] = (
                    onnx.op("Concat", *parts, shape=(len(sizes),), axis=0)
                    if len(parts) > 1
                    else parts[0]
                )
        return self._known[sizes]

    @contextmanager
    def subgraph(self) -> Iterator[None]:
        """Forget, at the end of the block, the measured sizes that were computed in it."""
        self._known = self._known.new_child()
        try:
            yield
        finally:
            self._known = self._known.parents

    @contextmanager
    def _where(self, is_measured: bool) -> Iterator[MutableMapping[Shape | int, Tensor]]:
        """Send new nodes to where such a size is computed. Yield where to remember it."""
        place: AbstractContextManager[None] = (
            nullcontext() if is_measured else self._onnx.at_the_start()
        )
        with place:
            yield self._known if is_measured else self._everywhere

    def _atom(self, number: int) -> Tensor:
        onnx = self._onnx
        kind, _, operands = onnx.space.atoms[number]
        if operands:
            return onnx.op(kind, *map(self._polynomial, operands))
        if number not in self._sources:
            if kind == "measured":
                raise Unsupported("it needs a size before the tensor that has that size is there")
            # An open size has no value yet. The graph is traced again once it has.
            return onnx.constant([1], "int64")
        tensor, axis = self._sources[number]
        if axis is None:
            return tensor.cast("int64").reshape((1,))
        return onnx.op("Shape", tensor, shape=(tensor.rank,), dtype="int64").narrow(
            0, axis, axis + 1
        )

    def _polynomial(self, size: Dim) -> Tensor:
        """Return a vector of length 1 that holds `size`. Its atoms must be computed already."""
        if isinstance(size, int):
            return self._onnx.constant([size], "int64")
        total: Tensor | None = None
        for atoms, factor in size.terms:
            factors = [self._known[number] for number in atoms]
            if factor != 1 or not factors:
                factors.append(self._onnx.constant([factor], "int64"))
            term = factors[0]
            for other in factors[1:]:
                term = term * other
            total = total + term if total else term
        assert total
        return total
