"""Make the `checkpoint` file name the checkpoint beside it."""

from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule
from modelfix.core.options import Options
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.transforms.steps import step

RULE = Rule(
    "MF115",
    "stale-checkpoint-path",
    """The `checkpoint` file names a folder on its author's machine, or a step that is not there.

`tf.train.latest_checkpoint` then finds nothing. The repair's `checkpoint` file names the checkpoint
beside it, by a relative path.""",
    severity="warning",
)


@step(RULE, order=100)
def mend_path(model: TensorFlowModel, options: Options) -> Iterator[Finding]:
    """Yield a finding if the `checkpoint` file is stale. Saving always writes a sound one."""
    if model.stale_state is not None and model.weights_path and not model.path.is_dir():
        name = model.weights_path.name
        yield RULE.fixed(f"the checkpoint file named {model.stale_state}, and now names {name}")
