"""Run a `time_major` RNN between two transposes."""

from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule, listed
from modelfix.core.graph import Node, Value
from modelfix.core.options import Options
from modelfix.formats.keras.graph.editing import Draft, rewrite
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import layer_of
from modelfix.formats.keras.graph.recurrence import is_stateful, output_count, steering
from modelfix.transforms.steps import step

RULE = Rule(
    "MF150",
    "time-major",
    """An RNN has `time_major=True`, which Keras 3 no longer has.

Without the key, the layer takes the batch for the time, and gives other numbers in the same shape.
modelfix swaps the two axes before the layer, and back after it.""",
)


@step(RULE, order=220)
def transpose_around(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Make each time-major RNN batch-major, and yield a finding."""
    layers = {
        x for x in model.layers() if steering(x).config.get("time_major") and not is_stateful(x)
    }

    def is_time_major(node: Node) -> bool:
        return layer_of(node) in layers

    names = rewrite(model, is_time_major, _batch_major)
    for layer in (each for outer in layers for each in outer.with_inner() if names):
        layer.config.pop("time_major", None)
    if names:
        yield RULE.fixed(f"swapped time and batch around {listed(names)}", names)


def _batch_major(draft: Draft) -> list[Value]:
    def swapped(x: Value) -> Value:
        return draft.op("Swapaxes", x, axis1=0, axis2=1)

    layer, kwargs = draft.old, draft.kwargs
    kwargs |= {"mask": swapped(kwargs["mask"])} if kwargs.get("mask") else {}
    node = draft.call(layer, "batch_major", swapped(draft.args[0]), **kwargs).node
    results, states = output_count(layer)
    is_sequence = steering(layer).config.get("return_sequences")
    outputs = [Value(node, port) for port in range(results + states)]
    return [swapped(y) if is_sequence and y.port < results else y for y in outputs]
