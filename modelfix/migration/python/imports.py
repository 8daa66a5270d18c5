"""Write the import statements that take the place of the old ones."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from modelfix.migration.edits import Edit, indent_at
from modelfix.migration.python.code import Code
from modelfix.migration.python.context import Context
from modelfix.migration.python.variables import Statement, from_module


@dataclass(frozen=True)
class NewImport:
    """An import to write: of `module` itself or of its `member`, bound to `alias` if given."""

    module: str
    member: str | None = None
    alias: str | None = None

    @property
    def is_helper(self) -> bool:
        return self.module.endswith("_compat")

    @property
    def entry(self) -> str:
        """The text after the keyword `import`, such as `rank as get_rank`."""
        name = self.member or self.module
        return name if self.alias in (None, name) else f"{name} as {self.alias}"


class Imports:
    """Collects replacements for a module's imported names, and turns them into edits."""

    def __init__(self, code: Code, context: Context) -> None:
        self._code, self._placement = code, context.placement
        self._is_notebook = context.is_notebook
        self._new = defaultdict[Statement, list[NewImport]](list)
        self._dropped = set[cst.CSTNode]()

    def replace(self, statement: Statement, old: cst.CSTNode, *new: NewImport) -> None:
        """Record that `old`, one name or the star in `statement`, is replaced by `new`."""
        self._dropped.add(old)
        self._new[statement] += new

    def edits(self) -> Iterator[Edit]:
        """Yield the edits for all recorded replacements. Other imported names are kept."""
        seen = set[tuple[cst.CSTNode, NewImport]]()
        for statement in sorted(self._new, key=self._code.span):
            line = self._code.parents[statement]
            block = self._code.parents[line]
            wanted = list(dict.fromkeys(self._new[statement]))
            # An earlier statement of the block may have imported the helper already.
            fresh = [each for each in wanted if not (each.is_helper and (block, each) in seen)]
            if not self._is_notebook:  # Its cells can be scripts of their own.
                seen.update((block, each) for each in wanted)
            yield from self._rewrite(statement, fresh, line)

    def _rewrite(
        self, statement: Statement, new: list[NewImport], line: cst.CSTNode
    ) -> Iterator[Edit]:
        code, (start, end) = self._code, self._code.span(statement)
        is_alone = isinstance(line, cst.SimpleStatementLine) and len(line.body) == 1
        indent = indent_at(code.text, start)
        lines = [*self._kept(statement), *self._lines(new, is_alone, indent)]
        if not is_alone:
            yield Edit(start, end, "; ".join(lines) or "pass")
            return
        line_end = (code.text + "\n").index("\n", end)
        comments = [
            code.spelling(node)
            for node in code.nodes
            if isinstance(node, cst.Comment) and start < code.span(node)[0] < end
        ]
        if not lines and not comments and not code.text[end:line_end].strip():
            yield Edit(start - len(indent), min(line_end + 1, len(code.text)), "")
            return
        first, *rest = lines or ["pass"]
        yield Edit(start, end, f"\n{indent}".join([*comments, first]))
        yield Edit(line_end, line_end, "".join(f"\n{indent}{each}" for each in rest))

    def _kept(self, statement: Statement) -> list[str]:
        aliases = () if isinstance(statement.names, cst.ImportStar) else statement.names
        kept = [
            NewImport(alias.evaluated_name, alias=alias.evaluated_alias).entry
            for alias in aliases
            if alias not in self._dropped
        ]
        origin = f"from {'.'.join(from_module(statement))} " if from_module(statement) else ""
        return [f"{origin}import {', '.join(kept)}"] if kept else []

    def _lines(self, new: list[NewImport], is_alone: bool, indent: str) -> list[str]:
        """Return the imports as source. `is_alone` says that no statement shares their line."""
        plain = _statements([each for each in new if not each.is_helper], 0)
        helpers = [each for each in new if each.is_helper]
        if not (helpers and self._placement.either):
            return plain + _statements(helpers, self._placement.level)
        if not is_alone:
            return plain + [
                f"{each.alias or each.member or each.module} = __import__("
                f'"{each.module}", globals(), level=bool(__package__))'
                + (f".{each.member}" if each.member else "")
                for each in helpers
            ]
        step = "\t" if "\t" in indent else self._code.indentation
        relative, absolute = ([step + each for each in _statements(helpers, n)] for n in (1, 0))
        return [*plain, "if __package__:", *relative, "else:", *absolute]


def _statements(imports: list[NewImport], level: int) -> list[str]:
    dots, lines, members = "." * level, [], defaultdict[str, list[str]](list)
    for each in imports:
        if each.member:
            members[each.module].append(each.entry)
        else:
            lines.append(f"from {dots} import {each.entry}" if level else f"import {each.entry}")
    return lines + [f"from {dots}{name} import {', '.join(each)}" for name, each in members.items()]
