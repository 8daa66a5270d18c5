"""Give a built model its stored weights, by position, as Keras does."""

import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, islice
from pathlib import Path
from typing import Any

import numpy as np

from modelfix.validation.child import Arrays, ChildError, Facts
from modelfix.validation.references.keras.files import Original, open_hdf5, stored_layers
from modelfix.validation.references.keras.parts import Part, all_parts, parts_of
from modelfix.validation.references.keras.wiring import MODELS, name_of

# Keras 1 stored each gate of these apart, unless `consume_less` was "gpu".
GATES = {"GRU": 3, "LSTM": 4, "ConvLSTM2D": 4}
# How many of the first arrays Theano flipped. It flipped a depthwise kernel twice.
FLIPPED = {f"Conv{rank}D{kind}": 1 for rank in "123" for kind in ("", "Transpose")}
FLIPPED["ConvLSTM2D"] = 2
# Keras 1 did not record the axes that these share a weight along.
BROADCAST = ("PReLU", "ParametricSoftplus", "SReLU")
MOST_FREEZINGS = 256

# A layer, and the variable that one stored array goes into.
Slot = tuple[Any, Any]


def load_with_keras(original: Original, model: Any) -> None:
    """Call Keras's own `load_weights`, which tells the layout from the file's name."""
    path = original.weights_path
    suffix = ".h5" if original.lists_weights else ".weights.h5"
    if "".join(path.suffixes[-2:]).endswith(".weights.h5") != original.lists_weights and (
        path.suffix == ".h5"
    ):
        model.load_weights(str(path))
        return
    with tempfile.TemporaryDirectory() as folder:
        model.load_weights(str(shutil.copyfile(path, Path(folder, f"model{suffix}"))))


def load_listed(original: Original, model: Any, names_before_cut: list[str] | None) -> None:
    """Fill a model of Keras 1 or 2. One that was cut has lost positions, and goes by names."""
    parts = [part for part in parts_of(original.config, model) if part[1].weights]
    own = [(entry, layer) for entry, layer in parts if "shares" not in entry]
    with open_hdf5(original.weights_path) as file:
        stored = dict(stored_layers(file))
        names = [entry.get("stored_name", name_of(entry)) for entry, _ in own]
        if names_before_cut is None and len(own) == len(stored):
            groups = dict(zip((name_of(entry) for entry, _ in own), stored.values(), strict=True))
        elif [name for name in names_before_cut or () if name in stored] == [*stored]:
            groups = {name_of(e): stored[name] for (e, _), name in zip(own, names, strict=True)}
        else:
            raise ChildError(f"{len(own)} layers have weights, and the file lists {len(stored)}")
        for entry, layer in parts:
            _fill(original, (entry, layer), groups[entry.get("shares", name_of(entry))])


def _fill(original: Original, part: Part, stored: Facts) -> None:
    orders = [order for order in _orders(original, part) if len(order) == len(stored)]
    if not orders:
        raise ChildError(f"{name_of(part[0])} does not take the {len(stored)} stored arrays")
    fits = _is_named_after_layers if original.has_keras1_arrays else _fits
    orders = [each for each in orders if fits(each, stored)] or orders[:1]
    order = next((each for each in orders if _is_scoped_by(part, each, stored)), orders[0])
    arrays = defaultdict(list)
    for (layer, _), dataset in zip(order, stored.values(), strict=True):
        arrays[layer].append(np.asarray(dataset))
    for layer, own in arrays.items():
        for variable, array in zip(
            _variables(layer), _converted(original, layer, own), strict=True
        ):
            variable.assign(array.astype(variable.dtype.as_numpy_dtype))
        layer.finalize_state()


def _variables(layer: Any) -> list[Any]:
    return [*layer.trainable_weights, *layer.non_trainable_weights]


def _orders(original: Original, part: Part) -> Iterator[list[Slot]]:
    """Yield the orders in which a layer's arrays may be listed, with Keras's usual one first.

    That is all trainable arrays, then the others. Most releases did not record that a whole model
    was frozen, and some listed layer by layer.
    """

    def split(entry: Facts, layer: Any, frozen: Any) -> tuple[list[Slot], list[Slot]]:
        halves = [split(*inner, frozen) for inner in parts_of(entry, layer)]
        if not halves:
            is_apart = original.has_keras1_arrays and not entry.get("is_fused")
            count = GATES.get(entry["class_name"], 1) if is_apart else 1
            lists = layer.trainable_weights, layer.non_trainable_weights
            first, second = ([(layer, v) for v in each] * count for each in lists)
            return first, second
        first, second = ([slot for half in halves for slot in half[n]] for n in (0, 1))
        return (first, second) if layer.trainable and layer not in frozen else ([], first + second)

    inside = [*all_parts(*part)]
    models = [x for entry, x in inside[1:] if entry["class_name"] in MODELS and x.trainable_weights]
    choices = (each for count in range(len(models) + 1) for each in combinations(models, count))
    for frozen in islice(choices, MOST_FREEZINGS):
        yield [slot for half in split(*part, frozen) for slot in half]
    leaves = (each for each in inside if not parts_of(*each))
    yield [slot for leaf in leaves for half in split(*leaf, ()) for slot in half]


def _is_named_after_layers(order: list[Slot], stored: Facts) -> bool:
    """Keras 1 began an array's name with that of its layer."""
    pairs = zip(order, stored, strict=True)
    return all(name.startswith(f"{layer.name}_") for (layer, _), name in pairs)


def _is_scoped_by(part: Part, order: list[Slot], stored: Facts) -> bool:
    """Return whether each array's scope names its layer, or the wrapper that built that."""
    names = {layer: {name_of(entry)} for entry, layer in all_parts(*part)}
    for entry, layer in all_parts(*part):
        for _, inner in parts_of(entry, layer) if entry["class_name"] not in MODELS else ():
            names[inner] |= names[layer]
    pairs = zip(order, stored, strict=True)
    return all(names[layer] & {*key.split("/")[:-1]} for (layer, _), key in pairs)


def _fits(order: list[Slot], stored: Facts) -> bool:
    """Return whether shapes and the last parts of the names agree. The rest is TensorFlow's."""

    def last_part(name: str) -> str:
        return re.sub(r"(_\d+)?(:\d+)?$", "", name.rpartition("/")[2])

    return all(
        (last_part(variable.name), tuple(variable.shape)) == (last_part(name), dataset.shape)
        for (_, variable), (name, dataset) in zip(order, stored.items(), strict=True)
    )


def _converted(original: Original, layer: Any, arrays: Arrays) -> Arrays:
    """Return a layer's arrays in the layout of `tf-keras`, mostly by its own conversion."""
    from tf_keras.src.saving.legacy.hdf5_format import preprocess_weights_for_loading

    kind, is_keras1 = type(layer).__name__, original.has_keras1_arrays
    if kind == "Highway":
        # Keras 1.0 has each bias after its kernel.
        return sorted(arrays, key=lambda array: -array.ndim)
    if kind in BROADCAST and is_keras1:
        return [np.broadcast_to(a, v.shape) for a, v in zip(arrays, _variables(layer), strict=True)]
    if kind == "SeparableConv2D" and is_keras1 and layer.data_format == "channels_first":
        return [array.transpose(2, 3, 1, 0) if array.ndim == 4 else array for array in arrays]
    if kind == "ConvLSTM2D" and is_keras1 and layer.data_format == "channels_first":
        # Keras's conversion joins the gates, which are stored as i, c, f, o, on the wrong axis.
        arrays = [array.transpose(2, 3, 1, 0) if array.ndim == 4 else array for array in arrays]
        arrays = [np.concatenate([arrays[n + 3 * g] for g in (0, 2, 1, 3)], -1) for n in range(3)]
    else:
        arrays = preprocess_weights_for_loading(layer, arrays, "1" if is_keras1 else "2")
    if kind in FLIPPED and original.has_flipped_kernels:
        original.note("flipped the convolution kernels, as Theano does")
        for n in range(FLIPPED[kind]):
            arrays[n] = np.flip(arrays[n], tuple(range(arrays[n].ndim - 2)))
    return arrays
