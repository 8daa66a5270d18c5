"""Remove BatchNormalization's `spatial` where it is wrong or no longer exists."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from modelfix.core.findings import Finding, Rule, counted, listed
from modelfix.core.options import Options
from modelfix.transforms.steps import step

if TYPE_CHECKING:
    from modelfix.formats.onnx.importer import OnnxModel

RULE = Rule(
    "MF136",
    "batchnorm-spatial",
    """A BatchNormalization says `spatial=0`, but has one value for each channel.

MXNet's exporter wrote that. With `spatial=0` the parameters need a value for every pixel, so the
model does not run, and from opset 9 on the attribute does not exist. modelfix removes it.""",
)


@step(RULE, order=200)
def remove_spatial(model: OnnxModel, options: Options) -> Iterator[Finding]:
    """Remove `spatial` where it keeps a BatchNormalization from running, and yield a finding."""
    from modelfix.core.onnx_protos import sizes_of

    is_obsolete = (model.opset or 0) >= 9
    nodes = [
        node
        for graph in model.graphs()
        for node in graph.nodes
        if node.op == "BatchNormalization" and len(node.inputs) == 5
        if node.attributes.get("spatial") == 0 or (is_obsolete and "spatial" in node.attributes)
    ]
    types = model.inferred_types() if nodes else {}
    names = []
    for node in nodes:
        data, scale = (sizes_of(types[v]) if v in types else None for v in node.inputs[:2])
        # Data of shape (N, C) has no pixels, so there `spatial=0` means one value a channel too.
        is_harmless = data and len(data) == 2 and not is_obsolete
        if node.attributes["spatial"] or (scale and len(scale) == 1 and not is_harmless):
            del node.attributes["spatial"]
            names.append(node.name)
    if names:
        message = (
            f"removed spatial from {counted(len(names), 'BatchNormalization')}: {listed(names)}"
        )
        yield RULE.fixed(message, names)
