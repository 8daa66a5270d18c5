"""Read the nodes of a composed YAML document."""

from collections.abc import Iterator

from yaml import MappingNode, Node, ScalarNode, SequenceNode

Item = tuple[SequenceNode, ScalarNode]


def entries_of(node: Node | None) -> dict[str, Node]:
    """Return a mapping's values by their keys in lower case. Any other node has none."""
    pairs = node.value if isinstance(node, MappingNode) else ()
    return {key.value.lower(): value for key, value in pairs if isinstance(key, ScalarNode)}


def word_of(node: Node | None) -> str:
    """Return a scalar's text in lower case. It is empty for any other node."""
    return str(node.value).lower() if isinstance(node, ScalarNode) else ""


def items_of(node: Node | None) -> Iterator[Item]:
    """Yield each scalar of a list, with the list."""
    if isinstance(node, SequenceNode):
        yield from ((node, each) for each in node.value if isinstance(each, ScalarNode))


def below(node: Node | None, *path: str) -> Node | None:
    """Return the node that the keys lead to, or None. Merges (`<<`) are followed."""
    for key in path:
        mappings, found = [node], None
        for each in mappings:
            entries = entries_of(each)
            found = found or entries.get(key)
            merged = entries.get("<<")
            sources = merged.value if isinstance(merged, SequenceNode) else [merged]
            mappings += [source for source in sources if source not in mappings]
        node = found
    return node


def elements(node: Node | None) -> list[Node]:
    """Return the elements of a list. Any other node has none."""
    return list(node.value) if isinstance(node, SequenceNode) else []
