"""Take the one model out of a `multi_gpu_model`."""

from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule
from modelfix.core.graph import Graph, Node, Value
from modelfix.core.options import Options
from modelfix.formats.keras.graph.editing import Draft, rewrite_graph
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import layer_of, network_of
from modelfix.transforms.steps import step

RULE = Rule(
    "MF153",
    "multi-gpu-model",
    """The file holds what `multi_gpu_model` returned, and not the model that it was given.

That wrapper cuts each batch into a slice for each GPU with Lambda layers, calls one model on each
slice, and joins the results. Keras 3 cannot load it. modelfix keeps the one model, with the
wrapper's inputs and the names of its outputs.""",
)


@step(RULE, order=100)
def unwrap_replicas(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Make the replicated model the whole model, and yield a finding."""
    graph = model.graph
    calls = _replicas(graph)
    if not calls:
        return
    inner, inputs, joins = layer_of(calls[0]), network_of(graph).inputs, graph.outputs
    whole, name = calls[0], calls[0].name
    whole.inputs, whole.origin = [*map(Value, inputs)], None
    graph.nodes, graph.outputs = [*inputs, whole], [Value(whole, n) for n in range(len(joins))]

    def inlined(draft: Draft) -> list[Value]:
        assert inner.body
        return draft.inline(inner.body, whole.inputs, has_scope=False)

    rewrite_graph(graph, lambda node: node is whole, inlined)
    for output, join in zip(graph.outputs, joins, strict=True):
        if not output.port:
            output.node.name, output.node.origin = join.node.name, join.node.origin
    model.root.class_name = inner.class_name
    message = f"kept {name}, which was called on {len(calls)} slices of each batch"
    yield RULE.fixed(message, [value.node.name for value in graph.outputs])


def _replicas(graph: Graph) -> list[Node]:
    """Return the calls of the replicated model, if the graph is nothing but their wrapper."""
    inputs, joins = network_of(graph).inputs, [value.node for value in graph.outputs]
    calls = [value.node for value in joins[0].inputs]
    if len(calls) < 2 or {*map(layer_of, calls)} != {layer_of(calls[0])}:
        return []
    is_joined = layer_of(calls[0]).is_model and all(
        (join.op, layer_of(join).config.get("axis")) == ("Concatenate", 0)
        and join.inputs == [Value(call, port) for call in calls]
        for port, join in enumerate(joins)
    )
    is_sliced = all(
        [piece.inputs for piece, _ in call.inputs] == [[Value(node)] for node in inputs]
        and all(
            (piece.op, layer_of(piece).config.get("arguments"))
            == ("Lambda", {"i": index, "parts": len(calls)})
            for piece, _ in call.inputs
        )
        for index, call in enumerate(calls)
    )
    return calls if is_joined and is_sliced else []
