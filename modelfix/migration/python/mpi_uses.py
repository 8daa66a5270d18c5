"""Follow mpi4py's modules and COMM_WORLD through a file, to the places where they are used."""

from collections.abc import Iterator

import libcst as cst

from modelfix.migration.python import flow
from modelfix.migration.python.code import Code
from modelfix.migration.python.variables import Variable, accesses, imported_variables

WORLD = ("mpi4py", "MPI", "COMM_WORLD")
Path = tuple[str, ...]
# What an expression names, such as `(*WORLD, "bcast")`, and that expression.
Use = tuple[Path, cst.CSTNode]


class MpiUses:
    """Follows mpi4py's objects through assignments, arguments and returns.

    `carriers` collects the names that hold COMM_WORLD or a module, and that other files could read.
    """

    def __init__(self, code: Code) -> None:
        self._code, self._seen = code, set[cst.CSTNode]()
        self.carriers = set[str]()

    def of(self, variable: Variable) -> list[Use]:
        """Return the uses of mpi4py that an imported variable leads to."""
        self.carriers.add(variable.name)
        return self.starting_at(variable.bindings[0].value, variable.uses)

    def starting_at(self, path: Path, names: list[cst.Name]) -> list[Use]:
        """Return the uses that the names lead to. A mere test of the value is no use."""
        return [use for name in names for use in self._follow(path, name)]

    def _follow(self, path: Path, node: cst.CSTNode) -> Iterator[Use]:
        if node in self._seen:
            return
        self._seen.add(node)
        parent = self._code.parents[node]
        if path != WORLD[: len(path)]:
            yield path, node
        elif isinstance(parent, cst.Attribute) and parent.value is node:
            yield from self._follow((*path, parent.attr.value), parent)
        elif not flow.is_only_tested(self._code, node):
            readers = self._readers(node, parent)
            if readers is None:
                yield path, node
            for reader in readers or ():
                yield from self._follow(path, reader)

    def _readers(self, node: cst.CSTNode, parent: cst.CSTNode) -> list[cst.CSTNode] | None:
        """Return the expressions that get the value next, or None if they cannot be seen."""
        code = self._code
        if isinstance(parent, cst.IfExp | cst.BooleanOperation):
            return [parent]
        if isinstance(parent, cst.Assign | cst.AnnAssign):
            is_plain = isinstance(parent, cst.Assign)
            targets = [t.target for t in parent.targets] if is_plain else [parent.target]  # type: ignore[union-attr]
            if all(isinstance(each, cst.Name | cst.Attribute) for each in targets):
                return [reader for each in targets for reader in self._reads_of(each)]
        if isinstance(parent, cst.Param) and parent.default is node:
            return self._reads_of(parent.name)
        if isinstance(parent, cst.Return):
            function = next(n for n in code.ancestors(node) if isinstance(n, cst.FunctionDef))
            reads = self._reads_of(function.name, is_member=True)
            calls = reads if function.decorators else [code.call_of(each) for each in reads]
            return None if None in calls else [each for each in calls if each]
        if isinstance(parent, cst.Arg) and (parameter := _parameter(code, parent)):
            return self._reads_of(parameter.name)
        return None

    def _reads_of(self, target: cst.CSTNode, is_member: bool = False) -> list[cst.CSTNode]:
        """Return the expressions in this file that read the variable or attribute `target`."""
        code = self._code
        name = code.spelling(target).rpartition(".")[2]
        scope = code.scopes.get(target) if isinstance(target, cst.Name) else None
        is_member = is_member or not scope or isinstance(scope, cst.metadata.ClassScope)
        if is_member or (scope and scope[name] == scope.globals[name]):
            self.carriers.add(name)
        reads: list[cst.CSTNode] = [
            each
            for each, reader in accesses(code)
            if each.value == name and scope and reader[name] == scope[name]
        ]
        members = (each for each in code.nodes if is_member and isinstance(each, cst.Attribute))
        return reads + [
            each
            for each in members
            if each.attr.value == name
            and not isinstance(code.parents[each], cst.AssignTarget | cst.AnnAssign)
        ]


def _parameter(code: Code, argument: cst.Arg) -> cst.Param | None:
    """Return the parameter that takes the argument, if this file defines the function or class."""
    call = code.parents[argument]
    if not (isinstance(call, cst.Call) and isinstance(call.func, cst.Name)):
        return None
    scope = code.scopes[call]
    found = [getattr(each, "node", None) for each in scope[call.func.value]] if scope else []
    if len(found) != 1 or any(each.star for each in call.args):
        return None
    function, skipped = found[0], 0
    if isinstance(function, cst.ClassDef):
        methods = (each for each in function.body.body if isinstance(each, cst.FunctionDef))
        function, skipped = next((m for m in methods if m.name.value == "__init__"), None), 1
    if not isinstance(function, cst.FunctionDef):
        return None
    positional = [*function.params.posonly_params, *function.params.params][skipped:]
    if argument.keyword:
        named = (*positional, *function.params.kwonly_params)
        return next((each for each in named if each.name.value == argument.keyword.value), None)
    return dict(zip(call.args, positional, strict=False)).get(argument)


def is_world(code: Code, node: cst.CSTNode) -> bool:
    """Return whether the expression is mpi4py's COMM_WORLD."""
    uses = MpiUses(code)
    return any((WORLD, node) in uses.of(each) for each in imported_variables(code, "mpi4py"))
