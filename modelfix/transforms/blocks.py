"""Find the blocks that a graph calls more than once, and which node belongs to which call."""

from collections import defaultdict
from dataclasses import dataclass

from modelfix.core.graph import Graph, Node, Role
from modelfix.transforms.names import common_scope, same_named


@dataclass(frozen=True)
class Block:
    """A group of nodes that the graph holds several times, with the same names and parameters.

    `calls[k][i]` is the block's node `i` in call `k`.
    """

    calls: list[list[Node]]

    @property
    def name(self) -> str:
        """A name for messages: the scope that the nodes share, or else the first and last node."""
        names = [node.name for node in self.calls[0]]
        return common_scope(names) or f"{names[0]} to {names[-1]}"

    @property
    def parameters(self) -> list[Node]:
        """The parameters that every call reads, each listed once."""
        return list(dict.fromkeys(source for node in self.calls[0] for source in _weights(node)))


def shared_blocks(graph: Graph) -> list[Block]:
    """Return each connected group of nodes that repeats with its names, attributes and parameters.

    A group that reads no parameter is no block.
    """
    repeats = _repeats(graph)
    partners = _partners(repeats)
    position = {node: index for index, node in enumerate(graph.nodes)}
    placed: set[int] = set()
    blocks = []
    for start, nodes in enumerate(repeats):
        if start in placed:
            continue
        placed.add(start)
        layers = [(start, nodes)]
        # The wiring, and not the file's order, says which copy is in which call.
        for index, copies in layers:
            for other, partner in partners[index]:
                if other not in placed:
                    placed.add(other)
                    layers.append((other, [partner[node] for node in copies]))
        ordered = sorted((copies for _, copies in layers), key=lambda copies: position[copies[0]])
        block = Block([list(call) for call in zip(*ordered, strict=True)])
        if block.parameters:
            blocks.append(block)
    return blocks


def _weights(node: Node) -> tuple[Node, ...]:
    return tuple(source for source, _ in node.inputs if source.role is Role.PARAMETER)


def _repeats(graph: Graph) -> list[list[Node]]:
    """Return the groups of operators that agree in name, op, attributes and parameters."""
    groups = defaultdict(list)
    repeated = {node for group in same_named(graph.nodes) for node in group}
    for node in graph.nodes:
        if node in repeated and not node.is_variable:
            attributes = repr(sorted(node.attributes.items()))
            groups[node.name, node.op, len(node.inputs), attributes, _weights(node)].append(node)
    return [group for group in groups.values() if len(group) > 1]


def _partners(repeats: list[list[Node]]) -> defaultdict[int, list[tuple[int, dict[Node, Node]]]]:
    """Map each group's index in `repeats` to the groups that are wired to it one to one.

    A partner is given by its index, and by a map from this group's nodes to the partner's.
    """
    group_of = {node: index for index, nodes in enumerate(repeats) for node in nodes}
    partners = defaultdict(list)
    for index, nodes in enumerate(repeats):
        for slot in range(len(nodes[0].inputs)):
            sources = [node.inputs[slot].node for node in nodes]
            other = group_of.get(sources[0], index)
            one_to_one = len(repeats[other]) == len(nodes) and set(sources) == set(repeats[other])
            if other != index and one_to_one:
                partners[index].append((other, dict(zip(nodes, sources, strict=True))))
                partners[other].append((index, dict(zip(sources, nodes, strict=True))))
    return partners
