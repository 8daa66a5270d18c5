"""Give the layers their arrays from the weights of a `.keras` zip, or a `.weights.h5` of Keras 3.

A layer's folder is named after its class and a count of that class, and never after the layer.
"""

import re
from collections import Counter, defaultdict

from modelfix.core import limits
from modelfix.core.faults import MISSING_WEIGHTS, WRONG_WEIGHT_SHAPE
from modelfix.core.findings import Finding, Refusal, counted, listed
from modelfix.formats.keras.graph.records import Layer, network_of
from modelfix.formats.keras.graph.roles import is_custom, roles_of
from modelfix.formats.keras.graph.weights import KerasWeight
from modelfix.formats.keras.importer.hdf5 import Hdf5

HAS_CELL = re.compile(r"SimpleRNN|LSTM|GRU|ConvLSTM[123]D")
_OLD_NAMES_OF_LAYERS = re.compile("_layer_checkpoint_dependencies|_pipeline_layers")
_DEEPEST_FOLDER = 4 * limits.NESTING.most


def is_keyed(store: Hdf5) -> bool:
    return store.has("vars") and store.names("", "layer_names") is None


def bind_keyed(root: Layer, store: Hdf5, major: int) -> list[KerasWeight]:
    """Fill each layer's `weights`, and return all arrays. Raise `Refusal` if they do not fit."""
    binder = _Binder(store, major)
    binder.bind(root, "")
    if binder.faults:
        raise Refusal(*binder.faults)
    return binder.bound


def arrays_in(store: Hdf5, folders: list[str]) -> dict[str, KerasWeight]:
    """Return the arrays below some folders by their paths, spelt as today's Keras does."""
    arrays, pending = {}, [*folders]
    for number, path in enumerate(pending):
        limits.WEIGHTS.check(number, store.name)
        if path.count("/") > _DEEPEST_FOLDER:
            limits.NESTING.check(path.count("/"), store.name)
        if children := store.children(path):
            pending += [f"{path}/{child}" for child in children]
        elif weight := store.weight(path, path):
            # On Windows, Keras 2.13 wrote backslashes.
            spelt = _OLD_NAMES_OF_LAYERS.sub("layers", path.replace("\\", "/"))
            arrays[re.sub("(^|/)_+", r"\1", spelt)] = weight
    return arrays


def snake_case(name: str) -> str:
    name = re.sub("(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W+", "", name))
    return re.sub("([a-z])([A-Z])", r"\1_\2", name).lower()


class _Binder:
    def __init__(self, store: Hdf5, major: int) -> None:
        self.faults: list[Finding] = []
        self.bound: list[KerasWeight] = []
        self._file, self._major = store.name, major
        self._arrays = arrays_in(store, [x for x in store.children("") if x != "optimizer"])
        # A layer that two models share is stored once, under the first.
        self._shared: dict[object, str] = {}
        self._folders: dict[tuple[str, object], set[str]] = defaultdict(set)

    def bind(self, layer: Layer, folder: str) -> None:
        """Give a layer and its parts the arrays below `folder`, which is empty or ends in /."""
        namesakes = self._folders[layer.stored_class, layer.config.get("name")]
        if identity := layer.entry.get("shared_object_id"):
            # Within a nested model, Keras leaves the id out of a shared layer's first entry.
            is_stored = any(path.startswith(folder) for path in self._arrays)
            first = folder if is_stored or len(namesakes) != 1 else next(iter(namesakes))
            folder = self._shared.setdefault(identity, first)
        namesakes.add(folder)
        layer.stored_at = folder
        if is_custom(layer, self._major):
            own = {
                p.removeprefix(folder): a for p, a in self._arrays.items() if p.startswith(folder)
            }
            layer.weights = own
            self.bound += own.values()
            return
        self._bind_own(layer, folder + "cell/" if HAS_CELL.fullmatch(layer.class_name) else folder)
        if layer.is_model and layer.body:
            self._bind_list(network_of(layer.body).layers, f"{folder}layers/")
        elif layer.class_name in ("StackedRNNCells", "Pipeline"):
            name = "cells" if layer.class_name == "StackedRNNCells" else "layers"
            self._bind_list([*layer.inner.values()], f"{folder}{name}/")
        else:
            for key, inner in layer.inner.items():
                is_forward = layer.class_name == "Bidirectional" and key == "layer"
                self.bind(inner, f"{folder}{'forward_layer' if is_forward else key}/")

    def _bind_list(self, layers: list[Layer], folder: str) -> None:
        counts: Counter[str] = Counter()
        for layer in (each for each in layers if not each.is_operation):
            name = snake_case(layer.stored_class.rpartition(">")[2])
            self.bind(
                layer, f"{folder}{name}_{counts[name]}/" if counts[name] else f"{folder}{name}/"
            )
            counts[name] += 1

    def _bind_own(self, layer: Layer, folder: str) -> None:
        counts: Counter[str] = Counter()
        paths = {}
        # Keras 3 stores the wrapped layer's kernel here too, in the first place.
        if layer.class_name == "SpectralNormalization" and f"{folder}vars/1" in self._arrays:
            counts[""] = 1
        for role in roles_of(layer, self._major) or ():
            sublayer = role.name.rpartition("/")[0]
            within = f"{folder}{sublayer}_dense/" if sublayer else folder
            paths[role.name] = f"{within}vars/{counts[sublayer]}"
            counts[sublayer] += 1
        name = str(layer.config.get("name", layer.class_name))
        if missing := [f"{role} at {p}" for role, p in paths.items() if p not in self._arrays]:
            message = (
                f"{self._file} lacks {counted(len(missing), 'array')} of {name}\n"
                f"{listed(missing)}\n"
                "If the weights are of another version of the network, pass its own with --params"
            )
            self.faults.append(MISSING_WEIGHTS.unfixed(message, [name]))
        elif paths and f"{folder}vars/{counts['']}" in self._arrays:
            message = (
                f"{self._file} has more arrays for {name} than {listed([*paths])}\n"
                "If the layer is quantized, pass the float model. Otherwise check --params"
            )
            self.faults.append(WRONG_WEIGHT_SHAPE.unfixed(message, [name]))
        else:
            layer.weights = {role: self._arrays[path] for role, path in paths.items()}
            self.bound += layer.weights.values()
