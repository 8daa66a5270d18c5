"""Lower a whole graph at given input shapes, gathering every fault on the way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from modelfix.core.findings import shape_text
from modelfix.core.graph import Graph, Node, Value
from modelfix.core.interface import Feed
from modelfix.export.builder import Builder
from modelfix.export.functions import full
from modelfix.export.sizes import Shape
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.keras.graph.records import (
    Layer,
    call_of,
    filled,
    leaves,
    mapped,
    network_of,
)
from modelfix.formats.keras.graph.recurrence import is_recurrent, output_count, steering
from modelfix.formats.keras.graph.roles import is_custom
from modelfix.formats.keras.operators.families import LOWERINGS
from modelfix.formats.keras.operators.registry import Lowering, Masked
from modelfix.formats.keras.operators.site import OpenInput, Site
from modelfix.formats.keras.operators.traced.layers import KerasTracer

# What a lowering raises if a file gives it arguments of the wrong kind.
_WRONG_KIND = (ValueError, IndexError, ArithmeticError, TypeError, AttributeError, StopIteration)


class NoLowering(Unsupported):
    """A layer has no lowering at all. It may be one that the node's layer wraps."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer.class_name)
        self.layer = layer


@dataclass
class Trace:
    """One lowering of a graph: the ONNX nodes, each node's outputs, and the faults.

    `keras` traces the layers that have no lowering, such as the user's own.
    """

    onnx: Builder
    keras: KerasTracer | None = None
    # Whether only shapes are wanted, so that a stateful layer may start from zeros.
    is_survey: bool = False
    # Before Keras 3.16, an RNN read its input's mask even with an initial state, and handed it on.
    # The repairs see to that for every mask but those that the user's own layers make.
    has_old_masks: bool = False
    # The shape and the type of each input, also of those that `--set` fixes.
    fed: dict[str, tuple[Shape, str]] = field(default_factory=dict)
    outputs: dict[Node, list[Masked]] = field(default_factory=dict)
    faults: dict[Node, Misfit | Unsupported] = field(default_factory=dict)
    stored: dict[tuple[Layer, str, str], Tensor] = field(default_factory=dict)

    def run(self, graph: Graph, feeds: Sequence[Feed], shapes: Mapping[str, Shape]) -> None:
        """Lower every node whose inputs could be lowered, so that one run shows every fault.

        An input that has no shape is made by the layer that reads it.
        """
        onnx = self.onnx
        for feed in sorted(feeds, key=lambda feed: feed.constant is not None):
            shape, dtype = shapes.get(feed.name), feed.dtype or "float32"
            make = partial(self._fed, feed)
            self.outputs[feed.node] = [
                Masked(OpenInput(make) if shape is None else make(shape, dtype))
            ]
        for onnx.position, node in enumerate(graph.nodes):
            if node not in self.outputs and all(v.node in self.outputs for v in node.inputs):
                try:
                    self.outputs[node] = self.lower_node(node, node.name, self.outputs)
                except (Misfit, Unsupported) as error:
                    self.faults[node] = error
        order = [feed.name for feed in feeds]
        onnx.main.inputs.sort(key=lambda tensor: order.index(tensor.name))

    def call(
        self, layer: Layer, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> list[Masked]:
        """Lower one call, whose tensors may be `Masked`, and return its outputs."""
        if layer.body:
            return self._body(layer, name, leaves(args, Masked))
        if layer.is_model:  # Its layers are in line, and this node only hands their outputs on.
            return [*args]
        site = Site(self, layer, name)
        if self.keras and self.keras.covers(layer):
            return self.keras.call(site, args, kwargs)
        if not (lowering := lowering_of(layer)):
            raise NoLowering(layer)
        keywords = lowering.keywords(layer, kwargs)
        masks = _masks(lowering, args, keywords)
        # Keras 3 fills in `mask` only then. So an RNN with an initial state reads its padding.
        given = [*args, *(value for key, value in keywords.items() if key != "kept_state")]
        has_one_argument = sum(bool(leaves(each, Masked)) for each in given) == 1
        args, keywords = mapped([list(args), keywords], Masked, lambda each: each.tensor)
        if not layer.is_operation and site.dtype:
            args = mapped(args, Tensor, lambda x: site.floats(x) if x.is_float else x)
        is_old_rnn = self.has_old_masks and is_recurrent(layer)
        for key, mask in masks.items():
            is_passed = key != "mask" or has_one_argument or is_old_rnn
            if is_passed and key in lowering.schema and not leaves(keywords.get(key), Tensor):
                keywords[key] = mask
        try:
            result = lowering.function(site, *args, **keywords)
        except (Misfit, *_WRONG_KIND) as error:
            why = error if isinstance(error, Misfit) else f"its config does not fit them ({error})"
            shapes = ", ".join(shape_text(x.shape) for x in leaves(args, Tensor))
            raise Misfit(f"cannot take {shapes}: {why}") from error
        mask = masks.get("mask") if lowering.keeps_mask else None
        results = result if isinstance(result, list) else [result]
        outputs = [each if isinstance(each, Masked) else Masked(each, mask) for each in results]
        if self.has_old_masks:
            for port in range(_sequence_count(layer)):
                outputs[port] = Masked(outputs[port].tensor, masks.get("mask"))
        return outputs

    def _fed(self, feed: Feed, shape: Shape, dtype: str) -> Tensor:
        """Return the tensor for an input: a graph input, or the constant that `--set` gave it."""
        dtype = "str" if dtype == "string" else dtype
        self.fed[feed.name] = shape, dtype
        if feed.constant is None:
            return self.onnx.input(feed.name, shape, dtype)
        if np.ndim(feed.constant):
            return self.onnx.constant(feed.constant, dtype)
        return full(self.onnx, shape, feed.constant, dtype)

    def lower_nodes(self, nodes: list[Node], scope: str, known: dict[Node, list[Masked]]) -> None:
        """Lower the nodes of a body, and add their outputs to `known`."""
        for node in nodes:
            known[node] = self.lower_node(node, scope + node.name, known)

    def lower_node(self, node: Node, name: str, known: Mapping[Node, list[Masked]]) -> list[Masked]:
        call, self.onnx.scope = call_of(node), name
        inputs = [output_at(known, value) for value in node.inputs]
        if call.layer.body and not call.layer.is_model:
            outputs = self._body(call.layer, name, inputs)
        else:
            outputs = self.call(call.layer, name, *filled([call.args, call.kwargs], inputs))
        if node.op == "MultiHeadAttention":
            # Keras 3 deletes the masks of these tensors, so the layers that run later see none.
            for (source, port), (tensor, _) in zip(node.inputs, inputs, strict=True):
                known[source][port] = Masked(tensor)
        for port, (tensor, _) in enumerate(outputs):
            if not isinstance(tensor, Tensor):
                continue
            if any(isinstance(size, int) and size < 1 for size in tensor.shape):
                raise Misfit(f"would give the shape {shape_text(tensor.shape)}")
            if not tensor.name and tensor.values is None:
                tensor.name = name + (f"_output{port}" if port else "")
        return outputs

    def _body(self, layer: Layer, name: str, given: list[Masked]) -> list[Masked]:
        """Lower a model in a wrapper, or the operations that a Lambda was decoded into."""
        assert layer.body
        inputs = network_of(layer.body).inputs
        if len(inputs) != len(given):
            raise Misfit(f"has {len(inputs)} inputs, and is given {len(given)}")
        known = {node: [each] for node, each in zip(inputs, given, strict=True)}
        self.lower_nodes([n for n in layer.body.nodes if not n.is_variable], f"{name}/", known)
        self.onnx.scope = name
        outputs = [output_at(known, value) for value in layer.body.outputs]
        return outputs if layer.is_model else [Masked(each.tensor) for each in outputs]


def lowering_of(layer: Layer) -> Lowering | None:
    """Return a layer's lowering. A custom layer never gets that of a built-in namesake."""
    return None if is_custom(layer, 3) else LOWERINGS.get(layer.op)


def output_at(known: Mapping[Node, list[Masked]], value: Value) -> Masked:
    """Return what a node gave at one port. Raise `Misfit` if it has no such output."""
    outputs = known.get(value.node, [])
    if value.port >= len(outputs):
        raise Misfit(f"needs output {value.port} of {value.node.name}, which has {len(outputs)}")
    return outputs[value.port]


def _sequence_count(layer: Layer) -> int:
    """Return how many of a layer's first outputs have an entry for each step of its input."""
    if is_recurrent(layer) and steering(layer).config.get("return_sequences"):
        return output_count(layer)[0]
    return int(layer.op == "TimeDistributed")


def _masks(lowering: Lowering, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the masks that Keras would pass: `mask` of the first argument, `query_mask`..."""
    named = {**dict(zip(lowering.positional, args, strict=False)), **keywords}
    masks = {f"{key}_mask": value.mask for key, value in named.items() if isinstance(value, Masked)}
    first = args[0] if args else named.get(lowering.positional[0]) if lowering.positional else None
    if isinstance(first, Masked):
        masks["mask"] = first.mask
    elif isinstance(first, list | tuple):
        masks["mask"] = [getattr(each, "mask", None) for each in first]  # type: ignore[assignment]
    return masks
