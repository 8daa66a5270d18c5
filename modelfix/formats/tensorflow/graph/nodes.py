"""A node's attributes and types. Attributes are `AttrValue`s, replaced whole and never changed."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.core.graph import Node, PartialShape, Value
from modelfix.formats.tensorflow.graph.library import definition, tensorflow

# A function's parameter. It has the attribute T.
ARGUMENT = "_Arg"
# Before this version, the empty shape stood for an unknown one as well as for a scalar.
SCALARS_SINCE = 22
_LIST_FIELDS = ("s", "i", "f", "b", "type", "shape", "tensor", "func")


def attribute(node: Node, name: str) -> Any:
    """Return the value inside a node's attribute, else the operator's default, else None."""
    value: Any = node.attributes[name] if name in node.attributes else _defaults(node.op).get(name)
    kind = value.WhichOneof("value") if value is not None else None
    if kind == "list":
        return [item for field in _LIST_FIELDS for item in getattr(value.list, field)]
    return getattr(value, kind) if kind else None


def text(node: Node, name: str) -> str:
    """Return a string attribute, decoded. It is empty if the node has no such attribute."""
    return str((attribute(node, name) or b"").decode(errors="replace"))


def attribute_value(value: Any) -> Any:
    """Return an `AttrValue` for a Python value, an array, a `tf.DType` or a `tf.TensorShape`."""
    tf = tensorflow()
    if isinstance(value, list):
        made = tf.AttrValue(list={})
        for field, item in map(_field, value):
            getattr(made.list, field).append(item)
        return made
    return tf.AttrValue(**dict([_field(value)]))


def _field(value: Any) -> tuple[str, Any]:
    """Return the field of `AttrValue` that holds such a value, and the value in protobuf's form."""
    tf = tensorflow()
    if isinstance(value, tf.DType):
        return "type", value.as_datatype_enum
    if isinstance(value, tf.TensorShape):
        return "shape", value.as_proto()
    if isinstance(value, np.ndarray):
        return "tensor", tf.make_tensor_proto(value)
    if isinstance(value, str):
        return "s", value.encode()
    return {bool: "b", int: "i", float: "f", bytes: "s"}[type(value)], value


@cache
def _defaults(op: str) -> dict[str, Any]:
    declared = definition(op).attr if definition(op) else ()
    return {each.name: each.default_value for each in declared if each.HasField("default_value")}


def outputs(node: Node) -> Iterator[tuple[str, int]]:
    """Yield each output's label, such as `output:1`, and its `DataType` number.

    Nodes in a function refer to tensors by these labels. An unregistered operator yields nothing.
    """
    for name, types in _output_types(node):
        yield from ((f"{name}:{index}", each) for index, each in enumerate(types))


def _output_types(node: Node) -> Iterator[tuple[str, list[int]]]:
    """Yield each output argument's name, and the `DataType` numbers of its tensors."""
    for name, fixed, type_key, number_key, list_key in _output_arguments(node.op):
        if list_key:
            yield name, attribute(node, list_key) or []
        else:
            count = attribute(node, number_key) if number_key else 1
            yield name, [fixed or attribute(node, type_key)] * (count or 0)


@cache
def _output_arguments(op: str) -> list[tuple[str, int, str, str, str]]:
    declared = definition(op).output_arg if definition(op) else ()
    return [(x.name, x.type, x.type_attr, x.number_attr, x.type_list_attr) for x in declared]


def type_of(value: Value) -> Any:
    """Return a tensor's `tf.DType`.

    For an unregistered operator it is taken from the attribute T, which is where the collectives
    have it. Without T, it is float32.
    """
    types: list[int] = []
    for _, numbers in _output_types(value.node):
        types += numbers
    number = types[value.port] if value.port < len(types) else attribute(value.node, "T")
    return tensorflow().as_dtype(number or "float32").base_dtype


def dtype_name(dtype: Any) -> str:
    """Return the name that modelfix uses for a TensorFlow dtype, such as `float32` or `str`."""
    name = str(tensorflow().as_dtype(dtype).base_dtype.name)
    return "str" if name == "string" else name


def infer_types(node: Node) -> None:
    """Set the attributes that follow from the inputs: their types, and how many there are."""
    arguments = definition(node.op).input_arg
    types = [type_of(value) for value in node.inputs]
    found: dict[str, Any] = {}
    for argument in arguments:
        is_list = argument.number_attr or argument.type_list_attr
        # A list argument takes all the inputs that the other arguments leave.
        count = len(node.inputs) - len(arguments) + 1 if is_list else 1
        own, types = types[:count], types[count:]
        found.setdefault(argument.number_attr, count)
        found.setdefault(argument.type_list_attr, own)
        found.setdefault(argument.type_attr, own[0] if own else None)
    # An argument names only some of these attributes. The other names are empty.
    node.attributes |= {key: attribute_value(value) for key, value in found.items() if key}


def stated_array(node: Node) -> NDArray[Any]:
    """Return the value of a Const node."""
    return np.asarray(tensorflow().make_ndarray(attribute(node, "value")))


def partial_shape(shape: Any) -> PartialShape | None:
    """Return a `TensorShapeProto` as a tuple with None for unknown sizes, or None if unranked."""
    if shape is None or shape.unknown_rank:
        return None
    return tuple(each.size if each.size >= 0 else None for each in shape.dim)


def recorded_shape(value: Value) -> PartialShape | None:
    """Return the shape that was saved with a tensor in `_output_shapes`, or None."""
    shapes = attribute(value.node, "_output_shapes") or []
    return partial_shape(shapes[value.port]) if value.port < len(shapes) else None


def tensor_name(value: Value) -> str:
    """Return a tensor's name as a GraphDef writes it: `node` for port 0, else `node:port`."""
    return value.node.name + (f":{value.port}" if value.port else "")


def called_functions(node: Node) -> Iterator[tuple[str, str]]:
    """Yield the attribute's key and the function's name, for each function that a node names."""
    for key, value in sorted(node.attributes.items()):
        kind = value.WhichOneof("value")
        if kind == "func":
            yield key, value.func.name
        elif kind == "list":
            yield from ((key, each.name) for each in value.list.func)
