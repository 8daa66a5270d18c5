"""Typed access to what a TensorFlow model keeps in `Graph.native` and `Node.native`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

from modelfix.core.graph import Graph, Node, Value


class NodeDef(Protocol):
    """The part of TensorFlow's `NodeDef` message that is used through `stored_def`."""

    name: str
    op: str
    device: str
    input: Sequence[str]

    def ClearField(self, field_name: str) -> None: ...


@dataclass
class Function:
    """What the graph of a function's body has beyond its nodes and outputs."""

    # The `FunctionDef`, as it was read from the file.
    definition: Any
    arguments: list[Node]
    # The control outputs by name. These nodes run even if no result needs them.
    effects: dict[str, Node] = field(default_factory=dict)
    # The file's labels for the outputs of unregistered operators, such as `sum:0`.
    labels: dict[Value, str] = field(default_factory=dict)


def stored_def(node: Node) -> NodeDef | None:
    """Return the `NodeDef` that a node was read from, or None if it is a new node or a copy."""
    return cast("NodeDef | None", node.native)


def function_of(graph: Graph) -> Function | None:
    """Return the function whose body a graph is, or None for a top-level graph."""
    return graph.native if isinstance(graph.native, Function) else None


def as_function(body: Graph) -> Function:
    """Return the function of a graph that is known to be a function's, branch's or loop's body."""
    function = function_of(body)
    if function is None:
        raise TypeError("the graph is not the body of a function")
    return function


def arguments_of(body: Graph) -> list[Node]:
    """Return the argument nodes of a function's, branch's or loop's body, in order."""
    return as_function(body).arguments
