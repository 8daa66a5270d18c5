"""Copy a graph so that it needs no library: calls are inlined, and loops own their bodies."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from modelfix.analysis.tensorflow.editing import Editor, become, put_in_order, rewire
from modelfix.analysis.tensorflow.nodes import ARGUMENT, called_functions
from modelfix.analysis.tensorflow.operators import BRANCHES, CALLS, LOOPS
from modelfix.analysis.tensorflow.protos import Function
from modelfix.faults import BROKEN_GRAPH
from modelfix.findings import Refusal
from modelfix.graph import Graph, Node, Origin, Value
from modelfix.limits import NODES

DEEPEST_CALL = 100


def expanded(graph: Graph, functions: Mapping[str, Graph]) -> tuple[Graph, dict[Node, Node]]:
    """The copy, and each node's copy. A call is now an IdentityN of what its function returns.

    The subgraphs of a While are its body and its condition, and of an If, `else` and `then`.
    """
    top, copies = _copy(graph)
    pending = [(top, [(node, 0) for node in top.nodes])]
    for inner, nodes in pending:
        editor = Editor(inner)
        for node, depth in nodes:
            if depth > DEEPEST_CALL or len(nodes) + len(pending) > NODES.most:
                message = f"the functions that {node.name[:80]} calls have no end"
                raise Refusal(BROKEN_GRAPH.unfixed(f"{message}\nONNX has no recursion"))
            names = [node.op] if node.op in functions else [n for _, n in called_functions(node)]
            is_call = node.op in CALLS or node.op in functions
            if not (is_call or node.op in BRANCHES | LOOPS) or not functions.keys() >= {*names}:
                continue
            bodies = [_copy(functions[name])[0] for name in names]
            if is_call:
                nodes += (
                    (each, depth + 1) for each in splice(editor, node, bodies[0], node.inputs)
                )
            else:
                node.subgraphs = bodies
                pending += ((body, [(each, depth + 1) for each in body.nodes]) for body in bodies)
    for inner, _ in pending:
        put_in_order(inner)
    return top, copies


def copied(graph: Graph) -> tuple[Graph, dict[Node, Node]]:
    """Return a copy of an expanded graph with its subgraphs, and each outer node's copy."""
    top, copies = _copy(graph)
    for node in top.nodes:
        node.subgraphs = [copied(body)[0] for body in node.subgraphs]
    return top, copies


def _copy(graph: Graph) -> tuple[Graph, dict[Node, Node]]:
    copies = {n: replace(n, attributes={**n.attributes}, native=None) for n in graph.nodes}

    def moved(values: list[Value]) -> list[Value]:
        return [Value(copies[node], port) for node, port in values]

    for node in copies.values():
        node.inputs = moved(node.inputs)
        node.control_inputs = [copies[each] for each in node.control_inputs]
    function = graph.native and Function(
        graph.native.definition,
        [copies[each] for each in graph.native.arguments],
        {key: copies[each] for key, each in graph.native.effects.items()},
    )
    return Graph([*copies.values()], moved(graph.outputs), function), copies


def splice(editor: Editor, call: Node, body: Graph, given: list[Value]) -> list[Node]:
    """Put a body in the place of its call. The names are those of TensorFlow's own inliner."""
    if len(given) != len(body.native.arguments):
        message = f"{call.name} gives its function {len(given)} inputs, which it does not take"
        raise Refusal(BROKEN_GRAPH.unfixed(message, [call.name]))
    for node in body.nodes:
        if not node.inputs:
            node.control_inputs += call.control_inputs
        node.name = f"{call.name}/{node.name}"
        inner = call.origin and node.origin and f"{call.origin.name}/{node.origin.name}"
        node.origin = Origin(-1, inner) if inner else None
        editor.add(node)
    for argument, value in zip(body.native.arguments, given, strict=True):
        become(argument, "Identity", value)
    call.control_inputs += body.native.effects.values()
    become(call, "IdentityN" if body.outputs else "NoOp", *body.outputs)
    return body.nodes


def separate_results(graph: Graph) -> None:
    """Give each output of an IdentityN its own node, so that one does not need all the others."""
    editor, moves = Editor(graph), {}
    for node in [node for node in graph.nodes if node.op == "IdentityN"]:
        for port, value in enumerate(node.inputs):
            moves[Value(node, port)] = result = editor.beside(node)("Identity", value)
            result.node.control_inputs = [*node.control_inputs]
    rewire(graph, moves)


def prune(graph: Graph) -> None:
    """Keep what runs when the outputs are asked for, in order, in the subgraphs too."""
    graphs = [graph]
    for inner in graphs:
        separate_results(inner)
        own = [*inner.native.arguments, *inner.native.effects.values()] if inner.native else []
        put_in_order(inner, [*own, *(value.node for value in inner.outputs)])
        graphs += (body for node in inner.nodes for body in node.subgraphs)


def drop_control_edges(graph: Graph) -> None:
    """Leave only the edges that carry values, in the subgraphs too."""
    for inner in graph.with_subgraphs():
        if inner.native:
            inner.native.effects = {}
        for node in inner.nodes:
            node.control_inputs = []


def every_node(graph: Graph) -> Iterator[Node]:
    return (node for inner in graph.with_subgraphs() for node in inner.nodes)


def with_bodies(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        yield from (inner for body in node.subgraphs for inner in every_node(body))


def passed_values(node: Node) -> list[Value]:
    """What a branch or a loop hands to its subgraphs."""
    return node.inputs[node.op in BRANCHES :]


def outer_values(graph: Graph) -> dict[Value, Value]:
    """The subgraphs' arguments and the loops' outputs that are just a value from outside."""
    found: dict[Value, Value] = {}
    # Inner loops first, since a value may pass through one unchanged.
    for node in reversed([node for node in every_node(graph) if node.subgraphs]):
        for port, value in enumerate(passed_values(node)):
            if node.op in LOOPS:
                source = node.subgraphs[0].outputs[port]
                while source.node.op == "Identity" or (source in found and source.node.subgraphs):
                    source = found.get(source) or source.node.inputs[0]
                if source.node is not node.subgraphs[0].native.arguments[port]:
                    continue
                found[Value(node, port)] = value
            found |= {Value(body.native.arguments[port]): value for body in node.subgraphs}
    return {inner: outer for inner, outer in found.items() if inner.node.op in {ARGUMENT, *LOOPS}}
