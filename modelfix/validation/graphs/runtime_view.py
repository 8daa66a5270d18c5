"""Edit a copy of a model into what onnxruntime makes of it, where that differs from onnx.

onnxruntime sorts the nodes itself, reads `ai.onnx` as the default domain, and has operators of its
own in that domain. Its tools write files that rely on all this.
"""

from graphlib import CycleError, TopologicalSorter

from onnx import GraphProto, ModelProto, defs

from modelfix.core.onnx_protos import all_graphs, all_nodes

_RUNTIME_DOMAIN = "onnxruntime.own"


def tidy(model: ModelProto) -> None:
    """Sort the nodes of each graph, and give the default domain its empty name."""
    for graph in reversed([model.graph, *all_graphs(model.graph.node)]):
        _sort(graph)
    imports = [each for owner in (model, *model.functions) for each in owner.opset_import]
    nodes = all_nodes([*model.graph.node, *(n for each in model.functions for n in each.node)])
    for each in (*imports, *nodes):
        if each.domain == "ai.onnx":
            each.domain = ""


def hide_runtime_operators(model: ModelProto) -> None:
    """Move the operators that onnx lacks at the model's opset to a domain that it does not check.

    Whether onnxruntime has them shows when it loads the model.
    """
    opset = max((each.version for each in model.opset_import if not each.domain), default=0)
    for node in all_nodes(model.graph.node):
        op = node.op_type
        is_standard = defs.has(op, opset) and not defs.get_schema(op, opset).deprecated
        if opset and not node.domain and not is_standard:
            node.domain = _RUNTIME_DOMAIN
    model.opset_import.add(domain=_RUNTIME_DOMAIN, version=1)


def _sort(graph: GraphProto) -> None:
    """Sort a graph whose names are unique. One with a cycle is left for the checker to report."""
    makers = {name: n for n, node in enumerate(graph.node) for name in node.output if name}
    sources = {
        place: {makers[name] for each in all_nodes([node]) for name in each.input if name in makers}
        for place, node in enumerate(graph.node)
    }
    is_unique = len(makers) == sum(bool(name) for node in graph.node for name in node.output)
    if not is_unique or all(n < place for place, read in sources.items() for n in read):
        return
    try:
        order = [*TopologicalSorter(sources).static_order()]
    except CycleError:
        return
    copies = GraphProto(node=[graph.node[place] for place in order])
    del graph.node[:]
    graph.node.extend(copies.node)
