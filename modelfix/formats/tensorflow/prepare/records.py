"""Drop what loops and branches give that nothing needs, such as their records for a gradient."""

from modelfix.core.graph import Graph, Node, Value
from modelfix.formats.tensorflow.graph.calls import prune
from modelfix.formats.tensorflow.graph.editing import Editor, ancestors, become_constant
from modelfix.formats.tensorflow.graph.kinds import LOOPS
from modelfix.formats.tensorflow.graph.library import tensorflow
from modelfix.formats.tensorflow.graph.native import arguments_of, as_function
from modelfix.formats.tensorflow.graph.nodes import attribute_value, infer_types, outputs

_ZERO = "no_record"


def drop_records(graph: Graph) -> None:
    """Remove the outputs of loops and branches that nothing reads, and that no step needs.

    A zero takes the place of each, so that the other outputs keep their ports.
    """
    while sum(map(_drop_unread, graph.with_subgraphs())):
        prune(graph)


def _drop_unread(graph: Graph) -> int:
    """Replace the unneeded outputs of one graph's nodes by zeros, and return their number."""
    holders = [node for node in graph.nodes if node.subgraphs]
    read = {*graph.outputs, *(value for node in graph.nodes for value in node.inputs)}
    count, float32 = 0, tensorflow().float32
    for node in holders:
        ports = range(len(node.subgraphs[0].outputs))
        needed = {port for port in ports if Value(node, port) in read}
        if node.op in LOOPS:
            body = node.subgraphs[0]
            dead = set(ports) - _needed_variables(node, needed)
            for port in (port for port in sorted(dead) if _is_new(node.inputs[port])):
                node.inputs[port] = _zero(graph)
                for each in node.subgraphs:
                    arguments_of(each)[port].attributes["T"] = attribute_value(float32)
                body.outputs[port] = Value(arguments_of(body)[port])
                count += 1
            infer_types(node)
            continue
        types = [tensorflow().as_dtype(dtype) for _, dtype in outputs(node)]
        for port in ports:
            if port not in needed and _is_new(node.subgraphs[0].outputs[port]):
                for body in node.subgraphs:
                    body.outputs[port] = _zero(body)
                types[port] = float32
                count += 1
        node.attributes["Tout"] = attribute_value(types)
    return count


def _needed_variables(loop: Node, read: set[int]) -> set[int]:
    """Return the ports of the loop variables on which those that are `read` depend."""
    body, condition = loop.subgraphs

    def sources(graph: Graph, results: list[Value]) -> set[int]:
        effects = as_function(graph).effects.values()
        behind = ancestors([*effects, *(value.node for value in results)])
        return {port for port, node in enumerate(arguments_of(graph)) if node in behind}

    needed = read | sources(condition, condition.outputs)
    while more := sources(body, [body.outputs[port] for port in needed]) - needed:
        needed |= more
    return needed


def _is_new(value: Value) -> bool:
    """Return whether a value is not yet the zero that stands in for one."""
    return not (value.node.op == "Const" and value.node.name.startswith(_ZERO))


def _zero(graph: Graph) -> Value:
    return become_constant(Editor(graph).add(Node("Const", _ZERO)), 0, "float32")
