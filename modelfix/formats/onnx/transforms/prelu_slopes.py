"""Lay PRelu's slopes along the channels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from modelfix.core.findings import Finding, Rule, counted, listed
from modelfix.core.graph import Graph, Node, Value
from modelfix.core.options import Options
from modelfix.formats.onnx.graph.records import graph_record
from modelfix.transforms.names import Namespace
from modelfix.transforms.steps import step

if TYPE_CHECKING:
    from modelfix.formats.onnx.importer import OnnxModel

RULE = Rule(
    "MF137",
    "prelu-slope",
    """A PRelu has one slope for each channel, in a shape that ONNX lays along the last axis.

A slope of shape (C) against (N, C, H, W) passes the checker and fails to run. modelfix gives it the
shape (C, 1, 1). Where the width equals the channels, the file runs and may be wrong: that is a
warning, and only `modelfix validate --against` the source model can settle it.""",
)


@step(RULE, order=210)
def reshape_slopes(model: OnnxModel, options: Options) -> Iterator[Finding]:
    """Lay each per-channel PRelu slope along the channel axis.

    Yield one finding for the slopes that were reshaped, and a warning for those that fit the last
    axis too.
    """
    from modelfix.core.onnx_protos import sizes_of

    graphs = model.graphs()
    nodes = [node for graph in graphs for node in graph.nodes]
    layers = [node for node in nodes if node.op == "PRelu" and len(node.inputs) == 2]
    if not layers:
        return
    types, names = model.inferred_types(), Namespace(model, Graph(nodes, []))
    reads = Counter(value.node for node in nodes for value in node.inputs)
    reads.update(value.node for graph in graphs for value in graph.outputs)
    reads.update(node for graph in graphs for node in graph_record(graph).inputs)
    added: dict[Node, list[Node]] = {}
    doubtful = []
    for node in layers:
        data, slope = (sizes_of(types[v]) if v in types else None for v in node.inputs)
        if not data or not slope or len(data) < 3 or len(slope) != 1 or slope[0] == 1:
            continue
        if not isinstance(count := slope[0], int) or data[1] != count:
            continue
        # From opset 7 on the slope broadcasts along the last axis, so this model runs as it is.
        if data[-1] == count and (model.opset or 0) >= 7 and not model.predates_broadcasting:
            doubtful.append(node.name)
            continue
        shape, source = (count, *[1] * (len(data) - 2)), node.inputs[1].node
        added[node] = []
        # A weight that nothing else uses is reshaped in place. Any other slope gets a Reshape.
        if source.weight and reads[source] == 1:
            source.shape = source.weight.shape = shape
            _forget_shape(graphs, source)
        else:
            sizes = model.new_constant(f"{node.name}_slope_shape", shape, "int64")
            shaped = model.new_node("Reshape", f"{node.name}_slope", node.inputs[1], Value(sizes))
            suffix = names.suffix([sizes, shaped])
            for new in (sizes, shaped):
                model.rename(new, new.name + suffix)
            node.inputs[1], added[node] = Value(shaped), [sizes, shaped]
    for graph in graphs:
        graph.nodes = [each for node in graph.nodes for each in (*added.get(node, ()), node)]
    if mended := [node.name for node in added]:
        message = f"laid the slope of {counted(len(mended), 'PRelu')} along the channels"
        yield RULE.fixed(f"{message}: {listed(mended)}", mended)
    if doubtful:
        message = (
            f"the slope of {listed(doubtful)} fits both the channels and the last axis\n"
            "It is left on the last axis. If that is not meant, repair the source model instead"
        )
        yield RULE.unfixed(message, doubtful, "warning")


def _forget_shape(graphs: list[Graph], weight: Node) -> None:
    """Unlink a weight from its name in the source, so that its old recorded shape is dropped."""
    for graph in graphs:
        if weight.origin and graph_record(graph).named.get(weight.origin.name) == Value(weight):
            del graph_record(graph).named[weight.origin.name]
