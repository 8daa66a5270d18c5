"""Run one ONNX node alone: in onnxruntime at an opset that takes it, or in onnx's evaluator."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import (
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    TypeProto,
    checker,
    defs,
    helper,
    numpy_helper,
)

from modelfix.validation.child import REJECTED, ChildError
from modelfix.validation.references.onnx.conventions import by_old_conventions, in_common_types
from modelfix.validation.references.onnx.edits import all_nodes
from modelfix.validation.session import open_session, session_options

Kernel = Callable[[dict[str, Any]], list[Any]]

_OLDEST_OPSET, _NEWEST_OPSET, _IR_VERSION = 7, defs.onnx_opset_version(), 10
# In float32, the evaluator must come this close to onnxruntime, as a share of the largest value.
_SAME_OPERATOR = 1e-3


class LoneNodes:
    """Runs nodes, and keeps a session for each. `edits` says what that took, for the report."""

    def __init__(self, imports: Iterable[OperatorSetIdProto]) -> None:
        self._imports = {each.domain: each.version for each in imports}
        self._kernels: dict[tuple[object, ...], Kernel] = {}
        self.edits = dict.fromkeys(["ran each node alone"])
        self.has_promoted = False
        # Whether some node runs only at an opset before the one that it was to be read at.
        self.read_older = False

    def run(self, original: NodeProto, inputs: list[Any], opset: int) -> list[Any]:
        """Return a node's outputs, with None for those left out. `opset` is tried first."""
        if original.op_type == "Constant" and original.attribute[0].HasField("t"):
            return [numpy_helper.to_array(original.attribute[0].t)]
        node = NodeProto(op_type=original.op_type, domain=original.domain)
        node.attribute.extend(original.attribute)
        node.input.extend("" if x is None else f"in{slot}" for slot, x in enumerate(inputs))
        node.output.extend(name and f"out{port}" for port, name in enumerate(original.output))
        inputs = [np.asarray(x) if isinstance(x, np.generic) else x for x in inputs]
        inputs = by_old_conventions(node, inputs, opset)
        typed = in_common_types(node, inputs)
        if any(new is not old for new, old in zip(typed, inputs, strict=True)):
            self.has_promoted = True
            self.edits["promoted mixed types with numpy"] = None
        feeds = {name: x for name, x in zip(node.input, typed, strict=True) if name}
        kinds = (_type_of(x).SerializeToString() for x in feeds.values())
        key = (opset, node.SerializeToString(), *kinds)
        if key not in self._kernels:
            self._kernels[key] = self._find_kernel(node, feeds, opset)
        try:
            results = iter(self._kernels[key](feeds))
        except Exception as error:  # The errors of both libraries share no narrower class.
            raise ChildError(f"{node.op_type}: {error}", REJECTED) from None
        return [next(results) if name else None for name in node.output]

    def _find_kernel(self, node: NodeProto, feeds: dict[str, Any], wanted: int) -> Kernel:
        """Return what runs a node, at the nearest opset at which anything does."""
        errors = []
        for opset in _nearest_first(wanted) if not node.domain else [wanted]:
            try:
                kernel = self._in_runtime(node, feeds, opset)
            except Exception as error:  # onnxruntime's errors share no narrower class.
                errors.append(error)
                if not _has_doubles(feeds) or not (found := self._in_evaluator(node, feeds, opset)):
                    continue
                kernel = found
            if opset != wanted and not node.domain:
                self.edits[f"read {node.op_type} at opset {opset}"] = None
                self.read_older |= opset < wanted
            return kernel
        raise ChildError(f"nothing here runs its {node.op_type} at any opset: {errors[0]}")

    def _in_runtime(self, node: NodeProto, feeds: dict[str, Any], opset: int) -> Kernel:
        """Return onnxruntime's kernel, once it has run on `feeds`."""
        options = session_options(None)
        # There is a session for each node, so none may keep threads or memory.
        options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
        session = open_session(self._model(node, feeds, opset).SerializeToString(), options)
        session.run(None, feeds)
        return lambda given: list(session.run(None, given))

    def _in_evaluator(self, node: NodeProto, feeds: dict[str, Any], opset: int) -> Kernel | None:
        """Return onnx's evaluator for a float64 node, or None if the types are not the obstacle.

        The evaluator has gaps and faults of its own, which must not be blamed on the repair. So it
        has to agree with onnxruntime in float32, or this raises `ChildError`.
        """
        from onnx.reference import ReferenceEvaluator

        single = {k: x.astype("float32") if _has_doubles({k: x}) else x for k, x in feeds.items()}
        try:
            theirs = self._in_runtime(node, single, opset)(single)
        except Exception:  # onnxruntime's errors share no narrower class.
            return None
        with suppress(Exception):
            evaluator = ReferenceEvaluator(self._model(node, feeds, opset))
            if all(map(_are_near, evaluator.run(None, single), theirs)):
                self.edits[f"ran float64 {node.op_type} in onnx's reference evaluator"] = None
                return lambda given: list(evaluator.run(None, given))
        raise ChildError(f"nothing here computes this {node.op_type} in float64")

    def _model(self, node: NodeProto, feeds: dict[str, Any], opset: int) -> ModelProto:
        inputs = [helper.make_value_info(name, _type_of(x)) for name, x in feeds.items()]
        graph = helper.make_graph([node], "alone", inputs, [])
        for name in filter(None, node.output):
            graph.output.add(name=name)
        imports = [helper.make_opsetid(*pair) for pair in (self._imports | {"": opset}).items()]
        return helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=imports)


def oldest_common_opset(model: ModelProto) -> int:
    """Return the oldest opset that no node of the model's graphs is too new for."""
    context = checker.C.CheckerContext()
    context.ir_version = _IR_VERSION

    def is_valid(node: NodeProto, opset: int) -> bool:
        context.opset_imports = {"": opset}
        try:
            checker.check_node(node, context)
        except checker.ValidationError:
            return False
        return True

    oldest = _OLDEST_OPSET
    for node in all_nodes(model):
        if not node.domain and defs.has(node.op_type):
            later = range(oldest, _NEWEST_OPSET + 1)
            oldest = next((opset for opset in later if is_valid(node, opset)), oldest)
    return oldest


def _nearest_first(wanted: int) -> Iterator[int]:
    """Yield all opsets by their distance from `wanted`. Those before 7 have few kernels."""
    opsets = range(1, _NEWEST_OPSET + 1)
    return iter(sorted(opsets, key=lambda n: (n < _OLDEST_OPSET and n != wanted, abs(n - wanted))))


def _type_of(value: Any) -> TypeProto:
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_type_of(value[0] if value else np.float32()))
    dtype = np.dtype(object) if value.dtype.kind == "U" else value.dtype
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), None)


def _has_doubles(feeds: dict[str, Any]) -> bool:
    return any(isinstance(x, np.ndarray) and x.dtype == "float64" for x in feeds.values())


def _are_near(one: Any, other: Any) -> bool:
    scale = np.abs(other[np.isfinite(other)].astype("float64")).max(initial=0)
    is_alike = one.shape == other.shape
    return is_alike and bool(np.allclose(one, other, 0, _SAME_OPERATOR * scale, equal_nan=True))
