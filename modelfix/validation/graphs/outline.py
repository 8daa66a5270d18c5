"""An ONNX graph without its large weights, and which of its tensors depend on the inputs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    checker,
    helper,
    inliner,
    numpy_helper,
    shape_inference,
)

from modelfix.core.onnx_protos import all_graphs, dtype_name, extent_of, sizes_of, subgraphs
from modelfix.core.onnx_wire import read_skeleton
from modelfix.validation.graphs.runtime_view import tidy

Dims = tuple[int | str | None, ...]


def operators(names: str) -> frozenset[str]:
    """Return the set of the operator names in a text, where spaces separate them."""
    return frozenset(names.split())


ORDERINGS = operators("Greater GreaterOrEqual Less LessOrEqual")
COMPARISONS = ORDERINGS | {"Equal"}
# These pass the values of their first input on, in another shape or type.
RESHAPES = operators("Identity Cast CastLike Reshape Flatten Squeeze Unsqueeze Expand")
MOVES = RESHAPES | operators("Transpose Tile Slice Split Gather GatherElements GatherND Compress")
LOOKUPS = operators("Gather GatherElements")
# The inputs whose values say how large a result is, or how long it takes.
SIZE_INPUTS = {
    **dict.fromkeys(("Expand", "Tile", "Pad", "OneHot", "Upsample"), (1,)),
    **dict.fromkeys(("ConstantOfShape", "Loop"), (0,)),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
}
_SELECTIONS = operators("NonZero Compress NonMaxSuppression Unique If")
_MEASURES = operators("Shape Size")
_SMALL_VALUES = 2**16


class Outline:
    """An ONNX file's graph with inferred types, read without its large weights.

    `nodes` includes the nodes of subgraphs, each before the node that holds it. `makers` and
    `readers` give, for a tensor's name, the node that produces it and the nodes that read it.
    `edit` changes the model before anything is inferred.
    """

    def __init__(self, path: Path, edit: Callable[[ModelProto], None] | None = None) -> None:
        self.path = path
        model = read_skeleton(path)
        tidy(model)
        if model.functions:
            model = _inlined(model)
        if edit:
            edit(model)
        stored = {tensor.name for tensor in model.graph.initializer}
        inputs = [info for info in model.graph.input if info.name not in stored]
        # For each name of a free size, the number of an input that has it, and the axis.
        self.axes: dict[str, tuple[int, int]] = {}
        for number, info in enumerate(inputs):
            for axis, size in enumerate(sizes_of(info.type) or ()):
                if not isinstance(size, int):
                    name = size or f"{info.name}[{axis}]"
                    info.type.tensor_type.shape.dim[axis].dim_param = name
                    self.axes.setdefault(name, (number, axis))
        self.model, self._types = inferred(model)
        self.inputs = [info.name for info in inputs]
        self.outputs = [info.name for info in model.graph.output]
        self.nodes = list(_nodes(self.model.graph))
        self.makers: dict[str, NodeProto] = {}
        self.readers: defaultdict[str, list[tuple[NodeProto, int]]] = defaultdict(list)
        for node in self.nodes:
            for slot, name in enumerate(node.input):
                self.readers[name].append((node, slot))
            # A broken file may define a name again, or late. Following makers must still end.
            fresh = (name for name in node.output if name and name not in self.readers)
            self.makers |= {name: node for name in fresh if name not in self.makers}
        graphs = [self.model.graph, *all_graphs(self.model.graph.node)]
        self.stored = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}

    @cached_property
    def dynamic(self) -> set[str]:
        """The tensors that depend on the inputs, by their values or by their sizes."""
        return self.downstream(self.inputs)

    @cached_property
    def computed(self) -> set[str]:
        """The tensors that depend on the inputs' values."""
        by_value = self.downstream(self.inputs, stops=_MEASURES)
        uneven = [
            name
            for node in self.nodes
            if not by_value.isdisjoint(_size_setters(node))
            for name in node.output
        ]
        return by_value | self.downstream(uneven)

    def downstream(self, names: Iterable[str], stops: frozenset[str] = frozenset()) -> set[str]:
        """Return these tensors, and all that are made from them by other operators than `stops`."""
        found = set(names)
        pending = [*found]
        while pending:
            for op, results in self._edges.get(pending.pop(), ()):
                fresh = () if op in stops else [name for name in results if name not in found]
                found.update(fresh)
                pending += fresh
        return found

    def dtype(self, name: str) -> str:
        """Return a tensor's type, or "" if that is unknown."""
        kind = self._types.get(name)
        return (dtype_name(kind.tensor_type.elem_type) or "") if kind else ""

    def dims(self, name: str) -> Dims | None:
        """Return a tensor's shape, or None if even its rank is unknown."""
        return sizes_of(self._types[name]) if name in self._types else None

    def constant(self, name: str, largest: int = _SMALL_VALUES) -> NDArray[Any] | None:
        """Return a stored tensor of numbers, also from behind a reshaping. None for any other."""
        dims, sign = self.dims(name), 1
        while (node := self.makers.get(name)) and node.op_type in RESHAPES | {"Neg"}:
            name, sign = node.input[0], -sign if node.op_type == "Neg" else sign
        value = self.stored.get(name)
        if node and node.op_type == "Constant":
            value = helper.get_attribute_value(node.attribute[0])
        array = np.asarray(self._values(value, largest) if type(value) is TensorProto else value)
        if array.dtype.kind not in "biuf" or not array.size:
            return None
        sizes = [size for size in dims or () if isinstance(size, int)]
        if dims is not None and len(sizes) == len(dims) and math.prod(sizes) == array.size:
            array = array.reshape(sizes)
        return array if sign > 0 else -array

    def scalar(self, name: str) -> float | None:
        """Return the value of a constant whose entries are all equal, and otherwise None."""
        array = self.constant(name)
        return None if array is None or (array != array.flat[0]).any() else float(array.flat[0])

    def operand(self, node: NodeProto, slot: int, attribute_name: str) -> NDArray[Any] | None:
        """Return a constant that is an input in newer opsets, and an attribute in older ones."""
        if slot < len(node.input):
            return self.constant(node.input[slot])
        value = attribute(node, attribute_name)
        return None if value is None else np.asarray(value)

    @cached_property
    def _edges(self) -> dict[str, list[tuple[str, list[str]]]]:
        edges = defaultdict(list)
        for node in self.nodes:
            for reads, made in _flows(node):
                edge = node.op_type, [*filter(None, made)]
                for name in reads:
                    edges[name].append(edge)
        return edges

    def _values(self, tensor: TensorProto, largest: int) -> NDArray[Any] | None:
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.data_type))
        if math.prod(tensor.dims) > largest or dtype.kind not in "biuf":
            return None
        if extent := extent_of(tensor, self.path.parent):
            count = math.prod(tensor.dims)
            return np.fromfile(extent.path, dtype, count, offset=extent.offset).reshape(tensor.dims)
        return numpy_helper.to_array(tensor)


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    """Return the value of a node's attribute, or `default` if it has none of that name."""
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


def inferred(model: ModelProto) -> tuple[ModelProto, dict[str, TypeProto]]:
    """Return the model with the types that onnx infers, and those types by the tensors' names."""
    try:
        complete = shape_inference.infer_shapes(model)
    except (shape_inference.InferenceError, checker.ValidationError, ValueError):
        complete = model  # The checker will say what is wrong with it.
    types: dict[str, TypeProto] = {}
    for graph in (complete.graph, *all_graphs(complete.graph.node)):
        types |= {info.name: info.type for info in (*graph.output, *graph.value_info, *graph.input)}
        for tensor in graph.initializer:
            types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
    return complete, types


def _inlined(model: ModelProto) -> ModelProto:
    try:
        return inliner.inline_local_functions(model)
    except (RuntimeError, checker.ValidationError):
        return model


def _nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        for body in subgraphs(node):
            yield from _nodes(body)
        yield node


def _flows(node: NodeProto) -> Iterator[tuple[list[str], list[str]]]:
    """Yield groups of the tensors that a node reads, each with the tensors that follow from it."""
    bodies = subgraphs(node)
    inner_inputs = [info.name for body in bodies for info in body.input]
    inner_outputs = [info.name for body in bodies for info in body.output]
    if node.op_type == "CastLike":
        yield [node.input[0]], [*node.output]
    elif node.op_type != "Loop":
        yield [*node.input, *inner_outputs], [*node.output, *inner_inputs]
    else:
        # A loop's values do not mix, so its counter does not follow the data beside it.
        yield _size_setters(node), [*node.output, *inner_inputs[:2]]
        for port, result in enumerate(node.output):
            carried = slice(port + 2, port + 3)
            reads = [*node.input[carried], *inner_outputs[port + 1 : port + 2]]
            yield reads, [result, *inner_inputs[carried]]


def _size_setters(node: NodeProto) -> list[str]:
    """Return the inputs of a node whose values can change the shape of its result."""
    if node.op_type == "Loop":
        return [*node.input[:2], *(body.output[0].name for body in subgraphs(node))]
    if node.op_type in _SELECTIONS:
        return [*node.input]
    if node.op_type in ("Slice", "Reshape", "TopK", "Split"):
        return [*node.input[1:]]
    return [name for n, name in enumerate(node.input) if n in SIZE_INPUTS.get(node.op_type, ())]
