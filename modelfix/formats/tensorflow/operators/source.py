"""Turn a prepared graph into the `GraphDef` that tf2onnx is given."""

from collections.abc import Iterable
from typing import Any
from uuid import uuid4

from modelfix.core.graph import Graph, Node, Value
from modelfix.formats.tensorflow.graph.calls import every_node, outer_values
from modelfix.formats.tensorflow.graph.kinds import LOOPS
from modelfix.formats.tensorflow.graph.library import tensorflow
from modelfix.formats.tensorflow.graph.native import arguments_of, as_function
from modelfix.formats.tensorflow.graph.nodes import (
    attribute,
    called_functions,
    stated_array,
    type_of,
)
from modelfix.formats.tensorflow.graph.protos import write_function
from modelfix.formats.tensorflow.graph.shapes import hollowed, is_large_constant, skeleton
from modelfix.formats.tensorflow.graph.variables import source_of
from modelfix.formats.tensorflow.graph.weights import TensorWeight

# Under an early version, TensorFlow would take a scalar input for one of unknown shape.
_PRODUCER = 27


def graph_def_of(graph: Graph) -> Any:
    """Return the graph as a `GraphDef` whose large constants have no values.

    The nodes of subgraphs are renamed in place, because tf2onnx needs every name to be unique.
    """
    outer = outer_values(graph)
    holders = [node for node in every_node(graph) if node.subgraphs]
    bodies = [body for node in holders for body in node.subgraphs]
    for number, body in enumerate(bodies):
        for place, node in enumerate(arguments_of(body)):
            node.name = f"body{number}_argument{place}"
        for node in body.nodes:
            if node not in arguments_of(body):
                node.name = f"body{number}/{node.name}"
    # TensorFlow remembers functions by name for as long as the process lives.
    names = {body: f"body_{uuid4().hex}" for body in bodies}
    for node in holders:
        _point_at(node, [names[body] for body in node.subgraphs], outer)
    functions = [_function(body, n, names[body], outer) for n, body in enumerate(bodies)]
    graph_def = skeleton(graph.nodes, _PRODUCER)
    graph_def.library.function.extend(reversed(functions))
    return graph_def


def large_values(nodes: Iterable[Node]) -> dict[str, bytes]:
    """Return the bytes of each large constant among `nodes`, by the node's name."""
    return {
        node.name: (
            node.weight.array() if isinstance(node.weight, TensorWeight) else stated_array(node)
        ).tobytes()
        for node in nodes
        if is_large_constant(node)
    }


def _point_at(node: Node, names: list[str], outer: dict[Value, Value]) -> None:
    """Make a loop or a branch call the functions with these names."""
    value_type = tensorflow().compat.v1.AttrValue
    keys = [key for key, _ in called_functions(node)]
    if "branches" in keys:
        node.attributes["branches"] = value_type(list={"func": [{"name": n} for n in names]})
    else:
        node.attributes |= {
            k: value_type(func={"name": n}) for k, n in zip(keys, names, strict=True)
        }
    if node.op in LOOPS and (shapes := attribute(node, "output_shapes")):
        known = (_constant_shape(Value(node, port), outer) for port in range(len(shapes)))
        shapes = [old if new is None else new for new, old in zip(known, shapes, strict=True)]
        node.attributes["output_shapes"] = value_type(list={"shape": shapes})


def _constant_shape(value: Value, outer: dict[Value, Value]) -> Any:
    """Return the shape of the constant behind a value, or None if there is no such constant.

    A frozen variable needs this: the shape on record is that of its handle, which is a scalar.
    """
    source = source_of(value, outer)
    return attribute(source, "value").tensor_shape if source.op == "Const" else None


def _function(body: Graph, number: int, name: str, outer: dict[Value, Value]) -> Any:
    """Return a subgraph as a `FunctionDef`."""
    stated = as_function(body).definition
    function = type(stated)(signature={"name": name, "is_stateful": stated.signature.is_stateful})
    for place, node in enumerate(arguments_of(body)):
        function.signature.input_arg.add(name=node.name, type=attribute(node, "T"))
        # State every argument's shape, or tf2onnx gives a branch the shapes of the wrong inputs.
        shapes = function.arg_attr[place].attr["_output_shapes"].list.shape
        recorded = stated.arg_attr[place].attr if place in stated.arg_attr else {}
        if (shape := _constant_shape(Value(node), outer)) is not None:
            shapes.append(shape)
        elif "_output_shapes" in recorded and recorded["_output_shapes"].list.shape:
            shapes.append(recorded["_output_shapes"].list.shape[0])
        elif "_input_shapes" in stated.attr:
            shapes.append(stated.attr["_input_shapes"].list.shape[place])
        else:
            shapes.add(unknown_rank=True)
    for place, value in enumerate(body.outputs):
        dtype = type_of(value).as_datatype_enum
        function.signature.output_arg.add(name=f"body{number}_result{place}", type=dtype)
    write_function(body, [*map(hollowed, body.nodes)], function)
    return function
