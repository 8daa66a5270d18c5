"""Drop the inner values that the loops and branches of TensorFlow 2 record for a gradient."""

from modelfix.core.graph import Graph, Node, Value
from modelfix.formats.tensorflow.graph.calls import prune
from modelfix.formats.tensorflow.graph.editing import Editor, become_constant
from modelfix.formats.tensorflow.graph.kinds import LOOPS
from modelfix.formats.tensorflow.graph.library import tensorflow
from modelfix.formats.tensorflow.graph.native import arguments_of
from modelfix.formats.tensorflow.graph.nodes import attribute_value, infer_types, outputs


def drop_records(graph: Graph) -> None:
    """Remove the unread outputs in which loops and branches record values for a gradient.

    A zero takes the place of each, so that the other outputs keep their ports.
    """
    while sum(map(_drop_unread, graph.with_subgraphs())):
        prune(graph)


def _drop_unread(graph: Graph) -> int:
    """Replace the unread records of one graph's nodes by zeros, and return their number."""
    variant = tensorflow().variant.as_datatype_enum
    read = {*graph.outputs, *(value for node in graph.nodes for value in node.inputs)}
    records = [
        Value(node, port)
        for node in graph.nodes
        if node.subgraphs
        for port, (_, dtype) in enumerate(outputs(node))
        if dtype == variant and Value(node, port) not in read
    ]
    records = [each for each in records if each.node.op not in LOOPS or _only_grows(*each)]
    for node, port in records:
        if node.op in LOOPS:
            node.inputs[port] = _zero(graph)
            infer_types(node)
            for body in node.subgraphs:
                arguments_of(body)[port].attributes["T"] = attribute_value(tensorflow().float32)
            node.subgraphs[0].outputs[port] = Value(arguments_of(node.subgraphs[0])[port])
        else:
            for body in node.subgraphs:
                body.outputs[port] = _zero(body)
            types = [tensorflow().as_dtype(dtype) for _, dtype in outputs(node)]
            types[port] = tensorflow().float32
            node.attributes["Tout"] = attribute_value(types)
    return len(records)


def _only_grows(loop: Node, port: int) -> bool:
    """Return whether a loop only appends to the list at `port`, and never reads it."""
    body, condition = loop.subgraphs
    push, record = body.outputs[port].node, arguments_of(body)[port]
    return (
        push.op == "TensorListPushBack"
        and body.readers()[record] == [(push, 0)]
        and not condition.readers()[arguments_of(condition)[port]]
    )


def _zero(graph: Graph) -> Value:
    return become_constant(Editor(graph).add(Node("Const", "no_record")), 0, "float32")
