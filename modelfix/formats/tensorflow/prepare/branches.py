"""Remove the branches that a constant condition never takes."""

from modelfix.core.graph import Graph, Node, Value
from modelfix.formats.tensorflow.graph.calls import outer_values, passed_values, splice, with_bodies
from modelfix.formats.tensorflow.graph.constants import Constants
from modelfix.formats.tensorflow.graph.editing import Editor, become, put_in_order, remove, rewire
from modelfix.formats.tensorflow.graph.kinds import BRANCHES, MERGES, SWITCHES


def dead_values(graph: Graph, constants: Constants) -> tuple[set[Node], set[Value]]:
    """Return the nodes that never run, and the Switch outputs that never carry a value."""
    nodes: set[Node] = set()
    ports: set[Value] = set()
    for node in graph.nodes:
        forward = (v for v in node.inputs if not v.node.op.endswith("NextIteration"))
        missing = [value.node in nodes or value in ports for value in forward]
        if node.op in MERGES:
            is_dead = all(missing)
        else:
            is_dead = any(missing) or not nodes.isdisjoint(node.control_inputs)
        if is_dead:
            nodes.add(node)
        elif node.op in SWITCHES and (taken := constants.scalar(node.inputs[1])) is not None:
            ports.add(Value(node, 0 if taken else 1))  # Port 0 is for false, and port 1 for true.
    return nodes, ports


def taken_body(node: Node, constants: Constants) -> Graph | None:
    """Return the subgraph that an If or a Case takes, or None unless its choice is constant."""
    if node.op not in BRANCHES or (choice := constants.scalar(node.inputs[0])) is None:
        return None
    if node.op.endswith("If"):
        return node.subgraphs[1 if choice else 0]  # The subgraphs are `else` and `then`.
    # For an index that is out of range, a Case runs its last branch.
    return node.subgraphs[choice if 0 <= choice < len(node.subgraphs) else -1]


def remove_dead_branches(graph: Graph) -> set[Node]:
    """Remove the branches that constant conditions rule out, and inline those that are taken.

    Return the nodes that were dead behind a Switch.
    """
    dead: set[Node] = set()
    while True:
        constants, spliced = Constants(outer_values(graph)), False
        for inner in graph.with_subgraphs():
            dead |= _settle_switches(inner, constants)
            spliced |= _settle_branches(inner, constants)
        if not spliced:
            return dead


def _settle_switches(graph: Graph, constants: Constants) -> set[Node]:
    """Resolve the Switch, Merge and Select nodes with constant conditions. Return dead nodes."""
    dead, ports = dead_values(graph, constants)
    editor, moves = Editor(graph), {}
    for node in [node for node in graph.nodes if node not in dead]:
        live = [v for v in node.inputs if v.node not in dead and v not in ports]
        if node.op in MERGES and len(live) == 1 < len(node.inputs):
            # A Merge's second output is the index of the input that arrived.
            moves[Value(node, 1)] = editor.beside(node).constant(
                node.inputs.index(live[0]), "int32"
            )
            become(node, "Identity", live[0])
        elif node.op in ("Select", "SelectV2"):
            choice = constants.of(node.inputs[0])
            if choice is not None and choice.shape == ():
                become(node, "Identity", node.inputs[1 if choice else 2])
    for switch, port in ports:
        # An output of the graph can be the dead side, which then must not pass for the live one.
        stand_in = editor.add(Node("NoOp", f"{switch.name}/dead"))
        dead.add(stand_in)
        moves |= {Value(switch, port): Value(stand_in), Value(switch, 1 - port): Value(switch)}
        become(switch, "Identity", switch.inputs[0])
        switch.origin = None
    rewire(graph, moves)
    remove(graph, dead)
    put_in_order(graph)
    return dead


def _settle_branches(graph: Graph, constants: Constants) -> bool:
    """Inline the taken body of each If and Case. Return whether there was any."""
    editor, spliced = Editor(graph), False
    for node in [node for node in graph.nodes if node.subgraphs]:
        if body := taken_body(node, constants):
            for inner in with_bodies(splice(editor, node, body, passed_values(node))):
                inner.origin = None  # TensorFlow cannot be asked for a tensor inside a branch.
            spliced = True
    if spliced:
        put_in_order(graph)
    return spliced
