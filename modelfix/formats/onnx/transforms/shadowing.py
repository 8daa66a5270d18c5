"""Rename the tensors of a subgraph that hide an outer name."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from modelfix.core.findings import Finding, Rule, counted, listed
from modelfix.core.graph import Graph
from modelfix.core.options import Options
from modelfix.transforms.names import Namespace
from modelfix.transforms.steps import step

if TYPE_CHECKING:
    from modelfix.formats.onnx.importer import OnnxModel

RULE = Rule(
    "MF135",
    "shadowed-name",
    """A branch or a loop's body defines a name that the graph around it has too.

ONNX forbids that, and runtimes disagree on which one a reader gets. modelfix takes the outer one up
to the inner definition and the inner one after it, and renames the inner one.""",
)


@step(RULE, order=150)
def rename_shadows(model: OnnxModel, options: Options) -> Iterator[Finding]:
    """Rename the subgraphs' tensors that hide an outer name, and yield a finding if any did."""
    graphs = model.graphs()
    if len(graphs) == 1:
        return
    names = Namespace(model, Graph([node for graph in graphs for node in graph.nodes], []))
    renames: dict[str, str] = {}

    def visit(graph: Graph, around: list[set[str]]) -> None:
        own: set[str] = set()
        for node in graph.nodes:
            for inner in node.subgraphs:
                visit(inner, [*around, own])
            claims = names.claims(node, node.name)
            if not node.is_variable and any(not outer.isdisjoint(claims) for outer in around):
                old = node.name
                model.rename(node, old + names.suffix([node]))
                renames[node.name] = old
            own.update(names.claims(node, node.name))

    visit(model.graph, [])
    if renames:
        lines = listed([f"{old} -> {new}" for new, old in renames.items()], "\n")
        message = f"renamed {counted(len(renames), 'tensor')} that hid an outer one\n{lines}"
        yield RULE.fixed(message, renames)
