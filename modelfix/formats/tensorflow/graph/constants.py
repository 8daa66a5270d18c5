"""Compute the tensors that depend on no input, with TensorFlow's own kernels."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.core.graph import Node, Value
from modelfix.formats.tensorflow.graph.kinds import (
    GATES,
    IDENTITIES,
    is_stateful,
    is_write,
    kinds,
    reaches_outside,
)
from modelfix.formats.tensorflow.graph.library import definition, run_kernel, tensorflow
from modelfix.formats.tensorflow.graph.nodes import attribute, outputs, partial_shape, stated_array
from modelfix.formats.tensorflow.graph.weights import TensorWeight

Array = NDArray[Any]

LARGEST_FILL = 2**24
_NEVER = kinds("""
    Placeholder PlaceholderV2 Merge RefMerge Exit RefExit NextIteration RefNextIteration LoopCond
    Switch RefSwitch Enter RefEnter NoOp
""")
_SAME = IDENTITIES | {"PlaceholderWithDefault", "Snapshot"}


class Constants:
    """Computes the values of constant tensors on demand, and remembers them.

    `known` maps a tensor to its value, or to another tensor that is equal to it. With `gates`, a
    constant stays one when it passes through a Switch or an Enter into a branch or a loop.
    """

    def __init__(self, known: Mapping[Value, Value | Array] | None = None, gates: bool = True):
        self.known = dict(known or {})
        self._gates = gates
        self._results: dict[Node, list[Array] | None] = {}

    def of(self, value: Value) -> Array | None:
        """Return a tensor's value, or None if it is no constant or cannot be computed."""
        pending = [value]
        while pending:
            current = self._stand_in(pending[-1])
            if not isinstance(current, Value) or current.node in self._results:
                pending.pop()
                continue
            # One input at a time, so that no weight is read for a node that also takes data.
            inputs = current.node.inputs if is_pure(current.node) else None
            blocker = next((x for x in inputs or () if self._peek(x) is None), None)
            if inputs is None or (blocker and self._is_settled(blocker)):
                self._results[current.node] = None
            elif blocker:
                pending.append(blocker)
            else:
                self._results[current.node] = run_node(current.node, [*map(self._peek, inputs)])
        return self._peek(value)

    def results(self, node: Node) -> list[Array]:
        """Return all outputs of a node that `of` has visited. Empty if it is no constant."""
        return self._results[node] or []

    def scalar(self, value: Value) -> Any:
        """Return a constant of one element as a Python value, and None for any other tensor."""
        array = self.of(value)
        return array.item() if array is not None and array.size == 1 else None

    def _stand_in(self, value: Value) -> Value | Array:
        """Follow `known` and identities back, to an array or to the tensor that is computed."""
        while True:
            if value in self.known:
                other = self.known[value]
                if not isinstance(other, Value):
                    return other
                value = other
            elif value.node.op == "IdentityN":
                value = value.node.inputs[value.port]
            elif value.node.op in _SAME or (self._gates and value.node.op in GATES):
                value = value.node.inputs[0]
            else:
                return value

    def _is_settled(self, value: Value) -> bool:
        source = self._stand_in(value)
        return not isinstance(source, Value) or source.node in self._results

    def _peek(self, value: Value) -> Array | None:
        """Return a tensor's value if it has been computed already, else None."""
        source = self._stand_in(value)
        if not isinstance(source, Value):
            return source
        results = self._results.get(source.node) or []
        return results[source.port] if source.port < len(results) else None


def is_pure(node: Node) -> bool:
    """Return whether a node only computes from its inputs, so that it may be run here."""
    if not definition(node.op) or node.op in _NEVER or node.subgraphs:
        return False
    return not (is_stateful(node.op) or is_write(node) or reaches_outside(node.op))


def run_node(node: Node, inputs: list[Any]) -> list[Array] | None:
    """Run one node eagerly and return its outputs, or None if it fails or is too large."""
    tf = tensorflow()
    if node.op == "Const":
        if node.is_variable:
            return [node.weight.array()] if isinstance(node.weight, TensorWeight) else None
        tensor = attribute(node, "value")
        # A file can state a huge tensor by one number.
        size = math.prod(size or 0 for size in partial_shape(tensor.tensor_shape) or ())
        stated = size <= LARGEST_FILL or size <= tensor.ByteSize()
        return [stated_array(node)] if stated else None
    if node.op == "Fill" and math.prod(inputs[0].ravel().tolist()) > LARGEST_FILL:
        return None
    types = [tf.as_dtype(number) for _, number in outputs(node)]
    declared = {each.name: each.type for each in definition(node.op).attr}
    if not all(each.is_numpy_compatible for each in types) or "func" in declared.values():
        return None
    attributes = {key: attribute(node, key) for key in declared}
    attributes = {
        key: tf.TensorShape(value) if declared[key] == "shape" else value
        for key, value in attributes.items()
        if value is not None
    }
    try:
        results = run_kernel(node.op, len(types), *inputs, **attributes)
    except (tf.OpError, TypeError, ValueError):
        return None  # It stays in the graph, where the export or its validation reports it.
    return [np.asarray(each.numpy(), each.dtype.as_numpy_dtype) for each in results]
