"""Give for a fully masked row of scores what Keras 2 gave."""

from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule, listed
from modelfix.core.graph import Node, Value
from modelfix.core.options import Options
from modelfix.formats.keras.graph.editing import Draft, rewrite
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import call_of, layer_of
from modelfix.transforms.steps import step

RULE = Rule(
    "MF152",
    "masked-rows",
    """If a mask hides all of a softmax's scores, Keras 2 weighs them equally. Keras 3 gives 0.

In MultiHeadAttention that happens at every padded position of the query. modelfix calls the layer
once more with equal keys, and takes that result for those rows. A masked Softmax layer becomes the
operations that Keras 2 ran.""",
)

_HIDDEN = -1e9


@step(RULE, order=240)
def weigh_masked_rows(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Rebuild each masked softmax of a Keras 2 model, and yield a finding."""
    if model.release.major > 2:
        return
    names = rewrite(model, _is_masked_softmax, _softmax)
    names += rewrite(model, _is_masked_attention, _attention)
    if names:
        yield RULE.fixed(f"kept what fully masked rows gave in {listed(names)}", names)


def _is_masked_softmax(node: Node) -> bool:
    config = layer_of(node).config
    return (
        node.op == "Softmax"
        and "mask" in call_of(node).kwargs
        and isinstance(config.get("axis", -1), int)
    )


def _softmax(draft: Draft) -> Value:
    is_shown = draft.op("Cast", draft.kwargs["mask"], dtype="bool")
    scores = draft.op("Where", is_shown, draft.args[0], _HIDDEN)
    return draft.op("Softmax", scores, axis=draft.old.config.get("axis", -1))


def _is_masked_attention(node: Node) -> bool:
    """Attention over several axes is left alone, and so is one whose scores are an output."""
    kwargs, axes = call_of(node).kwargs, layer_of(node).config.get("attention_axes")
    is_plain = [*(axes or [1])] == [1] and not kwargs.get("return_attention_scores")
    return node.op == "MultiHeadAttention" and is_plain and kwargs.get("attention_mask") is not None


def _attention(draft: Draft) -> Value:
    given = dict(zip(("query", "value", "key"), draft.args, strict=False)) | draft.kwargs
    query, value = given.pop("query"), given.pop("value")
    y = draft.call(draft.old, "masked", query, value, **given)
    # With equal keys, every query weighs all values equally. So one query is enough.
    one = draft.op("GetItem", query, (slice(None), slice(1)))
    keys = draft.op("ZerosLike", given.get("key") or value)
    mean = draft.call(draft.old, "mean", one, value, key=keys)
    shown = draft.op("Cast", given["attention_mask"], dtype="bool")
    if given.get("use_causal_mask"):
        shape = draft.op("ExpandDims", draft.op("GetItem", query, (..., 0)), axis=-1)
        earlier = draft.op("Tril", draft.op("Where", shown, draft.op("OnesLike", shape), 0.0))
        shown = draft.op("Cast", earlier, dtype="bool")
    has_any = draft.op("Any", shown, axis=-1, keepdims=True)
    return draft.op("Where", has_any, y, mean)
