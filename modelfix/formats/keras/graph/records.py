"""A Keras model as a `Graph`. Each call of a layer is one node, and only the inputs are variables.

A node's `native` is its `Call`, and a graph's is its `Network`. A layer's name is that of the node
of its first call.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from modelfix.core.graph import Graph, Node, Origin, Value

if TYPE_CHECKING:
    from modelfix.formats.keras.graph.weights import KerasWeight

MODEL_CLASSES = ("Functional", "Model", "Sequential")
_CODE_CLASSES = (
    *("Lambda", "TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer"),
    *("InstanceMethod", "InstanceProperty"),
)
# The `module` of an operation that Keras 3 lacks. It can be exported, but not written back.
TENSORFLOW = "tensorflow"
# The `module` of a layer that stands for a function of the user's, such as an activation.
OWN_FUNCTION = "function"

# Where a call is in the file. Each pair is a layer's index in its model's list and the call's index
# among that layer's, outermost first. An input that a Sequential does not list has the index -1.
Route = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Slot:
    """Stands for a tensor among a call's arguments: the node's input at this index."""

    index: int


@dataclass(eq=False)
class Layer:
    """A layer, a nested model or an operation. All calls of a shared layer have the same object.

    `config` lacks what `inner` and `body` hold.
    """

    class_name: str
    config: dict[str, Any]
    module: str | None = None
    # By the names in `roles.py`, in the order in which the layer makes them.
    weights: dict[str, KerasWeight] = field(default_factory=dict)
    # What a wrapper holds: "layer", "backward_layer", "cell", or a stack's cells "0", "1"...
    inner: dict[str, Layer] = field(default_factory=dict)
    # A nested model's graph, or the Keras 3 operations that a Lambda or the like was decoded into.
    body: Graph | None = None
    # For a Lambda or the like that has no body: what it holds, and why that was not translated.
    obstacle: str | None = None
    # Meanings that Keras 3 has no key for. The lowering takes them as further keywords.
    legacy: dict[str, Any] = field(default_factory=dict)
    # The other keys of the layer's entry in the file, such as `build_config`.
    entry: dict[str, Any] = field(default_factory=dict)
    # Its class as the file names it. A subclass of Functional, for one, is read as Functional.
    stored_class: str = ""
    # Its name in the file. A custom layer's config may lack it, and then a Sequential has none.
    stored_name: str = ""
    # Its folder among the weights and assets of a zip, such as "layers/dense_1/".
    stored_at: str | None = None

    @property
    def is_model(self) -> bool:
        return self.class_name in MODEL_CLASSES

    @property
    def holds_code(self) -> bool:
        """Whether this is a Lambda, or one of the layers that tf.keras made of plain operations."""
        return self.class_name in _CODE_CLASSES or self.config.get("mode_type") == "lambda"

    @property
    def is_operation(self) -> bool:
        """Whether this is one of `keras.ops`. Several have the class name of a layer."""
        return self.module == TENSORFLOW or (self.module or "").startswith("keras.src.ops")

    @property
    def is_of_applications(self) -> bool:
        """Whether the file says that this is a class of `keras.applications`."""
        return bool(re.match(r"(tf_)?keras\.(src\.)?applications\.", self.module or ""))

    @property
    def op(self) -> str:
        """The `op` of this layer's nodes: its class, with `ops.` before that of an operation."""
        return f"ops.{self.class_name}" if self.is_operation else self.class_name

    def with_inner(self) -> Iterator[Layer]:
        """Yield this layer and those that it wraps, at any depth. Bodies are not entered."""
        yield self
        for layer in self.inner.values():
            yield from layer.with_inner()


@dataclass(eq=False)
class Call:
    """One call of a layer. The arguments are plain Python values, with a `Slot` for each tensor."""

    layer: Layer
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Network:
    """How a graph is called, and its layers in the file's order, which is that of their weights.

    The forms say how the inputs and the outputs are packed: a `Slot`, or lists and dicts of them.
    """

    inputs: list[Node]
    input_form: Any
    output_form: Any
    layers: list[Layer] = field(default_factory=list)


def call_of(node: Node) -> Call:
    assert isinstance(node.native, Call)
    return node.native


def layer_of(node: Node) -> Layer:
    return call_of(node).layer


def network_of(graph: Graph) -> Network:
    assert isinstance(graph.native, Network)
    return graph.native


def mapped(structure: Any, kind: type | tuple[type, ...], change: Callable[[Any], Any]) -> Any:
    """Return lists, tuples, slices and dicts with `change` applied to each leaf of type `kind`.

    A dict is walked in the order of its sorted keys, as Keras flattens it.
    """
    if isinstance(structure, kind):
        return change(structure)
    if isinstance(structure, list | tuple):
        items = [mapped(item, kind, change) for item in structure]
        return items if isinstance(structure, list) else tuple(items)
    if isinstance(structure, slice):
        return slice(*mapped([structure.start, structure.stop, structure.step], kind, change))
    if isinstance(structure, dict):
        changed = {key: mapped(structure[key], kind, change) for key in sorted(structure)}
        return {key: changed[key] for key in structure}
    return structure


def leaves(structure: Any, kind: type) -> list[Any]:
    """Return the leaves of type `kind`, in the order in which `mapped` meets them."""
    found: list[Any] = []
    mapped(structure, kind, found.append)
    return found


def slotted(structure: Any) -> tuple[Any, list[Value]]:
    """Return a structure with a `Slot` for each `Value` in it, and those values."""
    values: list[Value] = []

    def slot(value: Value) -> Slot:
        values.append(value)
        return Slot(len(values) - 1)

    return mapped(structure, Value, slot), values


def filled(structure: Any, values: Sequence[Any]) -> Any:
    """Return a structure with each `Slot` replaced by its entry in `values`."""
    return mapped(structure, Slot, lambda slot: values[slot.index])


def call_node(
    layer: Layer,
    name: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    origin: Origin | None = None,
) -> Node:
    """Return a node that calls a layer. Tensors among the arguments are given as `Value`s."""
    (positional, keywords), inputs = slotted([list(args), dict(kwargs or {})])
    return Node(
        layer.op, name, inputs=inputs, origin=origin, native=Call(layer, positional, keywords)
    )


def layers_in(graph: Graph) -> list[Layer]:
    """Return the layers that a graph's nodes call, once each."""
    return list(dict.fromkeys(map(layer_of, graph.nodes)))


def with_bodies(graph: Graph) -> list[Graph]:
    """Return a graph and the bodies of its layers, at any depth, outer ones first."""
    graphs = [graph]
    for outer in graphs:
        layers = (each for layer in layers_in(outer) for each in layer.with_inner())
        graphs += [layer.body for layer in layers if layer.body and layer.body not in graphs]
    return graphs
