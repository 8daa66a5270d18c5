"""The one structure that every format loads into. Edges point at objects; a name is a label."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from modelfix.core.results import Assumption

PartialShape = tuple[int | None, ...]


@dataclass(eq=False)
class Weight(ABC):
    """A stored tensor. Its values stay in the file until something asks for them."""

    key: str
    stored_key: str
    shape: tuple[int, ...]
    dtype: str

    @property
    @abstractmethod
    def byte_count(self) -> int:
        """The number of bytes that `chunks` yields."""

    @abstractmethod
    def chunks(self) -> Iterator[bytes]:
        """Yield the values in pieces: dense, little-endian and in row-major order."""


class Role(Enum):
    """What a node is. All but an `OPERATION` are variables. A `PARAMETER` needs a weight."""

    OPERATION = auto()
    INPUT = auto()
    PARAMETER = auto()
    # A variable that a model can do without: an optimizer's slot, a counter.
    STATE = auto()


class Origin(NamedTuple):
    """Where a node stood in the source file, and what it was called there."""

    position: int
    name: str


class Value(NamedTuple):
    """One output of a node."""

    node: Node
    port: int = 0


@dataclass(eq=False, slots=True)
class Node:
    """An operator or a variable. `op` and `attributes` are as the format wrote them."""

    op: str
    name: str
    role: Role = Role.OPERATION
    inputs: list[Value] = field(default_factory=list, repr=False)
    control_inputs: list[Node] = field(default_factory=list, repr=False)
    attributes: dict[str, Any] = field(default_factory=dict)
    subgraphs: list[Graph] = field(default_factory=list, repr=False)
    origin: Origin | None = None
    # For a variable: what the graph says of it, and the tensor that fills it.
    shape: PartialShape | None = None
    dtype: str | None = None
    weight: Weight | None = None
    # The key that the variable asks for, in a format where that need not be its name.
    key: str | None = None
    # What else the importer needs to write the node back. Each format has typed accessors for it.
    native: object = field(default=None, repr=False)

    @property
    def is_variable(self) -> bool:
        return self.role is not Role.OPERATION


@dataclass(eq=False)
class Graph:
    """Nodes, each after those that it reads (a loop's back edge aside), and the graph's outputs."""

    nodes: list[Node]
    outputs: list[Value]
    native: object = field(default=None, repr=False)

    @property
    def variables(self) -> list[Node]:
        return [node for node in self.nodes if node.is_variable]

    def readers(self) -> defaultdict[Node, list[tuple[Node, int]]]:
        """Return, for each node, the nodes that read it and at which of their inputs."""
        readers = defaultdict(list)
        for node in self.nodes:
            for slot, value in enumerate(node.inputs):
                readers[value.node].append((node, slot))
        return readers

    def replace(self, replacements: Mapping[Node, Node]) -> None:
        """Remove nodes, and point all that read them at their replacements."""

        def moved(values: list[Value]) -> list[Value]:
            return [Value(replacements.get(node, node), port) for node, port in values]

        self.nodes = [node for node in self.nodes if node not in replacements]
        self.outputs = moved(self.outputs)
        for node in self.nodes:
            node.inputs = moved(node.inputs)
            node.control_inputs = [replacements.get(other, other) for other in node.control_inputs]

    def with_subgraphs(self) -> list[Graph]:
        """Return this graph and all the bodies of its loops and branches, outer ones first."""
        graphs = [self]
        for graph in graphs:
            graphs.extend(inner for node in graph.nodes for inner in node.subgraphs)
        return graphs


@dataclass(eq=False, kw_only=True)
class Model(ABC):
    """A graph with its weights. Each format has a subclass that knows how it names and saves."""

    format: ClassVar[str]
    scope_separator: ClassVar[str]
    can_untie: ClassVar[bool] = True

    path: Path
    graph: Graph
    functions: dict[str, Graph] = field(default_factory=dict)
    weights_path: Path | None = None
    weights: list[Weight] = field(default_factory=list)
    # What the importer and the transforms had to assume.
    assumptions: list[Assumption] = field(default_factory=list)

    def graphs(self) -> list[Graph]:
        """Return every graph whose names a repair may change, with subgraphs and functions."""
        roots = [self.graph, *self.functions.values()]
        return [graph for root in roots for graph in root.with_subgraphs()]

    def sources(self) -> list[Path]:
        """Return the files that the model was read from."""
        return [*filter(None, [self.path, self.weights_path])]

    def rename(self, node: Node, name: str) -> None:
        """Relabel a node. A weight that was stored under the node's name follows it."""
        if node.weight and node.weight.key == node.name:
            node.weight.key = name
        node.name = name

    def source_key(self, variable: Node) -> str:
        """Return the key that a variable asked for in the source file, before any rename."""
        return variable.origin.name if variable.origin else variable.name

    def source_name(self, node: Node) -> str:
        """Return what `node.name` was when the model was loaded."""
        return node.origin.name if node.origin else node.name

    def readings_by_order(self, variables: list[Node]) -> list[dict[str, Weight]]:
        """Return up to two ways to give each variable a weight, if the keys hold no graph names.

        Only a format that has such keys, and knows in what order they are saved, has any.
        """
        return []

    def bind_weights(self) -> None:
        """Give each variable the weight whose key is its name."""
        by_key = {weight.key: weight for weight in self.weights}
        for variable in self.graph.variables:
            variable.weight = by_key.get(variable.name)
            if variable.weight:
                variable.role = Role.PARAMETER

    @abstractmethod
    def output_names(self, node: Node, name: str) -> list[str]:
        """Return what the format would call the outputs of `node`, if it were called `name`."""

    @abstractmethod
    def identity(self, value: Value, name: str) -> Node:
        """Return a new node that passes `value` on."""

    @abstractmethod
    def other_weights(self, names: Iterable[str]) -> Path | None:
        """Return another file beside the model that has a weight for each of `names`, if any."""

    @abstractmethod
    def files(self) -> dict[str, Iterable[bytes]]:
        """Return the model as it now stands, in its own format: each file's name and content."""


def upstream(nodes: Iterable[Node]) -> set[Node]:
    """Return the nodes, and all that they are computed from."""
    seen = set(nodes)
    pending = list(seen)
    while pending:
        for source, _ in pending.pop().inputs:
            if source not in seen:
                seen.add(source)
                pending.append(source)
    return seen


def downstream(graph: Graph, nodes: Iterable[Node]) -> set[Node]:
    """Return the nodes, and all that is computed from them, also around loops."""
    reached = set(nodes)
    pending = list(reached)
    readers = graph.readers() if pending else {}
    while pending:
        fresh = {reader for reader, _ in readers[pending.pop()]} - reached
        reached |= fresh
        pending += fresh
    return reached
