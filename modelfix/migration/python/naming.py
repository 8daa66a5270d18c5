"""The name by which a ported module reaches the target's library, in the place of `hvd`."""

from dataclasses import dataclass

import libcst as cst

from modelfix.migration.horovod import FrontEnd
from modelfix.migration.python.code import Code
from modelfix.migration.python.context import Context
from modelfix.migration.python.imports import NewImport
from modelfix.migration.python.variables import Variable, import_statements, imported_variables


@dataclass(frozen=True)
class LibraryName:
    """A variable for the library `package`, or for one of its modules.

    `is_package` says that the front ends are its attributes, and `is_imported` that the module has
    the variable already.
    """

    name: str
    package: str
    is_package: bool = False
    is_imported: bool = False

    def of(self, front: FrontEnd | None) -> str:
        """Return the spelling of the library's module for a front end."""
        return f"{self.name}.{front.name}" if self.is_package and front else self.name

    def imports(self, front: FrontEnd | None) -> list[NewImport]:
        """Return what replaces an import of the front end or, with None, of Horovod's package."""
        alias = None if self.is_package and self.name == self.package else self.name
        module = front.library if front else self.package
        return [] if self.is_imported else [NewImport(module, alias=alias)]


def library_name(code: Code, variable: Variable, context: Context) -> LibraryName:
    """Return the variable that takes the place of one that holds Horovod or a front end."""
    target = context.target
    if all(front.library == target.package for front in target.front_ends):
        return _usual_name(code, variable, context)
    # The library has a module for each of Horovod's, so the names follow Horovod's too.
    name = variable.name.replace("hvd", target.alias).replace("horovod", target.package)
    if name in code.words and variable.name != "horovod":
        name = variable.name
    return LibraryName(name, target.package, variable.bindings[0].value == ("horovod",))


def _usual_name(code: Code, variable: Variable, context: Context) -> LibraryName:
    """Return the library's usual short name. That is a common word, so it may be taken."""
    package, alias = context.target.package, context.target.alias
    path = tuple(package.split("."))
    first_use = min((code.span(use)[0] for use in variable.uses), default=len(code.text))
    for own in imported_variables(code, path[0]):
        binding = own.bindings[0]
        is_at_the_top = isinstance(code.parents[code.parents[binding.statement]], cst.Module)
        if (
            all(each.value == path for each in own.bindings)
            and not (own.other_assignments or variable.other_assignments or context.is_notebook)
            and is_at_the_top
            and code.span(binding.statement)[0] < first_use
            and all(_sees(code, use, own) for use in variable.uses)
        ):
            return LibraryName(own.name, package, is_imported=True)
    # Through `import *`, a name can come from another module, or reach one.
    has_star = any(isinstance(each.names, cst.ImportStar) for each in import_statements(code))
    names = [f"{path[0]}_{alias}"]
    if not (has_star or "*" in context.exported):
        names.insert(0, alias)
    free = (name for name in names if name not in code.words)
    return LibraryName(next(free, variable.name), package)


def _sees(code: Code, use: cst.Name, variable: Variable) -> bool:
    scope = code.scopes.get(use)
    return scope is not None and all(each.scope is variable.scope for each in scope[variable.name])
