"""Report the layers that get another name in the repaired file."""

from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule, counted, listed
from modelfix.core.options import Options
from modelfix.formats.keras.graph.keras3 import layer_names, valid_name
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import layer_of
from modelfix.transforms.steps import step

RULE = Rule(
    "MF157",
    "slash-in-name",
    """A layer's name has a slash, as in `conv1/conv` or `tower_0/fc1`, and Keras 3 refuses it.

In the repaired file, modelfix puts `_` for each slash, and for any other character that TensorFlow
takes in no scope. If that makes two names one, the changed one gets a number. The export keeps the
names as they were.""",
)


@step(RULE, order=900)
def report_names(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Yield a finding for the names that the writer changes."""
    changes: dict[str, str] = {}
    for graph in model.graphs():
        names = layer_names(graph)
        for node in graph.nodes:
            if (new := names.pop(layer_of(node), None)) and node.name != valid_name(node.name):
                changes[node.name] = new
    if changes:
        lines = listed([f"{old} -> {new}" for old, new in changes.items()], "\n")
        yield RULE.fixed(f"renamed {counted(len(changes), 'layer')} for Keras 3\n{lines}", changes)
