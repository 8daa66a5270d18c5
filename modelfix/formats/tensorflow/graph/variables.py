"""Which variable a tensor stands for, and under which key a saver restores it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from modelfix.core.graph import Node, Value
from modelfix.formats.tensorflow.graph.constants import Constants
from modelfix.formats.tensorflow.graph.kinds import (
    ASSIGNS,
    GATES,
    IDENTITIES,
    RESTORES,
    VARIABLES,
    is_write,
)
from modelfix.formats.tensorflow.graph.nodes import outputs


class Restoration(NamedTuple):
    """How a saver restores one variable from a checkpoint.

    `part` is the slice of a partitioned variable, in TensorFlow's notation. `shared_out` says that
    the saver scales the stored value, as it does to divide a sum among the replicas.
    """

    key: str
    part: str = ""
    shared_out: bool = False


def passes_variable_on(node: Node) -> bool:
    """Return whether a node's output is the same memory or handle as its first input."""
    return node.op in IDENTITIES or (is_write(node) and any(outputs(node)))


def source_of(value: Value, outer: Mapping[Value, Value] | None = None) -> Node:
    """Return the node that a tensor comes from, behind identities, gates and assigns.

    With `outer`, the result of `outer_values`, the search continues out of branches and loops.
    """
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
    """Return the tensor at the start of a chain of identities."""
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
    """Map each variable to the tensor that its initializer, `<name>/Assign`, assigns to it."""
    return {
        node.inputs[0].node: node.inputs[1]
        for node in nodes
        if node.op in ASSIGNS and node.name == f"{node.inputs[0].node.name}/Assign"
    }


def is_set_up(write: Node) -> bool:
    """Return whether a write initializes or restores a variable. No later run repeats those."""
    is_initializer = write.name == f"{write.inputs[0].node.name}/Assign"
    return write.op in ASSIGNS and (
        is_initializer or behind_identities(write.inputs[1]).node.op in RESTORES
    )
