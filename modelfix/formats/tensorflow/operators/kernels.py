"""Keep the large weights away from tf2onnx, which copies each of them in every one of its passes.

Such a weight is called a kernel here, and tf2onnx sees it as an input. The transposes and reshapes
that tf2onnx adds to it are applied later, as the weight is written.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, helper, numpy_helper

from modelfix.core.graph import Graph, Node, Value
from modelfix.formats.tensorflow.graph.constants import Array
from modelfix.formats.tensorflow.graph.kinds import kinds
from modelfix.formats.tensorflow.graph.nodes import (
    attribute,
    dtype_name,
    partial_shape,
    stated_array,
    type_of,
)
from modelfix.formats.tensorflow.graph.shapes import is_large_constant
from modelfix.formats.tensorflow.graph.weights import TensorWeight

# For each operator whose lowering needs only the shape of a weight, which input that is.
_SLOTS = {
    **dict.fromkeys(kinds("Conv2D Conv3D Conv2DBackpropInput DepthwiseConv2dNative MatMul"), 1),
    **dict.fromkeys(kinds("Gather GatherV2"), 0),
}


@dataclass(eq=False)
class Kernel(TensorWeight):
    """A large weight whose values `read` produces on demand."""

    read: Callable[[], Array]

    def array(self) -> Array:
        return self.read()

    def after(self, step: Callable[[Array], Array]) -> "Kernel":
        """Return a kernel whose values are `step` applied to this one's. Nothing is read yet."""
        # An array whose elements have no bytes gives the new shape without taking memory.
        shape = step(np.broadcast_to(np.empty((), "V0"), self.shape)).shape
        return Kernel("", "", shape, self.dtype, lambda: step(self.read()))


def set_aside(graph: Graph, graph_def: Any) -> dict[str, Kernel]:
    """Turn large float weights into placeholders in `graph_def`. Return them by tensor name.

    A weight qualifies only if every node that reads it can be lowered from its shape alone.
    """
    readers, kernels = graph.readers(), {}
    for node in filter(is_large_constant, graph.nodes):
        is_plain = all(_SLOTS.get(reader.op) == slot for reader, slot in readers[node])
        if is_plain and type_of(Value(node)).name in ("float16", "float32", "float64"):
            kernels[f"{node.name}:0"] = _kernel(node)
    for node_def in graph_def.node:
        if f"{node_def.name}:0" in kernels:
            node_def.op = "Placeholder"
            node_def.attr["shape"].shape.CopyFrom(node_def.attr["value"].tensor.tensor_shape)
            del node_def.attr["value"]
    return kernels


def _kernel(node: Node) -> Kernel:
    shape = tuple(size or 0 for size in partial_shape(attribute(node, "value").tensor_shape) or ())
    weight = node.weight
    read = weight.array if isinstance(weight, TensorWeight) else partial(stated_array, node)
    return Kernel("", "", shape, dtype_name(attribute(node, "dtype")), read)


def take_back(graph: GraphProto, given: Mapping[str, Kernel]) -> dict[str, Kernel]:
    """Turn the kernels from inputs into initializers without values, and return them by name.

    A Transpose or Reshape of a kernel is removed, and its result becomes a kernel too.
    """
    kernels, small = dict(given), {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if not node.input or not (kernel := kernels.get(node.input[0])):
            continue
        if node.op_type == "Transpose":
            axes = [*node.attribute[0].ints] if node.attribute else None
            kernels[node.output[0]] = kernel.after(partial(np.transpose, axes=axes))
        elif node.op_type == "Reshape" and node.input[1] in small:
            shape = numpy_helper.to_array(small[node.input[1]]).tolist()
            if 0 not in shape:
                kernels[node.output[0]] = kernel.after(partial(_reshaped, shape))
    _remove(graph.node, lambda node: node.output[0] in kernels)
    _remove(graph.input, lambda info: info.name in kernels)
    for name, kernel in kernels.items():
        dtype = helper.np_dtype_to_tensor_dtype(np.dtype(kernel.dtype))
        graph.initializer.add(name=name, dims=kernel.shape, data_type=dtype)
    return kernels


def split_off(
    graph: GraphProto, kernels: Mapping[str, Kernel]
) -> list[tuple[onnx.TensorProto, Kernel]]:
    """Remove the kernels' initializers. Return each with its kernel, for the writer to stream."""
    headers = [
        onnx.TensorProto(name=each.name, dims=each.dims, data_type=each.data_type)
        for each in graph.initializer
        if each.name in kernels
    ]
    _remove(graph.initializer, lambda tensor: tensor.name in kernels)
    return [(header, kernels[header.name]) for header in headers]


def _reshaped(shape: list[int], array: Array) -> Array:
    return array.reshape(shape)


def _remove(field: Any, is_removed: Callable[[Any], bool]) -> None:
    """Delete the matching entries of a repeated protobuf field, and keep the others in order."""
    count = sum(map(is_removed, field))
    field.sort(key=is_removed)
    del field[len(field) - count :]
