"""Take the other replicas' towers out of a graph whose variables are already merged."""

from collections.abc import Iterable, Iterator

from modelfix.core.graph import Graph, Node, Value, downstream
from modelfix.formats.tensorflow.graph.editing import Editor, merge, remove, sources
from modelfix.formats.tensorflow.graph.kinds import ASSIGNS, INCREMENTS, VARIABLES, is_write
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.formats.tensorflow.graph.native import function_of
from modelfix.formats.tensorflow.graph.nodes import ARGUMENT
from modelfix.formats.tensorflow.graph.variables import source_of
from modelfix.formats.tensorflow.transforms.likeness import Likeness, is_own
from modelfix.formats.tensorflow.transforms.tower_scopes import TowerScopes


class Towers:
    """The towers of one graph other than the first. A tower is one replica's copy of the network.

    Call `obstacle` first, and `remove` only if it returns None. The `named` nodes must stay as they
    are. Towers that a person wrote may be the two sides of a siamese network, so only those of a
    strategy give up their own inputs.
    """

    def __init__(
        self, model: TensorFlowModel, graph: Graph, named: set[Node], is_strategy: bool
    ) -> None:
        self._graph, self._named, self._is_strategy = graph, named, is_strategy
        self._scopes = TowerScopes(graph, is_strategy)
        work = [node for node in graph.nodes if node.op not in (ARGUMENT, *VARIABLES)]
        self._nodes = {node for node in work if self._scopes.replica(node.name)}
        if len(self._nodes) == len(work):  # A branch or a loop of one tower.
            self._nodes = set()
        self._likeness = Likeness(model.functions, named, is_strategy and not model.keeps_inputs)

    @property
    def have_own_inputs(self) -> bool:
        """Whether `obstacle` paired a tower's own inputs or random draws with the first tower's."""
        return any(is_own(value.node) for value in self._likeness.tensors)

    def obstacle(self) -> Node | None:
        """Return a needed node that has no counterpart in the first tower, or None.

        This also finds the counterparts that `remove` uses.
        """
        if not self._nodes:
            return None
        graph, towers = self._graph, self._nodes
        by_name = {node.name: node for node in graph.nodes if node not in towers}
        writes = [node for node in graph.nodes if is_write(node) and node not in towers]
        for value, beside in self._needed():
            node = value.node
            if is_write(node) and not (self._is_strategy and node.op in ASSIGNS | INCREMENTS):
                return node
            names = self._scopes.namesakes(node.name)
            namesakes = [by_name[name] for name in names if name in by_name]
            peers = _writes_to(source_of(node.inputs[0]), writes) if is_write(node) else ()
            # Keras builds a model once more before the towers, so a name alone can mislead.
            likely = sorted(beside, key=lambda each: each.node not in namesakes)
            likely += (Value(each, value.port) for each in (*namesakes, *peers))
            replica, pair = self._scopes.replica(node.name), self._likeness.pair
            alike = (pair(value, each, replica) for each in likely if each.node not in towers)
            if node not in self._likeness.firsts and not any(alike):
                return node
        return None

    def _needed(self) -> Iterator[tuple[Value, list[Value]]]:
        """Yield each tower tensor that must be replaced, with the other inputs of its reader.

        Its counterpart in the first tower is often among those.
        """
        graph, towers = self._graph, self._nodes
        gathered = (node.inputs for node in graph.nodes if node not in towers)
        for values in (*gathered, graph.outputs):
            yield from ((value, values) for value in values if value.node in towers)
        for node in graph.nodes:
            is_kept = is_write(node) or node in self._named or not self._is_strategy
            if node in towers and is_kept:
                yield Value(node), []

    def remove(self) -> int:
        """Remove the towers, and return by how many nodes the graph shrank."""
        graph, towers = self._graph, self._nodes
        if not towers:
            return 0
        before, was_read = len(graph.nodes), _read(graph)
        editor, firsts = Editor(graph), self._likeness.firsts
        # The first tower now makes the increments of all towers.
        increments = [firsts[n] for n in graph.nodes if n in towers and n.op in INCREMENTS]
        for write in dict.fromkeys(increments):
            shares = [write.inputs[1]] * (1 + increments.count(write))
            write.inputs[1] = editor.beside(write)("AddN", *shares)
        _one_iterator(graph)
        present = set(graph.nodes)
        owned = (node for node in firsts if node in towers or is_own(node))
        merge(graph, {node: firsts[node] for node in owned if node in present})
        remove(graph, towers)
        self._sweep(was_read)
        return before - len(graph.nodes)

    def _sweep(self, was_read: set[Node]) -> None:
        """Remove what only the towers read, such as their share of a batch."""
        graph = self._graph
        while unread := {
            node
            for node in was_read.intersection(graph.nodes) - _read(graph) - self._named
            if node.op not in (ARGUMENT, "NoOp", *VARIABLES) and not is_write(node)
        }:
            remove(graph, unread)


def _writes_to(variable: Node, writes: Iterable[Node]) -> Iterator[Node]:
    return (write for write in writes if source_of(write.inputs[0]) is variable)


def _read(graph: Graph) -> set[Node]:
    """Return the nodes that another node, an output or a control output depends on directly."""
    read = {source for node in graph.nodes for source in sources(node)}
    function = function_of(graph)
    effects = function.effects.values() if function else ()
    return read.union(effects, (value.node for value in graph.outputs))


def _one_iterator(graph: Graph) -> None:
    """Replace a MultiDeviceIterator and its iterators by one iterator on the dataset itself.

    It deals batches out in turn, so it would wait for ever on a replica that no longer reads.
    """
    for start in [node for node in graph.nodes if node.op == "MultiDeviceIteratorInit"]:
        dataset, dealer = start.inputs[:2]
        dealt = downstream(graph, [dealer.node])
        makers = [node for node in graph.nodes if node in dealt and node.op == "MakeIterator"]
        if not makers:
            continue
        readers = graph.readers()
        first, *others = dict.fromkeys(maker.inputs[1].node for maker in makers)
        same = dict.fromkeys(others, first)
        for other in others:
            for (ours, _), (theirs, _) in zip(readers[other], readers[first], strict=False):
                if ours.op == theirs.op and ours is not theirs:
                    same[ours] = theirs
        for maker in makers:
            maker.inputs[0] = dataset
        merge(graph, same)
        remove(graph, dealt - set(makers))
