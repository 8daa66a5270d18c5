"""Change a graph in place: new nodes, rewiring, and getting it back in order."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import filterfalse
from typing import Any

import numpy as np

from modelfix.core.faults import BROKEN_GRAPH
from modelfix.core.findings import Refusal
from modelfix.core.graph import Graph, Node, Role, Value, Weight
from modelfix.formats.tensorflow.graph.library import tensorflow
from modelfix.formats.tensorflow.graph.native import function_of
from modelfix.formats.tensorflow.graph.nodes import attribute_value, infer_types, outputs, type_of


def become(node: Node, op: str, *inputs: Value, **attributes: Any) -> Value:
    """Turn a node into another operator, and return its first output.

    The node keeps its name, its readers and its control inputs.
    """
    node.op, node.inputs, node.subgraphs = op, [*inputs], []
    node.role, node.weight = Role.OPERATION, None
    node.attributes = {key: attribute_value(value) for key, value in attributes.items()}
    infer_types(node)
    return Value(node)


def become_constant(node: Node, value: Any, dtype: Any = None) -> Value:
    """Turn a node into a constant that holds `value`, and return its output."""
    array = np.asarray(value, dtype and tensorflow().as_dtype(dtype).as_numpy_dtype)
    become(node, "Const", value=array)
    tensor = node.attributes["value"].tensor
    node.attributes["dtype"] = tensorflow().AttrValue(type=tensor.dtype)
    return Value(node)


def become_stored(node: Node, weight: Weight | None, dtype: Any, shape: Any) -> None:
    """Turn a node into a constant whose values stay in `weight` until they are needed."""
    tf = tensorflow()
    dtype = tf.as_dtype(dtype).base_dtype
    tensor = {"dtype": dtype.as_datatype_enum, "tensor_shape": tf.TensorShape(shape).as_proto()}
    node.op, node.inputs, node.role, node.weight = "Const", [], Role.PARAMETER, weight
    node.attributes = {
        "dtype": attribute_value(dtype),
        "value": tf.AttrValue(tensor=tensor),
    }


class Editor:
    """Adds nodes to one graph under free names. They go last, until `put_in_order` is called."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._taken = {node.name for node in graph.nodes}
        self._repeats: Counter[str] = Counter()

    def free_name(self, wanted: str) -> str:
        """Reserve and return an unused name: `wanted`, or else `wanted` with a number."""
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._taken.add(name)
        return name

    def add(self, node: Node) -> Node:
        """Append a node to the graph and return it. It is renamed if its name is taken."""
        node.name = self.free_name(node.name)
        self.graph.nodes.append(node)
        return node

    def beside(self, node: Node) -> "Formula":
        """Return a builder for new nodes that are named after `node`."""
        return Formula(self, node)


class Formula:
    """Builds the nodes that replace one node, as in `make("Mul", x, 2)`.

    An input that is no tensor becomes a constant. An array keeps its dtype, and a Python number
    gets that of the first tensor among the inputs.
    """

    def __init__(self, editor: Editor, node: Node) -> None:
        self._editor, self._node = editor, node
        # A constant in a loop must wait for something in that loop.
        self._frame = [value.node for value in node.inputs[:1]]

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> Value:
        """Add a node, and return its first output."""
        node = self._editor.add(Node(op, f"{self._node.name}/{op}"))
        return become(node, op, *self._values(inputs), **attributes)

    def result(self, op: str, *inputs: Any, **attributes: Any) -> Value:
        """Turn the node that is being replaced into `op`, and return its first output."""
        return become(self._node, op, *self._values(inputs), **attributes)

    def constant(self, value: Any, dtype: Any = None) -> Value:
        """Add a constant, and return its output."""
        node = Node("Const", f"{self._node.name}/Const", control_inputs=[*self._frame])
        return become_constant(self._editor.add(node), value, dtype)

    def _values(self, inputs: tuple[Any, ...]) -> list[Value]:
        dtype = next((type_of(each) for each in inputs if isinstance(each, Value)), None)
        return [
            each
            if isinstance(each, Value)
            else self.constant(each, None if isinstance(each, np.ndarray) else dtype)
            for each in inputs
        ]


def int32(value: Any) -> Any:
    """Return an int32 array. As an input of a `Formula` it keeps that dtype."""
    return np.asarray(value, "int32")


def become_inert(write: Node) -> None:
    """Make a write to a variable do nothing. Its readers then read the variable itself."""
    if any(outputs(write)):
        become(write, "Identity", write.inputs[0])
    else:
        become(write, "NoOp")


def merge(graph: Graph, replacements: Mapping[Node, Node]) -> None:
    """Remove nodes, and point their readers and a function's control outputs at replacements."""
    graph.replace(replacements)
    if function := function_of(graph):
        # TensorFlow refuses a function that lists one node twice.
        keys = {node: key for key, node in function.effects.items() if node not in replacements}
        for key, node in function.effects.items():
            keys.setdefault(replacements.get(node, node), key)
        function.effects = {key: node for node, key in keys.items()}


def remove(graph: Graph, nodes: set[Node]) -> None:
    """Remove nodes, and the control edges from them. No remaining node may read their values."""
    graph.nodes = [node for node in graph.nodes if node not in nodes]
    for node in graph.nodes:
        node.control_inputs = [each for each in node.control_inputs if each not in nodes]
    if function := function_of(graph):
        function.effects = {k: node for k, node in function.effects.items() if node not in nodes}


def rewire(graph: Graph, moves: Mapping[Value, Value]) -> None:
    """Make all that reads a key of `moves` read its value, the graph's outputs included."""
    if moves:
        graph.outputs = [moves.get(value, value) for value in graph.outputs]
        for node in graph.nodes:
            node.inputs = [moves.get(value, value) for value in node.inputs]


def sources(node: Node) -> list[Node]:
    """Return the nodes that a node reads or has a control edge from."""
    return [value.node for value in node.inputs] + node.control_inputs


def ancestors(nodes: Iterable[Node]) -> set[Node]:
    """Return the nodes and all that must run before them, by data edges or control edges."""
    seen = set(nodes)
    pending = list(seen)
    while pending:
        fresh = set(sources(pending.pop())) - seen
        seen |= fresh
        pending += fresh
    return seen


def put_in_order(graph: Graph, roots: Iterable[Node] | None = None) -> None:
    """Sort a graph's nodes topologically. With `roots`, keep only those and what they need.

    A cycle is refused, unless it is the back edge of a loop.
    """
    ordered: dict[Node, None] = {}
    is_placed = ordered.__contains__
    waiting = [*(graph.nodes if roots is None else roots)]
    for root in filterfalse(is_placed, waiting):
        if all(map(is_placed, sources(root))):
            ordered[root] = None
            continue
        # A depth-first search with its own stack, since graphs are deeper than Python's.
        path = {root: filterfalse(is_placed, sources(root))}
        while path:
            node = next(reversed(path))
            source = next(path[node], None)
            if source is None:
                ordered[node] = None
                del path[node]
            elif source.op.endswith("NextIteration") and node.op.endswith("Merge"):
                # A loop's back edge. Its source is placed later, as another root.
                waiting.append(source)
            elif source in path:
                message = f"{source.name} depends on itself\nSave the model again from its source"
                raise Refusal(BROKEN_GRAPH.unfixed(message, [source.name]))
            else:
                path[source] = filterfalse(is_placed, sources(source))
    graph.nodes = list(ordered)
