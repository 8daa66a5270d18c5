"""Tell from a node's name scope which replica it belongs to."""

import re

from modelfix.core.graph import Graph

_SCOPE = re.compile(r"(?:^|(?<=/))(replica|update|tower|clone)_([1-9][0-9]*)(_[0-9]+)?/")
_FIRST_UPDATE = re.compile(r"(?:^|(?<=/))update_0(_[0-9]+)?/")


class TowerScopes:
    """The name scopes of one graph that mark a replica, such as `replica_1/` or `tower_2/`.

    `is_strategy` says whether a `tf.distribute` strategy built the graph.
    """

    def __init__(self, graph: Graph, is_strategy: bool) -> None:
        names = [node.name for node in graph.nodes]
        self._words = {"replica", "tower", "clone"}
        # An optimizer's scopes update, update_1 and so on are for its variables, not for replicas.
        self._updating: set[str] = set()
        if is_strategy:
            # A strategy's word was `tower` up to TensorFlow 1.12. Since then, a tower is a model's.
            tops = {name.partition("/")[0] for name in names}
            is_old = "tower_1" in tops and "replica_1" not in tops
            self._words = {"replica", "tower"} if is_old else {"replica"}
            found = (match for name in names for match in _FIRST_UPDATE.finditer(name))
            self._updating = {match.string[: match.start()] for match in found}

    def replica(self, name: str) -> int:
        """Return the number of the replica that a node name belongs to. Shared nodes get 0."""
        return next((int(m[2]) for m in _SCOPE.finditer(name) if self._is_others(m)), 0)

    def namesakes(self, name: str) -> list[str]:
        """Return the names that this node may have in the first replica: unscoped, or with a 0."""

        def renamed(first: str) -> str:
            return _SCOPE.sub(lambda m: m.expand(first) if self._is_others(m) else m[0], name)

        return [renamed(""), renamed(r"\1_0\3/")]

    def _is_others(self, match: re.Match[str]) -> bool:
        if match[1] == "update":
            return match.string[: match.start()] in self._updating
        return match[1] in self._words
