"""Build the layers that Keras 3 no longer has from those that it has."""

from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule, listed
from modelfix.core.graph import Node
from modelfix.core.options import Options
from modelfix.formats.keras.graph.editing import rewrite
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import layer_of
from modelfix.formats.keras.transforms.keras1_weights import epsilons_of
from modelfix.formats.keras.transforms.locally_connected import note_input_shapes
from modelfix.formats.keras.transforms.stand_ins import STAND_INS, has_stand_in
from modelfix.transforms.steps import step

RULE = Rule(
    "MF155",
    "removed-layers",
    """Keras 3 no longer has a layer ("Unknown layer").

These are Highway, MaxoutDense, SReLU, ParametricSoftplus, ThresholdedReLU, LocallyConnected, and
the modes 1 and 2 of Keras 1's BatchNormalization. modelfix builds each from today's layers and
operations, with the same trainable weights. RandomHeight and RandomWidth do nothing at inference,
and are left out.""",
)


@step(RULE, order=310)
def rebuild_layers(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Replace each removed layer that has a stand-in, and yield a finding."""
    kinds: dict[str, None] = {}

    def applies(node: Node) -> bool:
        if is_replaced := has_stand_in(layer_of(node)):
            kinds[node.op] = None
        return is_replaced

    for layer in (each for each in model.layers() if each.op == "SReLU"):
        # Theano applied the upper limit after the left slope, which may be negative.
        layer.config["caps_left"] = model.release.backend == "theano"
    for layer in model.layers():
        if layer.op == "BatchNormalization" and layer.config.get("mode") == 2:
            layer.config["adds_epsilon"] = epsilons_of(model.release)
    names: list[str] = []
    while True:
        names += rewrite(model, applies, lambda draft: STAND_INS[draft.node.op](draft))
        if not note_input_shapes(model):
            break
    if names:
        yield RULE.fixed(f"rebuilt {listed([*kinds])} from today's layers\n{listed(names)}", names)
