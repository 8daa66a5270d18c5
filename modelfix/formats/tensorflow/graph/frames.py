"""Turn TensorFlow 1's control flow into If and While nodes that own their bodies.

TensorFlow 1 marks a branch by Switch and Merge nodes, and a loop by Enter, Merge, Switch,
NextIteration and Exit. What lies in which branch is also told by control edges, so this must run
before those are dropped.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from modelfix.core.graph import Graph, Node, Value, upstream
from modelfix.formats.tensorflow.graph.editing import Editor, become, put_in_order
from modelfix.formats.tensorflow.graph.native import Function
from modelfix.formats.tensorflow.graph.nodes import ARGUMENT, attribute_value, text, type_of

# A condition for a node to run: a predicate and its value, or the name of a loop.
Guard = tuple[Value, int] | str


def make_functional(graph: Graph) -> None:
    """Rewrite the branches and loops of a graph and its subgraphs, the innermost first.

    What is not in the form that `tf.cond` and `tf.while_loop` write is left as it is.
    """
    for inner in graph.with_subgraphs():
        if any(node.op == "Merge" for node in inner.nodes):
            _Rewriter(inner).run()


class _Rewriter:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._editor = graph, Editor(graph)
        self._guards: dict[Node, frozenset[Guard]] = {}
        put_in_order(graph)
        for node in graph.nodes:
            self._guards[node] = self._found_guards(node)

    def run(self) -> None:
        needed = upstream(value.node for value in self._graph.outputs)
        # The ends of each loop by its LoopCond, and of the branches by their predicate.
        ends: dict[tuple[frozenset[Guard], Value], list[Node]] = defaultdict(list)
        for node in (node for node in self._graph.nodes if node in needed):
            if node.op == "Exit" and _is_loop_switch(node.inputs[0].node):
                ends[self._guards[node], _predicate(node.inputs[0].node)].append(node)
            elif node.op == "Merge" and (sides := self._sides(node)):
                ends[self._guards[node], sides[0]].append(node)
        for (guards, predicate), nodes in sorted(ends.items(), key=lambda end: -len(end[0][0])):
            if predicate.node.op == "LoopCond":
                self._guards[self._loop(predicate.node, nodes)] = guards
            else:
                for merges in self._separate(predicate, nodes):
                    self._guards[self._branch(predicate, merges)] = guards
        put_in_order(self._graph)

    def _of(self, value: Value) -> frozenset[Guard]:
        guards = self._guards.get(value.node, frozenset())
        if value.node.op == "Switch" and not _is_loop_switch(value.node):
            return guards | {(_predicate(value.node), value.port)}
        return guards

    def _found_guards(self, node: Node) -> frozenset[Guard]:
        if node.op == "Merge" and not _is_loop_merge(node):
            first, *rest = map(self._of, node.inputs)
            return first.intersection(*rest)
        waited = (self._guards.get(each, frozenset()) for each in node.control_inputs)
        guards = frozenset[Guard]().union(*map(self._of, node.inputs), *waited)
        if node.op == "Enter":
            return guards | {text(node, "frame_name")}
        if node.op == "Exit" and _is_loop_switch(switch := node.inputs[0].node):
            return guards - {_frame(switch.inputs[0].node)}
        return guards

    def _sides(self, merge: Node) -> tuple[Value, Value, Value] | None:
        """Return the predicate of a branch's Merge, and its inputs for false and for true."""
        if len(merge.inputs) != 2 or _is_loop_merge(merge):
            return None
        one, other = merge.inputs
        for guard in self._of(one) - self._of(other):
            if not isinstance(guard, str) and (guard[0], 1 - guard[1]) in self._of(other):
                return (guard[0], other, one) if guard[1] else (guard[0], one, other)
        return None

    def _separate(self, predicate: Value, merges: list[Node]) -> Iterable[list[Node]]:
        """Group the merges that share work. Others on one predicate may depend on each other."""
        leader = {merge: merge for merge in merges}
        owners: dict[Node, Node] = {}

        def group(merge: Node) -> Node:
            while leader[merge] is not merge:
                leader[merge] = merge = leader[leader[merge]]
            return merge

        for merge in merges:
            pending = [value.node for value in merge.inputs]
            for node in pending:
                if node in owners:
                    leader[group(owners[node])] = group(merge)
                elif node.inputs and self._guards[node] & {(predicate, 0), (predicate, 1)}:
                    owners[node] = merge
                    pending += (value.node for value in node.inputs)
        groups = defaultdict(list)
        for merge in merges:
            groups[group(merge)].append(merge)
        return groups.values()

    def _branch(self, predicate: Value, merges: list[Node]) -> Node:
        """Add an If that gives the values of these merges, and return it."""
        sides = [each for each in map(self._sides, merges) if each]
        bodies, passed = [], dict[Value, None]()
        for port in (0, 1):

            def outside(value: Value, guard: Guard = (predicate, port)) -> Value | None:
                node = value.node
                if node.op == "Switch" and _predicate(node) == predicate:
                    return node.inputs[0]
                return None if guard in self._guards[node] or _is_literal(node) else value

            bodies.append(_Body([each[1 + port] for each in sides], outside))
            passed |= dict.fromkeys(bodies[-1].arguments.values())
        node = self._editor.add(Node("If", f"{merges[0].name}/If"))
        types = [type_of(Value(merge)) for merge in merges]
        become(node, "If", predicate, *passed, Tout=types)
        node.subgraphs = [body.graph([*passed]) for body in bodies]
        for port, merge in enumerate(merges):
            become(merge, "Identity", Value(node, port))
        return node

    def _loop(self, condition: Node, exits: list[Node]) -> Node:
        """Add a While that gives the values of these exits, and return it."""
        merges = [each.inputs[0].node.inputs[0].node for each in exits]
        frame = _frame(merges[0])

        def outside(value: Value) -> Value | None:
            node = value.node
            if _is_loop_switch(node) and _predicate(node).node is condition:
                return node.inputs[0]
            if node.op == "Enter":
                return node.inputs[0]
            is_inside = frame in self._guards[node] and not _is_loop_merge(node)
            return None if is_inside or _is_literal(node) else value

        test, step = _Body(condition.inputs, outside), _Body([], outside)
        passed = dict.fromkeys([*map(Value, merges), *test.arguments.values()])
        variables = [value for value in passed if _is_loop_merge(value.node)]
        # A step may need variables that nothing after the loop reads.
        for variable in variables:
            for value in step.add(_entering(variable.node, "NextIteration").inputs[0]):
                if value not in passed and _is_loop_merge(value.node):
                    variables.append(value)
                passed[value] = None
        fixed = [value for value in passed if not _is_loop_merge(value.node)]
        node = self._editor.add(Node("While", f"{condition.name}/While"))
        become(node, "While", *(_entering(v.node, "Enter").inputs[0] for v in variables), *fixed)
        node.subgraphs = [step.graph(variables + fixed, fixed), test.graph(variables + fixed)]
        for each, merge in zip(exits, merges, strict=True):
            become(each, "Identity", Value(node, variables.index(Value(merge))))
        return node


class _Body:
    """The nodes that compute some results, back to where values come from outside.

    `outside` returns the outer value that a tensor stands for, or None if it is computed inside.
    """

    def __init__(self, results: Iterable[Value], outside: Callable[[Value], Value | None]) -> None:
        self.arguments: dict[Value, Value] = {}
        self._outside, self._results = outside, list[Value]()
        self._nodes: dict[Node, None] = {}
        for result in results:
            self.add(result)

    def add(self, result: Value) -> list[Value]:
        """Add a result, and return the outer values that were met on the way to it."""
        self._results.append(result)
        pending, met = [result], []
        for value in pending:
            if value.node in self._nodes or value in self.arguments:
                continue
            if (outer := self._outside(value)) is not None:
                self.arguments[value] = outer
                met.append(outer)
            else:
                self._nodes[value.node] = None
                pending += value.node.inputs
        return met

    def graph(self, passed: list[Value], returned: Iterable[Value] = ()) -> Graph:
        """Return a function of the `passed` values. It gives the results, then `returned`."""
        arguments = {
            value: Node(
                ARGUMENT, value.node.name, attributes={"T": attribute_value(type_of(value))}
            )
            for value in passed
        }
        copies = {
            node: replace(node, attributes={**node.attributes}, control_inputs=[], origin=None)
            for node in self._nodes
        }

        def inner(values: Iterable[Value]) -> Iterator[Value]:
            for value in values:
                outer = self.arguments.get(value)
                yield Value(arguments[outer]) if outer else Value(copies[value.node], value.port)

        for copy in copies.values():
            copy.inputs = [*inner(copy.inputs)]
        outputs = [*inner(self._results), *(Value(arguments[value]) for value in returned)]
        function = Function(None, [*arguments.values()])
        body = Graph([*arguments.values(), *copies.values()], outputs, function)
        put_in_order(body)
        return body


def _predicate(switch: Node) -> Value:
    value = switch.inputs[1]
    while value.node.op == "Identity":
        value = value.node.inputs[0]
    return value


def _is_literal(node: Node) -> bool:
    return node.op == "Const" and not node.is_variable


def _is_loop_merge(node: Node) -> bool:
    return node.op == "Merge" and {v.node.op for v in node.inputs} == {"Enter", "NextIteration"}


def _is_loop_switch(node: Node) -> bool:
    return (
        node.op == "Switch"
        and _predicate(node).node.op == "LoopCond"
        and _is_loop_merge(node.inputs[0].node)
    )


def _entering(merge: Node, op: str) -> Node:
    return next(value.node for value in merge.inputs if value.node.op == op)


def _frame(merge: Node) -> str:
    return text(_entering(merge, "Enter"), "frame_name")
