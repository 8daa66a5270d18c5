"""Put new operators into a loaded model, under names that nothing else has."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count

from onnx import NodeProto

from modelfix.core.graph import Node, Value
from modelfix.formats.onnx.graph.records import (
    ABSENT,
    graph_record,
    node_record,
    tensor_name,
    values_of,
)
from modelfix.formats.onnx.importer import OnnxModel
from modelfix.formats.onnx.importer.wiring import operator


class Editor:
    """Collects new nodes, each `before` or `after` an old one, and adds them in `finish`."""

    def __init__(self, model: OnnxModel) -> None:
        self._model = model
        self._taken = {
            tensor_name(value)
            for graph in model.graphs()
            for node in graph.nodes
            for value in values_of(node)
        }
        self.before: defaultdict[Node, list[Node]] = defaultdict(list)
        self.after: defaultdict[Node, list[Node]] = defaultdict(list)

    def fresh(self, name: str) -> str:
        """Return `name`, with a number if it is in use. It is in use from then on."""
        names = (f"{name}_{number}" if number > 1 else name for number in count(1))
        found = next(each for each in names if each not in self._taken)
        self._taken.add(found)
        return found

    def replace(self, node: Node, parts: Sequence[NodeProto]) -> None:
        """Make a node the last of `parts`, and put the others before it.

        They are wired as `bare_proto` names the node's inputs and outputs. The node keeps its
        identity, so that its readers, its names and its place in the source file stay.
        """
        values = {"": ABSENT} | {f"in{slot}": value for slot, value in enumerate(node.inputs)}
        *first, last = parts
        for part in first:
            (name,) = part.output
            part.output[0] = self.fresh(f"{node.name}_{part.op_type.lower()}")
            new = operator(part)
            new.inputs, values[name] = [values[each] for each in part.input], Value(new)
            self.before[node].append(new)
        record, new = node_record(node), operator(last)
        last.output[:] = record.proto.output
        last.name, last.doc_string = record.proto.name, record.proto.doc_string
        record.proto, node.op, node.attributes = last, new.op, new.attributes
        node.inputs = [values[each] for each in last.input]

    def take_name(self, value: Value, suffix: str) -> str:
        """Give an operator's output a new name, and return the old one for a node that follows."""
        old, record = tensor_name(value), node_record(value.node)
        record.outputs[value.port] = new = self.fresh(old + suffix)
        if value.port == record.main:
            value.node.name = new
        return old

    def finish(self, moved: Mapping[Value, Value] | None = None) -> None:
        """Add the new nodes. `moved` has the values whose names have passed on to other values."""
        for graph in self._model.graphs():
            graph.nodes = [
                each
                for node in graph.nodes
                for each in (*self.before.get(node, ()), node, *self.after.get(node, ()))
            ]
            if moved:
                record = graph_record(graph)
                record.named = {name: moved.get(v, v) for name, v in record.named.items()}
        # What a subgraph reads from around it may have changed.
        for graph in self._model.graphs():
            own = set(graph.nodes)
            for node in (each for each in graph.nodes if each.subgraphs):
                inner = [each for sub in node.subgraphs for each in sub.with_subgraphs()]
                read = [value for g in inner for each in g.nodes for value in each.inputs]
                read += [value for g in inner for value in g.outputs]
                node.control_inputs = [value.node for value in read if value.node in own]
