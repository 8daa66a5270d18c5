"""Take the weights off the list of inputs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from modelfix.core.findings import Finding, Rule, counted, listed
from modelfix.core.options import Options
from modelfix.formats.onnx.graph.records import graph_record
from modelfix.transforms.steps import step

if TYPE_CHECKING:
    from modelfix.formats.onnx.importer import OnnxModel

RULE = Rule(
    "MF133",
    "initializer-as-input",
    """A weight is listed among the graph's inputs too.

Old exporters had to do that. A runtime then takes the weight for an input with a default, and
cannot fold it. modelfix leaves only the data inputs. Ignore this rule if such an input is really
fed at times.""",
    severity="warning",
    optional=True,
)


@step(RULE, order=140)
def unlist_initializers(model: OnnxModel, options: Options) -> Iterator[Finding]:
    """Remove any initializers from the main graph's inputs, and yield a finding for them."""
    inputs = graph_record(model.graph).inputs
    if stored := [node for node in inputs if node.weight]:
        for node in stored:
            del inputs[node]
        # Before IR version 4, every initializer had to be listed as an input.
        model.shell.ir_version = max(model.shell.ir_version, 4)
        names = [node.name for node in stored]
        message = f"{counted(len(names), 'weight')} need not be among the inputs: {listed(names)}"
        yield RULE.fixed(message, names)
