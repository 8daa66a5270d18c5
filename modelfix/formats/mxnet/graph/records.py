"""What a node and a graph keep of their symbol JSON, so that it can be written back."""

from dataclasses import dataclass, field
from typing import Any

from modelfix.core.graph import Graph, Node

Json = dict[str, Any]


@dataclass(frozen=True)
class NodeRecord:
    """A node's entry in the symbol JSON, as the file had it."""

    fields: Json = field(default_factory=dict)
    output_count: int = 1
    # True for a BatchNorm's moving mean or variance that the file leaves out, as before MXNet 0.9.
    implied: bool = False


def node_record(node: Node) -> NodeRecord:
    """Return what an MXNet node keeps of its entry in the file."""
    if not isinstance(node.native, NodeRecord):
        raise TypeError(f"{node.name} is no node of an MXNet symbol")
    return node.native


def graph_fields(graph: Graph) -> Json:
    """Return the top-level fields of a graph's symbol JSON. The value of `nodes` is None."""
    if not isinstance(graph.native, dict):
        raise TypeError("the graph was not read from an MXNet symbol")
    return graph.native
