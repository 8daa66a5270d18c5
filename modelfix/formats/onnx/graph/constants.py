"""Read the values of small constants."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from modelfix.core.graph import Value
from modelfix.formats.onnx.graph.records import node_record

_LARGEST_VALUES = 4096
_PLAIN_TYPES = {
    **dict.fromkeys(("value_int", "value_ints"), "int64"),
    **dict.fromkeys(("value_float", "value_floats"), "float32"),
}


def constant_of(value: Value) -> NDArray[Any] | None:
    """Return the numbers in a small initializer or Constant node, or None for any other value."""
    node = value.node
    if weight := node.weight:
        if math.prod(weight.shape) > _LARGEST_VALUES or weight.dtype in ("str", "unknown"):
            return None
        return np.frombuffer(b"".join(weight.chunks()), weight.dtype).reshape(weight.shape)
    if node.op != "Constant":
        return None
    for each in node_record(node).proto.attribute:
        if each.name in _PLAIN_TYPES:
            return np.array(helper.get_attribute_value(each), _PLAIN_TYPES[each.name])
        is_small = math.prod(each.t.dims) <= _LARGEST_VALUES
        if each.HasField("t") and is_small and each.t.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(each.t)
    return None
