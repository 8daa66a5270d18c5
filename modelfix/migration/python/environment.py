"""Port or report reads of the environment variables that give a process its rank and size."""

import re
from dataclasses import dataclass

import libcst as cst

from modelfix.migration.edits import Edit, Port
from modelfix.migration.launchers import PLACES, VARIABLE
from modelfix.migration.python.code import Code
from modelfix.migration.python.context import Context
from modelfix.migration.python.flow import is_conditional
from modelfix.migration.rules import NO_EQUIVALENT, at
from modelfix.migration.targets.base import Launcher

_CALLS = {"host": "cross_rank", "hosts": "cross_size"}
# The start of a name that the program completes, or looks for.
_PREFIX = re.compile(r"OMPI|PMIX?|(HOROVOD|SLURM)_(LOCAL_?)?")
_EXPANDED = re.compile(rf"(?:\$\{{?|%\(|%q\{{|(?<!\$)\{{)({VARIABLE.pattern})")


@dataclass(frozen=True)
class _Read:
    """A read of an environment variable.

    `node` is the whole subscript, call or test. `source` is the file's spelling of `os.environ` or
    `os.getenv`.
    """

    node: cst.CSTNode
    source: str
    quote: str
    is_getenv: bool = False

    def is_set(self, name: str) -> str:
        """Return the source of an expression that tests whether the variable is set."""
        name = f"{self.quote}{name}{self.quote}"
        return f"{self.source}({name})" if self.is_getenv else f"{name} in {self.source}"

    def number(self, formula: str) -> str:
        """Return the source of an expression that computes a formula of variables."""
        return re.sub(r"\w+", lambda name: f"int({self.text(name[0])})", formula)

    def text(self, formula: str) -> str:
        """Return the source of an expression that gives the formula's value as a string."""
        if not formula.isidentifier():
            return f"str({self.number(formula)})"
        name = f"{self.quote}{formula}{self.quote}"
        return f"{self.source}({name})" if self.is_getenv else f"{self.source}[{name}]"


def port_variable(code: Code, node: cst.CSTNode, value: str, context: Context, port: Port) -> None:
    """Port the string `node`, whose text is `value`, if it names a launcher's variable."""
    launcher = context.target.launcher
    expanded = _EXPANDED.search(value)
    name = expanded[1] if expanded else value
    if not (VARIABLE.fullmatch(name) or _is_prefix(code, node, name)):
        return
    place, is_written = PLACES.get(name), _is_written(code, node)
    if is_written and not place and not expanded:  # A setting for MPI, which no longer runs.
        return
    edits = None
    if place and isinstance(node, cst.SimpleString) and not (expanded or is_written):
        edits = _edits(code, node, name, launcher, context.is_library)
    if edits is not None:
        port.edits += edits
        return
    call = f"hvd.{_CALLS.get(place, place).replace(' ', '_')}()" if place else "Horovod's own calls"
    what = name if VARIABLE.fullmatch(name) and name[-1] != "_" else f"{name}..."
    message = (
        f"{launcher.name} does not set {what} for each rank\nUse {call}, and run migrate again."
    )
    port.findings.append(at(NO_EQUIVALENT, code.line(node), message))


def _is_prefix(code: Code, node: cst.CSTNode, value: str) -> bool:
    """Return whether the string may be the start of the name of a launcher's variable.

    Slurm still sets its variables, so its prefix counts only where a name is built from it.
    """
    if not _PREFIX.fullmatch(value):
        return False
    is_joined = isinstance(code.parents[node], cst.BinaryOperation | cst.FormattedString)
    return "environ" in code.words and (is_joined or value.startswith(("OMPI", "PMI")))


def _is_written(code: Code, node: cst.CSTNode) -> bool:
    parent, *above = code.ancestors(node)
    if isinstance(parent, cst.Index):
        return isinstance(above[2], cst.AssignTarget | cst.Del)
    if isinstance(parent, cst.Arg) and isinstance(above[0], cst.Call):
        return code.spelling(above[0].func).endswith(("putenv", "setdefault"))
    return False


def _edits(
    code: Code, node: cst.SimpleString, name: str, launcher: Launcher, is_library: bool
) -> list[Edit] | None:
    """Return the edits that port a use of the variable, or None if it is no plain read or test."""
    if name in launcher.renamed:
        return [code.replace(node, node.value.replace(name, launcher.renamed[name]))]
    is_slurms = name.startswith("SLURM_")
    tests = (each.test for each in code.ancestors(node) if isinstance(each, cst.IfExp))
    if is_slurms and any(launcher.mark in code.spelling(test) for test in tests):
        return []  # An earlier run wrote this.
    read = _read_of(code, node)
    if read is None:
        return None
    if isinstance(read.node, cst.Comparison):
        return [] if is_slurms else [code.replace(node, node.value.replace(name, launcher.mark))]
    formula, (start, end) = launcher.formulas[PLACES[name]], code.span(read.node)
    value, text = read.number(formula), read.text(formula)
    test = read.is_set(launcher.mark)
    # Slurm's variables also tell whether Slurm is there, and serve programs without Horovod.
    is_call = isinstance(read.node, cst.Call)
    if is_slurms and (is_call or is_library or is_conditional(code, node)):
        test += f" and {read.is_set(name)}"
        return [Edit(start, start, f"({text} if {test} else "), Edit(end, end, ")")]
    if isinstance(read.node, cst.Call):
        return _with_default(code, read.node, f"({text} if {test} else ")
    argument = code.parents[read.node]
    outer = code.parents[argument] if isinstance(argument, cst.Arg) else None
    if isinstance(outer, cst.Call) and code.spelling(outer.func) == "int":
        is_bare = isinstance(code.parents[outer], cst.Assign | cst.Return | cst.Arg)
        return [code.replace(outer, value if is_bare or formula.isidentifier() else f"({value})")]
    return [code.replace(read.node, text)]


def _with_default(code: Code, call: cst.Call, head: str) -> list[Edit]:
    """Return edits that turn `get(name, default)` into `head`, the default and a parenthesis."""
    start, end = code.span(call)
    if len(call.args) == 1:
        return [Edit(start, end, f"{head}None)")]
    # The default stays in place, since it may have edits of its own.
    default = call.args[1].value
    first, last = code.span(default)
    opening, closing = "(" * len(default.lpar), ")" * len(default.rpar)
    return [Edit(start, first, head + opening), Edit(last, end, f"{closing})")]


def _read_of(code: Code, name: cst.SimpleString) -> _Read | None:
    parent, *above = code.ancestors(name)
    quote = name.value[-1]
    if isinstance(parent, cst.Comparison) and parent.left is name:
        target = parent.comparisons[0]
        source = target.comparator
        if isinstance(source, cst.Call) and _is(code, source.func, "os.environ.keys"):
            return _Read(parent, "", quote)
        if isinstance(target.operator, cst.In | cst.NotIn) and _is(code, source, "os.environ"):
            return _Read(parent, "", quote)
    if isinstance(parent, cst.Index) and isinstance(above[1], cst.Subscript):
        source = above[1].value
        is_environ = _is(code, source, "os.environ")
        return _Read(above[1], code.spelling(source), quote) if is_environ else None
    call = above[0]
    if isinstance(call, cst.Call) and call.args and call.args[0] is parent:
        function = code.spelling(call.func)
        if _is(code, call.func, "os.environ.get") or _is(code, call.func, "os.getenv"):
            if function == "os.getenv":
                return _Read(call, "os.environ", quote)
            is_getenv = not function.endswith(".get")
            return _Read(call, function.removesuffix(".get"), quote, is_getenv)
    return None


def _is(code: Code, node: cst.CSTNode, qualified: str) -> bool:
    """Return whether the node names that member of `os`, however it was imported."""
    scope = code.scopes.get(node)
    names = {each.name for each in scope.get_qualified_names_for(node)} if scope else set()
    return names == {qualified} or (not names and code.spelling(node) == qualified)
