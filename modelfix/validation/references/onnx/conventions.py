"""Prepare the arrays for a lone node as numpy, or an old opset, would have taken them."""

from collections import defaultdict
from typing import Any

import numpy as np
from onnx import NodeProto, defs

from modelfix.validation.child import REJECTED, ChildError

_KIND_ORDER = {"b": 0, "u": 1, "i": 1, "f": 2}
_NAMES = {"float32": "tensor(float)", "float64": "tensor(double)"}
# Attributes that only told the first runtimes how to work.
_HINTS = {"consumed_inputs", "is_test", "output_sequence", "broadcast"}


def by_old_conventions(node: NodeProto, inputs: list[Any], opset: int) -> list[Any]:
    """Return the inputs laid out for numpy's broadcasting, and drop the attributes that asked."""
    given = {each.name: each for each in node.attribute}
    dropped = set() if node.domain else set(_HINTS)
    start = None
    if "broadcast" in given and "axis" in given:
        dropped.add("axis")
        start = given["axis"].i % max(inputs[0].ndim, 1)
    elif node.op_type == "PRelu" and inputs[0].ndim > 2 and inputs[1].shape == inputs[0].shape[1:2]:
        start = 1 if opset < 7 or inputs[1].shape != inputs[0].shape[-1:] else None
    elif node.op_type == "BatchNormalization" and inputs[1].ndim == 1:
        dropped.add("spatial")
    if start is not None:
        first, second = inputs
        inputs = [first, second.reshape(second.shape + (1,) * (first.ndim - start - second.ndim))]
    for place in reversed(range(len(node.attribute))):
        if node.attribute[place].name in dropped:
            del node.attribute[place]
    return inputs


def in_common_types(node: NodeProto, inputs: list[Any]) -> list[Any]:
    """Return the inputs, with those that must share a type converted to one."""
    if node.domain or not defs.has(node.op_type) or not inputs:
        return inputs
    formals = defs.get_schema(node.op_type).inputs
    groups: defaultdict[object, list[int]] = defaultdict(list)
    for slot, x in enumerate(inputs):
        formal = formals[min(slot, len(formals) - 1)]
        if isinstance(x, np.ndarray) and x.dtype.kind in _KIND_ORDER:
            is_own = not formal.is_homogeneous or "(" in formal.type_str
            groups[slot if is_own else formal.type_str].append(slot)
    inputs = [*inputs]
    for slots in groups.values():
        arrays = [inputs[slot] for slot in slots]
        is_assigned = node.op_type.startswith(("Scatter", "Pad"))
        dtype = arrays[0].dtype if is_assigned else _result_type(arrays)
        dtype = _taken(dtype, formals[min(slots[0], len(formals) - 1)].types, arrays)
        for slot in slots:
            inputs[slot] = inputs[slot].astype(dtype, copy=False)
    if node.op_type == "Resize" and len(inputs) == 2:  # There, the second input is the scales.
        inputs[1] = inputs[1].astype("float32", copy=False)
    return inputs


def _result_type(arrays: list[Any]) -> Any:
    """Return numpy's result type among the highest kind, with scalars taken as Python numbers."""
    highest = max(_KIND_ORDER[x.dtype.kind] for x in arrays)
    arrays = [x for x in arrays if _KIND_ORDER[x.dtype.kind] == highest]
    dtype = np.result_type(*([x.dtype for x in arrays if x.ndim] or [x.dtype for x in arrays]))
    for scalar in (x for x in arrays if not x.ndim and x.dtype != dtype):
        with np.errstate(all="ignore"):
            kept = scalar.astype(dtype).item()
        if not np.isclose(kept, scalar.item(), 1e-2 if dtype.kind == "f" else 0, 0, True):
            dtype = np.promote_types(dtype, scalar.dtype)
    return dtype


def _taken(dtype: Any, names: set[str], arrays: list[Any]) -> Any:
    """Return `dtype`, or its stand-in if the operator takes only the types in `names`."""
    if _NAMES.get(dtype.name, f"tensor({dtype.name})") in names:
        return dtype
    for other in ("int64", "int32", "float32", "bool"):
        if _NAMES.get(other, f"tensor({other})") in names:
            if other.startswith("int") and any((x.astype(other) != x).any() for x in arrays):
                raise ChildError("an index or a size is no whole number", REJECTED)
            return np.dtype(other)
    return dtype
