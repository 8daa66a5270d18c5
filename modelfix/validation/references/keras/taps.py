"""Read or replace the tensors of chosen calls, while Keras runs the whole model."""

from collections import Counter
from typing import Any, NamedTuple

import tensorflow as tf

from modelfix.validation.child import Facts
from modelfix.validation.references.keras.meanings import around_call
from modelfix.validation.references.keras.parts import all_parts, parts_of
from modelfix.validation.references.keras.wiring import MODELS

# For each model on the way: a layer's index in it, and a call's index among that layer's.
Route = tuple[tuple[int, ...], ...]


class Spot(NamedTuple):
    """One output of a call. The port -1 is the first state of a stateful layer, -2 the next."""

    route: Route
    port: int


class Taps:
    """Wraps the `call` of each layer of a model, and of its nested models."""

    def __init__(self, config: Facts, model: Any) -> None:
        self._model, self._states = model, _states_in(config, model)
        self._fed: dict[Spot, Any] = {}
        self._seen: dict[Spot, Any] = {}
        self._routes: list[Route] = []
        self._counts: list[Counter[int]] = []
        self._install(config, model)

    def run(
        self, inputs: Any, fed: dict[Spot, Any], wanted: list[Spot]
    ) -> tuple[Any, dict[Spot, Any]]:
        """Return the model's outputs, and the tensor at each `wanted` spot, or None."""
        self._fed, self._seen = fed, dict.fromkeys(wanted)
        self._routes, self._counts = [()], [Counter()]
        for state in self._states:
            state.assign(tf.zeros(state.shape, state.dtype))
        return self._model(inputs, training=False), self._seen

    def _install(self, config: Facts, model: Any) -> None:
        for entry, layer in parts_of(config, model):
            self._tap(entry, layer, _call_order(model, layer))
            if entry["class_name"] in MODELS:
                self._install(entry, layer)

    def _tap(self, entry: Facts, layer: Any, order: list[int]) -> None:
        states = _states_in(entry, layer)

        def tapped(call: Any, *args: Any, **kwargs: Any) -> Any:
            number = order[self._counts[-1][id(layer)] % len(order)]
            self._counts[-1][id(layer)] += 1
            route = (*self._routes[-1], *map(tuple, entry["prefix"]), (entry["index"], number))
            for k, state in enumerate(states):
                if (value := self._fed.get(Spot(route, -1 - k))) is not None:
                    state.assign(value)
            self._routes.append(route)
            self._counts.append(Counter())
            results = call(*args, **kwargs)
            del self._routes[-1], self._counts[-1]
            outputs = dict(enumerate(tf.nest.flatten(results)))
            for port, value in (outputs | {-1 - k: s for k, s in enumerate(states)}).items():
                if Spot(route, port) in self._seen:
                    self._seen[Spot(route, port)] = tf.identity(value)
            given = [self._fed.get(Spot(route, port), value) for port, value in outputs.items()]
            return tf.nest.pack_sequence_as(results, given)

        around_call(layer, tapped)


def _states_in(entry: Facts, layer: Any) -> list[Any]:
    inside = (each for _, each in all_parts(entry, layer) if hasattr(each, "states"))
    return [state for each in inside if each.stateful for state in tf.nest.flatten(each.states)]


def _call_order(model: Any, layer: Any) -> list[int]:
    """Return the index of each of a layer's calls in the file, in the order of a run."""
    by_depth = getattr(model, "_nodes_by_depth", None) or {}
    own = {id(node): number for number, node in enumerate(layer._inbound_nodes)}
    numbers = [
        own[id(node)]
        for depth in sorted(by_depth, reverse=True)
        for node in by_depth[depth]
        if id(node) in own
    ]
    return [sorted(numbers).index(number) for number in numbers] or [0]
