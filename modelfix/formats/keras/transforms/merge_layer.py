"""Turn Keras 1's Merge into today's merging layers."""

from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule, listed
from modelfix.core.graph import Node, Value
from modelfix.core.options import Options
from modelfix.formats.keras.graph.editing import Draft, rewrite
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import layer_of
from modelfix.transforms.steps import step

RULE = Rule(
    "MF154",
    "merge-layer",
    """The Merge layer of Keras 1 is gone.

modelfix puts Add, Multiply, Average, Maximum, Concatenate or Dot in its place. A Sequential that
starts with a Merge of other models becomes one functional model.""",
)

_PLAIN = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}
_EPSILON = 1e-7


@step(RULE, order=200)
def replace_merges(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Replace each Merge that has a built-in mode, and yield a finding."""
    if names := rewrite(model, _is_built_in, _merged):
        yield RULE.fixed(f"replaced the Merge in {listed(names)}", names)


def _is_built_in(node: Node) -> bool:
    mode = layer_of(node).config.get("mode")
    return node.op == "Merge" and mode in (*_PLAIN, "concat", "dot", "cos")


def _merged(draft: Draft) -> Value:
    (inputs,), config = draft.args, draft.old.config
    if config["mode"] in _PLAIN:
        return draft.layer(_PLAIN[config["mode"]], "merge", inputs)
    if config["mode"] == "concat":
        return draft.layer("Concatenate", "merge", inputs, axis=config["concat_axis"])

    def dot(a: Value, b: Value) -> Value:
        return draft.layer("Dot", "dot", [a, b], axes=config["dot_axes"])

    a, b = inputs
    if config["mode"] == "dot":
        return dot(a, b)
    lengths = draft.op("Sqrt", draft.op("Multiply", dot(a, a), dot(b, b)))
    cosine = draft.op("Divide", dot(a, b), draft.op("Maximum", lengths, _EPSILON))
    return draft.op("ExpandDims", cosine, axis=1)
