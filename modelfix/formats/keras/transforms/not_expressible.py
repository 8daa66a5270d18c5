"""Say what keeps Keras 3 from loading the repaired model."""

from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule, listed
from modelfix.core.graph import Value
from modelfix.core.options import Options
from modelfix.formats.keras.graph.keras3 import needed_code, obstacles, shapeless_inputs
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import network_of
from modelfix.transforms.steps import step

RULE = Rule(
    "MF159",
    "not-in-keras3",
    """Keras 3 cannot express a part of the model, or only with your own code.

In the first case no repaired file is written, and the export goes on. If an input lacks its shape,
`--input NAME=SIZES` gives it. In the second case the repaired file names the custom layers, and a
function for each Lambda that was not decoded: pass them to `load_model` as `custom_objects`.""",
    severity="warning",
)


@step(RULE, order=490)
def report_obstacles(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Give inputs the shapes that Keras 3 needs, and yield a finding for what it cannot load."""
    _fill_in_shapes(model, options)
    if found := obstacles(model):
        lines = listed([f"{name}: {why}" for name, why in found.items()], "\n")
        message = f"Keras 3 cannot express this model, so no repaired file is written\n{lines}"
        yield RULE.unfixed(message, found)
    elif names := needed_code(model):
        message = f"the repaired file needs your code for {listed(names)}"
        yield RULE.unfixed(
            f"{message}\nPass it to load_model, under those names, as custom_objects"
        )


def _fill_in_shapes(model: KerasModel, options: Options) -> None:
    requests = {request.name: request for request in options.inputs}
    for node in network_of(model.graph).inputs:
        if node.shape is None and (request := requests.get(node.name)) and request.sizes:
            node.shape = (None, *(n if isinstance(n, int) else None for n in request.sizes[1:]))
            node.dtype = request.dtype or node.dtype
    if nodes := shapeless_inputs(model):
        from modelfix.formats.keras.operators.shapes import shapes_of

        shapes = shapes_of(model)
        for node in nodes:
            if known := shapes.get(Value(node)):
                node.shape, node.dtype = (None, *known.shape[1:]), known.dtype
