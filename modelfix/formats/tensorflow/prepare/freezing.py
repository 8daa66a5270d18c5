"""Turn variables into constants, and what handled them into operators on plain values."""

from collections.abc import Iterable, Mapping

from modelfix.core.graph import Graph, Node, Value, Weight
from modelfix.formats.tensorflow.graph.calls import passed_values
from modelfix.formats.tensorflow.graph.editing import (
    Editor,
    become,
    become_constant,
    become_stored,
    int32,
    put_in_order,
)
from modelfix.formats.tensorflow.graph.kinds import GATES, IDENTITIES, MERGES
from modelfix.formats.tensorflow.graph.library import tensorflow
from modelfix.formats.tensorflow.graph.native import arguments_of
from modelfix.formats.tensorflow.graph.nodes import attribute, attribute_value, infer_types, type_of

_REFERENCE_FORMS = (
    "RefIdentity",
    "RefSwitch",
    "RefEnter",
    "RefMerge",
    "RefExit",
    "RefNextIteration",
)


def freeze(variables: Iterable[Node], weights: Mapping[Node, Weight]) -> None:
    """Turn each variable into a constant that holds its weight. Without one, it stays empty."""
    for variable in variables:
        weight = weights.get(variable)
        shape = weight.shape if weight else [size or 1 for size in variable.shape or ()]
        become_stored(variable, weight, attribute(variable, "dtype"), shape)


def retype(graph: Graph) -> None:
    """Update the operators and types downstream of variables that have become plain tensors."""
    for inner in graph.with_subgraphs():
        put_in_order(inner)
        editor = Editor(inner)
        for node in [*inner.nodes]:
            _retype(editor, node)
        put_in_order(inner)


def _retype(editor: Editor, node: Node) -> None:
    tf = tensorflow()
    if node.op in _REFERENCE_FORMS:
        node.op = node.op.removeprefix("Ref")
    if node.subgraphs:
        infer_types(node)
        for body in node.subgraphs:
            for argument, value in zip(arguments_of(body), passed_values(node), strict=True):
                argument.attributes["T"] = attribute_value(type_of(value))
    elif node.op in IDENTITIES | GATES | MERGES or node.op == "IdentityN":
        infer_types(node)
    elif not node.inputs or type_of(node.inputs[0]) == tf.resource:
        return
    elif node.op == "ReadVariableOp":
        become(node, "Identity", node.inputs[0])
    elif node.op == "ResourceGather":
        axis = attribute(node, "batch_dims")
        editor.beside(node).result("GatherV2", *node.inputs, int32(axis), batch_dims=axis)
    elif node.op == "ResourceGatherNd":
        become(node, "GatherNd", *node.inputs)
    elif node.op == "VariableShape":
        become(node, "Shape", *node.inputs, out_type=type_of(Value(node)))
    elif node.op in ("VarIsInitializedOp", "IsVariableInitialized"):
        become_constant(node, True)
    elif node.op == "DisableCopyOnRead":
        become(node, "NoOp")
