"""Express the variables that change during a run as plain tensors.

Each assign becomes the value that it writes, and each read takes the last assign that the graph's
edges order before it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from modelfix.core.graph import Graph, Node, Value
from modelfix.formats.tensorflow.graph.calls import every_node, outer_values, with_bodies
from modelfix.formats.tensorflow.graph.editing import ancestors, become, become_inert, sources
from modelfix.formats.tensorflow.graph.kinds import (
    ASSIGNS,
    GATES,
    IDENTITIES,
    QUANTISERS,
    SETTABLE,
    VARIABLES,
    is_write,
)
from modelfix.formats.tensorflow.graph.variables import (
    behind_identities,
    passes_variable_on,
    source_of,
)

_STEPS = {
    **dict.fromkeys(("AssignAdd", "AssignAddVariableOp"), "AddV2"),
    **dict.fromkeys(("AssignSub", "AssignSubVariableOp"), "Sub"),
}


def writes_of(graph: Graph) -> dict[Node, list[Node]]:
    """Map each variable that the graph changes to the nodes that write it, in subgraphs too."""
    outer, writes = outer_values(graph), defaultdict(list)
    for node in every_node(graph):
        if is_write(node) and (variable := source_of(node.inputs[0], outer)).op in VARIABLES:
            writes[variable].append(node)
    return dict(writes)


def drop_range_updates(graph: Graph) -> list[str]:
    """Keep the stored values of the ranges that quantisers read. Return those variables' names.

    Quantisation-aware training moves each range towards the batch's, and then quantises with it.
    """
    outer, ranges = outer_values(graph), set[Node]()
    for node in (node for node in every_node(graph) if node.op in QUANTISERS):
        for source in (source_of(value, outer) for value in node.inputs[1:3]):
            is_read = source.op == "ReadVariableOp"
            ranges.add(source_of(source.inputs[0], outer) if is_read else source)
    updated = {v: writes for v, writes in writes_of(graph).items() if v in ranges}
    for write in (write for writes in updated.values() for write in writes):
        become_inert(write)
    return [variable.name for variable in updated]


@dataclass
class Plan:
    """The edits that replace a graph's assigns by plain tensors."""

    # For each variable, the nodes that write it.
    writes: dict[Node, list[Node]]
    # A reader, the index of its input, and the assign that it is to read there.
    moves: list[tuple[Node, int, Value]] = field(default_factory=list)
    # For each assign that can become a tensor, the variable's value just before it.
    earlier: dict[Node, Value] = field(default_factory=dict)
    # For each read whose value is not settled, the variable's name and the reason.
    doubts: dict[Node, tuple[str, str]] = field(default_factory=dict)

    def apply(self) -> None:
        """Make the edits. The variables must have become constants or inputs before this."""
        for node, slot, value in self.moves:
            node.inputs[slot] = value
        for write in (write for writes in self.writes.values() for write in writes):
            if write not in self.earlier:
                become_inert(write)
            elif write.op in ASSIGNS:
                become(write, "Identity", write.inputs[1])
            else:
                become(write, _STEPS[write.op], self.earlier[write], write.inputs[1])


def plan_assigns(graph: Graph) -> Plan:
    """Return the plan that gives each read of a changing variable its value at that moment."""
    plan, outer = Plan(writes_of(graph)), outer_values(graph)
    if not plan.writes:
        return plan
    order = _Order(graph, plan.writes)
    for variable, writes in plan.writes.items():
        for write in filter(order.is_plain, writes):
            value, why = order.value_at(write, variable, [w for w in writes if w is not write])
            plan.earlier[write] = value
            if why and write.op not in ASSIGNS:
                plan.doubts[write] = variable.name, why
            # A placeholder of unknown shape that is assigned to a variable has its shape.
            if (given := behind_identities(write.inputs[1]).node).op in SETTABLE:
                given.shape = variable.shape if given.shape is None else given.shape
    for node, slot, variable in _reads(graph, plan.writes, outer):
        value, why = order.value_at(node, variable, plan.writes[variable])
        if not why and value.node is not variable and not order.is_direct(node, slot):
            why = f"{node.name} reads it in a branch or a loop, after {value.node.name}"
        if why:
            plan.doubts[node] = variable.name, why
        elif value.node is not variable:
            plan.moves.append((node, slot, value))
    return plan


def _reads(
    graph: Graph, writes: Mapping[Node, list[Node]], outer: Mapping[Value, Value]
) -> Iterator[tuple[Node, int, Node]]:
    """Yield the node, the input's index and the variable, for each read of a written variable.

    An Identity only passes a reference on. The read happens later, where the memory is used.
    """
    ends = {value.node for value in graph.outputs}
    for node in every_node(graph):
        if node.subgraphs or node.op == "IdentityN":
            continue
        hands_on = (node.op in IDENTITIES | GATES or is_write(node)) and node not in ends
        for slot, value in enumerate(node.inputs):
            if (slot or not hands_on) and (variable := source_of(value, outer)) in writes:
                yield node, slot, variable


class _Order:
    """Knows which nodes run before and after each write.

    A node in a branch or a loop counts as running when the top-level node that holds it does.
    """

    def __init__(self, graph: Graph, writes: Mapping[Node, list[Node]]) -> None:
        self._top = {inner: node for node in graph.nodes for inner in with_bodies([node])}
        self._ends = {value.node for value in graph.outputs}
        self._before, self._after = {}, {}
        for node in {self._top[write] for each in writes.values() for write in each}:
            self._before[node] = ancestors(sources(node))
            after = self._after[node] = {node}
            after.update(n for n in graph.nodes if not after.isdisjoint(sources(n)))
            after.remove(node)

    def is_direct(self, node: Node, slot: int) -> bool:
        """Return whether an input is a variable that has not passed into a branch or a loop."""
        source = node.inputs[slot].node
        while passes_variable_on(source):
            source = source.inputs[0].node
        return source.op in VARIABLES

    def is_plain(self, write: Node) -> bool:
        """Return whether a write is an assign, add or subtract outside all branches and loops."""
        return (write.op in ASSIGNS or write.op in _STEPS) and self.is_direct(write, 0)

    def value_at(self, read: Node, variable: Node, writes: list[Node]) -> tuple[Value, str]:
        """Return the variable's value when `read` runs, and the reason if that is not settled."""
        time, latest = self._top[read], variable
        for write in writes:  # In the graph's order.
            moment = self._top[write]
            if time in self._before[moment]:
                continue
            if time not in self._after[moment] and read not in self._ends:
                return Value(variable), f"nothing orders {read.name} and {write.name}"
            if not self.is_plain(write):
                return Value(variable), f"{write.name} ({write.op}) has no value form here"
            if latest is not variable and latest not in self._before[write]:
                return Value(variable), f"nothing orders {latest.name} and {write.name}"
            latest = write
        return Value(latest), ""
