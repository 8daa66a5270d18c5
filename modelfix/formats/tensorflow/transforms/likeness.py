"""Decide whether a tensor of another replica is computed in the same way as the first's."""

from collections.abc import Mapping

from modelfix.core.graph import Graph, Node, Value
from modelfix.formats.tensorflow.graph.kinds import BRANCHES, SETTABLE, VARIABLES, is_stateful
from modelfix.formats.tensorflow.graph.native import arguments_of
from modelfix.formats.tensorflow.graph.nodes import ARGUMENT, called_functions

# These tell one replica's node from another's, and say nothing of what it computes.
_LABELS = ("frame_name", "metadata", "seed", "seed2", "shared_name")
_READS = ("ReadVariableOp", "ResourceGather")

Pair = tuple[Node, Node]


def is_own(node: Node) -> bool:
    """Return whether a node's value does not follow from its inputs.

    Examples are a placeholder, an iterator's batch and a random draw. Each replica has its own.
    """
    return node.op in SETTABLE or (is_stateful(node.op) and node.op not in _READS)


class Likeness:
    """Pairs the nodes of other replicas with their counterparts in the first replica.

    `firsts` maps each paired node to its counterpart, and `tensors` does the same for tensors. With
    `shares_inputs`, nodes for which `is_own` holds can be paired too, as if all replicas got the
    same batch. The `unique` nodes are never paired.
    """

    def __init__(
        self, functions: Mapping[str, Graph], unique: set[Node], shares_inputs: bool
    ) -> None:
        self.firsts: dict[Node, Node] = {}
        self.tensors: dict[Value, Value] = {}
        self._functions, self._unique, self._shares_inputs = functions, unique, shares_inputs
        self._known: set[Pair] = set()
        # Maps a replica's number and an `is_own` node of the first replica to that replica's node.
        self._taken: dict[tuple[int, Node], Node] = {}

    def pair(self, other: Value, first: Value, replica: int) -> bool:
        """Return whether `other`, a tensor of `replica`, is computed in the same way as `first`.

        If so, the two and all the pairs upstream of them are added to `firsts` and `tensors`.
        """
        pending, firsts, seen = [(other, first)], dict[Node, Node](), set[Pair]()
        taken = dict(self._taken)
        for (node, port), (model, its_port) in pending:
            if port != its_port and not (node is model and self._deals_batches(node)):
                return False
            if node is model or (node, model) in seen or (node, model) in self._known:
                continue
            seen.add((node, model))
            earlier = self.firsts.get(node) or firsts.setdefault(node, model)
            if not self._is_alike(node, model):
                return False
            # Inputs and draws must pair one to one within a replica.
            partner = taken.setdefault((replica, model), node) if is_own(node) else node
            if is_own(node) and (earlier is not model or partner is not node):
                return False
            pending += zip(node.inputs, model.inputs, strict=True)
            for ours, theirs in zip(self._bodies(node), self._bodies(model), strict=True):
                seen.update(zip(arguments_of(ours), arguments_of(theirs), strict=False))
                pending += zip(ours.outputs, theirs.outputs, strict=False)
        self.firsts |= firsts
        self.tensors |= {ours: theirs for ours, theirs in pending if ours != theirs}
        self._known |= seen
        self._taken = taken
        return True

    def _deals_batches(self, node: Node) -> bool:
        """Return whether a node is a branch that gives each replica its batch, a port for each."""
        has_iterator = any(value.node.op == "IteratorV2" for value in node.inputs)
        return self._shares_inputs and node.op in BRANCHES and has_iterator

    def _is_alike(self, node: Node, model: Node) -> bool:
        if node.op != model.op or len(node.inputs) != len(model.inputs) or node in self._unique:
            return False
        if node.op in (ARGUMENT, *VARIABLES) or (not node.inputs and "Table" in node.op):
            return False
        return (self._shares_inputs or not is_own(node)) and self._work(node) == self._work(model)

    def _work(self, node: Node) -> object:
        """Return the attributes that decide what a node computes, in a form to compare."""
        calls = [key for key, name in called_functions(node) if name in self._functions]
        stated = node.attributes.items()
        return calls, {k: v for k, v in stated if k not in (*calls, *_LABELS) and k[:1] != "_"}

    def _bodies(self, node: Node) -> list[Graph]:
        names = (name for _, name in called_functions(node))
        return [self._functions[name] for name in names if name in self._functions]
