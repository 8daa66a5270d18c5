"""TensorFlow's own shape inference, on a copy of the graph that holds no large tensor."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from modelfix.core.graph import Graph, Node, PartialShape, Value
from modelfix.formats.tensorflow.graph.editing import become_constant
from modelfix.formats.tensorflow.graph.kinds import is_stateful, reaches_outside
from modelfix.formats.tensorflow.graph.library import (
    definition,
    module,
    tensorflow,
    whole_tensorflow,
)
from modelfix.formats.tensorflow.graph.nodes import (
    SCALARS_SINCE,
    attribute,
    attribute_value,
    outputs,
    partial_shape,
)
from modelfix.formats.tensorflow.graph.protos import write_nodes

LARGEST_SMALL_TENSOR = 256


class ShapeError(Exception):
    """TensorFlow does not accept the graph."""


def is_large_constant(node: Node) -> bool:
    """Return whether a node is a numeric constant too large to pass to shape inference."""
    if node.op != "Const" or attribute(node, "dtype") == tensorflow().string:
        return False
    sizes = (each.size for each in attribute(node, "value").tensor_shape.dim)
    return math.prod(sizes) > LARGEST_SMALL_TENSOR


def hollow_tensor(dtype: Any, shape: Any) -> Any:
    """Return a Const's `value` attribute that has a dtype and a shape, but no numbers."""
    return tensorflow().AttrValue(tensor={"dtype": dtype, "tensor_shape": shape})


def hollowed(node: Node, keep: Iterable[str] = ()) -> Node:
    """Return a copy of a node without a large constant's numbers.

    Attributes that start with `_` are left out too, except for those in `keep`.
    """
    attributes = {k: v for k, v in node.attributes.items() if not k.startswith("_") or k in keep}
    if is_large_constant(node):
        tensor = attribute(node, "value")
        attributes["value"] = hollow_tensor(tensor.dtype, tensor.tensor_shape)
    return replace(node, attributes=attributes, native=None)


def skeleton(nodes: Sequence[Node], producer: int, keep: Iterable[str] = ()) -> Any:
    """Return a `GraphDef` of `hollowed` copies of the nodes, for shape inference."""
    graph_def = tensorflow().GraphDef(versions={"producer": producer})
    write_nodes(Graph([], []), [hollowed(node, keep) for node in nodes], graph_def.node)
    return graph_def


def importable(nodes: Sequence[Node]) -> list[Node]:
    """Return the nodes that can safely be imported into TensorFlow for shape inference.

    Left out are unregistered operators, stateless ones that reach outside, and all that depends on
    either. Shape inference may run a stateless operator, which could then open a file.
    """
    left_out: set[Node] = set()
    for _ in range(2):  # The second round follows the back edges of loops.
        for node in nodes:
            sources = (*(value.node for value in node.inputs), *node.control_inputs)
            if (
                not definition(node.op)
                or (reaches_outside(node.op) and not is_stateful(node.op))
                or not left_out.isdisjoint(sources)
            ):
                left_out.add(node)
    return [node for node in nodes if node not in left_out]


def imported(graph_def: Any) -> Any:
    """Import a `GraphDef` and return the `tf.Graph`. Raise `ShapeError` if it is rejected."""
    tf = whole_tensorflow()
    graph = tf.Graph()
    try:
        with graph.as_default():
            tf.import_graph_def(graph_def, name="")
    except (ValueError, tf.errors.OpError) as error:
        message = " ".join(str(getattr(error, "message", error)).split())
        raise ShapeError(re.sub(r"'\{\{node (.*?)\}\} = .*?\)'", r"\1", message)[:400]) from None
    return graph


def import_error(graph_def: Any) -> str:
    """Return the error with which TensorFlow rejects a `GraphDef`, or "" if it imports.

    This calls the C API, because the Python layer takes ten times as long to wrap each operator.
    """
    tf, scoped = tensorflow(), module("python.framework.c_api_util")
    load = module("python.client.pywrap_tf_session").TF_GraphImportGraphDefWithResults
    graph, options = tf.Graph(), scoped.ScopedTFImportGraphDefOptions()
    with graph._c_graph.get() as handle, scoped.tf_buffer(graph_def.SerializeToString()) as data:
        try:
            scoped.ScopedTFImportGraphDefResults(load(handle, data, options.options))
        except tf.OpError as error:
            return str(error.message)
    return ""


def inferred_shapes(graph_def: Any, values: Sequence[Value]) -> list[PartialShape | None]:
    """Return the shape that TensorFlow infers for each of `values`. May raise `ShapeError`."""
    graph = imported(graph_def)
    tensors = (graph.get_operation_by_name(node.name).outputs[port] for node, port in values)
    return [partial_shape(tensor.shape.as_proto()) for tensor in tensors]


def output_shapes(node: Node, inputs: Sequence[Any]) -> list[PartialShape | None]:
    """Return the shapes of a node's outputs for these input arrays, without running it.

    The result is empty if TensorFlow rejects the inputs.
    """
    given = [Node("Const", f"input{place}") for place in range(len(inputs))]
    alone = replace(node, name="node", control_inputs=[])
    alone.inputs = [become_constant(each, x) for each, x in zip(given, inputs, strict=True)]
    ports = [Value(alone, port) for port, _ in enumerate(outputs(node))]
    try:
        return inferred_shapes(skeleton([*given, alone], SCALARS_SINCE), ports)
    except ShapeError:
        return []


def set_input_shapes(graph_def: Any, shapes: Mapping[Node, PartialShape | None]) -> None:
    """Set the `shape` attribute of the given placeholders in a `GraphDef`."""
    named = {node.name: tensorflow().TensorShape(shape) for node, shape in shapes.items()}
    for node_def in graph_def.node:
        if node_def.name in named:
            node_def.attr["shape"].CopyFrom(attribute_value(named[node_def.name]))
