"""Report the imports and uses of Horovod that the target cannot follow."""

import re

import libcst as cst

from modelfix.migration.edits import Port
from modelfix.migration.helpers import offered
from modelfix.migration.horovod import FrontEnd
from modelfix.migration.python.calls import Call
from modelfix.migration.python.code import Code
from modelfix.migration.python.flow import definitions_around, is_conditional
from modelfix.migration.python.variables import Binding
from modelfix.migration.rules import (
    HIDDEN_HOROVOD,
    NO_EFFECT,
    NO_EQUIVALENT,
    RAISES_WHEN_CHOSEN,
    RUN_DIFFERENTLY,
    at,
)
from modelfix.migration.targets.base import Target
from modelfix.migration.targets.byteps import COMPUTE_WORKERS, DATA_SERVICE


class Checks:
    """Checks imports and uses of Horovod, and adds the findings to a port.

    `optional` names the functions and classes that the program reaches only through an option.
    """

    def __init__(self, code: Code, port: Port, target: Target, optional: frozenset[str]) -> None:
        self._code, self._findings, self._optional = code, port.findings, optional
        self._target = target

    def _is_behind_an_option(self, node: cst.CSTNode) -> bool:
        around = {each.name.value for each in definitions_around(self._code, node)}
        return is_conditional(self._code, node) or bool(around & self._optional)

    def imported(self, binding: Binding) -> bool:
        """Report the problems of an import, and return whether it can be ported."""
        found, line = self._target.meaning(binding.path), self._code.line(binding.alias)
        is_package = found.front == DATA_SERVICE and not (found.name or found.in_submodule)
        if found.front and found.front.whole and (is_package or binding.value != binding.path):
            message = (
                f"{self._target.title} has no package for {'.'.join(binding.path)}\n"
                "Import the names that you use, with `from`."
            )
            self._findings.append(at(HIDDEN_HOROVOD, line, message))
            return False
        if found.front == DATA_SERVICE:
            self._findings.append(at(RUN_DIFFERENTLY, line, COMPUTE_WORKERS))
        if found.name is None or (found.front and found.name in offered(found.front)):
            return True
        message = self._target.lack(".".join(binding.path), found.name)
        self._findings.append(at(NO_EQUIVALENT, line, message))
        return False

    def used(self, front: FrontEnd, name: str, node: cst.CSTNode) -> bool:
        """Report the problems of one use of `name`, and return whether to rewrite it.

        A problem with an argument or an assertion is reported, but does not make the result False.
        """
        code, target = self._code, self._target
        line, spelling = code.line(node), code.spelling(node)
        if name not in offered(front) or (
            name in target.options and not self._is_behind_an_option(node)
        ):
            self._findings.append(at(NO_EQUIVALENT, line, target.lack(spelling, name)))
            return False
        if name in target.options:
            message = f"{spelling} raises an error if it is chosen\n{target.advice_for(name)}"
            self._findings.append(at(RAISES_WHEN_CHOSEN, line, message))
        if name in target.idle:
            message = f"{spelling} has no effect on {target.title}\n{target.advice_for(name)}"
            self._findings.append(at(NO_EFFECT, line, message))
        if name.startswith("mpi_") and any(isinstance(n, cst.Assert) for n in code.ancestors(node)):
            message = (
                f"{spelling}() is false under {target.title}, which has no MPI\n"
                "Remove the assertion."
            )
            self._findings.append(at(NO_EQUIVALENT, line, message))
        if call := code.call_of(node):
            self._findings += Call(code, call, front, name).findings(target)
        return True

    def quoted_names(self, front: FrontEnd) -> frozenset[str]:
        """Return the helper's names that this file passes to `getattr` or `hasattr`."""
        asked = re.findall(r"""(?:get|has)attr\([^,]+,\s*["'](\w+)""", self._code.text)
        return offered(front).intersection(asked)
