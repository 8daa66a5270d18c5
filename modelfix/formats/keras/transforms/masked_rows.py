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
once more with equal keys, and takes that result for those rows. Attention and AdditiveAttention
get the mean of the values there. A masked Softmax layer becomes the operations that Keras 2
ran.""",
)

_HIDDEN = -1e9


@step(RULE, order=240)
def weigh_masked_rows(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Rebuild each masked softmax of a Keras 2 model, and yield a finding."""
    if model.release.major > 2:
        return
    names = rewrite(model, _is_masked_softmax, _softmax)
    names += rewrite(model, _is_masked_attention, _attention)
    by_head = _masks_by_head(model)
    names += rewrite(model, _has_masked_heads, lambda draft: _heads(draft, draft.node in by_head))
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
    masks = call_of(node).kwargs.get("mask")
    return node.op in ("Attention", "AdditiveAttention") and bool(masks and masks[1])


def _attention(draft: Draft) -> list[Value]:
    (query, value, *_), (own, shown, *_) = draft.args[0], draft.kwargs["mask"]
    y = draft.call(draft.old, "masked", *draft.args, **draft.kwargs)
    has_any = _has_any(draft, draft.op("ExpandDims", shown, axis=-2), query)
    mean = draft.op("Mean", value, axis=-2, keepdims=True)
    if own:
        mean = draft.op("Where", draft.op("ExpandDims", own, axis=-1), mean, 0.0)
    return [draft.op("Where", has_any, y, mean), *_scores(draft, y, has_any)]


def _has_masked_heads(node: Node) -> bool:
    """Attention over several axes is left alone."""
    axes, mask = (
        layer_of(node).config.get("attention_axes"),
        call_of(node).kwargs.get("attention_mask"),
    )
    return node.op == "MultiHeadAttention" and [*(axes or [1])] == [1] and mask is not None


def _masks_by_head(model: KerasModel) -> set[Node]:
    """Return the calls of MultiHeadAttention whose mask has an axis for the heads."""
    nodes = [node for graph in model.graphs() for node in graph.nodes if _has_masked_heads(node)]
    if not nodes:
        return set()
    from modelfix.formats.keras.operators.shapes import shapes_of

    known = shapes_of(model)
    masks = {node: Draft(node).kwargs["attention_mask"] for node in nodes}
    return {
        node
        for node, mask in masks.items()
        if isinstance(mask, Value) and mask in known and len(known[mask].shape) == 4
    }


def _heads(draft: Draft, is_by_head: bool) -> list[Value]:
    given = dict(zip(("query", "value", "key"), draft.args, strict=False)) | draft.kwargs
    query, value = given.pop("query"), given.pop("value")
    y = draft.call(draft.old, "masked", query, value, **given)
    # With equal keys, every query weighs all values equally. So one query is enough.
    one = draft.op("GetItem", query, (slice(None), slice(1)))
    keys = draft.op("ZerosLike", given.get("key") or value)
    mean = draft.call(draft.old, "mean", one, value, key=keys)
    shown = draft.op("Cast", given["attention_mask"], dtype="bool")
    has_any = _has_any(draft, draft.op("Any", shown, axis=1) if is_by_head else shown, query)
    return [draft.op("Where", has_any, y, mean), *_scores(draft, y, has_any, has_heads=True)]


def _has_any(draft: Draft, shown: Value, query: Value) -> Value:
    """Return for each query whether it sees any value, with a last axis of size 1."""
    if draft.kwargs.get("use_causal_mask"):
        shape = draft.op("ExpandDims", draft.op("GetItem", query, (..., 0)), axis=-1)
        earlier = draft.op("Tril", draft.op("Where", shown, draft.op("OnesLike", shape), 0.0))
        shown = draft.op("Cast", earlier, dtype="bool")
    return draft.op("Any", shown, axis=-1, keepdims=True)


def _scores(draft: Draft, y: Value, has_any: Value, has_heads: bool = False) -> list[Value]:
    """Return the scores, if the call returns them."""
    if not draft.kwargs.get("return_attention_scores"):
        return []
    scores = Value(y.node, 1)
    equal = draft.op("Softmax", draft.op("ZerosLike", scores), axis=-1)
    has_any = draft.op("ExpandDims", has_any, axis=-3) if has_heads else has_any
    return [draft.op("Where", has_any, scores, equal)]
