"""Apply `--untie`."""

import copy
import re
from collections.abc import Iterator
from dataclasses import replace

from modelfix.core.faults import WRONG_OPTION
from modelfix.core.findings import Finding, Refusal, Rule, counted, listed
from modelfix.core.graph import Model, Node, Role, Value
from modelfix.core.options import Options
from modelfix.transforms.names import Namespace
from modelfix.transforms.steps import step

RULE = Rule(
    "MF107",
    "untie",
    """`--untie` gives each user of a shared weight a copy of its own.

The copies start with the same values, so the model computes the same numbers, and further training
moves them apart. The first call keeps the weight's name; the others get `_call2` and so on.""",
    severity="note",
)


@step(RULE, order=700)
def untie_weights(model: Model, options: Options) -> Iterator[Finding]:
    """With `--untie`, copy each shared weight for its later readers, and yield a finding.

    Raises `Refusal` for a format whose weights cannot be untied.
    """
    if not options.untie:
        return
    if not model.can_untie:
        message = (
            f"--untie does not apply to a {model.format} model\n"
            "Its gradients and savers are part of the graph, and would not follow the copies"
        )
        raise Refusal(WRONG_OPTION.unfixed(message))
    graph = model.graph
    names, readers = Namespace(model, graph), graph.readers()
    copies: dict[Node, list[Node]] = {}
    for variable in graph.variables:
        users = sorted(dict.fromkeys(node for node, _ in readers[variable]), key=_call_number)
        if variable.role is not Role.PARAMETER or len(users) < 2:
            continue
        copies[variable] = []
        for user in users[1:]:
            own = _copy(model, variable, variable.name + names.suffix([variable], "call"))
            user.inputs = [Value(own) if v.node is variable else v for v in user.inputs]
            copies[variable].append(own)
    graph.nodes = [each for node in graph.nodes for each in (node, *copies.get(node, ()))]
    if copies:
        shared = [variable.name for variable in copies]
        message = (
            f"gave each call its own copy of {counted(len(shared), 'shared weight')}\n"
            f"{listed(shared)}"
        )
        yield RULE.fixed(message, shared)


def _call_number(node: Node) -> int:
    """Return the N of a node whose name ends in `_call<N>`, or 1.

    Sorting by it gives call 2 the weight `_call2`, even if the file has the calls in another order.
    """
    match = re.search(r"_call([0-9]+)$", node.name)
    return int(match[1]) if match else 1


def _copy(model: Model, variable: Node, name: str) -> Node:
    """Return a copy of a variable under `name`, and add a copy of its weight to the model."""
    own = replace(variable, name=name, attributes=dict(variable.attributes))
    if variable.weight:
        own.weight = copy.copy(variable.weight)
        own.weight.key = name
        model.weights.append(own.weight)
    return own
