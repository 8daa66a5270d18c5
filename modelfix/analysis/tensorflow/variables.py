"""Which variable a tensor stands for, and under which key a saver restores it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from modelfix.analysis.tensorflow.constants import Constants
from modelfix.analysis.tensorflow.nodes import outputs
from modelfix.analysis.tensorflow.operators import (
    ASSIGNS,
    GATES,
    IDENTITIES,
    RESTORES,
    VARIABLES,
    is_write,
)
from modelfix.graph import Node, Value


class Restoration(NamedTuple):
    """`part` is a slice in TensorFlow's notation. What replicas add up is `shared_out`."""

    key: str
    part: str = ""
    shared_out: bool = False


def passes_variable_on(node: Node) -> bool:
    """Whether its output is its first input's own memory, or handle."""
    return node.op in IDENTITIES or (is_write(node) and any(outputs(node)))


def source_of(value: Value, outer: Mapping[Value, Value] | None = None) -> Node:
    """The node behind identities, gates, assignments and, with `outer`, subgraphs' arguments."""
    while True:
        if outer and value in outer:
            value = outer[value]
        elif value.node.op == "IdentityN":
            value = value.node.inputs[value.port]
        elif value.node.inputs and (value.node.op in GATES or passes_variable_on(value.node)):
            value = value.node.inputs[0]
        else:
            return value.node


def behind_identities(value: Value) -> Value:
    while value.node.op in IDENTITIES:
        value = value.node.inputs[0]
    return value


def savers(nodes: Iterable[Node]) -> dict[Node, dict[Node, Restoration]]:
    """Return what each saver restores. A saver is known by the node that gives its file name."""
    constants, by_file = Constants(), dict[Node, dict[Node, Restoration]]()
    for node in nodes:
        if node.op not in ASSIGNS or (variable := source_of(node.inputs[0])).op not in VARIABLES:
            continue
        value = behind_identities(node.inputs[1])
        shared_out = value.node.op in ("Mul", "RealDiv")
        if shared_out or value.node.op == "Reshape":
            value = behind_identities(value.node.inputs[0])
        if value.node.op in RESTORES:
            texts = [constants.of(each) for each in value.node.inputs[1:3]]
            found = [each.ravel()[value.port].decode() for each in texts if each is not None]
            if len(found) == len(texts):
                saver = by_file.setdefault(source_of(value.node.inputs[0]), {})
                saver.setdefault(variable, Restoration(found[0], "".join(found[1:]), shared_out))
    return by_file


def initial_values(nodes: Iterable[Node]) -> dict[Node, Value]:
    """For each variable, what the initializer that TensorFlow made for it assigns."""
    return {
        node.inputs[0].node: node.inputs[1]
        for node in nodes
        if node.op in ASSIGNS and node.name == f"{node.inputs[0].node.name}/Assign"
    }


def is_set_up(write: Node) -> bool:
    """Whether it is a variable's initializer or its restoration, which no later run repeats."""
    is_initializer = write.name == f"{write.inputs[0].node.name}/Assign"
    return write.op in ASSIGNS and (
        is_initializer or behind_identities(write.inputs[1]).node.op in RESTORES
    )
