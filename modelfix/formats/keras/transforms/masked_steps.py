"""Give at an RNN's masked steps what the release that wrote it gave."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from modelfix.core.findings import Finding, Rule, listed
from modelfix.core.graph import Node, Value
from modelfix.core.options import Options
from modelfix.formats.keras.graph.editing import Draft, changed_copy, rewrite
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import Layer, call_of, layer_of, leaves
from modelfix.formats.keras.graph.recurrence import (
    ignores_zeroing,
    is_recurrent,
    is_stateful,
    output_count,
    repeats_masked_output,
    starts_with_state,
    state_count,
)
from modelfix.transforms.steps import step

RULE = Rule(
    "MF151",
    "masked-steps",
    """An RNN gave other values at its masked steps than it does in Keras 3.

Under Bidirectional, a masked step repeated the last output in Keras 1 to 2.3 and in TensorFlow 2.0
and 2.1, and now gives zeros. modelfix splits such a layer into its two directions. Up to Keras
2.2.4, masked first steps gave the initial state, and now give zeros. modelfix puts it there.
TensorFlow 2.0 and 2.1 ignored `zero_output_for_mask` where cuDNN could run, so it is cleared.""",
)

_MERGES = {"concat": "Concatenate", "sum": "Add", "ave": "Average", "mul": "Multiply"}


@step(RULE, order=230)
def keep_masked_outputs(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Rebuild the masked RNNs whose outputs would differ, and yield a finding."""
    release = model.release

    def is_masked(node: Node) -> bool:
        return is_recurrent(layer_of(node)) and call_of(node).kwargs.get("mask") is not None

    def repeats(node: Node) -> bool:
        return is_masked(node) and repeats_masked_output(layer_of(node), release)

    def shows_state(node: Node) -> bool:
        has_state = call_of(node).kwargs.get("initial_state") or is_stateful(layer_of(node))
        return is_masked(node) and bool(has_state) and starts_with_state(layer_of(node), release)

    _mark_old_stacks(model)
    # A stateful layer keeps its state to itself, so nothing can be built around it.
    for node in (node for graph in model.graphs() for node in graph.nodes):
        if is_stateful(layer := layer_of(node)):
            layer.legacy |= {"repeats_masked_output": True} if repeats(node) else {}
            layer.legacy |= {"masked_start": "state"} if shows_state(node) else {}

    def needs_split(node: Node) -> bool:
        is_pair = node.op == "Bidirectional" and not layer_of(node).legacy
        return is_pair and (repeats(node) or shows_state(node))

    def distributes_pair(node: Node) -> bool:
        if node.op != "TimeDistributed" or call_of(node).kwargs.get("mask") is None:
            return False
        return repeats_masked_output(layer_of(node).inner["layer"], release)

    names = rewrite(model, lambda node: needs_split(node) or distributes_pair(node), _split)
    names += rewrite(model, lambda n: shows_state(n) and not layer_of(n).legacy, _with_state)
    names += _clear_ignored_zeroing(model)
    if names:
        yield RULE.fixed(f"kept what the masked steps of {listed(names)} gave", names)


def _mark_old_stacks(model: KerasModel) -> None:
    """Note what a stack of cells did in Keras up to 2.2.4, and cannot do in Keras 3.

    Up to 2.2.2 it listed the last cell's states first. A masked step gave the first listed state,
    so in 2.2.3 and 2.2.4 that of the first cell.
    """
    release = model.release
    has_masks = any(x.op == "Masking" or x.config.get("mask_zero") for x in model.layers())
    nodes = [] if release.is_tf_keras else [n for graph in model.graphs() for n in graph.nodes]
    for node in nodes:
        given = call_of(node).kwargs
        for rnn in layer_of(node).with_inner():
            stack = rnn.inner.get("cell")
            if not stack or stack.op != "StackedRNNCells":
                continue
            if release.version < (2, 2, 3):
                if rnn.config.get("return_state") or given.get("initial_state"):
                    stack.legacy["reverse_state_order"] = True
            elif (has_masks or given.get("mask")) and starts_with_state(rnn, release):
                stack.legacy["first_state_if_masked"] = True


def _clear_ignored_zeroing(model: KerasModel) -> Iterator[str]:
    """Clear `zero_output_for_mask` where its release ignored it, and yield those nodes' names."""
    for node in (node for graph in model.graphs() for node in graph.nodes):
        layer = layer_of(node)
        rnn = layer.inner["layer"] if node.op == "TimeDistributed" else layer
        if rnn.config.get("zero_output_for_mask") and ignores_zeroing(rnn, model.release):
            rnn.config["zero_output_for_mask"] = False
            yield node.name


def _split(draft: Draft) -> list[Value]:
    is_distributed, kwargs = draft.old.op == "TimeDistributed", draft.kwargs
    wrapper = draft.old.inner["layer"] if is_distributed else draft.old
    starts = leaves(kwargs.pop("initial_state", None), Value)
    results, states = [], []
    for label, rnn in zip(("forward", "backward"), wrapper.inner.values(), strict=True):
        rnn.config["zero_output_for_mask"] = False
        rnn.config["trainable"] = all(x.config.get("trainable", True) for x in (wrapper, rnn))
        own, starts = starts[: state_count(rnn)], starts[state_count(rnn) :]
        given: dict[str, Any] = kwargs | ({"initial_state": own} if own else {})
        layer = rnn
        if is_distributed:
            layer = draft.shared(label, replace(changed_copy(draft.old), inner={"layer": rnn}))
        results.append(draft.call(layer, label, draft.args[0], **given))
        states += _states(results[-1].node, rnn)
    if wrapper.inner["layer"].config.get("return_sequences"):
        results[1] = draft.op("Flip", results[1], axis=1 + is_distributed)
    if mode := wrapper.config.get("merge_mode", "concat"):
        results = [draft.layer(_MERGES[mode], "merge", results)]
    return [*results, *states]


def _states(node: Node, rnn: Layer) -> list[Value]:
    return [Value(node, 1 + index) for index in range(output_count(rnn)[1])]


def _with_state(draft: Draft) -> list[Value]:
    rnn, mask = draft.old, draft.kwargs["mask"]
    state = leaves(draft.kwargs["initial_state"], Value)[0]
    y = draft.call(rnn, "rnn", draft.args[0], **draft.kwargs)
    if rnn.config.get("return_sequences"):
        mask = draft.op("Flip", mask, axis=1) if rnn.config.get("go_backwards") else mask
        seen = draft.op("Cumsum", draft.op("Cast", mask, dtype="int32"), axis=1)
        has_begun, state = draft.op("Greater", seen, 0), draft.op("ExpandDims", state, axis=1)
    else:
        has_begun = draft.op("Any", mask, axis=1)
    # The mask lacks the axes of the state.
    for _ in range(1 + sum(int(digit) for digit in rnn.class_name if digit.isdigit())):
        has_begun = draft.op("ExpandDims", has_begun, axis=-1)
    return [draft.op("Where", has_begun, y, state), *_states(y.node, rnn)]
