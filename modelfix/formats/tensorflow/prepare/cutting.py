"""Make tensors of a graph its inputs, or constants."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from modelfix.core.faults import INPUT_SHAPE, WRONG_OPTION
from modelfix.core.findings import Refusal, shape_text
from modelfix.core.graph import Graph, Node, PartialShape, Role, Value
from modelfix.core.input_request import InputRequest
from modelfix.core.interface import Feed, Place
from modelfix.formats.tensorflow.graph.constants import Constants
from modelfix.formats.tensorflow.graph.editing import (
    Editor,
    ancestors,
    become,
    become_constant,
    rewire,
)
from modelfix.formats.tensorflow.graph.kinds import SETTABLE, VARIABLES
from modelfix.formats.tensorflow.graph.library import definition, tensorflow
from modelfix.formats.tensorflow.graph.nodes import (
    SCALARS_SINCE,
    attribute,
    dtype_name,
    partial_shape,
    recorded_shape,
    tensor_name,
    type_of,
)
from modelfix.formats.tensorflow.graph.shapes import (
    ShapeError,
    importable,
    inferred_shapes,
    skeleton,
)


def place_of(value: Value) -> Place:
    """Return where a tensor is in the source's graph. Refuse one that has no such place."""
    if not value.node.origin:
        message = f"{value.node.name} is not in the source's graph\nName a tensor that is"
        raise Refusal(WRONG_OPTION.unfixed(message))
    return Place(value.node.origin, value.port)


def input_shape(value: Value, producer: int) -> PartialShape | None:
    """Return the shape that the file gives for a tensor, or None if its rank is unknown.

    A fully known shape in the node's own attributes comes first, and then the one in
    `_output_shapes`.
    """
    node, stated = value.node, None
    if node.op in SETTABLE | VARIABLES:
        stated = partial_shape(attribute(node, "shape"))
        stated = None if stated == () and producer < SCALARS_SINCE else stated
    elif shapes := attribute(node, "output_shapes"):
        stated = partial_shape(shapes[value.port])
    recorded = recorded_shape(value)
    return stated if recorded is None or (stated is not None and None not in stated) else recorded


def default_name(value: Value) -> str:
    """Return the name for an input at this tensor: its `tf.Example` key, or else its own name."""
    node = value.node
    keys: list[Any] = []
    # A parser's outputs start with three for each sparse feature. The dense features follow.
    if node.op == "ParseExample":
        sparse, dense = attribute(node, "Nsparse"), attribute(node, "Ndense")
        keys = [None] * 3 * sparse + [*map(Constants().scalar, node.inputs[2 + sparse :][:dense])]
    elif node.op == "ParseExampleV2" and (dense := Constants().of(node.inputs[3])) is not None:
        keys = [None] * 3 * attribute(node, "num_sparse") + dense.tolist()
    key = keys[value.port] if value.port < len(keys) else None
    return key.decode(errors="replace") if key else tensor_name(value)


class Cutter:
    """Turns tensors into inputs or constants, and collects a `Feed` for each in `feeds`."""

    def __init__(self, graph: Graph, producer: int) -> None:
        self.feeds: list[Feed] = []
        self._graph, self._producer = graph, producer

    def open(self, requests: dict[Value, InputRequest]) -> None:
        """Make each tensor an input of the graph. Refuse a rank or a dtype that does not fit."""
        shapes = {value: self._shape(value) for value in requests}
        for value, request in requests.items():
            dtype, shape = self._dtype(value, request), shapes[value]
            if None not in (shape, request.sizes) and len(shape or ()) != len(request.sizes or ()):
                message = (
                    f"{request.name} has the shape {shape_text(shape or ())}, "
                    "and --input gives another rank"
                )
                raise Refusal(INPUT_SHAPE.unfixed(message, [request.name]))
            place, node = place_of(value), self._stand_in(value)
            become(node, "Placeholder", dtype=dtype, shape=tensorflow().TensorShape(shape))
            node.role, node.shape, node.dtype = Role.INPUT, shape, dtype_name(dtype)
            self.feeds.append(Feed(request.name, node, place, request.sizes, node.dtype))

    def fix(self, value: Value, name: str, constant: Any) -> None:
        """Replace a tensor by a constant. A scalar is repeated to fill the tensor's shape."""
        dtype = self._dtype(value, InputRequest(name))
        shape = input_shape(value, self._producer) or ()
        if not (dtype.is_floating or dtype.is_integer or dtype.is_bool):
            raise Refusal(WRONG_OPTION.unfixed(f"--set {name}: it takes {dtype.name}, no numbers"))
        array = np.asarray(constant, dtype.as_numpy_dtype)
        if array.shape == ():
            array = np.full([size or 1 for size in shape], array)
        place, node = place_of(value), self._stand_in(value)
        become_constant(node, array)
        self.feeds.append(Feed(name, node, place, array.shape, dtype_name(dtype), array.tolist()))

    def _stand_in(self, value: Value) -> Node:
        """Return the node to turn into the input or constant.

        A placeholder or a variable serves itself. For any other tensor, a new node takes over its
        readers.
        """
        if value.node.op in SETTABLE | VARIABLES:
            value.node.control_inputs = []
            return value.node
        node = Node("Placeholder", re.sub(":", "_", tensor_name(value)) + "/cut")
        rewire(self._graph, {value: Value(Editor(self._graph).add(node))})
        # What waited for the tensor must not keep all before it in the graph.
        for each in self._graph.nodes:
            each.control_inputs = [node if n is value.node else n for n in each.control_inputs]
        return node

    def _dtype(self, value: Value, request: InputRequest) -> Any:
        tf, node = tensorflow(), value.node
        if request.dtype and not definition(node.op):
            return tf.as_dtype(request.dtype)
        dtype = tf.as_dtype(attribute(node, "dtype")) if node.op in VARIABLES else type_of(value)
        if request.dtype not in (None, dtype_name(dtype)):
            message = f"{request.name} is {dtype_name(dtype)} in the graph\nLeave the type out"
            raise Refusal(WRONG_OPTION.unfixed(message, [request.name]))
        return dtype.base_dtype

    def _shape(self, value: Value) -> PartialShape | None:
        """Return a tensor's shape as the file gives it, else as TensorFlow infers it, else None."""
        is_input = value.node.op in SETTABLE
        shape = value.node.shape if is_input else input_shape(value, self._producer)
        if shape is None and value.node.inputs and not is_input:
            before = ancestors([value.node])
            nodes = importable([node for node in self._graph.nodes if node in before])
            if value.node in nodes:
                with suppress(ShapeError):
                    shape = inferred_shapes(skeleton(nodes, self._producer), [value])[0]
        return shape
