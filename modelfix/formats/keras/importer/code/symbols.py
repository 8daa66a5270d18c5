"""Stand-ins for tensors. What is done to them is recorded as a graph of Keras 3 operations."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from modelfix.core.graph import Graph, Node, Role, Value, upstream
from modelfix.formats.keras.graph.operations import operation
from modelfix.formats.keras.graph.records import (
    Call,
    Layer,
    Network,
    Slot,
    call_node,
    layer_of,
    leaves,
    mapped,
    slotted,
)
from modelfix.formats.keras.graph.release import Release

MOST_VALUES = 2**16


class Untranslatable(Exception):
    """The code does something that has no translation. The message can follow "it"."""


@dataclass(eq=False)
class Recording:
    """The graph that one layer's code makes."""

    release: Release
    nodes: list[Node] = field(default_factory=list)
    # The nodes that stand for random numbers, each with the function that draws them.
    draws: dict[Node, str] = field(default_factory=dict)

    def input(self) -> Symbol:
        node = Node("InputLayer", f"input_{len(self.nodes)}", Role.INPUT)
        node.native = Call(Layer("InputLayer", {}))
        self.nodes.append(node)
        return Symbol(self, Value(node))

    def graph(self, result: Any) -> Graph:
        """Return the graph that computes `result`. Each output gets a node of its own."""
        results = result if isinstance(result, list | tuple) else [result]
        if not results or not all(isinstance(each, Symbol) for each in results):
            raise Untranslatable("returns something other than tensors")
        own = [emit("Copy", each) if each.value.node.is_variable else each for each in results]
        form, outputs = slotted([each.value for each in own])
        needed = upstream(value.node for value in outputs)
        if draws := [function for node, function in self.draws.items() if node in needed]:
            raise _random(draws[0])
        inputs = [node for node in self.nodes if node.is_variable]
        nodes = [node for node in self.nodes if node.is_variable or node in needed]
        layers = [layer_of(node) for node in nodes if not node.is_variable]
        output_form = form if results is result else form[0]
        input_form = [*map(Slot, range(len(inputs)))]
        return Graph(nodes, outputs, Network(inputs, input_form, output_form, layers))


@dataclass(frozen=True, eq=False)
class Symbol:
    """A tensor. One that `is_tuple` is a static shape, which `+` joins to another."""

    recording: Recording
    value: Value
    is_tuple: bool = False

    def at_port(self, port: int) -> Symbol:
        return Symbol(self.recording, Value(self.value.node, port))

    def __getitem__(self, key: Any) -> Symbol:
        item = emit("GetItem", self, key)
        return Symbol(self.recording, item.value, self.is_tuple and isinstance(key, slice))

    def __iter__(self) -> Any:
        raise Untranslatable("loops over a tensor")

    def __bool__(self) -> bool:
        raise Untranslatable("tests a tensor where a plain value is needed")


@dataclass(frozen=True)
class Slices:
    """What `unstack` gives for an axis whose size is not known."""

    x: Symbol
    axis: int

    def __getitem__(self, index: int) -> Symbol:
        every = [slice(None)] * (self.axis if self.axis >= 0 else -1 - self.axis)
        return self.x[(*every, index) if self.axis >= 0 else (..., index, *every)]

    def __iter__(self) -> Any:
        raise Untranslatable("loops over a tensor")


def emit(class_name: str, *args: Any, **config: Any) -> Symbol:
    """Record an operation. A config value that is computed becomes a keyword of its call."""
    computed = {key: value for key, value in config.items() if leaves(value, Symbol)}
    given = {key: _plain(value) for key, value in config.items() if key not in computed}
    return call(operation(class_name, **given), *args, **computed)


def call(layer: Layer, *args: Any, **kwargs: Any) -> Symbol:
    """Record a call of an operation or of a layer that has no weights."""
    if not (symbols := leaves([args, kwargs], Symbol)):
        raise Untranslatable(f"computes {layer.class_name} of constants alone")
    _check_plain([args, kwargs, layer.config])
    recording = symbols[0].recording
    args, kwargs = mapped([args, kwargs], Symbol, lambda symbol: symbol.value)
    name = f"{layer.class_name.lower()}_{len(recording.nodes)}"
    recording.nodes.append(call_node(layer, name, args, kwargs))
    return Symbol(recording, Value(recording.nodes[-1]))


def drawn(function: str, arguments: Any) -> Symbol:
    """Record random numbers. They stop the translation only if the result depends on them."""
    if not (symbols := leaves(arguments, Symbol)):
        raise _random(function)
    result = emit("Copy", symbols[0])
    result.recording.draws[result.value.node] = function
    return result


def _random(function: str) -> Untranslatable:
    return Untranslatable(f"draws random numbers with {function}, so no two runs agree")


def operand(value: Any) -> Any:
    """Return a list of numbers as an array, of the type that TensorFlow would give it."""
    if isinstance(value, list | tuple | np.ndarray) and not leaves(value, Symbol):
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise Untranslatable("computes with something other than numbers")
        array = array.astype({"b": "bool", "f": "float32"}.get(array.dtype.kind, "int32"))
        return array if array.ndim else array.item()
    return value


def _plain(value: Any) -> Any:
    return mapped(value, np.ndarray, np.ndarray.tolist)


def _check_plain(value: Any) -> None:
    if isinstance(value, slice):
        value = [value.start, value.stop, value.step]
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _check_plain(item)
    elif value is not ... and not isinstance(value, Symbol | np.ndarray | int | float | str | None):
        raise Untranslatable(f"uses {value}, which the file does not define")
