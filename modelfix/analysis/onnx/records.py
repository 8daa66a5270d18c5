"""What a node and a graph keep of their ONNX form, in order to be written back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from modelfix.graph import Graph, Node, Value

if TYPE_CHECKING:
    from onnx import NodeProto, ValueInfoProto

# What an optional input that is left out reads. It is in no graph.
ABSENT = Value(Node("", ""))


@dataclass
class NodeRecord:
    """An operator. Its `Node` has the name of its output `main`, since ONNX wires by those names.

    `label` is what ONNX calls the node's name. An exact copy of an earlier node `repeats` it.
    """

    proto: NodeProto
    label: str
    outputs: list[str]
    main: int = 0
    repeats: Node | None = None


@dataclass
class GraphRecord:
    """`named` gives what each name of the file means, where it has just one definition."""

    inputs: dict[Node, ValueInfoProto] = field(default_factory=dict)
    outputs: list[ValueInfoProto] = field(default_factory=list)
    value_info: list[ValueInfoProto] = field(default_factory=list)
    named: dict[str, Value] = field(default_factory=dict)
    # For each name whose readers cannot be assigned to its definitions: why not.
    lost: dict[str, str] = field(default_factory=dict)


def node_record(node: Node) -> NodeRecord:
    """Return the record of an ONNX operator. Inputs and initializers have none."""
    if not isinstance(node.native, NodeRecord):
        raise TypeError(f"{node.name} is no ONNX operator")
    return node.native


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
    """The outputs that the node does not leave out."""
    if node.is_variable:
        return [Value(node)]
    return [Value(node, port) for port, name in enumerate(node_record(node).outputs) if name]
