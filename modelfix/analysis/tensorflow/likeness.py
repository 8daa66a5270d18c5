"""Whether two tensors are computed in the same way, as one replica's and the first one's are."""

from collections.abc import Mapping

from modelfix.analysis.tensorflow.nodes import ARGUMENT, called_functions
from modelfix.analysis.tensorflow.operators import BRANCHES, SETTABLE, VARIABLES, is_stateful
from modelfix.graph import Graph, Node, Value

# These tell one replica's node from another's, and say nothing of what it computes.
_LABELS = ("frame_name", "metadata", "seed", "seed2", "shared_name")
_READS = ("ReadVariableOp", "ResourceGather")

Pair = tuple[Node, Node]


def is_own(node: Node) -> bool:
    """Whether its value does not follow from its inputs: a feed, a batch, a random draw."""
    return node.op in SETTABLE or (is_stateful(node.op) and node.op not in _READS)


class Likeness:
    """With `shares_inputs`, own values count as alike too. The `unique` are like no other node."""

    def __init__(
        self, functions: Mapping[str, Graph], unique: set[Node], shares_inputs: bool
    ) -> None:
        self.firsts: dict[Node, Node] = {}
        self.tensors: dict[Value, Value] = {}
        self._functions, self._unique, self._shares_inputs = functions, unique, shares_inputs
        self._known: set[Pair] = set()
        # For a replica and one of the first's own values, the node that it stands for there.
        self._taken: dict[tuple[int, Node], Node] = {}

    def pair(self, other: Value, first: Value, replica: int) -> bool:
        """If the two are alike, what lies behind them is entered in `firsts` and `tensors`."""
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
            partner = taken.setdefault((replica, model), node) if is_own(node) else node
            if is_own(node) and (earlier is not model or partner is not node):
                return False
            pending += zip(node.inputs, model.inputs, strict=True)
            for ours, theirs in zip(self._bodies(node), self._bodies(model), strict=True):
                seen.update(zip(ours.native.arguments, theirs.native.arguments, strict=False))
                pending += zip(ours.outputs, theirs.outputs, strict=False)
        self.firsts |= firsts
        self.tensors |= {ours: theirs for ours, theirs in pending if ours != theirs}
        self._known |= seen
        self._taken = taken
        return True

    def _deals_batches(self, node: Node) -> bool:
        """One branch can give each replica its batch, or an empty one, at a port of its own."""
        has_iterator = any(value.node.op == "IteratorV2" for value in node.inputs)
        return self._shares_inputs and node.op in BRANCHES and has_iterator

    def _is_alike(self, node: Node, model: Node) -> bool:
        if node.op != model.op or len(node.inputs) != len(model.inputs) or node in self._unique:
            return False
        if node.op in (ARGUMENT, *VARIABLES) or (not node.inputs and "Table" in node.op):
            return False
        return (self._shares_inputs or not is_own(node)) and self._work(node) == self._work(model)

    def _work(self, node: Node) -> object:
        calls = [key for key, name in called_functions(node) if name in self._functions]
        stated = node.attributes.items()
        return calls, {k: v for k, v in stated if k not in (*calls, *_LABELS) and k[:1] != "_"}

    def _bodies(self, node: Node) -> list[Graph]:
        names = (name for _, name in called_functions(node))
        return [self._functions[name] for name in names if name in self._functions]
