"""What a node and a graph keep of their ONNX form, in order to be written back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from modelfix.core.graph import Graph, Node, Value

if TYPE_CHECKING:
    from onnx import NodeProto, ValueInfoProto

# Stands in `Node.inputs` for an optional input that is left out. Its node is in no graph.
ABSENT = Value(Node("", ""))


@dataclass
class NodeRecord:
    """What an operator keeps of its ONNX message.

    ONNX wires nodes by tensor names, so the operator's `Node` is named after one of its outputs.
    """

    proto: NodeProto
    # What ONNX calls the node's name. It may be empty, and plays no part in the wiring.
    label: str
    # The outputs' names, with "" for one that is left out. `tensor_name` gives the current name.
    outputs: list[str]
    # The index of the output that the `Node` is named after: the first that is not left out.
    main: int = 0
    # The earlier node of which this one is an exact copy.
    repeats: Node | None = None
    # Whether it now computes in float32 what the source file computes in float64.
    is_narrowed: bool = False


@dataclass
class GraphRecord:
    """What a graph keeps of its ONNX message: the declared types, and what its names meant."""

    inputs: dict[Node, ValueInfoProto] = field(default_factory=dict)
    outputs: list[ValueInfoProto] = field(default_factory=list)
    value_info: list[ValueInfoProto] = field(default_factory=list)
    # The value behind each name that the source file defines exactly once.
    named: dict[str, Value] = field(default_factory=dict)
    # For each name whose readers cannot be assigned to its definitions: why not.
    lost: dict[str, str] = field(default_factory=dict)


def node_record(node: Node) -> NodeRecord:
    """Return the record of an ONNX operator. Inputs and initializers have none."""
    if not isinstance(node.native, NodeRecord):
        raise TypeError(f"{node.name} is no ONNX operator")
    return node.native


def bare_proto(node: Node) -> NodeProto:
    """Return an operator's message without its label, and with `in0`, `out0`... as its wiring."""
    record = node_record(node)
    return type(record.proto)(
        op_type=record.proto.op_type,
        domain=record.proto.domain,
        overload=record.proto.overload,
        input=["" if value is ABSENT else f"in{slot}" for slot, value in enumerate(node.inputs)],
        output=[f"out{port}" if name else "" for port, name in enumerate(record.outputs)],
        attribute=[each for each in record.proto.attribute if each.name in node.attributes],
    )


def graph_record(graph: Graph) -> GraphRecord:
    """Return the record of an ONNX graph."""
    if not isinstance(graph.native, GraphRecord):
        raise TypeError("the graph was not read from an ONNX model")
    return graph.native


def tensor_name(value: Value) -> str:
    """Return the name that a value now has in ONNX's wiring."""
    node, port = value
    if isinstance(node.native, NodeRecord) and port != node.native.main:
        return node.native.outputs[port]
    return node.name


def values_of(node: Node) -> list[Value]:
    """Return a node's outputs, without the optional ones that it leaves out."""
    if node.is_variable:
        return [Value(node)]
    return [Value(node, port) for port, name in enumerate(node_record(node).outputs) if name]
