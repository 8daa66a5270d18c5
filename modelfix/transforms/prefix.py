"""Apply `--prefix`."""

from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule, counted, listed
from modelfix.core.graph import Model, Role
from modelfix.core.options import Options
from modelfix.transforms.steps import step

RULE = Rule(
    "MF106",
    "prefix",
    """`--prefix` puts a scope before the name of every node and weight, but for the data inputs.

Two models with different prefixes can live in one graph. A prefix that ends in a letter or a digit
gets the format's separator after it, which is `_` for MXNet and `/` for TensorFlow and ONNX.""",
    severity="note",
)


def as_scope(model: Model, prefix: str) -> str:
    """Return `prefix`, with the format's separator added if it ends in a letter or a digit."""
    if prefix[-1:].isalnum():
        return prefix + model.scope_separator
    return prefix


@step(RULE, order=800)
def add_prefix(model: Model, options: Options) -> Iterator[Finding]:
    """Put `--prefix` before all names but those of the data inputs, and yield a finding.

    If a node would get an input's name, nothing changes and the finding is an error.
    """
    if not options.prefix:
        return
    prefix = as_scope(model, options.prefix)
    inputs = {node.name for node in model.graph.variables if node.role is Role.INPUT}
    nodes = [
        node
        for graph in model.graphs()
        for node in graph.nodes
        if not (node.is_variable and node.name in inputs)
    ]
    if clashes := sorted(inputs.intersection(prefix + node.name for node in nodes)):
        message = (
            f"--prefix {prefix} would give a node the name of the input {listed(clashes)}\n"
            "Choose another prefix"
        )
        yield RULE.unfixed(message, clashes, "error")
        return
    for node in nodes:
        node.name = prefix + node.name
        if node.key:
            node.key = prefix + node.key
    for weight in model.weights:
        weight.key = prefix + weight.key
    changed = f"{counted(len(nodes), 'node')} and {counted(len(model.weights), 'weight')}"
    yield RULE.fixed(f"put {prefix} before the names of {changed}")
