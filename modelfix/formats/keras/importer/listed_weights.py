"""Give the layers their arrays from a file that lists them, as all `.h5` files before Keras 3 do.

Keras goes by position, and so does this. The arrays' names only check the result, and tell apart
the orders in which different releases list a nested model's arrays.
"""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import combinations, islice
from typing import NamedTuple

from modelfix.core import limits
from modelfix.core.faults import BROKEN_WEIGHTS, MISSING_WEIGHTS, WRONG_WEIGHT_SHAPE
from modelfix.core.findings import Finding, Refusal, counted, listed
from modelfix.formats.keras.graph.records import Layer, network_of
from modelfix.formats.keras.graph.roles import is_custom, roles_of
from modelfix.formats.keras.graph.weights import KerasWeight
from modelfix.formats.keras.importer.hdf5 import Hdf5
from modelfix.formats.keras.importer.keyed_weights import snake_case

_ADVICE = "If the weights are of another version of the network, pass its own with --params"
# What other releases call an array, by the end of its role's name.
_OTHER_NAMES = {"kernel": "depthwise_kernel", "vector_u": "sn_u", "alphas": "alpha"}
_MOST_FREEZINGS = 256


class _Place(NamedTuple):
    """An array that a layer needs."""

    layer: Layer
    role: str
    is_trainable: bool
    # The layer itself, and the wrappers around it. Any of them may have named the array.
    namers: tuple[Layer, ...] = ()


def bind_listed(root: Layer, store: Hdf5, major: int) -> list[KerasWeight]:
    """Fill each layer's `weights`, and return all arrays. Raise `Refusal` if they do not fit."""
    groups = _groups(store)
    stored = {name: arrays for name, arrays in groups if arrays}
    assert root.body
    everyone = network_of(root.body).layers
    # Only the file says whether a custom layer has weights. A chain's groups are in its order.
    names = dict(zip(everyone[::-1], (name for name, _ in groups[::-1]), strict=False))
    if root.class_name != "Sequential":
        names = {layer: layer.stored_name for layer in everyone}
    layers = [
        layer
        for layer in everyone
        if _places(layer, major) or (_custom_in(layer, major) and names.get(layer) in stored)
    ]
    filled = [arrays for _, arrays in groups if arrays]
    if len(layers) != len(filled):
        raise _other_count(layers, [*stored], store.name)
    faults = [
        f for pair in zip(layers, filled, strict=True) for f in _bind(*pair, major, store.name)
    ]
    if faults:
        raise Refusal(*faults)
    return [array for arrays in filled for array in arrays]


def _name(layer: Layer) -> str:
    return layer.stored_name or layer.class_name


def _groups(store: Hdf5) -> list[tuple[str, list[KerasWeight]]]:
    """Return each layer's name in the file, with its arrays."""
    top = "model_weights" if store.has("model_weights") else ""
    names = store.names(top, "layer_names")
    if names is None:
        origin = "Keras 0" if store.has("layer_0") else "no Keras"
        message = (
            f"{store.name} lists no layers, so it is from {origin}\n"
            "Pass weights that Keras 1 or later saved, with --params"
        )
        raise Refusal(BROKEN_WEIGHTS.unfixed(message))
    listing, count = [], 0
    for name in names:
        keys = store.names(f"{top}/{name}", "weight_names") or []
        listing.append((name, keys))
        limits.WEIGHTS.check(count := count + len(keys), store.name)
    groups, missing = [], []
    for name, keys in listing:
        arrays = [store.weight(f"{top}/{name}/{key}", key) for key in keys]
        missing += [f"{key} of {name}" for key, a in zip(keys, arrays, strict=True) if not a]
        groups.append((name, [array for array in arrays if array]))
    if missing:
        message = (
            f"{store.name} lacks {counted(len(missing), 'array')} that it lists\n"
            f"{listed(missing)}\n"
            "The file was edited or not written to its end. Pass another with --params"
        )
        raise Refusal(MISSING_WEIGHTS.unfixed(message))
    return groups


def _other_count(layers: list[Layer], stored: list[str], file: str) -> Refusal:
    lacking = [name for name in map(_name, layers) if name not in stored]
    detail = f"\nIt has none under the names {listed(lacking)}" if lacking else ""
    message = (
        f"{file} has weights for {counted(len(stored), 'layer')}, and the architecture has "
        f"{len(layers):,} with weights{detail}\n{_ADVICE}"
    )
    return Refusal(MISSING_WEIGHTS.unfixed(message))


def _parts(layer: Layer) -> list[Layer]:
    if layer.is_model and layer.body:
        return network_of(layer.body).layers
    return [*layer.inner.values()]


def _custom_in(layer: Layer, major: int) -> list[Layer]:
    if is_custom(layer, major):
        return [layer]
    return [custom for part in _parts(layer) for custom in _custom_in(part, major)]


def _places(layer: Layer, major: int, frozen: Container[Layer] | None = ()) -> list[_Place]:
    """Return the arrays of a layer and its parts, in Keras's order: the trainable ones first.

    The `frozen` layers count as not trainable, besides those that say so. With None, none does.
    """
    roles = [] if is_custom(layer, major) else roles_of(layer, major) or []
    places = [_Place(layer, *role) for role in roles]
    places += [place for part in _parts(layer) for place in _places(part, major, frozen)]
    if not layer.is_model:
        places = [place._replace(namers=(*place.namers, layer)) for place in places]
    places.sort(key=lambda place: not place.is_trainable)
    if frozen is not None and (layer in frozen or not layer.config.get("trainable", True)):
        return [place._replace(is_trainable=False) for place in places]
    return places


def _orders(layer: Layer, major: int) -> Iterator[list[_Place]]:
    """Yield the orders in which a release may have listed a layer's arrays, the usual one first."""
    yield _places(layer, major)
    yield _layer_by_layer(layer, major)
    yield _places(layer, major, None)
    # Keras up to 2.3 did not record that a whole model was frozen.
    models = [each for each in _all_parts(layer) if each.is_model and _places(each, major)]
    choices = (each for n in range(len(models)) for each in combinations(models, n + 1))
    yield from (_places(layer, major, frozen) for frozen in islice(choices, _MOST_FREEZINGS))


def _all_parts(layer: Layer) -> list[Layer]:
    return [each for part in _parts(layer) for each in (part, *_all_parts(part))]


def _layer_by_layer(layer: Layer, major: int) -> list[_Place]:
    own = [place for place in _places(layer, major) if place.layer is layer]
    return [*own, *(place for part in _parts(layer) for place in _layer_by_layer(part, major))]


def _bind(layer: Layer, arrays: list[KerasWeight], major: int, file: str) -> Iterator[Finding]:
    """Give a top-level layer, and all that it holds, the arrays of its group."""
    places = _places(layer, major)
    for custom, own in _customs_arrays(layer, arrays, places, major).items():
        custom.weights = {str(index): array for index, array in enumerate(own)}
        arrays = [array for array in arrays if array not in own]
    if len(arrays) != len(places):
        roles = listed([place.role for place in places])
        message = (
            f"{file} has {counted(len(arrays), 'array')} for {_name(layer)} "
            f"({layer.class_name}), which needs {len(places):,}: {roles}\n{_ADVICE}"
        )
        rule = MISSING_WEIGHTS if len(arrays) < len(places) else WRONG_WEIGHT_SHAPE
        yield rule.unfixed(message, [_name(layer)])
        return
    order = places
    if _agreement(order, arrays) != (len(arrays), True):
        order = max(_orders(layer, major), key=lambda each: _agreement(each, arrays))
    by_layer: dict[Layer, dict[str, KerasWeight]] = {}
    for place, array in zip(order, arrays, strict=True):
        by_layer.setdefault(place.layer, {})[place.role] = array
    for owner, own_arrays in by_layer.items():
        roles_in_order = [role.name for role in roles_of(owner, major) or ()]
        if owner.class_name == "Highway":  # Keras 1.0 and 1.2 list its arrays in different orders.
            named = {r: a for r in own_arrays for a in own_arrays.values() if _is_called(a, r)}
            own_arrays = named if len(named) == len(own_arrays) else own_arrays
        owner.weights = {role: own_arrays[role] for role in roles_in_order}


def _customs_arrays(
    layer: Layer, arrays: list[KerasWeight], places: list[_Place], major: int
) -> dict[Layer, list[KerasWeight]]:
    """Return the arrays of each custom layer within a top-level one.

    Their names tell them, unless the layer is alone or runs in two directions. The trace of the
    user's code checks their shapes later.
    """
    customs = _custom_in(layer, major)
    if customs and not places and (len(customs) == 1 or layer.class_name == "Bidirectional"):
        count = len(arrays) // len(customs)
        return {each: arrays[n * count : (n + 1) * count] for n, each in enumerate(customs)}
    if not customs:
        return {}
    scopes = {each.stored_name: each for each in (*(place.layer for place in places), *customs)}
    paths = [array.stored_key.split("/")[:-1] for array in arrays]
    for custom in (each for each in customs if not each.stored_name):
        usual = re.compile(snake_case(custom.class_name.rpartition(">")[2]) + r"(_\d+)?")
        free = (s for path in paths for s in path if usual.fullmatch(s) and s not in scopes)
        scopes[next(free, "")] = custom
    owners = [next((scopes[s] for s in path if s in scopes), None) for path in paths]
    own: dict[Layer, list[KerasWeight]] = {each: [] for each in customs}
    for index, array in enumerate(arrays):
        # A Sequential within a custom layer names its arrays outside that layer's scope.
        before, after = (next(filter(None, s), None) for s in (owners[index::-1], owners[index:]))
        if (owner := before if before in own else after) in own:
            own[owner].append(array)
    return own


def _agreement(order: Sequence[_Place], arrays: Sequence[KerasWeight]) -> tuple[int, bool]:
    """Return a sort key for how well the arrays' names bear an order out.

    Their ends are Keras's own. Their scopes are TensorFlow's, and count only if all agree.
    """
    pairs = list(zip(order, arrays, strict=True))
    ends = sum(_is_called(array, place.role) for place, array in pairs)
    return ends, all(_is_in_scope(array, place) for place, array in pairs)


def _is_called(array: KerasWeight, role: str) -> bool:
    end = role.rpartition("/")[2]
    ends = "|".join({end, _OTHER_NAMES.get(end, end)})
    return bool(re.search(rf"(^|[/_])({ends})(_[0-9]+)?(:[0-9]+)?$", array.stored_key))


def _is_in_scope(array: KerasWeight, place: _Place) -> bool:
    return any(f"/{_name(each)}/" in f"/{array.stored_key}" for each in place.namers)
