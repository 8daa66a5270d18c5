"""Apply `--untie` to shared layers."""

import copy
from collections.abc import Iterator

from modelfix.core.findings import Finding, counted, listed
from modelfix.core.options import Options
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import Layer, call_of, layer_of, layers_in, network_of
from modelfix.formats.keras.graph.weights import KerasWeight
from modelfix.transforms.steps import step
from modelfix.transforms.untie import RULE


@step(RULE, order=105)
def untie_layers(model: KerasModel, options: Options) -> Iterator[Finding]:
    """With `--untie`, give each later call of a layer with weights a copy, and yield a finding."""
    if not options.untie:
        return
    for layer in model.layers():
        layer.entry.pop("shared_object_id", None)
    shared: dict[Layer, str] = {}
    for graph in model.graphs()[::-1]:
        first: dict[Layer, str] = {}
        for node in graph.nodes:
            layer = layer_of(node)
            if layer in first and (weights := _weights_in(layer)):
                # The arrays are only read, so the copies can have the same ones.
                call_of(node).layer = copy.deepcopy(layer, {id(each): each for each in weights})
                shared[layer] = first[layer]
            first.setdefault(layer, node.name)
        network_of(graph).layers = [x for x in layers_in(graph) if x.class_name != "InputLayer"]
    if names := [*shared.values()]:
        message = f"gave each call its own copy of {counted(len(names), 'shared layer')}"
        yield RULE.fixed(f"{message}\n{listed(names)}", names)


def _weights_in(layer: Layer) -> list[KerasWeight]:
    parts = [*layer.inner.values(), *(layers_in(layer.body) if layer.body else ())]
    return [*layer.weights.values(), *(weight for part in parts for weight in _weights_in(part))]
