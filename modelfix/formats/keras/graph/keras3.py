"""What today's Keras 3 can load: its names, its order of layers, and what it has no form for."""

import re
from collections.abc import Iterator
from itertools import count, pairwise

from modelfix.core.graph import Graph, Node, Value
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import (
    TENSORFLOW,
    Layer,
    Slot,
    call_of,
    layer_of,
    leaves,
    network_of,
)
from modelfix.formats.keras.graph.roles import is_custom

VERSION = "3.16.0"
ACTIVATION_KEYS = ("activation", "recurrent_activation")
# The hard_sigmoid of Keras 1 and 2, where no scaling of weights turns it into that of Keras 3.
OLD_HARD_SIGMOID = "old_hard_sigmoid"
RECURRENT = re.compile(r"SimpleRNN|LSTM|GRU|ConvLSTM[123]D|RNN")
_ACTIVATIONS = """
    celu elu exponential gelu glu hard_shrink hard_sigmoid hard_silu hard_swish hard_tanh leaky_relu
    linear log_sigmoid log_softmax mish relu relu6 selu sigmoid silu soft_shrink softmax softplus
    softsign sparse_plus sparse_sigmoid sparsemax squareplus swish tanh tanh_shrink threshold
"""
_REMOVED = re.compile(
    r"TFOpLambda|SlicingOpLambda|TensorFlowOpLayer|Instance(Method|Property)|Merge"
    r"|LocallyConnected[12]D"
)


def valid_name(name: str) -> str:
    """Return a name without the slash that Keras 3 refuses, or what a scope cannot hold."""
    return re.sub(r"[^A-Za-z0-9_.>-]", "_", name) or "layer"


def layer_names(graph: Graph) -> dict[Layer, str]:
    """Return each layer's name in the repaired file. Names that are valid already stay."""
    own: dict[Layer, str] = {}
    for node in graph.nodes:
        own.setdefault(layer_of(node), node.name)
    names: dict[Layer, str] = {}
    taken: set[str] = set()
    for layer in sorted(own, key=lambda each: own[each] != valid_name(own[each])):
        stem = valid_name(own[layer])
        numbered = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        names[layer] = next(name for name in numbered if name not in taken)
        taken.add(names[layer])
    return names


def is_sequential(model: Layer) -> bool:
    """Return whether a model was a Sequential, and still is a plain chain of layers."""
    assert model.body
    nodes = model.body.nodes
    return (
        model.class_name == "Sequential"
        and model.body.outputs == [Value(nodes[-1])]
        and len({*map(layer_of, nodes)}) == len(nodes)
        and all(
            (node.inputs, call_of(node).args, call_of(node).kwargs)
            == ([Value(before)], [Slot(0)], {})
            and not layer_of(node).is_operation
            for before, node in pairwise(nodes)
        )
    )


def calls_by_layer(graph: Graph) -> dict[Layer, list[Node]]:
    """Return the calls that the outputs need, by layer, in the order of Keras 3's `operations`.

    Keras finds a layer's weights by that order, and works it out anew from the graph. Layers go
    by their distance from the outputs, and then by when a walk back from the outputs meets them.
    """
    met: dict[Layer, int] = {}
    finished: dict[Node, None] = {}
    pending = [(value.node, False) for value in reversed(graph.outputs)]
    while pending:
        node, is_left = pending.pop()
        if is_left:
            finished[node] = None
        elif node not in finished:
            met.setdefault(layer_of(node), len(met))
            slots = leaves([call_of(node).args, call_of(node).kwargs], Slot)
            pending += [(node, True), *((node.inputs[s.index].node, False) for s in slots[::-1])]
    depths: dict[Node | Layer, int] = {}
    for node in reversed(finished):
        layer = layer_of(node)
        depths[layer] = depths[node] = max(depths.get(node, 0), depths.get(layer, 0))
        for value in node.inputs:
            depths[value.node] = max(depths[node] + 1, depths.get(value.node, 0))
    for node in network_of(graph).inputs:
        finished[node] = None
        met.setdefault(layer_of(node), -1)
    order = sorted(met, key=lambda layer: (-depths.get(layer, 0), met[layer]))
    calls: dict[Layer, list[Node]] = {layer: [] for layer in order}
    for node in (node for node in graph.nodes if node in finished):
        calls[layer_of(node)].append(node)
    return calls


def written_layers(root: Layer) -> Iterator[tuple[str, Layer]]:
    """Yield each layer that the repaired file holds, with the name of its node."""
    assert root.body
    for outer, (node, *_) in calls_by_layer(root.body).items():
        for layer in outer.with_inner():
            yield node.name, layer
            if layer.is_model:
                yield from written_layers(layer)


def shapeless_inputs(model: KerasModel) -> list[Node]:
    """Return the inputs that need a shape and have none. A nested Sequential needs none."""
    nested = [x for _, x in written_layers(model.root) if x.is_model and not is_sequential(x)]
    bodies = [model.graph, *(layer.body for layer in nested if layer.body)]
    return [node for body in bodies for node in network_of(body).inputs if node.shape is None]


def obstacles(model: KerasModel) -> dict[str, str]:
    """Return, by node name, what keeps a model from being written for Keras 3."""
    found = {
        node.name: "the file records no shape for this input" for node in shapeless_inputs(model)
    }
    for name, layer in written_layers(model.root):
        axes = layer.config.get("axis")
        if layer.module == TENSORFLOW or _REMOVED.fullmatch(layer.class_name):
            found[name] = f"Keras 3 has nothing in place of this {layer.class_name}"
        elif layer.legacy or layer.config.get("time_major"):
            found[name] = (
                f"Keras 3 has no {layer.class_name} with {', '.join(layer.legacy) or 'time_major'}"
            )
        elif OLD_HARD_SIGMOID in map(layer.config.get, ACTIVATION_KEYS):
            found[name] = "Keras 3 has no cell whose activation is the old hard_sigmoid"
        elif layer.class_name == "BatchNormalization" and isinstance(axes, list):
            found[name] = "Keras 3 has no BatchNormalization over several axes"
    return found


def needed_code(model: KerasModel) -> list[str]:
    """Return the names of the custom objects without which Keras cannot load the repaired file."""
    names = [
        str(layer.config.get("name"))
        if layer.class_name == "Lambda"
        else layer.entry.get("registered_name") or layer.class_name
        for _, layer in written_layers(model.root)
        if layer.class_name == "Lambda" or is_custom(layer, 3)
    ]
    for _, layer in written_layers(model.root):
        given = (layer.config.get(key) for key in ACTIVATION_KEYS)
        named = (each.get("config") if isinstance(each, dict) else each for each in given)
        names += [
            name for name in named if isinstance(name, str) and name not in _ACTIVATIONS.split()
        ]
    return [*dict.fromkeys(names)]
