"""Write a repaired model's architecture as the `config.json` of Keras 3."""

from typing import Any

from modelfix.core.graph import Graph, Node, Value
from modelfix.formats.keras.graph.keras3 import (
    calls_by_layer,
    is_sequential,
    layer_names,
    valid_name,
)
from modelfix.formats.keras.graph.records import Layer, call_of, filled, layer_of, network_of
from modelfix.formats.keras.graph.roles import is_custom

Json = dict[str, Any]
_LAMBDA_KEYS = ("name", "trainable", "dtype", "arguments")
_LISTS = {"StackedRNNCells": "cells", "Pipeline": "layers"}


def entry_for(layer: Layer, name: str) -> Json:
    """Return a layer or a model as Keras 3 serialises it."""
    class_name, module = layer.class_name, layer.module if layer.is_operation else "keras.layers"
    if layer.is_of_applications:
        module = f"keras.src.applications.{str(layer.module).rpartition('.')[2]}"
    config = {**layer.config, "name": name}
    rest = {"registered_name": class_name if layer.is_operation else None, **layer.entry}
    if layer.is_model:
        assert layer.body
        config.pop("build_input_shape", None)
        if is_sequential(layer):
            class_name, module = "Sequential", "keras"
            config["layers"] = _chain(layer.body)
            if shape := layer.body.nodes[0].shape:
                rest["build_config"] = {"input_shape": shape}
        else:
            class_name, module = "Functional", "keras.src.models.functional"
            config |= _wiring(layer.body)
        rest["registered_name"] = "Functional" if class_name == "Functional" else None
    elif class_name == "Lambda" and "function_type" in config:
        # Only the Python that wrote the bytecode could run it, so the user's function is named.
        own = layer.config.get("name")
        config = {key: config[key] for key in _LAMBDA_KEYS if key in config}
        config["function"] = {"class_name": "function", "config": own, "registered_name": own}
    elif is_custom(layer, 3):
        module = layer.module
        if "name" not in layer.config:  # Its class may not take one.
            del config["name"]
        rest["registered_name"] = rest["registered_name"] or class_name
    inner = {
        key: entry_for(each, valid_name(str(each.config.get("name", f"{name}_{key}"))))
        for key, each in layer.inner.items()
    }
    config |= {_LISTS[class_name]: [*inner.values()]} if class_name in _LISTS else inner
    return {"module": module, "class_name": class_name, "config": config, **rest}


def _input_entry(node: Node, name: str) -> Json:
    layer = layer_of(node)
    kept = {
        key: layer.config[key] for key in ("sparse", "ragged", "optional") if layer.config.get(key)
    }
    config = {"batch_shape": node.shape, "dtype": node.dtype or "float32", "sparse": False, **kept}
    return entry_for(Layer("InputLayer", config), name)


def _chain(graph: Graph) -> list[Json]:
    names, (start, *nodes) = layer_names(graph), graph.nodes
    first = [_input_entry(start, names[layer_of(start)])] if start.shape else []
    return [*first, *(entry_for(layer, names[layer]) for layer in map(layer_of, nodes))]


def _wiring(graph: Graph) -> Json:
    names, calls, network = layer_names(graph), calls_by_layer(graph), network_of(graph)

    def link(value: Value) -> list[Any]:
        layer = layer_of(value.node)
        return [names[layer], calls[layer].index(value.node), value.port]

    def end(value: Value) -> list[Any]:
        """Among a model's outputs, a nested functional model's calls count from 1."""
        layer, (name, call, port) = layer_of(value.node), link(value)
        return [name, call + (layer.is_model and not is_sequential(layer)), port]

    def written(node: Node) -> Json:
        tensors = [
            {
                "class_name": "__keras_tensor__",
                "config": {"shape": [], "dtype": "float32", "keras_history": link(value)},
            }
            for value in node.inputs
        ]
        args, kwargs = filled([call_of(node).args, call_of(node).kwargs], tensors)
        return {"args": args, "kwargs": kwargs}

    entries = []
    for layer, nodes in calls.items():
        name, is_input = names[layer], nodes[0].is_variable
        entry = _input_entry(nodes[0], name) if is_input else entry_for(layer, name)
        inbound = [] if is_input else [*map(written, nodes)]
        entries.append(entry | {"name": name, "inbound_nodes": inbound})
    return {
        "layers": entries,
        "input_layers": filled(network.input_form, [end(Value(node)) for node in network.inputs]),
        "output_layers": filled(network.output_form, [*map(end, graph.outputs)]),
    }
