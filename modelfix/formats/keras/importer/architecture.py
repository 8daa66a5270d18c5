"""Turn a model's JSON into layers and graphs."""

import copy
from collections import defaultdict
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from modelfix.core import limits
from modelfix.core.faults import BROKEN_GRAPH, NOT_A_MODEL
from modelfix.core.findings import Refusal, listed
from modelfix.core.graph import Graph, Node, Origin, Role, Value
from modelfix.formats.keras.graph.encoding import Link, plain
from modelfix.formats.keras.graph.operations import module_of
from modelfix.formats.keras.graph.records import (
    MODEL_CLASSES,
    Call,
    Layer,
    Network,
    Route,
    call_node,
    leaves,
    mapped,
    network_of,
    slotted,
)
from modelfix.formats.keras.importer.calls import read_call, read_links

_WRAPPERS = ("TimeDistributed", "Bidirectional", "SpectralNormalization", "RNN")
_WIRING = ("layers", "input_layers", "output_layers")
_OWN_KEYS = ("class_name", "config", "module", "name", "inbound_nodes")
_ALIASES = {
    "BatchNormalizationV1": "BatchNormalization",
    "BatchNormalizationV2": "BatchNormalization",
    "SyncBatchNormalization": "BatchNormalization",
}


def read_architecture(document: dict[str, Any], owner: str) -> tuple[Layer, dict[int, Route]]:
    """Return the model as a layer, and the route of each of its nodes' positions."""
    kind = document.get("class_name")
    if kind not in MODEL_CLASSES and not _has_wiring(document.get("config")):
        message = (
            f"{owner} holds no Sequential or functional model, but {kind or 'other JSON'}\n"
            "A subclassed model is code. Write a SavedModel with model.export(), and pass that"
        )
        raise Refusal(NOT_A_MODEL.unfixed(message))
    reader = _Reader()
    try:
        return reader.layer(document), reader.routes
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, RecursionError) as error:
        what = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise _broken(f"the architecture in {owner} is malformed at {reader.at}: {what}") from None


def _broken(what: str) -> Refusal:
    return Refusal(BROKEN_GRAPH.unfixed(f"{what}\nSave the model again from its source"))


def _has_wiring(config: Any) -> bool:
    return isinstance(config, dict) and all(key in config for key in _WIRING)


class _Draft:
    """A graph that is being read. The branches of a Keras 1 Merge are read into the same one."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: list[Node] = []
        self.layers: list[Layer] = []
        self.calls: dict[Layer, int] = defaultdict(int)
        # Branches name a layer that they share in each of them.
        self.by_name: dict[str, Layer] = {}


class _Reader:
    def __init__(self) -> None:
        self.routes: dict[int, Route] = {}
        self.at = "its top"
        self._depth = 0
        # How many copies the Bidirectionals around it will make of the layer that is being read.
        self._copies = 1
        self._layer_count = 0

    def layer(self, entry: dict[str, Any]) -> Layer:
        """Return the layer that an entry describes, with all that it holds."""
        self._depth += 1
        limits.NESTING.check(self._depth, "the model")
        self._layer_count += self._copies
        limits.NODES.check(self._layer_count - 1, "the model")
        kind, written = entry["class_name"], entry["config"]
        config: dict[str, Any] = {"layers": written} if isinstance(written, list) else dict(written)
        self.at = str(config.get("name", kind))
        rest = {key: value for key, value in entry.items() if key not in _OWN_KEYS}
        layer = Layer(_ALIASES.get(kind, str(kind)), config, entry.get("module"), entry=rest)
        layer.stored_class = str(kind)
        layer.stored_name = str(config.get("name") or entry.get("name") or "")
        if _has_wiring(config) and not layer.is_model:
            layer.class_name, layer.module = "Functional", None
        if layer.is_model:
            layer.body = self._graph(layer.class_name, config)
            layer.config = {key: value for key, value in config.items() if key not in _WIRING}
        elif kind in _WRAPPERS:
            keys = [key for key in ("layer", "backward_layer", "cell") if config.get(key)]
            copies = 2 if kind == "Bidirectional" and "backward_layer" not in keys else 1
            self._copies *= copies
            layer.inner = {key: self.layer(config.pop(key)) for key in keys}
            self._copies //= copies
            if copies > 1:
                backward = layer.inner["backward_layer"] = copy.deepcopy(layer.inner["layer"])
                backward.config["go_backwards"] = not backward.config.get("go_backwards")
        elif kind in ("StackedRNNCells", "Pipeline"):
            parts = config.pop("cells" if kind == "StackedRNNCells" else "layers")
            layer.inner = {str(index): self.layer(part) for index, part in enumerate(parts)}
        elif _has_keras_3_calls(entry) and "trainable" not in config:
            # Keras 3's HDF5 files name no modules. A layer has `trainable`, and an operation not.
            layer.module = layer.module or module_of(layer.class_name)
        self._depth -= 1
        return layer

    def _graph(self, kind: str, config: dict[str, Any]) -> Graph:
        draft = _Draft()
        inputs, outputs = self._model(kind, config, draft, ())
        input_form, fed = slotted(inputs)
        output_form, values = slotted(outputs)
        network = Network([value.node for value in fed], input_form, output_form, draft.layers)
        return Graph(draft.nodes, values, network)

    def _model(self, kind: str, config: Any, draft: _Draft, route: Route) -> tuple[Any, Any]:
        """Add a model's nodes to a draft. Return its inputs and its outputs, as it packs them."""
        config = {"layers": config} if isinstance(config, list) else config
        limits.NODES.check(len(config["layers"]), "the model")
        read = self._sequential if kind == "Sequential" else self._functional
        return read(config, draft, route)

    def _sequential(self, config: dict[str, Any], draft: _Draft, route: Route) -> tuple[Any, Any]:
        if not config["layers"]:
            raise _broken("a Sequential model has no layers")
        inputs: Any = None
        last: Any = None
        for index, entry in enumerate(config["layers"]):
            place = (*route, (index, 0))
            layer = self.layer(entry)
            name = str(layer.config.get("name") or f"{layer.class_name.lower()}_{index}")
            if index == 0 and layer.class_name == "InputLayer":
                inputs = last = self._input(layer, name, draft, place)
                continue
            if index == 0 and layer.class_name == "Merge" and "layers" in layer.config:
                branches = [
                    self._model(each["class_name"], each["config"], draft, (*place, (number, 0)))
                    for number, each in enumerate(layer.config.pop("layers"))
                ]
                inputs = list(dict.fromkeys(leaves([fed for fed, _ in branches], Value)))
                last = [leaves(outputs, Value)[0] for _, outputs in branches]
            elif index == 0:
                first = _implied_input(layer, config)
                inputs = last = self._input(first, f"{name}_input", draft, (*route, (-1, 0)))
            if route:
                layer = draft.by_name.setdefault(name, layer)
            if layer not in draft.calls:
                draft.layers.append(layer)
            last = Value(self._call(layer, name, [last], {}, draft, place))
        return inputs, last

    def _functional(self, config: dict[str, Any], draft: _Draft, route: Route) -> tuple[Any, Any]:
        entries = {str(e.get("name") or e["config"]["name"]): e for e in config["layers"]}
        if len(entries) < len(config["layers"]):
            raise _broken("two layers of a functional model have one name, so its wiring is lost")
        count = sum(len(entry.get("inbound_nodes") or ()) for entry in entries.values())
        limits.NODES.check(len(self.routes) + count, "the model")
        layers = {name: self.layer(entry) for name, entry in entries.items()}
        draft.layers += [each for each in layers.values() if each.class_name != "InputLayer"]
        calls = {
            (name, number): read_call(written, layers[name].class_name, entries)
            for name, entry in entries.items()
            for number, written in enumerate(entry.get("inbound_nodes") or ())
        }
        ends = [read_links(config[key], entries, {}) for key in _WIRING[1:]]
        if any(map(_has_keras_3_calls, entries.values())):
            ends = mapped(ends, Link, lambda link: _from_zero(link, layers))
        links = leaves([[*calls.values()], ends], Link)
        first_call = _first_calls(layers, links)
        indices = {name: index for index, name in enumerate(entries)}
        nodes = {
            (name, 0): self._input(layer, name, draft, (*route, (indices[name], 0))).node
            for name, layer in layers.items()
            if layer.class_name == "InputLayer"
        }

        def key(link: Link) -> tuple[str, int]:
            return link.layer, link.call - first_call.get(link.layer, 0)

        if lost := [
            link.layer for link in links if key(link) not in calls and key(link) not in nodes
        ]:
            raise _broken(f"the model reads calls that it does not have, of {listed(lost)}")
        for name, number in _in_order({k: [*map(key, leaves(c, Link))] for k, c in calls.items()}):
            args, kwargs = mapped(calls[name, number], Link, lambda e: Value(nodes[key(e)], e.port))
            place = (*route, (indices[name], number))
            nodes[name, number] = self._call(layers[name], name, args, kwargs, draft, place)
        inputs, outputs = mapped(ends, Link, lambda link: Value(nodes[key(link)], link.port))
        return inputs, outputs

    def _input(self, layer: Layer, name: str, draft: _Draft, route: Route) -> Value:
        if shared := next((node for node in draft.inputs if node.name == name), None):
            return Value(shared)
        config = plain(layer.config)
        shape = config.get("batch_shape") or config.get("batch_input_shape")
        node = Node("InputLayer", name, Role.INPUT, origin=self._origin(name, route))
        node.native = Call(layer)
        node.shape = shape and tuple(None if size is None else int(size) for size in shape)
        node.dtype = str(config.get("input_dtype") or config.get("dtype") or "float32")
        draft.nodes.append(node)
        draft.inputs.append(node)
        return Value(node)

    def _call(
        self, layer: Layer, name: str, args: Any, kwargs: Any, draft: _Draft, route: Route
    ) -> Node:
        draft.calls[layer] += 1
        label = name if draft.calls[layer] == 1 else f"{name}_call{draft.calls[layer]}"
        draft.nodes.append(call_node(layer, label, args, kwargs, self._origin(name, route)))
        return draft.nodes[-1]

    def _origin(self, name: str, route: Route) -> Origin:
        position = len(self.routes)
        self.routes[position] = route
        return Origin(position, name)


def _in_order(needs: dict[tuple[str, int], list[tuple[str, int]]]) -> list[tuple[str, int]]:
    """Return the calls, each after those that it reads. A layer may feed its own next call."""
    done: set[tuple[str, int]] = set()
    # A file's order is kept where it works, as it nearly always does.
    for call, read in needs.items():
        if any(each in needs and each not in done for each in read):
            break
        done.add(call)
    else:
        return list(needs)
    try:
        return [call for call in TopologicalSorter(needs).static_order() if call in needs]
    except CycleError as error:
        raise _broken(f"layers form a cycle: {listed([n for n, _ in error.args[1]])}") from None


def _from_zero(link: Link, layers: dict[str, Layer]) -> Link:
    """Keras 3 counts a functional model's calls from 0, but from 1 in `output_layers`."""
    is_functional = link.layer in layers and layers[link.layer].class_name == "Functional"
    return replace(link, call=link.call - 1) if is_functional and link.call else link


def _first_calls(layers: dict[str, Layer], links: list[Link]) -> dict[str, int]:
    """Return the number of each nested model's first call.

    Call 0 is the model's own graph in most releases, but not in all, and not for every kind of
    model. Each call that a file lists is read by something, so the least number is the first.
    """
    first: dict[str, int] = {}
    for link in links:
        if link.layer in layers and layers[link.layer].is_model:
            first[link.layer] = min(first.get(link.layer, 1), link.call)
    return first


def _implied_input(first: Layer, config: dict[str, Any]) -> Layer:
    """Return the InputLayer of a Sequential that lists none."""
    if first.body:
        node = network_of(first.body).inputs[0]
        shape = node.shape or config.get("build_input_shape")
        return Layer("InputLayer", {"batch_shape": shape and [*shape], "dtype": node.dtype})
    described = (each.config for each in first.with_inner() if each.config.get("batch_input_shape"))
    own = next(described, {}) if first.class_name == "Bidirectional" else first.config
    shape = own.get("batch_input_shape") or config.get("build_input_shape")
    dtype = own.get("input_dtype") or own.get("dtype")
    dtype = dtype if isinstance(dtype, str) else None
    return Layer("InputLayer", {"batch_shape": shape, "dtype": dtype or "float32"})


def _has_keras_3_calls(entry: dict[str, Any]) -> bool:
    calls = entry.get("inbound_nodes") or ()
    return any(isinstance(call, dict) and "args" in call for call in calls)
