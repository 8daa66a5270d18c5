"""Turn a `Graph` back into a GraphProto. What no transform touched is copied as it was."""

from collections.abc import Callable

from onnx import GraphProto, TensorProto, ValueInfoProto

from modelfix.core.graph import Graph, Node, Value
from modelfix.core.onnx_protos import subgraphs
from modelfix.formats.onnx.graph.records import (
    ABSENT,
    graph_record,
    node_record,
    tensor_name,
    values_of,
)
from modelfix.formats.onnx.importer.tensors import OnnxWeight

Naming = Callable[[Value], str]

REBUILT_FIELDS = ("node", "initializer", "sparse_initializer", "input", "output", "value_info")


def fill_graph(proto: GraphProto, graph: Graph, naming: Naming = tensor_name) -> None:
    """Replace the nodes, weights, inputs, outputs and recorded types of `proto` with `graph`'s.

    `proto` must be a copy of the graph's original message, so that its other fields are kept.
    `naming` gives each tensor its name.
    """
    record = graph_record(graph)
    for field in REBUILT_FIELDS:
        proto.ClearField(field)
    for node in graph.nodes:
        if isinstance(node.weight, OnnxWeight):
            _add_weight(proto, node.weight, naming(Value(node)))
        elif not node.is_variable:
            _add_operator(proto, node, naming)
    proto.input.extend(_named(info, naming(Value(node))) for node, info in record.inputs.items())
    proto.output.extend(map(_named, record.outputs, map(naming, graph.outputs)))
    # Recorded types and quantization notes still use the source file's names.
    present = set(graph.nodes)
    names = {old: naming(value) for old, value in record.named.items() if value.node in present}
    proto.value_info.extend(_named(i, names[i.name]) for i in record.value_info if i.name in names)
    for note in proto.quantization_annotation:
        note.tensor_name = names.get(note.tensor_name, note.tensor_name)
        for entry in note.quant_parameter_tensor_names:
            entry.value = names.get(entry.value, entry.value)


def _add_weight(graph: GraphProto, weight: OnnxWeight, name: str) -> None:
    if isinstance(weight.proto, TensorProto):
        graph.initializer.append(weight.proto)
        graph.initializer[-1].name = name
        graph.initializer[-1].dims[:] = weight.shape
    else:
        graph.sparse_initializer.append(weight.proto)
        graph.sparse_initializer[-1].values.name = name


def _add_operator(graph: GraphProto, node: Node, naming: Naming) -> None:
    proto = graph.node.add()
    proto.CopyFrom(node_record(node).proto)
    if proto.name != node_record(node).label:
        proto.name = node_record(node).label
    proto.input[:] = ["" if value is ABSENT else naming(value) for value in node.inputs]
    for value in values_of(node):
        proto.output[value.port] = naming(value)
    for place in reversed(range(len(proto.attribute))):
        if proto.attribute[place].name not in node.attributes:
            del proto.attribute[place]
    for inner, subgraph in zip(subgraphs(proto), node.subgraphs, strict=True):
        fill_graph(inner, subgraph, naming)


def _named(info: ValueInfoProto, name: str) -> ValueInfoProto:
    copy = ValueInfoProto()
    copy.CopyFrom(info)
    copy.name = name
    return copy
