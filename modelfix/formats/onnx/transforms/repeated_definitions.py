"""Remove the exact copies of nodes, inputs and initializers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from modelfix.core.findings import Finding, Rule, listed
from modelfix.core.graph import Graph, Node
from modelfix.core.options import Options
from modelfix.formats.onnx.graph.records import graph_record, node_record
from modelfix.transforms.names import same_named
from modelfix.transforms.steps import step

if TYPE_CHECKING:
    from modelfix.formats.onnx.importer import OnnxModel

RULE = Rule(
    "MF132",
    "repeated-definition",
    """A node, an input or an initializer is in the file twice, under one name.

Exporters write a shared weight once for each user, and the checker then rejects the file. modelfix
removes the copies that are exactly alike. Two different initializers or inputs under one name
cannot be told apart, and are refused: run modelfix on the source model instead.""",
)


@step(RULE, order=120)
def remove_repeats(model: OnnxModel, options: Options) -> Iterator[Finding]:
    """Remove exact copies of nodes, inputs and initializers, and yield a finding per graph.

    Inputs or initializers that share a name but differ get an unfixed finding.
    """
    for graph in model.graphs():
        # Every reader already points at the first.
        copies = [
            node for node in graph.nodes if not node.is_variable and node_record(node).repeats
        ]
        different = []
        for first, *twins in same_named(graph.variables):
            if all(_are_alike(graph, first, twin) for twin in twins):
                copies += twins
            else:
                different.append(first.name)
        if different:
            message = (
                f"different initializers or inputs share a name: {listed(different)}\n"
                "Run `modelfix repair` on the model that this file was exported from"
            )
            yield RULE.unfixed(message, different)
        if copies:
            removed = set(copies)
            graph.nodes = [node for node in graph.nodes if node not in removed]
            weights = {copy.weight for copy in copies}
            model.weights = [weight for weight in model.weights if weight not in weights]
            for copy in copies:
                graph_record(graph).inputs.pop(copy, None)
            names = list(dict.fromkeys(copy.name for copy in copies))
            yield RULE.fixed(f"removed the exact copies of {listed(names)}", names)


def _are_alike(graph: Graph, first: Node, twin: Node) -> bool:
    """Return whether two inputs have the same type, or two initializers the same content."""
    if not (first.weight and twin.weight):
        return bool(graph_record(graph).inputs[first].type == graph_record(graph).inputs[twin].type)
    has_same_layout = (first.shape, first.dtype) == (twin.shape, twin.dtype)
    return has_same_layout and b"".join(first.weight.chunks()) == b"".join(twin.weight.chunks())
