"""Build a helper module from the templates: the wanted names, and whatever they use in turn."""

import ast
import re
import sys
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from symtable import symtable

from modelfix.migration.horovod import RELEASE, FrontEnd
from modelfix.migration.targets.base import Target

_BLOCKS = (ast.FunctionDef, ast.ClassDef)
_HEADER = '''"""The calls of horovod.{name} that {title} lacks or does differently.

They have the names, arguments and results of Horovod {release}. `modelfix migrate` wrote this file,
and it is yours to edit: a later run only appends what is missing.
"""
'''


@dataclass(frozen=True)
class Definition:
    """A top-level statement of a template, with its source and the global names that it reads."""

    node: ast.stmt
    text: str
    uses: frozenset[str]


@cache
def definitions(front: FrontEnd) -> dict[str, Definition]:
    """Return the statements of a front end's templates, by the name that each defines."""
    found = dict[str, Definition]()
    for template in (front.imports, *map(_template, front.templates)):
        source = template.replace("$launcher", front.launcher)
        lines = source.splitlines(keepends=True)
        for node in ast.parse(source).body:
            start = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            text = "".join(lines[start - 1 : node.end_lineno])
            definition = Definition(node, text, _global_names(text))
            found |= dict.fromkeys(_bound_names(node), definition)
    return found


@cache
def offered(front: FrontEnd) -> frozenset[str]:
    """Return the names of Horovod's that the helper module can provide."""
    return (
        frozenset(
            name
            for name, each in definitions(front).items()
            if (name[0] != "_" or name == "_allreduce") and not _is_import(each)
        )
        - mpi_names()
    )


@cache
def mpi_names() -> frozenset[str]:
    """Return the names of mpi4py's that every front end's helper module can provide."""
    body = ast.parse(_template("mpi4py")).body
    names = (
        name for node in body if not isinstance(node, ast.Import) for name in _bound_names(node)
    )
    return frozenset(name for name in names if name[0] != "_")


@cache
def world_members() -> frozenset[str]:
    """Return the methods and attributes that the helper's COMM_WORLD has."""
    world = next(n for n in ast.parse(_template("mpi4py")).body if isinstance(n, ast.ClassDef))
    return frozenset(name for node in world.body for name in _bound_names(node))


@cache
def asks_if_initialized(front: FrontEnd, name: str) -> bool:
    """Return whether the helper's `name` is `is_initialized`, or depends on it."""
    return not front.whole and "def is_initialized(" in helper_source(front, [name])


@cache
def known_names(target: Target) -> frozenset[str]:
    """Return the Horovod names that one of the target's helpers provides, or that it advises on."""
    return target.lacking.union(*map(offered, target.front_ends))


def parameters(front: FrontEnd, name: str) -> tuple[list[str], list[str]] | None:
    """Return the names of a helper's positional and keyword-only parameters, which are Horovod's.

    Return None if it takes `*args` or `**kwargs`, or has no signature in the template.
    """
    node = definitions(front)[name].node
    skip = 1 if isinstance(node, ast.ClassDef) else 0  # A constructor's `self`.
    for each in node.body if isinstance(node, ast.ClassDef) else [node]:
        if isinstance(each, ast.FunctionDef) and each.name in (name, "__init__"):
            arguments = each.args
            if not (arguments.vararg or arguments.kwarg):
                positional = [argument.arg for argument in arguments.args[skip:]]
                return positional, [argument.arg for argument in arguments.kwonlyargs]
    return None


def helper_source(front: FrontEnd, wanted: Iterable[str], existing: str = "") -> str:
    """Return the source of a helper module that provides the `wanted` names.

    `existing` is the module's present source. It is kept, and only what it lacks is appended.
    """
    if front.whole:
        return existing or _template(front.templates[0])
    present = {name for node in ast.parse(existing).body for name in _bound_names(node)}
    table, chosen = definitions(front), dict[Definition, None]()

    def choose(name: str) -> None:
        if name in table and name not in present:
            present.add(name)
            for used in sorted(table[name].uses):
                choose(used)
            chosen[table[name]] = None

    # The templates' own order keeps related definitions together.
    for name in sorted(_with_uses(table, wanted, present), key=list(table).index):
        choose(name)
    if not chosen:
        return existing or _HEADER.format(name=front.name, title=front.title, release=RELEASE)
    imports = sorted((each for each in chosen if _is_import(each)), key=_import_order)
    # Assignments come first, unless they need a function or a class.
    values = [
        each
        for each in chosen
        if isinstance(each.node, ast.Assign)
        if not any(isinstance(table[n].node, _BLOCKS) for n in each.uses & table.keys())
    ]
    groups = [
        [each for each in imports if not _import_order(each)[0]],
        [each for each in imports if _import_order(each)[0]],
        values,
    ]
    head = "\n".join("".join(each.text for each in group) for group in groups if group)
    body = [each.text for each in chosen if each not in imports and each not in values]
    start = existing or _HEADER.format(name=front.name, title=front.title, release=RELEASE)
    return "\n\n".join([f"{start}\n{head}" if head else start, *body])


def _with_uses(
    table: Mapping[str, Definition], wanted: Iterable[str], present: Set[str]
) -> set[str]:
    """Return the wanted names and all that they use in turn, but for those that are present."""
    found = [name for name in wanted if name in table and name not in present]
    for name in found:
        found += (table[name].uses & table.keys()).difference(present, found)
    return set(found)


def outdated(existing: str, wanted: Iterable[str]) -> list[str]:
    """Return the wanted names that a module has in the form that release 0.1.0 wrote.

    Its `rank` does not raise before `init`, and its `MPI` has few of mpi4py's calls.
    """
    old = (
        rf"^({name} = bps\.{name}$|class {name}:\n.*Stands in for mpi4py)"
        for name in sorted(wanted)
    )
    return [
        name
        for name, form in zip(sorted(wanted), old, strict=True)
        if re.search(form, existing, re.M)
    ]


def _template(name: str) -> str:
    return (files("modelfix.migration") / "templates" / f"{name}.py.in").read_text("utf-8")


def _is_import(definition: Definition) -> bool:
    return isinstance(definition.node, ast.Import | ast.ImportFrom)


def _import_order(definition: Definition) -> tuple[bool, bool, str]:
    """Return a sort key: the standard library first, then `import` before `from`, then the name."""
    keyword, module, *_ = definition.text.split()
    return module not in sys.stdlib_module_names, keyword == "from", module


def _bound_names(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name for alias in node.names]
    targets = node.targets if isinstance(node, ast.Assign) else []
    return [
        each.id for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)
    ]


def _global_names(text: str) -> frozenset[str]:
    """Return the module-level names that a statement reads, leaving out its local names."""
    top = symtable(text, "template", "exec")
    tables, names = [top], set[str]()
    # The list grows during the loop, so every nested scope is visited.
    for table in tables:
        tables += table.get_children()
        names |= {
            symbol.get_name()
            for symbol in table.get_symbols()
            if symbol.is_referenced() and (symbol.is_global() or table is top)
        }
    return frozenset(names)
