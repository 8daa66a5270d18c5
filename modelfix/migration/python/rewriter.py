"""Turn each use of Horovod into the target's own call, or into a call of the helper module.

The helper module has Horovod's names and signatures. So where a variable's uses cannot all be seen,
as when other modules import it, the variable is bound to that module and its uses stay as they are.
"""

from collections import Counter

import libcst as cst
from libcst.metadata import ClassScope, GlobalScope

from modelfix.migration.edits import Port
from modelfix.migration.helpers import offered
from modelfix.migration.horovod import RELEASE, FrontEnd, Meaning
from modelfix.migration.python import flow, naming
from modelfix.migration.python.calls import Call
from modelfix.migration.python.checks import Checks
from modelfix.migration.python.code import Code
from modelfix.migration.python.context import Context
from modelfix.migration.python.imports import Imports, NewImport
from modelfix.migration.python.variables import Variable, imported_variables
from modelfix.migration.rules import ASSUMED_RELEASE, HIDDEN_HOROVOD, NO_EQUIVALENT, at


class Rewriter:
    """Ports a module's Horovod imports and their uses, and records that in `port` and `imports`."""

    def __init__(self, code: Code, context: Context, port: Port, imports: Imports) -> None:
        self._code, self._context, self._port, self._imports = code, context, port, imports
        self._target = context.target
        self._checks = Checks(code, port, context.target, context.optional)
        self._variables = imported_variables(code, "horovod")
        fronts = (self._target.meaning(b.path).front for v in self._variables for b in v.bindings)
        self._fronts = {front for front in fronts if front and not front.whole}
        self._counts = Counter(
            self._meaning(variable.bindings[0].value, use)[0].name
            for variable in self._variables
            for use in variable.uses
        )

    def helper_alias(self, front: FrontEnd) -> str:
        """Return the name to import the helper module as: a short one, or its own."""
        short = f"{self._target.alias}_compat"
        is_taken = short in self._code.words or self._fronts - {front} or front.whole
        return front.helper if is_taken else short

    def rewrite(self) -> None:
        """Port every variable that an import of Horovod binds, or report why it cannot be."""
        for variable in self._variables:
            meanings = [self._target.meaning(binding.value) for binding in variable.bindings]
            if not all(self._checks.imported(binding) for binding in variable.bindings):
                continue
            if any(each.name or (each.front and each.front.whole) for each in meanings):
                self._rebind(variable)
            elif self._is_in_sight(variable):
                self._rewrite_uses(variable)
            elif all(each.front for each in meanings):
                self._rebind(variable)
            else:
                line = self._code.line(variable.bindings[0].statement)
                message = f"{variable.name} is also bound to something else\nImport a front end."
                self._port.findings.append(at(HIDDEN_HOROVOD, line, message))

    def _is_in_sight(self, variable: Variable) -> bool:
        """Return whether the variable holds one module or None, and is used only in this file."""
        code, name, value = self._code, variable.name, variable.bindings[0].value
        if any(binding.value != value for binding in variable.bindings) or not all(
            flow.is_set_to_none(code, node) for node in variable.other_assignments
        ):
            return False
        if value == ("horovod",):
            return True
        declared = {each.name.value for each in code.nodes if isinstance(each, cst.NameItem)}
        is_quoted = f'"{name}"' in code.text or f"'{name}'" in code.text
        return not (
            self._target.meaning(value).in_submodule
            or name in declared
            or isinstance(variable.scope, ClassScope)
            or (isinstance(variable.scope, GlobalScope) and name in self._context.exported)
            or (is_quoted and code.words & {"__all__", "globals", "locals", "vars"})
            or any(isinstance(code.parents[use], cst.Del) for use in variable.uses)
        )

    def _meaning(self, value: tuple[str, ...], use: cst.Name) -> tuple[Meaning, cst.CSTNode]:
        """Return what a use refers to, and the node that spells that whole dotted name."""
        chain = self._code.chain(use)
        parts = [node.attr.value for node in chain if isinstance(node, cst.Attribute)]
        found = self._target.meaning((*value, *parts))
        return found, chain[max(found.length - len(value), 0)]

    def _rebind(self, variable: Variable) -> None:
        """Keep the variable and its uses, and import it from the target or the helper module."""
        for binding in variable.bindings:
            found = self._target.meaning(binding.value)
            front = found.front or self._context.front
            assert front
            if found.name and found.name in self._context.plain:
                new = NewImport(front.library, self._context.plain[found.name], variable.name)
            else:
                new = NewImport(front.helper, found.name, variable.name)
                self._port.need(front, *filter(None, [found.name]))
            self._imports.replace(binding.statement, binding.alias, new)
            if front.whole:
                self._port.need(front)
            elif not found.name:
                self._port.handed_on.add(front)
                self._port.carriers.add(variable.name)
        for use in variable.uses:
            readings = [self._meaning(binding.value, use) for binding in variable.bindings]
            # With one front end in each branch, a name need only exist in some of them.
            known = [(m, n) for m, n in readings if m.front and m.name in offered(m.front)]
            for found, node in known or readings[:1]:
                front = found.front or self._context.front
                if front and found.name and self._checks.used(front, found.name, node):
                    self._keep_arguments(front, found, node)
                elif not found.name:
                    self._port.carriers |= flow.receivers(self._code, node)

    def _keep_arguments(self, front: FrontEnd, found: Meaning, node: cst.CSTNode) -> None:
        """For a use that stays, ask the helper for its name, and name a callback's arguments."""
        assert found.name
        if found.name not in self._context.plain or self._port.handed_on:
            submodules = {"callbacks", "mpi_ops"} & offered(front) & self._code.words
            self._port.need(front, found.name, *submodules)
        if call := self._code.call_of(node):
            self._port.edits += Call(self._code, call, front, found.name).named_arguments()

    def _rewrite_uses(self, variable: Variable) -> None:
        """Point each use at the target or the helper module, and import whichever is needed."""
        code, port, value = self._code, self._port, variable.bindings[0].value
        library = naming.library_name(code, variable, self._context)
        name = library.name
        helpers, is_read, is_handed_on = set[FrontEnd](), not variable.uses, False
        for use in variable.uses:
            found, node = self._meaning(value, use)
            front = found.front or self._context.front
            module = library.of(found.front)
            if found.name and not found.front and found.name.startswith("__"):
                text, is_read = self._package_attribute(name, found.name, node), True
            elif found.name and not (front and (found.front or found.name == "run")):
                message = self._target.lack(code.spelling(node), found.name)
                port.findings.append(at(NO_EQUIVALENT, code.line(node), message))
                continue
            elif found.name and front:
                if not self._checks.used(front, found.name, node):
                    continue
                if plain := self._plain_spelling(front, found.name, node):
                    text, is_read = f"{module}.{plain}", True
                else:
                    text = f"{self.helper_alias(front)}.{found.name}"
                    helpers.add(front)
                    port.need(front, found.name)
            elif found.front and not flow.is_only_tested(code, node):
                text, is_handed_on = self.helper_alias(found.front), True
                helpers.add(found.front)
                port.need(found.front, *self._checks.quoted_names(found.front))
                port.handed_on.add(found.front)
                port.carriers |= flow.receivers(code, node)
            else:
                if not flow.is_only_tested(code, node):
                    message = "the horovod package is passed on as a value\nPass a front end."
                    port.findings.append(at(HIDDEN_HOROVOD, code.line(node), message))
                text, is_read = module, True
            port.edits.append(code.replace(node, text))
        aliases = sorted(map(self.helper_alias, helpers))
        # A fallback such as `hvd = None` must now set the names that take the variable's place.
        names = [name] if is_read else []
        if is_handed_on or not is_read:
            names += aliases
        port.edits += [code.replace(each, " = ".join(names)) for each in variable.other_assignments]
        for binding in variable.bindings:
            new = [NewImport(each.helper, alias=self.helper_alias(each)) for each in helpers]
            new.sort(key=lambda each: each.module)
            plain_import = (
                library.imports(self._target.meaning(binding.path).front) if is_read else []
            )
            self._imports.replace(binding.statement, binding.alias, *plain_import, *new)

    def _plain_spelling(self, front: FrontEnd, name: str, node: cst.CSTNode) -> str | None:
        """Return the target's own name for this use, or None if it needs the helper module.

        For a learning-rate callback, this also adds the edits that name its arguments.
        """
        call_node = self._code.call_of(node)
        if name in self._context.plain:
            return self._context.plain[name]
        if call_node is None or (name == "init" and self._context.tracks_init):
            return None
        if name in self._target.plain_if_bare:
            return None if call_node.args or self._context.pairs_by_name else name
        call = Call(self._code, call_node, front, name)
        if call.is_schedule:
            self._port.edits += call.named_arguments()
            return f"callbacks.{name}" if call.is_plain() else None
        is_only_one = self._counts[name] == 1 and name not in self._context.shared_calls
        is_once = is_only_one and flow.runs_once(self._code, node, self._context.is_library)
        return name if name in self._target.plain_if_once and is_once and call.is_plain() else None

    def _package_attribute(self, package: str, name: str, node: cst.CSTNode) -> str:
        """Return the source that replaces an attribute such as `horovod.__version__`."""
        if name != "__version__":
            return f"{package}.{name}"
        message = (
            f"horovod.__version__ is now the text {RELEASE}, whose behaviour the port follows\n"
            f"{self._target.title}'s own number would fail tests for Horovod's features."
        )
        self._port.findings.append(at(ASSUMED_RELEASE, self._code.line(node), message))
        outer = [n for n in self._code.ancestors(node) if isinstance(n, cst.FormattedString)]
        return f"'{RELEASE}'" if outer and '"' in outer[0].end else f'"{RELEASE}"'
