"""State the form of GRU that releases before `reset_after` had."""

from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule, listed
from modelfix.core.options import Options
from modelfix.formats.keras.graph.editing import names_of
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.transforms.steps import step

RULE = Rule(
    "MF146",
    "gru-reset-after",
    """A GRU's config has no `reset_after`. That meant False, and today's default is True.

With a bias, Keras 3 fails on its shape. Without one, it loads the layer and computes other numbers.
modelfix writes `reset_after=False`.""",
)


@step(RULE, order=130)
def state_reset_order(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Add the key to each GRU that lacks it, and yield a finding."""
    layers = [
        layer
        for layer in model.layers()
        if layer.class_name in ("GRU", "GRUCell") and "reset_after" not in layer.config
    ]
    for layer in layers:
        layer.config["reset_after"] = False
    if names := names_of(layers):
        yield RULE.fixed(f"set reset_after=False in {listed(names)}", names)
