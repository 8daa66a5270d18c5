"""Port one Python module's text."""

import libcst as cst

from modelfix.migration.edits import Port
from modelfix.migration.helpers import offered
from modelfix.migration.python.checks import Checks
from modelfix.migration.python.code import Code
from modelfix.migration.python.context import Context
from modelfix.migration.python.imports import Imports, NewImport
from modelfix.migration.python.mpi import port_mpi
from modelfix.migration.python.rewriter import Rewriter
from modelfix.migration.python.syntax import Unparsable
from modelfix.migration.python.traces import port_traces
from modelfix.migration.python.variables import accesses, from_module, import_statements
from modelfix.migration.rules import NO_EQUIVALENT, RUN_DIFFERENTLY, at


def port_python(text: str, context: Context) -> Port:
    """Return the edits, findings and helper names that port a module's source."""
    try:
        code = Code(text)
    except Unparsable as error:
        return Port(findings=[error.finding()])
    port, imports = Port(), Imports(code, context)
    Rewriter(code, context, port, imports).rewrite()
    _expand_stars(code, context, port, imports)
    if context.front:
        port_mpi(code, context.front, port, imports)
    port_traces(code, context, port)
    port.edits += imports.edits()
    if code.is_python_2 and port.helpers:
        message = "this is Python 2, and the helper module needs Python 3\nPort it to Python 3."
        port.findings.append(at(RUN_DIFFERENTLY, None, message))
    return port if port.edits or port.is_blocked else Port()


def _expand_stars(code: Code, context: Context, port: Port, imports: Imports) -> None:
    """Replace `from horovod.torch import *` with an import of the names that are used."""
    target = context.target
    for statement in import_statements(code):
        module = from_module(statement)
        if not isinstance(statement.names, cst.ImportStar):
            continue
        found = target.meaning(module)
        if module[0] == "horovod" and found.front and not (found.name or found.front.whole):
            names = offered(found.front) & context.exported
            for use, scope in accesses(code):
                name = use.value
                is_horovods = name in offered(found.front) or name in target.lacking
                if (
                    is_horovods
                    and not scope[name]
                    and Checks(code, port, target, context.optional).used(found.front, name, use)
                ):
                    names |= {name}
            plain, helper = found.front.library, found.front.helper
            new = [
                NewImport(plain, context.plain[name], name)
                if name in context.plain
                else NewImport(helper, name)
                for name in sorted(names)
            ]
            imports.replace(statement, statement.names, *new or [NewImport(plain)])
            if names - context.plain.keys():
                port.need(found.front, *names - context.plain.keys())
        elif module[0] == "horovod":
            message = target.lack(".".join(module), found.name or "")
            port.findings.append(at(NO_EQUIVALENT, code.line(statement), message))
