"""A Keras model: its graphs, its weights, and the release that it ran on."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from modelfix.core.graph import Graph, Model, Node, Value
from modelfix.formats.keras.graph.records import Layer, Route, call_node, layers_in, with_bodies
from modelfix.formats.keras.graph.release import Release
from modelfix.formats.keras.graph.weights import KerasWeight


@dataclass(eq=False, kw_only=True)
class KerasModel(Model):
    """`root` is the model as a layer, and `graph` its body. `weights` are the arrays as stored.

    `routes` has the place in the file of each origin's position, within the model that lists it.
    """

    format = "keras"
    scope_separator = "_"

    root: Layer
    release: Release
    routes: dict[int, Route] = field(default_factory=dict)
    # An HDF5 file's `training_config`, as text. A zip has `compile_config` in the root's `entry`.
    training_config: str | None = None
    has_optimizer_state: bool = False
    # The optimizer's arrays by their paths, if they are in the layout of Keras 3.
    optimizer_state: dict[str, KerasWeight] = field(default_factory=dict)
    # What the importer read the architecture and the weights from, beyond the two paths.
    further_sources: list[Path] = field(default_factory=list)

    def graphs(self) -> list[Graph]:
        return with_bodies(self.graph)

    def layers(self) -> list[Layer]:
        """Return every layer once: those of nested models, and those in wrappers too."""
        called = (layer for graph in self.graphs() for layer in layers_in(graph))
        return list(dict.fromkeys(each for layer in called for each in layer.with_inner()))

    def sources(self) -> list[Path]:
        return list(dict.fromkeys([*super().sources(), *self.further_sources]))

    def bind_weights(self) -> None:
        """Do nothing. Keras gives a layer its weights by position, whatever they are called."""

    def output_names(self, node: Node, name: str) -> list[str]:
        return []

    def identity(self, value: Value, name: str) -> Node:
        config: dict[str, Any] = {"name": name}
        return call_node(Layer("Identity", config), name, [value])

    def other_weights(self, names: Iterable[str]) -> Path | None:
        return None
