"""Turn CuDNNLSTM and CuDNNGRU into LSTM and GRU."""

from collections.abc import Iterator
from typing import Any

from modelfix.core.findings import Finding, Rule, listed
from modelfix.core.options import Options
from modelfix.formats.keras.graph.editing import names_of, reclass
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import Layer
from modelfix.transforms.steps import step

RULE = Rule(
    "MF145",
    "cudnn-layers",
    """CuDNNLSTM and CuDNNGRU ran only on a GPU, and Keras 3 no longer has them.

modelfix makes them an LSTM or a GRU with sigmoid gates, which Keras 3 runs on cuDNN where it can.
It transposes each gate's kernels, and adds an LSTM's two biases. A plain LSTM or GRU whose weights
file has cuDNN's layout is converted too, as Keras 2 did when it loaded them.""",
)

_GATES = {"LSTM": 4, "GRU": 3}


@step(RULE, order=120)
def convert_cudnn_layers(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Give cuDNN's layers their plain class and layout, and yield a finding."""
    named = [x for x in model.layers() if x.class_name in ("CuDNNLSTM", "CuDNNGRU")]
    for layer in named:
        layer.config |= {"activation": "tanh", "recurrent_activation": "sigmoid"}
        layer.config |= {"reset_after": True} if layer.class_name == "CuDNNGRU" else {}
    reclass(model, {layer: layer.class_name.removeprefix("CuDNN") for layer in named})
    stored = [*filter(_has_cudnn_layout, model.layers())]
    for layer in stored:
        _convert_weights(layer)
    if names := names_of([*named, *stored]):
        yield RULE.fixed(f"converted from cuDNN's form: {listed(names)}", names)


def _has_cudnn_layout(layer: Layer) -> bool:
    """cuDNN has two biases for each gate, in one flat array."""
    if layer.class_name not in _GATES or "bias" not in layer.weights:
        return False
    return layer.weights["bias"].shape == (2 * _GATES[layer.class_name] * layer.config["units"],)


def _convert_weights(layer: Layer) -> None:
    import numpy as np

    gates, weights = _GATES[layer.class_name], layer.weights

    def regated(kernel: Any) -> Any:
        """Each gate's block holds its matrix as (units, inputs)."""
        blocks = np.split(kernel, gates, axis=1)
        return np.hstack([block.reshape(block.shape[::-1]).T for block in blocks])

    for role in ("kernel", "recurrent_kernel"):
        weights[role] = weights[role].derived(weights[role].shape, regated)
    bias, width = weights["bias"], gates * layer.config["units"]
    if layer.class_name == "GRU":
        weights["bias"] = bias.derived((2, width), lambda both: both.reshape(2, width))
    else:
        weights["bias"] = bias.derived((width,), lambda both: both[:width] + both[width:])
