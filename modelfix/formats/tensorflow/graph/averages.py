"""The moving averages that a checkpoint keeps of its weights."""

from modelfix.core.graph import Node, Weight
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.formats.tensorflow.graph.weights import ComputedWeight

_SHADOW = "/ExponentialMovingAverage"
_SLOT = "/.OPTIMIZER_SLOT/optimizer/average"


def shadows(model: TensorFlowModel) -> dict[Node, Weight]:
    """Map each variable to the moving average that the checkpoint holds for it, if any."""
    averaged = {
        weight.key.removesuffix(":0").removesuffix(_SHADOW).replace(_SLOT, ""): weight
        for weight in model.weights
        if not isinstance(weight, ComputedWeight)
        and (weight.key.removesuffix(":0").endswith(_SHADOW) or _SLOT in weight.key)
    }
    keys = {weight.key.removesuffix(":0") for weight in model.weights}
    by_key = {}
    for name, weight in averaged.items():
        # An average's key can have an extra scope before its variable's key. So take the longest
        # ending of it that is a key in the checkpoint.
        words = name.split("/")
        ends = ("/".join(words[start:]) for start in range(len(words)))
        by_key[next((end for end in ends if end in keys), name)] = weight
    pairs = (
        (node, by_key.get(node.weight.key.removesuffix(":0")), node.weight.shape)
        for node in model.graph.variables
        if node.weight
    )
    return {node: shadow for node, shadow, shape in pairs if shadow and shadow.shape == shape}
