"""Follow the masks through a graph as the Keras that wrote it did, and compare with Keras 3.16."""

import re
from functools import reduce
from typing import NamedTuple

from modelfix.core.graph import Graph, Node, Value
from modelfix.formats.keras.graph.editing import Draft
from modelfix.formats.keras.graph.records import Layer, call_of, layer_of, leaves, network_of
from modelfix.formats.keras.graph.recurrence import (
    is_recurrent,
    is_stateful,
    output_count,
    repeats_masked_output,
    starts_with_state,
    steering,
)
from modelfix.formats.keras.graph.release import Release
from modelfix.formats.keras.graph.roles import is_custom

_ALWAYS_KEEP = re.compile(
    r"Activation|ActivityRegularization|Dense|(Alpha|Gaussian)?Dropout|SpatialDropout\dD|ELU"
    r"|GaussianNoise|(Batch|Layer|Group|Unit)Normalization|(Leaky|P)?ReLU|Softmax"
)
_REMOVED_THAT_KEPT = ("ThresholdedReLU", "SReLU", "ParametricSoftplus")
_KEEP_SINCE_3 = ("Identity", "Normalization", "Rescaling")
# In Keras 3, these leave a masked operand out of the result.
_SKIP_MASKED = ("Multiply", "Maximum", "Minimum")
_MERGES = (*_SKIP_MASKED, "Add", "Subtract", "Average", "Concatenate")
_ATTENTION_INPUTS = ("query", "value", "key")


class Mask(NamedTuple):
    """A tensor's mask in the old Keras, as a node that is in no graph yet.

    Unless it `is_implicit`, Keras 3.16 would attach another mask to the tensor, or none.
    """

    value: Value | None = None
    is_implicit: bool = True

    @property
    def is_absent(self) -> bool:
        return self == Mask()


class Flow:
    """The masks of one graph's tensors.

    `needs` has the keywords that give each layer that reads masks its old ones. Those nodes that
    Keras 3 would give other masks, or would treat otherwise, are `differing`. The `crossed` are the
    calls of nested models that a mask enters or leaves. The `ignoring` are the Softmax layers that
    a mask reaches, and that did not read it.
    """

    def __init__(self, graph: Graph, release: Release, given: list[Mask] | None = None) -> None:
        self._release = release
        self.masks = dict(zip(map(Value, network_of(graph).inputs), given or (), strict=False))
        self.needs: dict[Node, dict[str, object]] = {}
        self.differing: list[Node] = []
        self.crossed: list[Node] = []
        self.ignoring: list[Node] = []
        for node in graph.nodes:
            if not node.is_variable:
                for port, mask in enumerate(self._through(node)):
                    self.masks[Value(node, port)] = mask

    def of(self, value: Value | None) -> Mask:
        return self.masks.get(value, Mask()) if value else Mask()

    def _through(self, node: Node) -> list[Mask]:
        """Note what a call reads, and return the masks of its outputs."""
        layer, kind, version = layer_of(node), node.op, self._release.version
        is_source = kind == "Masking" or layer.config.get("mask_zero")
        holds_layers = layer.is_model or kind == "TimeDistributed"
        has_own = "mask" in call_of(node).kwargs
        if not (
            is_source
            or holds_layers
            or has_own
            or any(not self.of(v).is_absent for v in node.inputs)
        ):
            return []
        draft = Draft(node)
        masks = [*map(self.of, leaves(draft.args or draft.kwargs, Value))] or [Mask()]
        first = masks[0]
        if isinstance(own := draft.kwargs.get("mask"), Value):
            first = Mask(own)
        if is_source:
            return [Mask(made_by(layer, draft, draft.args[0]))]
        if layer.is_model and layer.body:
            inner = Flow(layer.body, self._release, masks)
            results = [*map(inner.of, layer.body.outputs)]
            if any(not mask.is_absent for mask in (*masks, *results)):
                self.crossed.append(node)
                self.differing += inner.differing
                self.ignoring += inner.ignoring
            return results
        if kind == "TimeDistributed":
            return [self._time_distributed(draft, first)]
        if is_recurrent(layer):
            # Keras 3 hands an RNN that has an initial state only a mask that the call names.
            is_skipped = bool(draft.kwargs.get("initial_state")) and not has_own
            if not is_skipped or version < (3,):
                self._reads(
                    node, [first], is_skipped or self._runs_otherwise(draft), mask=first.value
                )
            is_sequence = steering(layer).config.get("return_sequences")
            return [self._after_rnn(first)] * output_count(layer)[0] if is_sequence else []
        if kind in _MERGES:
            return [self._merged(draft, masks)]
        if kind in ("Attention", "AdditiveAttention"):
            # Keras 2 gave the mean of the values where all of them are masked.
            differs = version < (3,) and any(mask.value for mask in masks[1:2])
            self._reads(node, masks, differs, mask=[mask.value for mask in masks[:2]])
            return [first]
        if kind in ("MultiHeadAttention", "GroupedQueryAttention"):
            return [self._attention(draft)]
        if kind == "GlobalAveragePooling1D" or is_custom(layer, 3):
            self._reads(node, [first], mask=first.value)
            return []
        if kind == "Softmax":
            self._softmax(node, first)
        if kind == "ReLU" and self._release.is_tf_keras and version < (2, 5):
            return [Mask(None, False)]
        if _ALWAYS_KEEP.fullmatch(kind) or (kind in _KEEP_SINCE_3 and version >= (3,)):
            # A BatchNormalization that has a mode is rebuilt from operations.
            return [first._replace(is_implicit=first.is_implicit and "mode" not in layer.config)]
        if kind in _REMOVED_THAT_KEPT:
            return [Mask(first.value, False)]
        return [Mask(None, False)] if layer.body or kind in _KEEP_SINCE_3 else []

    def _reads(self, node: Node, masks: list[Mask], differs: bool = False, **needs: object) -> None:
        if all(mask.is_absent for mask in masks):
            return
        self.needs[node] = {key: value for key, value in needs.items() if leaves(value, Value)}
        if differs or not all(mask.is_implicit for mask in masks):
            self.differing.append(node)

    def _softmax(self, node: Node, mask: Mask) -> None:
        is_read = self._release.has_masked_softmax
        self._reads(node, [mask], self._release.major < 3, mask=mask.value if is_read else None)
        if mask.value and not is_read:
            self.ignoring.append(node)

    def _runs_otherwise(self, draft: Draft) -> bool:
        layer, release = draft.old, self._release
        has_state = draft.kwargs.get("initial_state") or is_stateful(layer)
        return bool(
            repeats_masked_output(layer, release)
            or (has_state and starts_with_state(layer, release))
            or steering(layer).config.get("time_major")
        )

    def _after_rnn(self, mask: Mask) -> Mask:
        """From Keras 3.16, an RNN or a TimeDistributed hands no mask on."""
        return Mask(mask.value, False) if mask.value and self._release.version < (3, 16) else Mask()

    def _time_distributed(self, draft: Draft, mask: Mask) -> Mask:
        inner, version = draft.old.inner["layer"], self._release.version
        if inner.op == "Softmax" and not self._release.has_masked_softmax:
            self._softmax(draft.node, mask)
        if version < (2, 2):
            # The inner layer got no mask, and the one that it made was dropped.
            self._reads(draft.node, [mask], is_recurrent(inner) or inner.is_model)
            return self._after_rnn(mask)
        if version < (3,) and (made := made_by(inner, draft, draft.args[0])):
            return Mask(made, False)
        if mask.value and (is_recurrent(inner) or inner.op == "GlobalAveragePooling1D"):
            differs = repeats_masked_output(inner, self._release)
            self._reads(draft.node, [mask], differs, mask=mask.value)
            if version < (3,) and not steering(inner).config.get("return_sequences"):
                return Mask(draft.op("Any", mask.value, axis=-1), False)
        return self._after_rnn(mask)

    def _merged(self, draft: Draft, masks: list[Mask]) -> Mask:
        """Keras 2 keeps the steps that all masks have. Keras 3 keeps those that any input has."""
        kind, is_old = draft.node.op, self._release.major < 3
        values = [mask.value for mask in masks if mask.value]
        if is_old and kind in _SKIP_MASKED:
            self._reads(draft.node, masks, differs=True)
        is_same = all(mask.is_implicit for mask in masks)
        if values and kind == "Concatenate" and draft.old.config.get("axis") in (1, -2):
            parts = [
                mask.value or draft.op("OnesLike", draft.op("GetItem", x, (..., 0)), dtype="bool")
                for mask, x in zip(masks, draft.args[0], strict=True)
            ]
            return Mask(draft.op("Concatenate", parts, axis=1), is_same)
        if not values or (not is_old and len(values) < len(masks)):
            return Mask(None, is_same)
        join = "LogicalAnd" if is_old else "LogicalOr"
        joined = reduce(lambda a, b: draft.op(join, a, b), dict.fromkeys(values))
        return Mask(joined, is_same and (not is_old or len({*masks}) == 1))

    def _attention(self, draft: Draft) -> Mask:
        """MultiHeadAttention has read its inputs' masks since Keras 2.10."""
        given = dict(zip(_ATTENTION_INPUTS, draft.args, strict=False)) | draft.kwargs
        masks = [self.of(given.get(name)) for name in _ATTENTION_INPUTS]
        if self._release.version < (2, 10):
            self._reads(draft.node, masks, differs=True)
            return Mask(None, False)
        parts = [given["attention_mask"]] if given.get("attention_mask") else []
        for mask, axis in zip(masks, (2, 1, 1), strict=True):
            parts += [draft.op("ExpandDims", mask.value, axis=axis)] if mask.value else []
        joined = reduce(lambda a, b: draft.op("LogicalAnd", a, b), parts) if parts else None
        self._reads(draft.node, masks, self._release.major < 3, attention_mask=joined)
        return masks[0]


def made_by(layer: Layer, draft: Draft, x: Value) -> Value | None:
    """Return the mask that a Masking or an Embedding makes from its input, or None for others."""
    if layer.op == "Masking":
        return draft.op(
            "Any", draft.op("NotEqual", x, layer.config.get("mask_value", 0.0)), axis=-1
        )
    return draft.op("NotEqual", x, 0) if layer.config.get("mask_zero") else None
