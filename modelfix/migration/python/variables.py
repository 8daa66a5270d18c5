"""The variables that imports of a library bind, each with its uses, resolved by scope."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import libcst as cst
from libcst.helpers import get_full_name_for_node_or_raise as dotted
from libcst.metadata import Assignment, Scope

from modelfix.migration.python.code import Code

Statement = cst.Import | cst.ImportFrom


@dataclass(frozen=True)
class Binding:
    """One imported name. `path` is what the import loads, and `value` what its variable holds.

    They differ for `import a.b`, which loads `a.b` but binds `a`.
    """

    statement: Statement
    alias: cst.ImportAlias
    path: tuple[str, ...]
    value: tuple[str, ...]


@dataclass
class Variable:
    """A name in one scope, with the imports that bind it, its other assignments and its reads."""

    name: str
    scope: Scope
    bindings: list[Binding] = field(default_factory=list)
    other_assignments: list[cst.CSTNode] = field(default_factory=list)
    uses: list[cst.Name] = field(default_factory=list)


def imported_variables(code: Code, library: str) -> list[Variable]:
    """Return the variables that imports from `library` bind. Star imports are left out."""
    variables: dict[tuple[Scope, str], Variable] = {}
    for statement in import_statements(code):
        for name, binding in _bindings(statement):
            if binding.path[0] == library:
                scope = _owner(code.scopes[statement], name)
                assert scope
                variables.setdefault((scope, name), Variable(name, scope)).bindings.append(binding)
    names = {name for _, name in variables}
    for use, scope in accesses(code):
        owner = _owner(scope, use.value) if use.value in names else None
        if owner and (owner, use.value) in variables:
            variables[owner, use.value].uses.append(use)
    for variable in variables.values():
        imports = {binding.statement for binding in variable.bindings}
        variable.other_assignments = [
            each.node
            for each in variable.scope.assignments[variable.name]
            if isinstance(each, Assignment) and each.node not in imports
        ]
    return list(variables.values())


def import_statements(code: Code) -> list[Statement]:
    return [node for node in code.nodes if isinstance(node, cst.Import | cst.ImportFrom)]


def from_module(statement: Statement) -> tuple[str, ...]:
    """Return the parts of the module after `from`, or nothing for a plain `import`.

    A relative import starts with an empty part.
    """
    if isinstance(statement, cst.Import):
        return ()
    module = tuple(dotted(statement.module).split(".")) if statement.module else ()
    return ("", *module) if statement.relative else module


def accesses(code: Code) -> list[tuple[cst.Name, Scope]]:
    """Return each name that is read, with the scope that reads it, in the order of the text."""
    found = {}
    for scope in filter(None, set(code.scopes.values())):
        for access in scope.accesses:
            node: cst.CSTNode = access.node
            while isinstance(node, cst.Attribute):
                node = node.value
            if isinstance(node, cst.Name) and node in code.parents:
                found[node] = scope
    return sorted(found.items(), key=lambda entry: code.span(entry[0]))


def _bindings(statement: Statement) -> Iterator[tuple[str, Binding]]:
    for alias in () if isinstance(statement.names, cst.ImportStar) else statement.names:
        path = (*from_module(statement), *alias.evaluated_name.split("."))
        if alias.evaluated_alias or isinstance(statement, cst.ImportFrom):
            yield alias.evaluated_alias or path[-1], Binding(statement, alias, path, path)
        else:
            yield path[0], Binding(statement, alias, path, path[:1])


def _owner(scope: Scope | None, name: str) -> Scope | None:
    return next((each.scope for each in scope[name]), None) if scope else None
