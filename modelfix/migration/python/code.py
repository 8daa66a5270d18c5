"""A parsed module, with each node's scope, parent and place in the text."""

import re
from collections.abc import Iterator
from itertools import accumulate

import libcst as cst
from libcst.metadata import (
    MetadataWrapper,
    ParentNodeProvider,
    PositionProvider,
    ScopeProvider,
)

from modelfix.migration.edits import Edit
from modelfix.migration.python.syntax import Unparsable, masked_python_2, syntax_complaint


class Code:
    """A module parsed with libcst. Raise Unparsable if the text is neither Python 3 nor 2.

    `nodes` has its nodes in the order of the text, and `words` has every identifier.
    """

    def __init__(self, text: str) -> None:
        self.text, self.is_python_2 = text, False
        # Mask undecodable bytes and form feeds for the parser, without moving any offset.
        readable = re.sub("[\ud800-\udfff]", "_", text).replace("\f", " ")
        try:
            module, readable = self._parse(readable)
            wrapper = MetadataWrapper(module, unsafe_skip_copy=True)
            self._positions = wrapper.resolve(PositionProvider)
            self.scopes = wrapper.resolve(ScopeProvider)
            self.parents = wrapper.resolve(ParentNodeProvider)
        except RecursionError:
            raise Unparsable("it nests too deeply") from None
        self.indentation = module.default_indent
        self._starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        self.nodes = sorted(self.parents, key=self._place)
        names = [node for node in self.nodes if isinstance(node, cst.Name)]
        self.words = {name.value for name in names}
        for name in names:
            if not readable.startswith(name.value, self.span(name)[0]):
                raise Unparsable("the parser does not keep its layout", self.line(name))

    def _parse(self, text: str) -> tuple[cst.Module, str]:
        complaint = syntax_complaint(text)
        if complaint and not syntax_complaint(masked := masked_python_2(text)):
            text, self.is_python_2 = masked, True
        elif complaint and "too many" in str(complaint):  # libcst would overflow its stack.
            raise complaint
        try:
            return cst.parse_module(text), text  # It may know newer syntax than `ast` does.
        except (cst.ParserSyntaxError, cst.CSTValidationError) as error:
            raise complaint or Unparsable(str(error).splitlines()[0]) from None

    def _place(self, node: cst.CSTNode) -> tuple[int, int]:
        return self.span(node) if node in self._positions else (0, 0)

    def span(self, node: cst.CSTNode) -> tuple[int, int]:
        """Return the offsets in the text at which the node starts and ends."""
        start, end = self._positions[node].start, self._positions[node].end
        last = len(self._starts)
        return (
            self._starts[min(start.line, last) - 1] + start.column,
            self._starts[min(end.line, last) - 1] + end.column,
        )

    def line(self, node: cst.CSTNode) -> int:
        return self._positions[node].start.line

    def spelling(self, node: cst.CSTNode) -> str:
        """Return the node's source text."""
        return self.text[slice(*self.span(node))]

    def replace(self, node: cst.CSTNode, text: str) -> Edit:
        """Return the edit that replaces the node with `text`."""
        return Edit(*self.span(node), text)

    def ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """Yield the nodes that enclose this one, innermost first."""
        while node in self.parents:
            node = self.parents[node]
            yield node

    def chain(self, name: cst.Name) -> list[cst.Name | cst.Attribute]:
        """Given the `a` of `a.b.c`, return the nodes of `a`, `a.b` and `a.b.c`."""
        nodes: list[cst.Name | cst.Attribute] = [name]
        for parent in self.ancestors(name):
            if not (isinstance(parent, cst.Attribute) and parent.value is nodes[-1]):
                break
            nodes.append(parent)
        return nodes

    def call_of(self, node: cst.CSTNode) -> cst.Call | None:
        """Return the call in which the node is the function, or None if it is not called."""
        parent = self.parents[node]
        return parent if isinstance(parent, cst.Call) and parent.func is node else None
