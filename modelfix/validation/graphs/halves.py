"""Edit a graph in float16 or bfloat16 so that the CPU computes what a GPU would."""

from pathlib import Path

import numpy as np
import onnx
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from modelfix.core.onnx_protos import all_nodes, all_tensors, subgraphs
from modelfix.validation.graphs.editing import Nodes, complete
from modelfix.validation.graphs.outline import MOVES, Outline

# float16 rounds a magnitude from here on to infinity. Its largest number is 65,504.
OVERFLOW = 65520
_TYPE_ATTRIBUTES = ("to", "dtype")


def may_overflow(outline: Outline) -> list[NodeProto]:
    """Return the main graph's nodes that compute a float16 result from the inputs."""
    return [
        node
        for node in outline.model.graph.node
        if node.op_type == "Cast" or node.op_type not in MOVES
        if node.output[0] in outline.computed and outline.dtype(node.output[0]) == "float16"
    ]


def force_overflow(outline: Outline) -> None:
    """Make each float16 result overflow as it would on a GPU, and report the magnitudes.

    Each node that `may_overflow` adds two outputs: its largest magnitude, and its inputs'.
    """
    graph, new, peaks = outline.model.graph, Nodes(), []
    watched = {node.output[0] for node in may_overflow(outline)}

    def peak(names: list[str]) -> str:
        flat = (new.add("Reshape", new.cast(x), new.constant([-1], "int64")) for x in names)
        values = new.add("Concat", new.constant([0]), *flat, axis=0)
        return new.add("ReduceMax", new.add("Abs", values), keepdims=0)

    for node in graph.node:
        new.nodes.append(node)
        if (name := node.output[0]) not in watched:
            continue
        read = [x for x in node.input if x in outline.dynamic or outline.constant(x) is not None]
        node.output[0] = computed = new.name()
        values = new.cast(computed)
        fits = new.add("Less", new.add("Abs", values), new.constant(OVERFLOW))
        held = new.add("Where", fits, values, new.add("Mul", values, new.constant(np.inf)))
        new.nodes.append(helper.make_node("Cast", [held], [name], to=TensorProto.FLOAT16))
        peaks += [peak([computed]), peak([x for x in read if "float" in outline.dtype(x)])]
    new.put_into(graph)
    graph.output.extend(ValueInfoProto(name=name) for name in peaks)


def has_bfloat16(model: ModelProto) -> bool:
    """Return whether a model takes, stores or casts to bfloat16."""
    attributes = (each for node in all_nodes(model.graph.node) for each in node.attribute)
    return TensorProto.BFLOAT16 in {
        *(info.type.tensor_type.elem_type for info in model.graph.input),
        *(tensor.data_type for tensor in all_tensors(model)),
        *(each.i for each in attributes if each.name in _TYPE_ATTRIBUTES),
    }


def emulate_bfloat16(path: Path, copy: Path) -> None:
    """Write a copy that computes in float32, and rounds each bfloat16 result."""
    outline = Outline(path)
    model = outline.model
    onnx.load_external_data_for_model(model, str(complete(outline)))
    for tensor in all_tensors(model):
        if tensor.data_type == TensorProto.BFLOAT16:
            values = numpy_helper.to_array(tensor).astype("float32")
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    new = Nodes(prefix="modelfix/bfloat16")
    rounded = {x: _rounded(new, x) for x in outline.inputs if outline.dtype(x) == "bfloat16"}
    for node in outline.nodes:
        node.input[:] = [rounded.get(name, name) for name in node.input]
    _widen(outline, model.graph, new)
    onnx.save(model, copy, save_as_external_data=True, location=f"{copy.name}.data")


def _widen(outline: Outline, graph: GraphProto, new: Nodes) -> None:
    """Append a graph's nodes to `new`, in float32 for bfloat16, and put them back."""
    del graph.value_info[:]
    for info in (*graph.input, *graph.output):
        if info.type.tensor_type.elem_type == TensorProto.BFLOAT16:
            info.type.tensor_type.elem_type = TensorProto.FLOAT
    for node in graph.node:
        for body in subgraphs(node):
            _widen(outline, body, Nodes(new.numbers, new.prefix))
        for each in node.attribute:
            if each.name in _TYPE_ATTRIBUTES and each.i == TensorProto.BFLOAT16:
                each.i = TensorProto.FLOAT
        new.nodes.append(node)
        for port, name in enumerate(node.output):
            is_exact = node.op_type in (MOVES - {"Cast", "CastLike"}) | {"Constant"}
            if outline.dtype(name) == "bfloat16" and not is_exact:
                node.output[port] = new.name()
                _rounded(new, node.output[port])
                new.nodes[-1].output[0] = name
    new.put_into(graph)


def _rounded(new: Nodes, name: str) -> str:
    return new.cast(new.add("Cast", name, to=TensorProto.BFLOAT16))
