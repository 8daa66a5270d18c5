"""Lower a prepared Keras graph to ONNX."""

from modelfix.core.faults import UNSUPPORTED_OPERATOR
from modelfix.core.findings import Finding, listed
from modelfix.core.interface import Inference, Lowered
from modelfix.core.options import Options
from modelfix.formats.keras.graph.model import KerasModel


def lower(
    model: KerasModel, inference: Inference, options: Options
) -> tuple[Lowered | None, list[Finding]]:
    """Return the ONNX export of `inference`, and the findings made on the way."""
    return None, [
        UNSUPPORTED_OPERATOR.unfixed(f"no ONNX form: {listed(unsupported_layers(model))}")
    ]


def unsupported_layers(model: KerasModel) -> list[str]:
    """Return the classes of the layers that have no lowering."""
    return sorted({layer.op for layer in model.layers()})
