"""Find the functions and classes that a program reaches only when an option is chosen."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

import libcst as cst

from modelfix.migration.python.code import Code
from modelfix.migration.python.flow import definitions_around, is_conditional
from modelfix.migration.python.syntax import Unparsable


def optional_definitions(
    text: str, program: Sequence[str], options: Sequence[str]
) -> frozenset[str]:
    """Return the functions and classes that use one of `options`, and run only on a condition.

    They are looked for in `text`. `program` has the texts of all the files that could use them,
    `text` among them.
    """

    @cache
    def parsed(source: str) -> Code | None:
        with suppress(Unparsable):
            return Code(source)
        return None

    def references(name: str) -> Iterator[tuple[Code, cst.Name]]:
        for source in program:
            if re.search(rf"\b{name}\b", source) and (code := parsed(source)):
                yield from ((code, node) for node in _references(code, name))

    @cache
    def is_optional(name: str) -> bool:
        visiting.add(name)
        reasons = [
            is_conditional(code, node) or is_inside_optional(code, node)
            for code, node in references(name)
            if name not in {each.name.value for each in definitions_around(code, node)}
        ]
        visiting.discard(name)
        return bool(reasons) and all(reasons)

    def is_inside_optional(code: Code, node: cst.CSTNode) -> bool:
        names = (each.name.value for each in definitions_around(code, node))
        return any(name not in visiting and is_optional(name) for name in names)

    visiting, own = set[str](), parsed(text)
    if own is None:
        return frozenset()
    uses = [node for name in options for node in _references(own, name)]
    around = [each for node in uses for each in definitions_around(own, node)]
    return frozenset(
        each.name.value
        for each in around
        if is_optional(each.name.value)
        or (_is_registered(own, each) and not any(references(each.name.value)))
    )


def _references(code: Code, name: str) -> Iterator[cst.Name]:
    """Yield the nodes that refer to `name`.

    An import under another name counts as a reference, since that other name is not followed.
    """
    for node in code.nodes:
        if isinstance(node, cst.Name) and node.value == name:
            parent = code.parents[node]
            is_label = isinstance(parent, cst.FunctionDef | cst.ClassDef) or (
                isinstance(parent, cst.Arg) and parent.keyword is node
            )
            if not (is_label or (isinstance(parent, cst.ImportAlias) and not parent.asname)):
                yield node


def _is_registered(code: Code, definition: cst.FunctionDef | cst.ClassDef) -> bool:
    """Return whether a decorator puts it in a registry, from which a setting picks by name."""
    return any("regist" in code.spelling(each).lower() for each in definition.decorators)
