"""Build the layers that Keras 3 no longer has from those that it has."""

from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule, listed
from modelfix.core.graph import Node
from modelfix.core.options import Options
from modelfix.formats.keras.graph.editing import rewrite
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import layer_of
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
    names: list[str] = []
    while True:
        names += rewrite(model, applies, lambda draft: STAND_INS[draft.node.op](draft))
        if not _count_rows(model):
            break
    if names:
        yield RULE.fixed(f"rebuilt {listed([*kinds])} from today's layers\n{listed(names)}", names)


def _count_rows(model: KerasModel) -> bool:
    """Note the output's rows in each LocallyConnected2D that has no bias to show them.

    Return whether there was one. The shapes after such a layer are known once it is replaced.
    """
    nodes = [node for graph in model.graphs() for node in graph.nodes]
    nodes = [n for n in nodes if n.op == "LocallyConnected2D" and "rows" not in layer_of(n).config]
    if not nodes:
        return False
    from modelfix.formats.keras.operators.shapes import shapes_of

    known, is_noted = shapes_of(model), False
    for node in (node for node in nodes if node.inputs[0] in known):
        config = layer_of(node).config
        axis = 2 if config.get("data_format") == "channels_first" else 1
        if size := known[node.inputs[0]].shape[axis]:
            config["rows"] = (size - config["kernel_size"][0]) // config["strides"][0] + 1
            is_noted = True
    return is_noted
