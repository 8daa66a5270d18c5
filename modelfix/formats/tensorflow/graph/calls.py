"""Copy a graph so that it needs no library: calls are inlined, and loops own their bodies."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from operator import attrgetter

from modelfix.core.faults import BROKEN_GRAPH
from modelfix.core.findings import Refusal
from modelfix.core.graph import Graph, Node, Origin, Value
from modelfix.core.inlining import Body, check_inlined
from modelfix.formats.tensorflow.graph.editing import Editor, become, put_in_order, rewire
from modelfix.formats.tensorflow.graph.kinds import BRANCHES, CALLS, LOOPS
from modelfix.formats.tensorflow.graph.native import (
    Function,
    arguments_of,
    as_function,
    function_of,
)
from modelfix.formats.tensorflow.graph.nodes import ARGUMENT, called_functions

_fields_of = attrgetter(*(each.name for each in fields(Node)))


def expanded(graph: Graph, functions: Mapping[str, Graph]) -> tuple[Graph, dict[Node, Node]]:
    """Return a copy of a graph with its function calls inlined, and a map to each node's copy.

    A call becomes an IdentityN of what its function returns. Loops and branches get their functions
    as subgraphs: for a While the body and the condition, for an If `else` and `then`.
    """
    check_calls(graph, functions, "the graph")
    top, copies = _copy(graph)
    pending = [(top, [*top.nodes])]
    # Both lists grow while they are walked, so that nested calls are expanded too.
    for inner, nodes in pending:
        editor = Editor(inner)
        for node in nodes:
            if not (names := _expanding(node, functions)):
                continue
            bodies = [_copy(functions[name])[0] for name in names]
            if node.op in BRANCHES | LOOPS:
                node.subgraphs = bodies
                pending += ((body, [*body.nodes]) for body in bodies)
            else:
                nodes += splice(editor, node, bodies[0], node.inputs)
    for inner, _ in pending:
        put_in_order(inner)
    return top, copies


def check_calls(graph: Graph, functions: Mapping[str, Graph], owner: str) -> None:
    """Raise `Refusal` if the expanded graph would be past a limit."""
    check_inlined(_body(graph, functions), lambda name: _body(functions[name], functions), owner)


def _expanding(node: Node, functions: Mapping[str, Graph]) -> list[str]:
    """Return the functions that are copied for a call, a loop or a branch."""
    if node.op in functions:
        return [node.op]
    if node.op not in CALLS and node.op not in BRANCHES | LOOPS:
        return []
    names = [name for _, name in called_functions(node)]
    return names if functions.keys() >= {*names} else []


def _body(graph: Graph, functions: Mapping[str, Graph]) -> Body[str]:
    calls = [
        (name, int(node.op in BRANCHES | LOOPS))
        for node in graph.nodes
        for name in _expanding(node, functions)
    ]
    return Body(len(graph.nodes), 0, calls)


def copied(graph: Graph) -> tuple[Graph, dict[Node, Node]]:
    """Return a copy of an expanded graph with its subgraphs, and each outer node's copy."""
    top, copies = _copy(graph)
    for node in top.nodes:
        node.subgraphs = [copied(body)[0] for body in node.subgraphs]
    return top, copies


def _copy(graph: Graph) -> tuple[Graph, dict[Node, Node]]:
    # `dataclasses.replace` takes several times as long.
    copies = {node: Node(*_fields_of(node)) for node in graph.nodes}

    def moved(values: list[Value]) -> list[Value]:
        return [Value(copies[node], port) for node, port in values]

    for node in copies.values():
        node.attributes, node.native, node.inputs = {**node.attributes}, None, moved(node.inputs)
        node.control_inputs = [copies[each] for each in node.control_inputs]
    function = function_of(graph)
    if function:
        function = Function(
            function.definition,
            [copies[each] for each in function.arguments],
            {key: copies[each] for key, each in function.effects.items()},
        )
    return Graph([*copies.values()], moved(graph.outputs), function), copies


def splice(editor: Editor, call: Node, body: Graph, given: list[Value]) -> list[Node]:
    """Inline a function's body at a call, with `given` as its arguments. Return the new nodes.

    They are named `call/node`, as TensorFlow's own inliner names them.
    """
    function = as_function(body)
    if len(given) != len(function.arguments):
        message = f"{call.name} gives its function {len(given)} inputs, which it does not take"
        raise Refusal(BROKEN_GRAPH.unfixed(message, [call.name]))
    for node in body.nodes:
        if not node.inputs:
            node.control_inputs += call.control_inputs
        node.name = f"{call.name}/{node.name}"
        inner = call.origin and node.origin and f"{call.origin.name}/{node.origin.name}"
        # The position -1 says that the node is not at the top level of the source's graph.
        node.origin = Origin(-1, inner) if inner else None
        editor.add(node)
    for argument, value in zip(function.arguments, given, strict=True):
        become(argument, "Identity", value)
    call.control_inputs += function.effects.values()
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
    """Remove the nodes that the outputs do not need and sort the rest, in the subgraphs too."""
    graphs = [graph]
    for inner in graphs:
        separate_results(inner)
        function = function_of(inner)
        always_kept = [*function.arguments, *function.effects.values()] if function else []
        put_in_order(inner, [*always_kept, *(value.node for value in inner.outputs)])
        graphs += (body for node in inner.nodes for body in node.subgraphs)


def drop_control_edges(graph: Graph) -> None:
    """Leave only the edges that carry values, in the subgraphs too."""
    for inner in graph.with_subgraphs():
        if function := function_of(inner):
            function.effects = {}
        for node in inner.nodes:
            node.control_inputs = []


def every_node(graph: Graph) -> Iterator[Node]:
    """Yield the nodes of a graph, and then those of its subgraphs at any depth."""
    return (node for inner in graph.with_subgraphs() for node in inner.nodes)


def with_bodies(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield each node, followed by all the nodes in its subgraphs."""
    for node in nodes:
        yield node
        yield from (inner for body in node.subgraphs for inner in every_node(body))


def passed_values(node: Node) -> list[Value]:
    """Return the inputs that a call, a branch or a loop passes to its functions as arguments."""
    if node.op in BRANCHES:
        return node.inputs[1:]  # The first input chooses the branch.
    return node.inputs[:]


def outer_values(graph: Graph) -> dict[Value, Value]:
    """Map subgraph arguments and loop outputs to the values outside that they are equal to.

    That holds for all arguments of a branch, and for the loop variables that a body leaves
    unchanged.
    """
    found: dict[Value, Value] = {}
    # Inner loops first, since a value may pass through one unchanged.
    for node in reversed([node for node in every_node(graph) if node.subgraphs]):
        for port, value in enumerate(passed_values(node)):
            if node.op in LOOPS:
                source = node.subgraphs[0].outputs[port]
                while source.node.op == "Identity" or (source in found and source.node.subgraphs):
                    source = found.get(source) or source.node.inputs[0]
                if source.node is not arguments_of(node.subgraphs[0])[port]:
                    continue
                found[Value(node, port)] = value
            found |= {Value(arguments_of(body)[port]): value for body in node.subgraphs}
    return {inner: outer for inner, outer in found.items() if inner.node.op in {ARGUMENT, *LOOPS}}
