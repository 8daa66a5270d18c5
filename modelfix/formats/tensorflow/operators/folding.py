"""Compute at export time what needs no data: constants, and arithmetic on shapes.

TensorFlow's own kernels compute the constants. A tensor of sizes, which a graph builds with Shape,
StridedSlice, Pack and Mul, keeps its elements as symbolic `entries`.
"""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from modelfix.core.graph import Node, Value
from modelfix.export.arrays import Array, LazyWeight
from modelfix.export.builder import Builder
from modelfix.export.sizes import Dim, Size, atoms_of, is_never_negative, larger, product, smaller
from modelfix.export.tensor import Tensor, Unsupported
from modelfix.formats.tensorflow.graph.constants import LARGEST_FILL, is_pure, run_node
from modelfix.formats.tensorflow.graph.kinds import kinds
from modelfix.formats.tensorflow.graph.library import tensorflow
from modelfix.formats.tensorflow.graph.nodes import (
    attribute,
    dtype_name,
    partial_shape,
    stated_array,
    type_of,
)
from modelfix.formats.tensorflow.graph.shapes import output_shapes
from modelfix.formats.tensorflow.graph.weights import TensorWeight
from modelfix.formats.tensorflow.operators.values import (
    LARGEST_INLINE,
    PLAIN_TYPES,
    Operand,
    constant,
    entries,
    is_constant,
    stored,
)

Lower = Callable[[Node, list[Operand]], list[Operand]]

# A result that is larger than this, and than its inputs, is left for the runtime to make.
_LARGEST_EXPANSION = 2**12
_LARGEST_SPLAT = 2**20
# These are applied to a weight as it is written.
_REARRANGING = kinds("ExpandDims Reshape Squeeze Transpose")
_INDICES = ("int32", "int64")
_LONGEST_SHAPE = 64
# Operators that only move the elements of these inputs.
_MOVERS = {
    **dict.fromkeys(
        kinds("""
            ExpandDims Gather GatherV2 Reshape ReverseV2 Slice SplitV Squeeze StridedSlice Tile
            Transpose Unpack
        """),
        slice(1),
    ),
    "Pack": slice(None),
    "ConcatV2": slice(-1),
    **dict.fromkeys(kinds("Concat Split Fill"), slice(1, None)),
}


class Folder:
    """Folds the nodes of one graph. It remembers the results from one trace to the next."""

    def __init__(self) -> None:
        self._results: dict[Hashable, list[Array] | None] = {}

    def const(self, onnx: Builder, node: Node) -> Operand:
        """Return a Const node's tensor. A large one is not read until it is written."""
        shape = partial_shape(attribute(node, "value").tensor_shape) or ()
        sizes, dtype = tuple(size or 0 for size in shape), dtype_name(attribute(node, "dtype"))
        weight, stated = node.weight, attribute(node, "value")
        count = math.prod(sizes)
        if not node.is_variable and count > _LARGEST_SPLAT and count > stated.ByteSize():
            return _repeated(onnx, stated, sizes)
        read = weight.array if isinstance(weight, TensorWeight) else partial(stated_array, node)
        if count > LARGEST_INLINE and dtype in PLAIN_TYPES - {"str"}:
            return Tensor(onnx, sizes, dtype, node.name, weight=LazyWeight.of(sizes, dtype, read))
        if node not in self._results:
            self._results[node] = [np.asarray(read())] if weight else run_node(node, [])
        if not (arrays := self._results[node]):
            raise Unsupported("its value is too large, or cannot be read")
        return stored(onnx, arrays[0])

    @staticmethod
    def can_fold(node: Node, inputs: Sequence[Operand]) -> bool:
        """Return whether a node only computes from constants."""
        return all(map(is_constant, inputs)) and is_pure(node)

    def fold(self, onnx: Builder, node: Node, inputs: list[Operand], lower: Lower) -> list[Operand]:
        """Return the outputs of a node that `can_fold`, as constants unless they are large.

        The node is lowered first, to learn its outputs' sizes before memory is spent on them.
        """
        try:
            lowered = lower(node, inputs)
        except Unsupported:
            if _may_expand(node, inputs) or (folded := self._run(onnx, node, inputs)) is None:
                raise
            return folded
        first, result = inputs[0] if inputs else None, lowered[0] if lowered else None
        if all(map(is_constant, lowered)):
            return lowered
        if node.op in _REARRANGING and isinstance(first, Tensor) and first.weight:
            assert isinstance(result, Tensor)
            shape = cast("tuple[int, ...]", result.shape)
            weight = LazyWeight.of(shape, first.dtype, lambda: _results(node, inputs)[0])
            return [Tensor(onnx, shape, first.dtype, weight=weight)]
        if _count(lowered) > max(_LARGEST_EXPANSION, 2 * _count(inputs)):
            return lowered
        return self._run(onnx, node, inputs) or lowered

    def _run(self, onnx: Builder, node: Node, inputs: Sequence[Operand]) -> list[Operand] | None:
        small = [x.values for x in inputs if isinstance(x, Tensor) and x.dtype != "str"]
        key = node, *((x.shape, x.tobytes()) for x in small if x is not None)
        arrays: list[Array] | None
        if len(key) <= len(inputs):  # Some input is no small array of numbers.
            arrays = _results(node, inputs)
        elif key in self._results:
            arrays = self._results[key]
        else:
            arrays = self._results[key] = _results(node, inputs)
        return [stored(onnx, array) for array in arrays] if arrays else None


def _repeated(onnx: Builder, stated: Any, shape: tuple[int, ...]) -> Tensor:
    """Return a large constant that the file states by one number, without storing more of it."""
    one = type(stated)()
    one.CopyFrom(stated)
    one.ClearField("tensor_shape")
    try:
        value = stored(onnx, np.asarray(tensorflow().make_ndarray(one)))
    except ValueError:
        raise Unsupported("it is a large constant, of which the file holds only a part") from None
    if not isinstance(value, Tensor):
        raise Unsupported(f"it is a large constant of {value.kind}")
    return value.expand(shape)


def _results(node: Node, inputs: Sequence[Operand]) -> list[Array]:
    return run_node(node, [*map(constant, inputs)]) or []


def _count(values: Sequence[Operand]) -> int:
    """Return how many elements the values have, as far as that is known before a run."""
    tensors = (part for x in values for part in ([x] if isinstance(x, Tensor) else x.parts()))
    return sum(count for each in tensors if isinstance(count := each.count, int))


def _may_expand(node: Node, inputs: Sequence[Operand]) -> bool:
    """Return whether TensorFlow's shape inference finds a node's result too large to fold."""
    shapes = output_shapes(node, [*map(constant, inputs)])
    counts = (math.prod(size or 1 for size in shape or ()) for shape in shapes)
    return sum(counts) > max(LARGEST_FILL, 2 * _count(inputs))


def symbolic(node: Node, inputs: Sequence[Operand]) -> list[Array] | None:
    """Return the entries of a node's outputs, if it computes with sizes. Otherwise return None."""
    if node.op not in _MOVERS and node.op not in _ARITHMETIC and node.op not in ("Cast", "Prod"):
        return None
    tensors = [x for x in inputs if isinstance(x, Tensor) and _is_small_index(x)]
    if len(tensors) < len(inputs):
        return None
    data = tensors[_MOVERS.get(node.op, slice(None))]
    if not any(x.entries is not None or x.values is not None for x in data):
        return None
    if node.op in _MOVERS:
        return _moved(node, tensors)
    arrays = [np.array(entries(x), object).reshape(x.shape) for x in tensors]  # type: ignore[arg-type]
    if node.op == "Cast":
        return arrays if dtype_name(type_of(Value(node))) in _INDICES else None
    if node.op == "Prod":
        is_whole = arrays[0].ndim == 1 == arrays[1].size and None not in arrays[0].flat
        shape = (1,) if attribute(node, "keep_dims") else ()
        return [np.full(shape, product(arrays[0].flat), object)] if is_whole else None

    def compute(*sizes: Any) -> Any:
        return None if None in sizes else _ARITHMETIC[node.op](*sizes)

    return [np.array(np.frompyfunc(compute, len(arrays), 1)(*arrays), object)]


def _is_small_index(x: Tensor) -> bool:
    return (
        x.dtype in _INDICES
        and all(isinstance(size, int) for size in x.shape)
        and x.count <= _LONGEST_SHAPE  # type: ignore[operator]
    )


def _moved(node: Node, inputs: list[Tensor]) -> list[Array] | None:
    """Run an operator on the numbers of its inputs' elements, to see where each of them goes."""
    arrays, table = [x.values for x in inputs], list[Dim | None]()
    for place in range(len(inputs))[_MOVERS[node.op]]:
        x, start = inputs[place], len(table)
        table += entries(x)
        arrays[place] = np.arange(start, len(table), dtype=x.dtype).reshape(x.shape)  # type: ignore[arg-type]
    if any(array is None for array in arrays) or not table:
        return None
    if node.op in ("Fill", "Tile") and np.prod(arrays[node.op == "Tile"]) > _LONGEST_SHAPE:  # type: ignore[arg-type]
        return None
    results = run_node(node, arrays)
    return results and [np.array(np.array(table, object)[each], object) for each in results]


def _divided(top: Dim, bottom: Dim) -> Dim | None:
    """Return `top // bottom`, or None where ONNX's division, which truncates, could differ."""
    if bottom == 0 or not is_never_negative(bottom):
        return None
    if isinstance(top, Size) and isinstance(bottom, int):
        # Whole multiples of a number are split off, and the rest has no negative factor.
        return top // bottom if top.space.signed.isdisjoint(atoms_of(top)) else None
    return top // bottom if isinstance(bottom, int) or is_never_negative(top) else None


def _remainder(top: Dim, bottom: Dim) -> Dim | None:
    quotient = _divided(top, bottom)
    return None if quotient is None else top - quotient * bottom


def _if_decided(compare: Callable[[int, int], bool], one: Dim, other: Dim) -> bool | None:
    difference = one - other
    return compare(difference, 0) if isinstance(difference, int) else None


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Add", "AddV2"), operator.add),
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": lambda size: size * -1,
    "FloorDiv": _divided,
    "FloorMod": _remainder,
    "Maximum": larger,
    "Minimum": smaller,
    "Equal": partial(_if_decided, operator.eq),
    "NotEqual": partial(_if_decided, operator.ne),
}
