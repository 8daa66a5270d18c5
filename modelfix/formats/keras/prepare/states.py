"""Turn the state of stateful RNNs into inputs and outputs, since an ONNX model keeps none."""

from modelfix.core.graph import Graph, Node, Role, Value
from modelfix.core.interface import Fetch, Place
from modelfix.formats.keras.graph.records import Call, Layer, Slot, call_of


def expose_states(graph: Graph) -> tuple[dict[Node, Place], list[Fetch]]:
    """Give each stateful RNN's call the keyword `kept_state`, and return the inputs and outputs.

    The lowering then returns the new state after the layer's own outputs, the last state first.
    So state `k` has the port `-1 - k`.
    """
    inputs, outputs = {}, []
    for node in graph.nodes:
        call = call_of(node)
        names = _state_names(call.layer) if _is_stateful(call.layer) and node.origin else []
        for index, name in enumerate(names):
            assert node.origin
            variable = Node("InputLayer", f"{node.name}_{name}", Role.INPUT)
            variable.native = Call(Layer("InputLayer", {}))
            call.kwargs.setdefault("kept_state", []).append(Slot(len(node.inputs)))
            node.inputs.append(Value(variable))
            inputs[variable] = place = Place(node.origin, -1 - index)
            outputs.append(Fetch(f"{variable.name}_next", Value(node, -1 - index), place))
    graph.nodes[:0] = inputs
    return inputs, outputs


def _is_stateful(layer: Layer) -> bool:
    own = layer.inner["layer"] if layer.class_name == "Bidirectional" else layer
    return bool(own.config.get("stateful"))


def _state_names(layer: Layer) -> list[str]:
    if layer.inner:
        prefixes = {"layer": "forward_", "backward_layer": "backward_", "cell": ""}
        return [
            prefixes.get(key, f"cell{key}_") + name
            for key, inner in layer.inner.items()
            for name in _state_names(inner)
        ]
    return ["h", "c"] if "LSTM" in layer.class_name else ["h"]
