"""Remove the recorded output shapes that stop an import."""

import re
from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule, counted
from modelfix.core.options import Options
from modelfix.formats.tensorflow.graph.kinds import DECODERS, PIPELINES, PLACEHOLDERS
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.formats.tensorflow.graph.shapes import import_error, importable, skeleton
from modelfix.transforms.steps import step

RULE = Rule(
    "MF113",
    "stale-output-shapes",
    """The shapes that were recorded with the graph are not the ones that TensorFlow now infers.

One of them, even on a gradient that nothing uses, stops the whole import: "has an _output_shapes
attribute inconsistent with the GraphDef". They are removed, but for those of the inputs.""",
    optional=True,
)

_RECORD = "_output_shapes"


@step(RULE, order=180)
def drop_stale_shapes(model: TensorFlowModel, options: Options) -> Iterator[Finding]:
    """If TensorFlow rejects a recorded shape, remove all but the inputs' and yield a finding."""
    inputs = PLACEHOLDERS | PIPELINES | DECODERS
    recorded = [n for n in model.graph.nodes if _RECORD in n.attributes and n.op not in inputs]
    if not recorded:
        return
    error = import_error(skeleton(importable(model.graph.nodes), model.producer, [_RECORD]))
    if culprit := re.search(f"Node '(.*?)' has .*{_RECORD}", error):
        for node in recorded:
            del node.attributes[_RECORD]
        yield RULE.fixed(
            f"removed the recorded shapes of {counted(len(recorded), 'node')}, "
            f"since TensorFlow rejects that of {culprit[1]}",
            [culprit[1]],
        )
