"""Run a `channels_first` transposed convolution between two permutations."""

import re
from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule, listed
from modelfix.core.graph import Node, Value
from modelfix.core.options import Options
from modelfix.formats.keras.graph.editing import Draft, changed_copy, rewrite
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import layer_of
from modelfix.transforms.steps import step

RULE = Rule(
    "MF167",
    "channels-first",
    """Keras 3 cannot run some `channels_first` convolutions with TensorFlow's own CPU kernels.

It says "only supports NHWC". Earlier releases moved the channels last by themselves. modelfix puts
a Permute before and after each transposed, depthwise or separable convolution of that kind.""",
)

_NEEDS_CHANNELS_LAST = re.compile(r"Conv[123]DTranspose|(Separable|Depthwise)Conv[12]D")


@step(RULE, order=440)
def permute_around(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Make each such layer of a Keras 1 or 2 model `channels_last`, and yield a finding."""
    if model.release.major < 3 and (names := rewrite(model, _is_affected, _permuted)):
        yield RULE.fixed(f"moved the channels last around {listed(names)}", names)


def _is_affected(node: Node) -> bool:
    is_first = layer_of(node).config.get("data_format") == "channels_first"
    return is_first and bool(_NEEDS_CHANNELS_LAST.fullmatch(node.op))


def _permuted(draft: Draft) -> Value:
    last = len(next(iter(draft.old.weights.values())).shape) - 1
    activation = draft.old.config.get("activation")
    # A softmax is over the last axis of the old order.
    is_softmax = activation in ("softmax", "log_softmax")
    layer = changed_copy(draft.old, data_format="channels_last")
    layer.config |= {"activation": "linear"} if is_softmax else {}
    x = draft.layer("Permute", "channels_last", draft.args[0], dims=[*range(2, last + 1), 1])
    y = draft.call(draft.shared("last", layer), "convolution", x)
    y = draft.layer("Permute", "channels_first", y, dims=[last, *range(1, last)])
    return draft.layer("Activation", "activation", y, activation=activation) if is_softmax else y
