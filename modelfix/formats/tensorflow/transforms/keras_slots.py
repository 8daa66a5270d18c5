"""Unlink the slots of a Keras 2 optimizer, which stop a SavedModel from loading."""

from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule, counted
from modelfix.core.options import Options
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.transforms.steps import step

RULE = Rule(
    "MF117",
    "keras-slots",
    """\
A SavedModel of Keras 2 ties its optimizer's slots to the weights, which only Keras 2 can undo.

`tf.saved_model.load` fails on it: "'_UserObject' object has no attribute 'add_slot'". The ties
are removed, and the tensors stay in the checkpoint. To resume training in Keras 2 with the
optimizer's state, pass `--ignore keras-slots`.""",
    severity="warning",
    optional=True,
)


@step(RULE, order=170)
def untie_slots(model: TensorFlowModel, options: Options) -> Iterator[Finding]:
    """Remove the slot references from a SavedModel's optimizers. Yield a finding if it had any."""
    optimizers = [
        each for each in model.objects.nodes if each.user_object.identifier == "optimizer"
    ]
    if count := sum(len(each.slot_variables) for each in optimizers):
        for optimizer in optimizers:
            optimizer.ClearField("slot_variables")
        yield RULE.fixed(
            f"took {counted(count, 'slot')} from Keras 2's optimizer, so that it loads"
        )
