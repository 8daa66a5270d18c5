"""Number the nodes that share a name."""

from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule, counted, listed
from modelfix.core.graph import Graph, Model, Value
from modelfix.core.options import Options
from modelfix.transforms.names import Namespace
from modelfix.transforms.steps import step

RULE = Rule(
    "MF101",
    "duplicate-names",
    """Several nodes or outputs have one name.

Frameworks then fail to look them up ("There are multiple outputs with name"), and converters that
wire by name export another network without a word. modelfix lets the first keep the name and
numbers the others: `relu`, `relu_2`. A variable goes before an operator, since weights and feeds
find it by name. A value that is listed twice among the outputs gets a node for its second
place.""",
    optional=True,
)


@step(RULE, order=610)
def rename_duplicates(model: Model, options: Options) -> Iterator[Finding]:
    """Number the operators and outputs whose name is taken. Yield a finding per changed graph."""
    for graph in model.graphs():
        names = Namespace(model, graph)
        renames = _rename_operators(model, graph, names)
        if graph is model.graph:
            renames += _separate_outputs(model, graph, names)
        if renames:
            lines = listed([f"{old} -> {new}" for old, new in renames], "\n")
            message = f"renamed {counted(len(renames), 'node')} whose name was taken\n{lines}"
            yield RULE.fixed(message, [new for _, new in renames])


def _rename_operators(model: Model, graph: Graph, names: Namespace) -> list[tuple[str, str]]:
    """Rename each operator whose name is taken, and return the old and new names."""
    claimed = {variable.name for variable in graph.variables}
    renames = []
    for node in graph.nodes:
        if node.is_variable:
            continue
        if not claimed.isdisjoint(names.claims(node, node.name)):
            old = node.name
            model.rename(node, old + names.suffix([node]))
            renames.append((old, node.name))
        claimed.update(names.claims(node, node.name))
    return renames


def _separate_outputs(model: Model, graph: Graph, names: Namespace) -> list[tuple[str, str]]:
    """Give each repeated output an identity node, and return the old and new names."""
    seen: set[Value] = set()
    renames = []
    for place, value in enumerate(graph.outputs):
        if value in seen:
            copy = model.identity(value, value.node.name)
            copy.name += names.suffix([copy])
            graph.nodes.append(copy)
            graph.outputs[place] = Value(copy)
            renames.append((value.node.name, copy.name))
        seen.add(value)
    return renames
