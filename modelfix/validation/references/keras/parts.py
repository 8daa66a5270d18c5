"""Pair the layers that Keras built with their entries in the config."""

from collections.abc import Iterator
from typing import Any

from modelfix.validation.child import Facts
from modelfix.validation.references.keras.wiring import MODELS, entries_of, name_of

Part = tuple[Facts, Any]


def parts_of(entry: Facts, layer: Any) -> list[Part]:
    """Return the layers directly inside a model or a wrapper, in the order of the file."""
    kind = entry["class_name"]
    if kind in MODELS:
        built = {each.name: each for each in getattr(layer, "operations", None) or layer.layers}
        if kind == "Sequential":
            built |= {each.name: each for each in layer.layers}
        inner = (each for each in entries_of(entry) if each["class_name"] != "InputLayer")
        return [(each, built[name_of(each)]) for each in inner if name_of(each) in built]
    if kind == "Bidirectional":
        forward = entry["config"]["layer"]
        backward = entry["config"].get("backward_layer") or forward
        return [(forward, layer.forward_layer), (backward, layer.backward_layer)]
    if kind in ("TimeDistributed", "OwnBorders"):
        return [(entry["config"]["layer"], layer.layer)]
    return []


def all_parts(entry: Facts, layer: Any) -> Iterator[Part]:
    """Yield a layer and all that are inside it, depth first."""
    yield entry, layer
    for part in parts_of(entry, layer):
        yield from all_parts(*part)
