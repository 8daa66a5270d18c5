"""Pass masks explicitly, where Keras 3 would give a layer another one than it had."""

from collections.abc import Iterator
from typing import Any

from modelfix.core.findings import Finding, Rule, listed
from modelfix.core.graph import Graph, Node, Value
from modelfix.core.options import Options
from modelfix.core.results import Assumption
from modelfix.formats.keras.graph.editing import (
    Draft,
    insert_missing,
    keep_origins,
    reclass,
    rewrite,
    rewrite_graph,
)
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import call_node, call_of, layer_of, leaves
from modelfix.formats.keras.transforms.mask_flow import Flow, made_by
from modelfix.transforms.steps import step

RULE = Rule(
    "MF149",
    "lost-masks",
    """Keras 3 hands masks on otherwise than the Keras that wrote the model.

From Keras 3.16, a mask ends at an RNN, so the second of two stacked LSTMs reads the padding. So
does an RNN that is given an initial state. A merge keeps the steps that any input has, where Keras
2 kept those that all have, and Multiply skips masked operands. If any layer would get another mask,
modelfix computes the old masks with operations, and passes each as an argument. `mask_zero` is then
off, so the loss is no longer masked: give `fit` a `sample_weight` that is 0 at the padding.""",
)


@step(RULE, order=210)
def pass_masks(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Make all masks explicit if any would differ, and yield a finding."""
    release = model.release
    if release.version >= (3, 16):
        return
    flows = [Flow(graph, release) for graph in model.graphs()]
    differing = [node.name for flow in flows for node in flow.differing]
    ignoring = tuple(dict.fromkeys(node.name for flow in flows for node in flow.ignoring))
    if ignoring and release.version == (2, 4, 0) and "-" not in (options.keras_backend or ""):
        choice = (
            "the model ran on TensorFlow 2.3, whose Softmax ignores a mask. 2.4 records the same "
            "Keras version, and reads it"
        )
        model.assumptions.append(
            Assumption(choice, ("--keras-backend", "tensorflow-2.3"), ignoring)
        )
    if not differing:
        return
    for graph in model.graphs():
        _dissolve_crossed_models(model, graph)
    for graph in model.graphs():
        for node, needs in Flow(graph, release).needs.items():
            _give(node, needs)
        insert_missing(graph)
    if release.major < 3:
        _remove_implicit_masks(model)
    names = [*dict.fromkeys(differing)]
    yield RULE.fixed(f"made the masks explicit, as they would differ at {listed(names)}", names)


def _dissolve_crossed_models(model: KerasModel, graph: Graph) -> None:
    """Inline the models that a mask crosses. It can be an argument only within one graph."""

    def inlined(draft: Draft) -> list[Value]:
        assert draft.old.body
        outputs = draft.inline(draft.old.body, leaves(draft.args, Value))
        keep_origins(model, draft, draft.old.body)
        return outputs

    while crossed := Flow(graph, model.release).crossed:
        rewrite_graph(graph, crossed.__contains__, inlined)


def _give(node: Node, keywords: dict[str, Any]) -> None:
    draft = Draft(node)
    changed = call_node(call_of(node).layer, node.name, draft.args, draft.kwargs | keywords)
    node.inputs, node.native = changed.inputs, changed.native


def _remove_implicit_masks(model: KerasModel) -> None:
    def zeroed(draft: Draft) -> Value:
        (x,) = draft.args
        return draft.op(
            "Where", draft.op("ExpandDims", made_by(draft.old, draft, x), axis=-1), x, 0.0
        )

    rewrite(
        model, lambda node: node.op == "Masking" and layer_of(node).config.get("mask_value"), zeroed
    )
    maskings = [layer for layer in model.layers() if layer.op == "Masking"]
    for layer in maskings:
        layer.config.pop("mask_value", None)
    reclass(model, dict.fromkeys(maskings, "Identity"))
    for layer in model.layers():
        if layer.op == "Embedding":
            layer.config["mask_zero"] = False
