"""Choose the type in which each of a node's inputs should reach it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, defs, helper

from modelfix.core.graph import Node, Value
from modelfix.formats.onnx.graph.constants import constant_of
from modelfix.formats.onnx.graph.records import node_record
from modelfix.formats.onnx.graph.versions import SAFE_OPSET
from modelfix.formats.onnx.transforms.types.inference import CODES

# These write into their first input, so the other inputs take its type, as in an assignment.
_ASSIGNMENTS = {"Pad", "Scatter", "ScatterElements", "ScatterND"}
_KINDS = {"b": 0, "i": 1, "u": 1, "f": 2}
_NUMBERS: dict[int, np.dtype[Any]] = {
    helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in map(np.dtype, "?bBhHiIlLqQefd")
}
_FLOATS = {code for code, dtype in _NUMBERS.items() if dtype.kind == "f"}
_INTEGERS = {code for code, dtype in _NUMBERS.items() if dtype.kind in "iu"}


def wanted_types(node: Node, codes: Sequence[int], opset: int) -> tuple[list[int], int]:
    """Return the element type for each input, and the first opset from `opset` that takes them.

    `codes` are the types that the inputs have. One that no cast can mend is returned as it is.
    """
    wanted, needed = list(codes), opset
    if node_record(node).proto.domain:
        return wanted, needed
    for slots in _groups(node.op, len(codes), opset):
        known = [slot for slot in slots if codes[slot]]
        given = {codes[slot] for slot in known}
        if not given or not given <= _NUMBERS.keys():
            continue
        if len(given) == 1 or node.op in _ASSIGNMENTS:
            common = codes[known[0]]
        else:
            common = _promoted([(node.inputs[slot], codes[slot]) for slot in known])
        if common not in _allowed(node.op, slots[0], opset):
            later = range(opset, SAFE_OPSET + 1)
            if first := next((n for n in later if common in _allowed(node.op, slots[0], n)), None):
                needed = max(needed, first)
            elif not (common := _stand_in(node, known, common, _allowed(node.op, slots[0], opset))):
                continue
        for slot in known:
            wanted[slot] = common
    return wanted, needed


def is_made_by_repair(value: Value) -> bool:
    """Return whether a value is a constant that a repair wrote, such as a former attribute."""
    node = value.node
    return node.op == "Constant" and not node.origin


@cache
def _groups(op: str, inputs: int, opset: int) -> list[list[int]]:
    """Return an operator's inputs, in groups that must have one type."""
    if not defs.has(op, opset) or not (formals := defs.get_schema(op, opset).inputs):
        return []
    groups = defaultdict(list)
    for slot in range(inputs):
        formal = formals[min(slot, len(formals) - 1)]
        is_shared = formal.is_homogeneous and "(" not in formal.type_str
        groups[formal.type_str if is_shared else slot].append(slot)
    return list(groups.values())


@cache
def _allowed(op: str, slot: int, opset: int) -> frozenset[int]:
    formals = defs.get_schema(op, opset).inputs
    names = formals[min(slot, len(formals) - 1)].types
    return frozenset(CODES[name] for name in names if name in CODES)


def _promoted(inputs: list[tuple[Value, int]]) -> int:
    """Return the type in which torch would combine these values.

    Only the highest kind counts, of booleans, integers and floats. A scalar constant does not widen
    a tensor of its own kind, unless its value would be lost.
    """
    inputs = [pair for pair in inputs if not is_made_by_repair(pair[0])] or inputs
    kind = max(_KINDS[_NUMBERS[code].kind] for _, code in inputs)
    tensors: list[np.dtype[Any]] = []
    scalars: list[NDArray[Any]] = []
    for value, code in inputs:
        if _KINDS[_NUMBERS[code].kind] == kind:
            constant = constant_of(value)
            if constant is not None and constant.ndim == 0:
                scalars.append(constant)
            else:
                tensors.append(_NUMBERS[code])
    lost = (x.dtype for x in scalars if not tensors or not _holds(np.result_type(*tensors), x))
    return int(helper.np_dtype_to_tensor_dtype(np.result_type(*tensors, *lost)))


def _holds(dtype: np.dtype[Any], scalar: NDArray[Any]) -> bool:
    """Return whether a type has the range for a scalar."""
    if dtype.kind == "f":
        size, limits = abs(scalar.item()), np.finfo(dtype)
        return not size or not np.isfinite(size) or float(limits.tiny) <= size <= float(limits.max)
    return dtype.kind == "b" or bool(np.iinfo(dtype).min <= scalar.item() <= np.iinfo(dtype).max)


def _stand_in(node: Node, slots: list[int], given: int, allowed: frozenset[int]) -> int:
    """Return the type to use where no opset takes the `given` one, or 0 if that is not clear."""
    if allowed == {TensorProto.BOOL}:
        return TensorProto.BOOL
    if allowed.isdisjoint(_INTEGERS):
        return TensorProto.FLOAT if TensorProto.FLOAT in allowed else 0
    # numpy sums booleans as integers, but adds two of them as a logical or.
    is_counted = given == TensorProto.BOOL and node.op in ("ReduceSum", "CumSum")
    if not is_counted and not allowed.isdisjoint(_FLOATS):
        return 0
    constants = (constant_of(node.inputs[slot]) for slot in slots)
    if any(each is not None and (each != np.trunc(each * 1.0)).any() for each in constants):
        return 0  # An index or a size with a fraction could be rounded either way.
    return next((code for code in (TensorProto.INT64, TensorProto.INT32) if code in allowed), 0)
