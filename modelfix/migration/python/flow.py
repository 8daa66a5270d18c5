"""Questions about when a piece of code runs, and where a value goes."""

import re
from functools import partial
from itertools import pairwise, takewhile
from operator import is_not

import libcst as cst

from modelfix.migration.python.code import Code

_REPEATING = (cst.For, cst.While, cst.BaseComp, cst.Lambda, cst.ClassDef)
_DEEPEST_CALL = 8
_NO_OPTION = re.compile(
    r"[\w.]*\b(?:(?:local_)?(?:rank|size)|nccl_built|is_initialized)\(\)"
    r"|\b(?:True|not|and|or|__name__|__main__|\d+)\b"
)


def is_conditional(code: Code, node: cst.CSTNode) -> bool:
    """Return whether an option may decide if the node is used.

    That is so in a branch, after an early exit, in a test, or in a collection of several values.
    """
    for child, parent in pairwise([node, *code.ancestors(node)]):
        if isinstance(parent, cst.If) and _tests_an_option(code, parent):
            return True
        if isinstance(parent, cst.IndentedBlock):
            earlier = takewhile(partial(is_not, child), parent.body)
            if any(_leaves_on_an_option(code, each) for each in earlier):
                return True
        if isinstance(parent, cst.IfExp | cst.BooleanOperation | cst.Comparison | cst.MatchCase):
            return True
        if isinstance(parent, cst.Dict | cst.List | cst.Tuple) and len(parent.elements) > 1:
            return True
    return False


def _tests_an_option(code: Code, branch: cst.If) -> bool:
    """Return False for a test that some rank passes in every job, such as `hvd.size() > 1`."""
    return bool(re.search(r"\w", _NO_OPTION.sub("", code.spelling(branch.test))))


def _leaves_on_an_option(code: Code, statement: cst.CSTNode) -> bool:
    if not (isinstance(statement, cst.If) and _tests_an_option(code, statement)):
        return False
    last = statement.body.body[-1]
    small = last.body[-1] if isinstance(last, cst.SimpleStatementLine) else last
    return isinstance(small, cst.Return | cst.Continue)


def definitions_around(code: Code, node: cst.CSTNode) -> list[cst.FunctionDef | cst.ClassDef]:
    """Return the functions and classes that enclose the node, innermost first."""
    return [n for n in code.ancestors(node) if isinstance(n, cst.FunctionDef | cst.ClassDef)]


def runs_once(code: Code, node: cst.CSTNode, is_library: bool, depth: int = 0) -> bool:
    """Return True only if the module shows that a process runs the node at most once."""
    parents = list(code.ancestors(node))
    if depth > _DEEPEST_CALL or any(isinstance(parent, _REPEATING) for parent in parents):
        return False
    function = next((each for each in parents if isinstance(each, cst.FunctionDef)), None)
    if function is None:
        return True
    scope = code.scopes[function]
    if is_library or function.decorators or scope is None:
        return False
    uses = [access.node for access in scope.accesses[function.name.value]]
    uses += [
        access.node
        for assignment in scope[function.name.value]
        for access in assignment.references
        if access.node not in uses
    ]
    return len(uses) <= 1 and all(
        code.call_of(use) and runs_once(code, use, is_library, depth + 1) for use in uses
    )


def is_only_tested(code: Code, node: cst.CSTNode) -> bool:
    """Return whether the value is only compared or tested for truth, and not passed on."""
    parent = code.parents[node]
    if isinstance(parent, cst.BooleanOperation):
        is_guard = parent.left is node and isinstance(parent.operator, cst.And)
        return is_guard or is_only_tested(code, parent)
    if isinstance(parent, cst.If | cst.IfExp | cst.While | cst.Assert | cst.CompIf):
        return parent.test is node
    return isinstance(parent, cst.UnaryOperation | cst.Comparison | cst.ComparisonTarget)


def is_set_to_none(code: Code, name: cst.CSTNode) -> bool:
    """Return whether the node is the target of an assignment of None."""
    target = code.parents[name]
    statement = code.parents[target] if isinstance(target, cst.AssignTarget) else None
    return isinstance(statement, cst.Assign) and code.spelling(statement.value) == "None"


def receivers(code: Code, node: cst.CSTNode) -> set[str]:
    """Return the names of the variables, attributes or parameters that receive the value."""
    parent = code.parents[node]
    if isinstance(parent, cst.IfExp | cst.BooleanOperation):
        return receivers(code, parent)
    if isinstance(parent, cst.Assign):
        return {code.spelling(each.target).rpartition(".")[2] for each in parent.targets}
    if isinstance(parent, cst.Param):
        return {parent.name.value}
    if isinstance(parent, cst.Arg) and parent.keyword:
        return {parent.keyword.value}
    call = code.parents[parent] if isinstance(parent, cst.Arg) else None
    if isinstance(call, cst.Call) and isinstance(call.func, cst.Name):
        index = next(i for i, argument in enumerate(call.args) if argument is parent)
        return {
            function.params.params[index].name.value
            for function in code.nodes
            if isinstance(function, cst.FunctionDef)
            and function.name.value == call.func.value
            and index < len(function.params.params)
        }
    return set()
