"""Read a `GraphDef` or a `FunctionDef` into a `Graph`, and write it back."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from modelfix.core.faults import BROKEN_GRAPH
from modelfix.core.findings import Refusal, listed
from modelfix.core.graph import Graph, Node, Origin, Value
from modelfix.formats.tensorflow.graph.editing import put_in_order
from modelfix.formats.tensorflow.graph.kinds import PLACEHOLDERS, VARIABLES
from modelfix.formats.tensorflow.graph.library import definition, tensorflow
from modelfix.formats.tensorflow.graph.native import Function, as_function, function_of, stored_def
from modelfix.formats.tensorflow.graph.nodes import ARGUMENT, outputs, tensor_name
from modelfix.transforms.names import same_named

_REFERENCE = re.compile(r"(\^?)([^:]*)(?::(?:([^:]+):)?([0-9]{1,9}))?")
# The second outputs of Horovod's and BytePS's operators, whose definitions are not at hand.
_SECOND_OUTPUTS = ("received_splits", "recv_bytes")


def read_graph(graph_def: Any) -> Graph:
    """Return the graph of a `GraphDef`, in topological order. Damaged wiring is refused."""
    graph = Graph(_nodes(graph_def.node), [])
    _Wiring(graph).connect()
    return graph


def read_function(function_def: Any) -> Graph:
    """Return the graph of a `FunctionDef`, with one node for each argument."""
    signature, value = function_def.signature, tensorflow().AttrValue
    arguments = [
        Node(ARGUMENT, each.name, attributes={"T": value(type=each.type)})
        for each in signature.input_arg
    ]
    function = Function(function_def, arguments)
    graph = Graph([*arguments, *_nodes(function_def.node_def)], [], function)
    _Wiring(graph).connect()
    return graph


def _nodes(node_defs: Iterable[Any]) -> list[Node]:
    return [
        Node(each.op, each.name, attributes={**each.attr}, origin=Origin(n, each.name), native=each)
        for n, each in enumerate(node_defs)
    ]


class _Wiring:
    """Turns the names in `NodeDef.input` into edges.

    Where a name is defined twice, a reader means the latest definition before it.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._named = {node.name: node for node in reversed(graph.nodes)}
        self._faults: list[str] = []

    def connect(self) -> None:
        graph = self._graph
        for node in graph.nodes:
            stored = stored_def(node)
            for reference in stored.input if stored else ():
                if value := self._value(reference, node.name):
                    if reference.startswith("^"):
                        node.control_inputs.append(value.node)
                    else:
                        node.inputs.append(value)
            self._named[node.name] = node
        if function := function_of(graph):
            stated = function.definition
            returned = (stated.ret.get(each.name, "") for each in stated.signature.output_arg)
            graph.outputs = [v for each in returned if (v := self._value(each, "a function"))]
            for key, name in sorted(stated.control_ret.items()):
                if value := self._value(name, "a function"):
                    function.effects[key] = value.node
        self._faults += self._lost_wiring()
        if self._faults:
            lines = listed(self._faults, "\n")
            message = (
                f"the graph's wiring is damaged\n{lines}\nSave the model again from its source"
            )
            raise Refusal(BROKEN_GRAPH.unfixed(message))
        put_in_order(graph)

    def _value(self, reference: str, reader: str) -> Value | None:
        """Return the tensor that a reference names. If there is none, record a fault."""
        match = _REFERENCE.fullmatch(reference)
        if not match or match[2] not in self._named:
            self._faults.append(f"{reader} reads {reference}, which is not in the graph")
            return None
        node, argument, index = self._named[match[2]], match[3], int(match[4] or 0)
        if not argument:
            return Value(node, index)
        label, known = f"{argument}:{index}", [label for label, _ in outputs(node)]
        if label in known:
            return Value(node, known.index(label))
        # The operator is unregistered, so its ports are unknown. Give each label a free one.
        labels = as_function(self._graph).labels
        port = index + 1 if argument in _SECOND_OUTPUTS else index
        while labels.setdefault(Value(node, port), label) != label:
            port += 1
        return Value(node, port)

    def _lost_wiring(self) -> Iterator[str]:
        """Yield a message for each duplicate name whose readers cannot be told apart."""
        groups = same_named(self._graph.nodes)
        readers = self._graph.readers() if groups else {}
        for *earlier, last in groups:
            if any(node.op in VARIABLES | PLACEHOLDERS for node in (*earlier, last)):
                yield f"{last.name} is an input or a variable, and is defined more than once"
            elif readers[last] and not all(readers[node] for node in earlier):
                yield f"{last.name} is defined again before it is read, so its readers are unknown"


def write_nodes(graph: Graph, nodes: Sequence[Node], node_defs: Any) -> None:
    """Append the nodes to a repeated `NodeDef` field. What no edit touched keeps its form."""
    for node in nodes:
        written, stored = node_defs.add(), stored_def(node)
        if stored is not None:
            written.CopyFrom(stored)
            if written.op != node.op:
                written.ClearField("experimental_type")
        written.name, written.op = node.name, node.op
        inputs = [reference(graph, value) for value in node.inputs]
        inputs += (f"^{source.name}" for source in dict.fromkeys(node.control_inputs))
        if function_of(graph) or inputs != [each.removesuffix(":0") for each in written.input]:
            written.input[:] = inputs
        if stored is None or node.attributes != {**written.attr}:
            written.ClearField("attr")
            for key, value in node.attributes.items():
                written.attr[key].CopyFrom(value)


def reference(graph: Graph, value: Value) -> str:
    """Return how `NodeDef.input` names a tensor. In a function, that is `node:output:index`."""
    function = function_of(graph)
    if not function or value.node.op == ARGUMENT:
        return tensor_name(value)
    known = [label for label, _ in outputs(value.node)] if definition(value.node.op) else []
    label = known[value.port] if value.port < len(known) else function.labels[value]
    return f"{value.node.name}:{label}"


def write_function(graph: Graph, nodes: Sequence[Node], function_def: Any) -> None:
    """Fill in the body of a function whose signature is already there."""
    signature, effects = function_def.signature, as_function(graph).effects
    for name in ("node_def", "ret", "control_ret"):
        function_def.ClearField(name)
    write_nodes(graph, [node for node in nodes if node.op != ARGUMENT], function_def.node_def)
    for argument, value in zip(signature.output_arg, graph.outputs, strict=True):
        function_def.ret[argument.name] = reference(graph, value)
    function_def.control_ret.update({key: node.name for key, node in effects.items()})
    signature.control_output[:] = [key for key in signature.control_output if key in effects]
