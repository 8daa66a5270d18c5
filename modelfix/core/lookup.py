"""Find the tensors that `--input`, `--output` and `--set` name."""

import difflib
import re

from modelfix.core.faults import AMBIGUOUS_NAME, WRONG_OPTION
from modelfix.core.findings import Finding, listed
from modelfix.core.graph import Graph, Node, Value

# MXNet's own names for a node's outputs, and `node:1`.
_OUTPUT_NAME = re.compile(r"(.*)(?:(?:_output|:)([0-9]*)|_(state|state_cell|score))", re.DOTALL)
_PORTS = {"state": 1, "state_cell": 2, "score": 1}


class Lookup:
    """Finds a graph's tensors by a node's present name, or by the one it had in the source file.

    It raises nothing. Unknown and ambiguous names are gathered in `findings`.
    """

    def __init__(self, graph: Graph) -> None:
        self.findings: list[Finding] = []
        self._present: dict[str, Node] = {}
        self._original: dict[str, list[Node]] = {}
        for node in graph.nodes:
            self._present.setdefault(node.name, node)
            if node.origin:
                self._original.setdefault(node.origin.name, []).append(node)

    def find(self, flag: str, text: str) -> Value | None:
        """Return the tensor that `text` names, or None. `flag` is quoted in the findings."""
        candidates = [(text, 0)]
        if match := _OUTPUT_NAME.fullmatch(text):
            candidates.append((match[1], _PORTS.get(match[3]) or int(match[2] or 0)))
        for name, port in candidates:
            node = self._present.get(name) or next(iter(self._original.get(name, [])), None)
            if node and not (node.is_variable and port):
                self._warn_of_namesakes(flag, name, node)
                return Value(node, port)
        nearest = difflib.get_close_matches(text, self._present, cutoff=0.5)
        advice = f"The nearest: {listed(nearest)}" if nearest else "`modelfix inspect` lists names"
        message = f"{flag} {text}: the graph has no node of that name\n{advice}"
        self.findings.append(WRONG_OPTION.unfixed(message))
        return None

    def _warn_of_namesakes(self, flag: str, name: str, node: Node) -> None:
        namesakes = self._original.get(name, [])
        others = [other.name for other in namesakes if other is not node]
        if node in namesakes and others and not node.is_variable:
            message = (
                f"{flag} {name} takes one of {len(namesakes)} nodes that had this name\n"
                f"The others are now {listed(others)}"
            )
            self.findings.append(AMBIGUOUS_NAME.unfixed(message, [node.name, *others]))
