"""Turn ONNX's wiring by name into edges, and record where the names do not settle it."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from onnx import AttributeProto, GraphProto, NodeProto, helper

from modelfix.core.graph import Graph, Node, Origin, Role, Value
from modelfix.core.onnx_protos import dtype_name, sizes_of, subgraphs
from modelfix.formats.onnx.graph.kinds import draws
from modelfix.formats.onnx.graph.records import (
    ABSENT,
    GraphRecord,
    NodeRecord,
    node_record,
    tensor_name,
    values_of,
)
from modelfix.formats.onnx.importer.tensors import OnnxWeight

_PLAIN_ATTRIBUTES = {
    *(AttributeProto.INT, AttributeProto.FLOAT, AttributeProto.STRING),
    *(AttributeProto.INTS, AttributeProto.FLOATS),
}


class Scope:
    """Reads one GraphProto, with its subgraphs, into `graph`.

    A name that a node reads means its latest definition so far, in this graph or in an `outer` one.
    The names that nothing defines are gathered in `undefined`.
    """

    def __init__(self, proto: GraphProto, path: Path, outer: "Scope | None" = None) -> None:
        self._path = path
        self._chain: list[Scope] = [self, *(outer._chain if outer else ())]
        self.undefined: dict[str, None] = outer.undefined if outer else {}
        self._record = GraphRecord({}, [*proto.output], [*proto.value_info])
        self._defined: defaultdict[str, list[Value]] = defaultdict(list)
        self._read: set[Value] = set()
        self._read_twice: set[Value] = set()
        # The node that is being wired. What its subgraphs read here becomes its control inputs.
        self._reader: Node | None = None
        self._is_sorted = True
        variables = self._variables(proto)
        for variable in variables:
            # Of several variables with one name, readers get the first.
            self._defined.setdefault(variable.name, [Value(variable)])
        operators = [operator(node, position) for position, node in enumerate(proto.node)]
        # The first definition of each name, for a reader that comes before it.
        self._later = {tensor_name(v): v for node in reversed(operators) for v in values_of(node)}
        for node in operators:
            self._wire(node)
        self._reader = None
        self.graph = Graph([*variables, *operators], self._outputs(), self._record)
        self._judge_names()

    def _variables(self, proto: GraphProto) -> list[Node]:
        """Return nodes for the inputs and initializers. A name listed as both is a weight."""
        stored = []
        for tensor in (*proto.initializer, *proto.sparse_initializer):
            weight = OnnxWeight.of(tensor, self._path.parent)
            node = Node("Initializer", weight.key, Role.PARAMETER, origin=Origin(-1, weight.key))
            node.shape, node.dtype, node.weight = weight.shape, weight.dtype, weight
            stored.append(node)
        defaults, fed = {node.name: node for node in reversed(stored)}, []
        for info in proto.input:
            if info.name in defaults:
                node = defaults[info.name]
            else:
                node = Node("Input", info.name, Role.INPUT, origin=Origin(-1, info.name))
                sizes, node.dtype = sizes_of(info.type), dtype_name(info.type.tensor_type.elem_type)
                if sizes is not None:
                    node.shape = tuple(size if isinstance(size, int) else None for size in sizes)
                fed.append(node)
            self._record.inputs[node] = info
        return [*fed, *stored]

    def _wire(self, node: Node) -> None:
        """Connect a node to its inputs, read its subgraphs, and define its outputs' names."""
        self._reader, proto = node, node_record(node).proto
        node.inputs = [self._resolve(name) if name else ABSENT for name in proto.input]
        node.subgraphs = [Scope(inner, self._path, self).graph for inner in subgraphs(proto)]
        if len(set(node.inputs)) < len(node.inputs):
            self._read_twice.update(v for v, count in Counter(node.inputs).items() if count > 1)
        earlier = self._defined.get(node.name)
        if earlier and _are_alike(earlier[-1].node, node):
            node_record(node).repeats = earlier[-1].node
            return
        for value in values_of(node):
            self._defined[tensor_name(value)].append(value)

    def _resolve(self, name: str) -> Value:
        """Return the value that a name means at this point, or `ABSENT` if nothing defines it."""
        scope = next((each for each in self._chain if name in each._defined), None)
        if scope:
            value = scope._defined[name][-1]
        elif scope := next((each for each in self._chain if name in each._later), None):
            value, scope._is_sorted = scope._later[name], False
        else:
            self.undefined[name] = None
            return ABSENT
        scope._read.add(value)
        if scope is not self and scope._reader:
            scope._reader.control_inputs.append(value.node)
        return value

    def _outputs(self) -> list[Value]:
        """Return the graph's outputs.

        A name that is listed several times stands for as many definitions, in their order.
        """
        names = [info.name for info in self._record.outputs]
        meanings = {}
        for name, count in Counter(names).items():
            values = self._defined.get(name, [])
            unread = [value for value in values if value not in self._read]
            if count == 1 or len(values) < 2:
                values = [self._resolve(name)] * count
            elif len(unread) == count:
                values = unread
            elif len(values) != count:
                self._record.lost[name] = f"is listed as {count} outputs"
                values = values[-1:] * count
            self._read.update(values)
            meanings[name] = iter(values)
        return [next(meanings[name]) for name in names]

    def _judge_names(self) -> None:
        """Record each name as `named` if it has one definition, or as `lost` if it is ambiguous."""
        for name, values in self._defined.items():
            if len(values) == 1:
                self._record.named[name] = values[0]
            elif why := self._why_lost(values):
                self._record.lost.setdefault(name, why)
            if name in self._record.lost:
                self._record.lost[name] = (
                    f"is defined {len(values)} times, and {self._record.lost[name]}"
                )

    def _why_lost(self, values: list[Value]) -> str | None:
        """Return why readers cannot be matched to these definitions of one name, or None."""
        if self._read.isdisjoint(values):
            return None
        if not self._is_sorted:
            return "the nodes are out of order, so none is the latest"
        last_read = max(place for place, value in enumerate(values) if value in self._read)
        if not self._read.issuperset(values[:last_read]):
            return "one definition is overwritten before anything reads it"
        # A repeated block with Mul(x, x) reads every definition twice, the first one too. If only a
        # later one is read twice, as in Sub(act, act), the node may have meant two definitions.
        if values[0] not in self._read_twice and not self._read_twice.isdisjoint(values):
            return "a node reads it twice, and may mean two of them"
        return None


def operator(proto: NodeProto, position: int | None = None) -> Node:
    """Return the `Node` for a NodeProto, without its inputs or subgraphs.

    Attributes that are no plain numbers or text, such as tensors and graphs, get the value None.
    `position` is the node's index in the source file, or None for a new node.
    """
    outputs = list(proto.output)
    main = next((port for port, name in enumerate(outputs) if name), 0)
    name = outputs[main] if any(outputs) else proto.name or proto.op_type
    attributes: dict[str, Any] = {
        each.name: helper.get_attribute_value(each) if each.type in _PLAIN_ATTRIBUTES else None
        for each in proto.attribute
    }
    op = proto.op_type if proto.domain in ("", "ai.onnx") else f"{proto.domain}.{proto.op_type}"
    origin = None if position is None else Origin(position, proto.name or name)
    record = NodeRecord(proto, proto.name, outputs, main)
    return Node(op, name, attributes=attributes, origin=origin, native=record)


def _are_alike(first: Node, second: Node) -> bool:
    """Return whether `second` is an exact copy of `first`, and sure to give the same values."""
    if first.op != second.op or first.inputs != second.inputs or first.is_variable:
        return False
    one, other = node_record(first).proto, node_record(second).proto
    if list(one.output) != list(other.output) or list(one.attribute) != list(other.attribute):
        return False
    return not first.subgraphs and not draws(first)
