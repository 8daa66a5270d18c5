"""Apply the limits to a graph as it would be with its {parts} inlined, without inlining them.

A few functions that each call the one before twice stand for more nodes than memory holds.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Generic, NamedTuple, TypeVar

from modelfix.core.faults import BROKEN_GRAPH
from modelfix.core.findings import Refusal, listed
from modelfix.core.limits import CALL_DEPTH, NESTING, NODES

Key = TypeVar("Key", bound=Hashable)


@dataclass
class Body(Generic[Key]):
    """A graph or a function: its own nodes and levels of subgraphs, and the functions it calls.

    Each call has the function's key, and the level of subgraphs at which its nodes would stand.
    """

    nodes: int = 0
    levels: int = 0
    calls: list[tuple[Key, int]] = field(default_factory=list)


class Recursion(Refusal):
    """A function calls itself, so the graph cannot be inlined. It can still be repaired."""


class _Inlined(NamedTuple):
    nodes: int
    levels: int
    depth: int


def check_inlined(
    main: Body[Key], body_of: Callable[[Key], Body[Key]], owner: str, parts: str = "functions"
) -> None:
    """Raise `Refusal` if `main` would pass a limit once inlined, or a function calls itself."""
    bodies: dict[Key, Body[Key]] = {}
    pending = [key for key, _ in main.calls]
    for key in pending:
        if key not in bodies:
            bodies[key] = body_of(key)
            pending += (callee for callee, _ in bodies[key].calls)
    callees = {key: [callee for callee, _ in body.calls] for key, body in bodies.items()}
    try:
        order = [*TopologicalSorter(callees).static_order()]
    except CycleError as error:
        cycle = listed([f"{key!s:.80}" for key in reversed(error.args[1])], " -> ")
        message = f"the function calls in {owner} have no end: {cycle}\nONNX has no recursion"
        raise Recursion(BROKEN_GRAPH.unfixed(message)) from None
    sizes: dict[Key, _Inlined] = {}

    def inlined(body: Body[Key]) -> _Inlined:
        depth = max((sizes[key].depth + 1 for key, _ in body.calls), default=0)
        CALL_DEPTH.check(depth, owner)  # At once, since the count of nodes can double with each.
        nodes = body.nodes + sum(sizes[key].nodes for key, _ in body.calls)
        levels = max([body.levels, *(level + sizes[key].levels for key, level in body.calls)])
        return _Inlined(nodes, levels, depth)

    for key in order:
        sizes[key] = inlined(bodies[key])
    whole = inlined(main)
    NODES.check(whole.nodes, f"{owner}, with its functions inlined," if bodies else owner)
    NESTING.check(whole.levels, owner)
