"""Sort a loop's variables into counters, lists and states, and find its number of steps."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from modelfix.core.graph import Graph, Node, Value, downstream
from modelfix.export.sizes import Dim, is_never_negative, larger, smaller
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.graph.calls import outer_values
from modelfix.formats.tensorflow.graph.kinds import is_random
from modelfix.formats.tensorflow.graph.native import arguments_of
from modelfix.formats.tensorflow.graph.variables import behind_identities
from modelfix.formats.tensorflow.operators.lists import TensorList
from modelfix.formats.tensorflow.operators.recurrence.step_values import (
    Columns,
    NotALayer,
    StepValues,
)
from modelfix.formats.tensorflow.operators.registry import Subgraph
from modelfix.formats.tensorflow.operators.values import Operand, entries

# For each operator that writes one element: which of its inputs is the list.
_WRITES = {"TensorListSetItem": 0, "TensorArrayWriteV3": 3}


class Choice(NamedTuple):
    """A value for each example that says whether a step counts: it does if it is `counts_if`."""

    value: Value
    counts_if: bool


class Loop:
    """A While node's variables, by their ports. Raises `NotALayer` for any of another kind.

    A state is a range of a variable's columns. `updates` has its new value, which it takes in the
    steps that its entry in `choices` counts, or else in all.
    """

    def __init__(
        self, node: Node, inputs: Sequence[Operand], subgraphs: Sequence[Subgraph]
    ) -> None:
        unchanged = outer_values(Graph([node], []))
        changing = [port for port in range(len(inputs)) if Value(node, port) not in unchanged]
        self.step, test = (
            StepValues(each.traced(inputs), _varying(each.graph, changing), unchanged)
            for each in subgraphs
        )
        self.arguments = [*map(Value, arguments_of(subgraphs[0].graph))]
        self.counters: list[int] = []
        self.writes: dict[int, Node] = {}
        self.states: dict[int, list[Columns]] = {}
        self.updates: dict[Columns, Columns] = {}
        self.choices: dict[Columns, Choice] = {}
        for port in changing:
            self._sort(port, inputs[port], behind_identities(subgraphs[0].graph.outputs[port]))
        self.step.results = set(self.updates.values())
        condition = subgraphs[1].graph
        counters = [arguments_of(condition)[port] for port in self.counters]
        self.count = _step_count(test, condition.outputs[0], counters)

    def is_counter(self, value: Value) -> bool:
        """Return whether a value of the body is the number of the step."""
        return behind_identities(value) in (self.arguments[port] for port in self.counters)

    def selection(self, x: Columns) -> tuple[Choice, Columns, Columns] | None:
        """If `x` is chosen for each example, return by what, and its values where that counts.

        The result is the choice, what `x` is in a step that counts, and what in another.
        """
        node = x.value.node
        if node.op not in ("Select", "SelectV2"):
            return None
        condition, *sides = node.inputs
        condition, is_column = behind_identities(condition), node.op == "SelectV2"
        while condition.node.op in ("Tile", "ExpandDims"):
            inner = behind_identities(condition.node.inputs[0])
            before, after = (self.step.tensor(each).shape for each in (inner, condition))
            if before[:1] != after[:1] or before[1:] not in ((), (1,)) or len(after) != 2:
                raise NotALayer
            condition, is_column = inner, False
        shape = self.step.tensor(condition).shape
        # A vector chooses rows for Select, but columns for SelectV2.
        if not shape or shape[1:] not in ([(1,)] if is_column else [(), (1,)]):
            raise NotALayer
        counts_if = condition.node.op != "GreaterEqual"
        one, other = (self.step.operand(x, each) for each in sides[:: 1 if counts_if else -1])
        return Choice(condition, counts_if), one, other

    def _sort(self, port: int, start: Operand, result: Value) -> None:
        argument, operands = self.arguments[port], [*map(behind_identities, result.node.inputs)]
        if isinstance(start, TensorList):
            if result.node.op not in _WRITES or operands[_WRITES[result.node.op]] != argument:
                raise NotALayer
            self.writes[port] = result.node
        elif isinstance(start, Tensor) and start.dtype in ("float32", "float16"):
            whole = self.step.whole(argument)
            if self.step.width(result) != whole.width:
                raise NotALayer
            self.states[port] = self._states(whole, self.step.whole(result), None)
        elif isinstance(start, Tensor) and start.dtype in ("int32", "int64") and not start.rank:
            is_sum = result.node.op in ("Add", "AddV2") and operands[0] == argument
            if not is_sum or entries(start) != [0] or self.step.number(operands[1]) != 1:
                raise NotALayer
            self.counters.append(port)
        else:
            raise NotALayer

    def _states(self, old: Columns, new: Columns, choice: Choice | None) -> list[Columns]:
        """Record and return the states that lie side by side in these columns of a variable."""
        if not choice and (found := self.selection(new)) and found[2] == old:
            return self._states(old, found[1], found[0])
        if len(parts := self.step.parts(new)) == 1:
            self.updates[old] = new
            self.choices |= {old: choice} if choice else {}
            return [old]
        states, start = [], old.start
        for part in parts:
            states += self._states(Columns(old.value, start, start + part.width), part, choice)
            start += part.width
        return states


def _varying(graph: Graph, changing: Sequence[int]) -> set[Node]:
    sources = [arguments_of(graph)[port] for port in changing]
    return downstream(graph, [*sources, *filter(is_random, graph.nodes)])


def _step_count(test: StepValues, goes_on: Value, counters: Sequence[Node]) -> Dim:
    """Return the number of steps of a loop that runs while its counters are below fixed bounds."""
    node = behind_identities(goes_on).node
    if node.op == "LogicalAnd":
        return reduce(smaller, (_step_count(test, each, counters) for each in node.inputs))
    if node.op != "Less" or behind_identities(node.inputs[0]).node not in counters:
        raise NotALayer
    bound = test.tensor(node.inputs[1])
    if node.inputs[1].node in test.varying or bound.rank:
        raise NotALayer
    (size,) = entries(bound)
    if size is None:
        return bound.onnx.size_from(bound.maximum(0))
    return size if is_never_negative(size) else larger(size, 0)
