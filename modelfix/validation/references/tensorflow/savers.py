"""Read from a graph which key each of its savers restores into which variable."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from modelfix.validation.references.tensorflow.scopes import Scope, data_inputs, scopes

_RESTORES = ("Restore", "RestoreSlice", "RestoreV2")
_SAME_VALUES = ("Identity", "Reshape")


class Entry(NamedTuple):
    """How a saver restores one variable.

    `part` is a slice of the tensor under `key`. The value is multiplied by `factor`, which is how a
    saver divides a sum among the replicas.
    """

    key: str
    part: str = ""
    factor: float = 1


def savers(graph_def: Any, restore_op: str) -> dict[str, dict[str, Entry]]:
    """Return each saver's entries by variable, under the name of the node that gives its file."""
    top, *functions = scopes(graph_def)
    restoring = {
        scope.function.signature.name: scope
        for scope in functions
        if any(node.op in _RESTORES for node in scope.nodes.values())
    }
    # Of two assignments from one file, that of the graph's own `restore_op` counts.
    own = top.before([restore_op])
    top.nodes = dict(sorted(top.nodes.items(), key=lambda each: each[0] not in own))
    restores = [*_restores(top, {})]
    for call in top.nodes.values():
        if scope := restoring.get(call.attr["f"].func.name if "f" in call.attr else call.op):
            names = (argument.name for argument in scope.function.signature.input_arg)
            given = (top.source(each).name for each in data_inputs(call))
            restores += _restores(scope, dict(zip(names, given, strict=True)))
    found: dict[str, dict[str, Entry]] = {}
    for file, variable, entry in restores:
        found.setdefault(file, {}).setdefault(variable, entry)
    return found


def saver_of(graph_def: Any, file_tensor: str) -> str:
    """Return the name under which `savers` lists the one that takes its file from this tensor."""
    return str(scopes(graph_def)[0].source(file_tensor).name)


def _restores(scope: Scope, outer: Mapping[str, str]) -> Iterator[tuple[str, str, Entry]]:
    """Yield the file's node name, the variable's name and the entry, for each restoring assign.

    `outer` maps a function's argument names to the names of the nodes that its caller passes.
    """
    for assign in scope.nodes.values():
        if assign.op not in ("Assign", "AssignVariableOp"):
            continue
        value, factor = _behind(scope, assign.input[1]), 1.0
        node = scope.source(value)
        if node.op in ("Mul", "RealDiv") and (number := scope.constant(node.input[1])) is not None:
            if number.size != 1:
                continue
            factor = number.item() if node.op == "Mul" else 1 / number.item()
            value = _behind(scope, node.input[0])
            node = scope.source(value)
        texts = [*map(scope.constant, data_inputs(node)[1:])] if node.op in _RESTORES else []
        if texts and all(each is not None for each in texts):
            port = int(value.rpartition(":")[2]) if ":" in value else 0
            key, *part = (each.ravel()[port].decode() for each in texts)
            file, variable = (scope.source(each.input[0]).name for each in (node, assign))
            yield (
                outer.get(file, file),
                outer.get(variable, variable),
                Entry(key, "".join(part), factor),
            )


def _behind(scope: Scope, reference: str) -> str:
    while (node := scope.source(reference, ())).op in _SAME_VALUES:
        reference = node.input[0]
    return reference
