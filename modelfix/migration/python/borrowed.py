"""Check the uses of a front end that a module does not import itself, but is handed."""

import libcst as cst

from modelfix.migration.edits import Port
from modelfix.migration.helpers import offered
from modelfix.migration.python.calls import Call
from modelfix.migration.python.checks import Checks
from modelfix.migration.python.code import Code
from modelfix.migration.python.context import Loan
from modelfix.migration.python.syntax import Unparsable


def check_borrowed(text: str, loan: Loan) -> Port:
    """Return the findings and edits for a module's uses of a front end from another file."""
    try:
        code = Code(text)
    except Unparsable as error:
        return Port(findings=[error.finding()])
    port = Port()
    checks = Checks(code, port, loan.target, loan.optional)
    for node in code.nodes:
        if not isinstance(node, cst.Attribute):
            continue
        holder, name = code.spelling(node.value).removesuffix(".callbacks"), node.attr.value
        front = next((each for each in loan.fronts if name in offered(each)), None)
        is_horovods = front or (name in loan.target.lacking and name != "run")
        is_certain = holder in loan.imported and not name.startswith("__")
        if is_certain or (is_horovods and holder.rpartition(".")[2] in loan.holders):
            is_usable = checks.used(front or loan.fronts[0], name, node)
            if is_usable and front and (call := code.call_of(node)):
                port.edits += Call(code, call, front, name).named_arguments()
    return port
