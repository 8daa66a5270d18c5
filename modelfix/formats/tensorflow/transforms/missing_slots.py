"""Add the optimizer's variables that the checkpoint lacks."""

from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule, counted, listed
from modelfix.core.graph import Role
from modelfix.core.options import Options
from modelfix.formats.tensorflow.graph.constants import Constants
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.formats.tensorflow.graph.variables import initial_values
from modelfix.formats.tensorflow.graph.weights import ComputedWeight
from modelfix.transforms.steps import step

RULE = Rule(
    "MF116",
    "missing-slots",
    """The graph's saver restores an optimizer's variables, and the checkpoint does not have them.

The restore then fails as a whole: "Key .../Adam not found in checkpoint". They are added with their
initial values, so training starts its optimizer anew. No export ever uses them.""",
    severity="warning",
    optional=True,
)


@step(RULE, order=900)
def add_slots(model: TensorFlowModel, options: Options) -> Iterator[Finding]:
    """Add the missing optimizer variables to the weights. Yield a finding if there were any."""
    variables = model.graph.variables
    if not model.weights or any(v.role is Role.PARAMETER and not v.weight for v in variables):
        return
    initial, constants = initial_values(model.graph.nodes), Constants()
    added = {}
    for variable in variables:
        if variable.weight or variable not in model.saved or variable not in initial:
            continue
        # A moving average is a weight, whatever it started from.
        if model.restored[variable].part or "MovingAverage" in variable.name or not variable.key:
            continue
        if (values := constants.of(initial[variable])) is not None:
            key, dtype = variable.key, variable.dtype or ""
            added[key] = ComputedWeight(key, key, values.shape, dtype, values)
    if added:
        model.weights += added.values()
        names = sorted(added)
        message = f"added {counted(len(names), 'optimizer variable')} to the checkpoint, as new"
        yield RULE.fixed(f"{message}: {listed(names)}", names)
