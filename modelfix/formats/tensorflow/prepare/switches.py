"""Find the inputs and variables that choose between training and inference, by what they do.

A switch is tried both ways on a copy of the graph. It is a training switch if one way draws random
numbers that the other does not, or takes a batch's statistics where the other reads stored ones.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from modelfix.core.graph import Graph, Node, Value, Weight
from modelfix.formats.tensorflow.graph.calls import (
    copied,
    drop_control_edges,
    every_node,
    outer_values,
    prune,
)
from modelfix.formats.tensorflow.graph.constants import Constants
from modelfix.formats.tensorflow.graph.editing import become_constant
from modelfix.formats.tensorflow.graph.kinds import (
    BRANCHES,
    IDENTITIES,
    SETTABLE,
    VARIABLES,
    is_write,
)
from modelfix.formats.tensorflow.graph.library import tensorflow
from modelfix.formats.tensorflow.graph.nodes import attribute
from modelfix.formats.tensorflow.graph.predictions import candidates
from modelfix.formats.tensorflow.graph.weights import TensorWeight
from modelfix.formats.tensorflow.prepare.branches import remove_dead_branches
from modelfix.formats.tensorflow.prepare.draws import Draws
from modelfix.formats.tensorflow.prepare.freezing import retype
from modelfix.formats.tensorflow.prepare.statistics import count_statistics, is_stored_tensor

_TESTS = BRANCHES | {"Cast", "Equal", "NotEqual"}


@dataclass(frozen=True)
class _Work:
    """A summary of what the outputs need when the switches have certain values."""

    masks: int
    other_draws: int
    batch_statistics: int
    stored_statistics: int
    weights: frozenset[str]
    nodes: int
    has_outputs: bool

    def trains(self, other: "_Work") -> bool:
        """Return whether this is training, where the other is inference."""
        if self.has_outputs != other.has_outputs:
            return other.has_outputs  # An output inside a branch leaves no choice.
        if self.batch_statistics > other.batch_statistics and (
            self.stored_statistics < other.stored_statistics
        ):
            return True
        # An option that chooses between layers is no training switch, even if one has dropout.
        if self.other_draws > other.other_draws:
            return other.weights <= self.weights
        return self.masks > other.masks and other.weights == self.weights


def training_switches(
    graph: Graph, taken: set[Node], stored: Mapping[Node, Weight | None]
) -> dict[Node, bool]:
    """Map each training switch to the value that selects inference.

    The `taken` nodes, which the user named with `--input`, are skipped. `stored` has each
    variable's weight.
    """
    undecided = [node for node in _flags(graph) if node not in taken]
    defaults = {n: value for n in undecided if (value := _default(n, stored)) is not None}
    found: dict[Node, bool] = {}
    while choices := [each for node in undecided if (each := _choice(graph, node, found))]:
        # A switch inside an option's branch makes the option look like one too, until it is set.
        _, node, value = min(choices, key=lambda choice: choice[0])
        undecided.remove(node)
        # Override a default only if the model, as it is loaded, really trains with it.
        if defaults.get(node, value) != value:
            as_loaded = _work(graph, defaults | found, keeps_defaults=True)
            if not as_loaded.trains(_work(graph, defaults | found | {node: value}, True)):
                continue
        found[node] = value
    return found


def _flags(graph: Graph) -> list[Node]:
    """Return the scalars that are booleans, or integers that are only tested."""
    readers, found = graph.readers(), []
    for node in (n for n in graph.nodes if n.op in SETTABLE | VARIABLES and not n.shape):
        dtype = tensorflow().as_dtype(attribute(node, "dtype"))
        passed, uses = [node], list[Node]()
        if dtype.is_integer:
            for each in passed:
                for reader, _ in readers[each]:
                    if reader.op in IDENTITIES or reader.op == "ReadVariableOp":
                        passed.append(reader)
                    else:
                        uses.append(reader)
        if dtype.is_bool or (uses and all(n.op in _TESTS or is_write(n) for n in uses)):
            found.append(node)
    return found


def _default(switch: Node, stored: Mapping[Node, Weight | None]) -> Any:
    """Return what a switch holds unless it is fed, or None."""
    if switch.op == "PlaceholderWithDefault":
        return Constants().scalar(switch.inputs[0])
    weight = stored.get(switch)
    return weight.array().item() if isinstance(weight, TensorWeight) and not weight.shape else None


def _choice(
    graph: Graph, switch: Node, found: Mapping[Node, bool]
) -> tuple[tuple[int, int], Node, bool] | None:
    """Return a rank, the switch, and its value for inference. None if it is no training switch."""
    off, on = (_work(graph, {**found, switch: value}) for value in (False, True))
    for value, inference, training in ((False, off, on), (True, on, off)):
        if training.trains(inference):
            left = inference.masks + inference.other_draws + inference.batch_statistics
            return (left, -inference.nodes), switch, value
    return None


def _work(source: Graph, values: Mapping[Node, Any], keeps_defaults: bool = False) -> _Work:
    """Return what the outputs need at these values. Other inputs are open, or at their defaults."""
    graph, copies = copied(source)
    if not graph.outputs:
        ends = set(candidates(graph))
        graph.outputs = [Value(node) for node in graph.nodes if node.name in ends]
    for node, value in values.items():
        become_constant(copies[node], value, attribute(node, "dtype"))
    for node in graph.nodes:
        if node.op == "PlaceholderWithDefault" and not keeps_defaults:
            node.op, node.inputs = "Placeholder", []
    prune(graph)
    retype(graph)
    dead = remove_dead_branches(graph)
    has_outputs = dead.isdisjoint(value.node for value in graph.outputs)
    drop_control_edges(graph)
    prune(graph)

    nodes = [*every_node(graph)]
    draws, constants = Draws(graph), Constants(outer_values(graph))
    masks = draws.masks(nodes)
    variables = [node for node in nodes if node.op in VARIABLES]
    return _Work(
        sum(mask.share_kept(constants) != 1 for mask in masks),
        len({node for node in nodes if draws.is_draw(node)} - {mask.draw for mask in masks}),
        *count_statistics(graph),
        frozenset(node.name for node in variables or filter(is_stored_tensor, nodes)),
        len(nodes),
        has_outputs,
    )
