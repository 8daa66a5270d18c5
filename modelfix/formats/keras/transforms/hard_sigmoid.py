"""Keep the slope that `hard_sigmoid` had before Keras 3."""

from collections.abc import Iterator
from typing import Any

from modelfix.core.findings import Finding, Rule, listed
from modelfix.core.graph import Value
from modelfix.core.options import Options
from modelfix.formats.keras.graph.editing import Draft, changed_copy, names_of, rewrite
from modelfix.formats.keras.graph.keras3 import ACTIVATION_KEYS, OLD_HARD_SIGMOID
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import Layer, layer_of
from modelfix.formats.keras.graph.roles import is_custom
from modelfix.transforms.steps import step

RULE = Rule(
    "MF147",
    "hard-sigmoid",
    """`hard_sigmoid` had the slope 1/5 before Keras 3, and has 1/6 in it.

It was the default gate of LSTM and GRU up to Keras 2.2 and TensorFlow 1.15. Keras 3 loads such a
model without a word, and computes other numbers. modelfix multiplies by 1.2 the weights that feed
the function, or puts a Rescaling before an Activation layer. Further training sees those weights
1.2 times as large, and so do their regularizers.""",
)

# The old function of x is the new one of SCALE * x.
SCALE = 1.2
_NAME = "hard_sigmoid"
# For each gate, in the order of the kernel's columns, the key that names its activation.
_OWN, _GATE = ACTIVATION_KEYS
_LSTM, _GRU = (_GATE, _GATE, _OWN, _GATE), (_GATE, _GATE, _OWN)


@step(RULE, order=400)
def keep_old_slope(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Scale what goes into each `hard_sigmoid`, and yield a finding."""
    if model.release.major > 2:
        return
    layers = [
        layer
        for layer in model.layers()
        if _NAME in map(layer.config.get, ACTIVATION_KEYS) and not is_custom(layer, 3)
    ]
    for layer in layers:
        if "LSTM" in layer.class_name and layer.config.get(_OWN) == _NAME:
            layer.config[_OWN] = OLD_HARD_SIGMOID  # It also reads the cell's state.
        _scale_weights(layer)
    rewrite(model, lambda node: node.op == "Activation" and layer_of(node) in layers, _rescaled)
    if names := names_of(layers):
        yield RULE.fixed(f"kept hard_sigmoid's old slope in {listed(names)}", names)


def _scale_weights(layer: Layer) -> None:
    import numpy as np

    kind = layer.class_name
    gates = _LSTM if "LSTM" in kind else _GRU if "GRU" in kind else (_OWN,)
    factors = [SCALE if layer.config.get(key) == _NAME else 1 for key in gates]

    def scaled(array: Any) -> Any:
        return (array * np.repeat(factors, array.shape[-1] // len(gates))).astype(array.dtype)

    for role in layer.weights.keys() - {"depthwise_kernel"}:
        layer.weights[role] = layer.weights[role].derived(layer.weights[role].shape, scaled)


def _rescaled(draft: Draft) -> Value:
    scaled = draft.layer("Rescaling", "slope", draft.args[0], scale=SCALE, offset=0.0)
    return draft.call(changed_copy(draft.old), "activation", scaled)
