"""What the variables hold when a run starts."""

from modelfix.core.graph import Node, Weight
from modelfix.formats.tensorflow.graph.averages import shadows
from modelfix.formats.tensorflow.graph.constants import Constants
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.formats.tensorflow.graph.variables import initial_values
from modelfix.formats.tensorflow.graph.weights import ComputedWeight, TensorWeight


def start_values(model: TensorFlowModel, ema: bool) -> dict[Node, Weight]:
    """Return each variable's value after a restore. A local variable starts anew."""
    averages, initial = shadows(model) if ema else {}, initial_values(model.graph.nodes)
    constants, found = Constants(), dict[Node, Weight]()
    for variable in model.graph.variables:
        weight = averages.get(variable, variable.weight)
        if isinstance(weight, TensorWeight) and not isinstance(weight, ComputedWeight):
            found[variable] = weight.part(model.restored[variable].part)
        elif variable in model.local_variables and variable in initial:
            values = constants.of(initial[variable])
            if values is not None:
                key, dtype = variable.name, variable.dtype or ""
                found[variable] = ComputedWeight(key, key, values.shape, dtype, values)
    return found
