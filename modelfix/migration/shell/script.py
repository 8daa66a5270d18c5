"""Port shell text: its launch lines, the packages that it installs, the variables that it reads."""

import re
from collections.abc import Iterator
from dataclasses import replace

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from modelfix.core.findings import Rule
from modelfix.migration.edits import Edit, Port, line_of
from modelfix.migration.launchers import DIRECT_LAUNCHERS
from modelfix.migration.rules import (
    LAUNCH_NOT_PORTED,
    UNREADABLE_SOURCE,
    at,
)
from modelfix.migration.shell import leftovers
from modelfix.migration.shell.install import port_install
from modelfix.migration.shell.line import Line
from modelfix.migration.shell.options import LAUNCHER, CannotPort, unquoted
from modelfix.migration.shell.programs import Program
from modelfix.migration.shell.setting import Setting

_NOT_LAUNCHING = {"echo", "printf", "which", "type", "command", "hash", "grep", "pkill", "killall"}
_NOT_LAUNCHING |= {"mv", "cp", "ln", "rm", "chmod", "ls", "cat", "test"}
_BLOCKS = {"program", "compound_statement", "if_statement", "else_clause", "do_group"}
_PYTHON = re.compile(r"python|\.py\b", re.I)
_DIRECT = re.compile(rf"(?:\S*/)?(?:{DIRECT_LAUNCHERS})(?!\S)")


def port_shell(text: str, setting: Setting) -> Port:
    """Return the edits and findings that port a shell script, or a single command."""
    return _Script(text, setting).port


class _Script:
    def __init__(self, text: str, setting: Setting) -> None:
        self._text, self._setting, self.port = text, setting, Port()
        self._handled: list[tuple[int, int]] = []
        self._printed: list[tuple[int, int]] = []
        self._definition = ""
        # One byte for each character, so that the parser's offsets are the text's.
        source = re.sub(r"[^\x01-\x7f]", "_", text).encode()
        nodes = list(walk(Parser(Language(tree_sitter_bash.language())).parse(source).root_node))
        self._comments = [(n.start_byte, n.end_byte) for n in nodes if n.type == "comment"]
        self._handled += self._comments
        for node in nodes:
            if node.type == "command":
                self._command(node)
            elif node.type in ("string", "raw_string") and node.parent:
                self._stored_command(node)
        self._leftovers()
        broken = next((node for node in nodes if node.is_error or node.is_missing), None)
        if broken and (self.port.edits or self.port.is_blocked):
            self._report(UNREADABLE_SOURCE, broken, "cannot be parsed as shell\nPort it by hand.")
        if self._definition:
            header = re.match(r"(?:[ \t]*(?:#.*)?\n)*", text)  # Batch directives must come first.
            assert header
            blank = text.rfind("\n\n", 0, header.end())
            directives = [m.end() + 1 for m in re.finditer(r"^#(!|[A-Z$]).*", header[0], re.M)]
            start = max([blank + 2 if blank >= 0 else 0, *directives])
            self.port.edits.append(Edit(start, start, self._definition + "\n"))

    def _spelling(self, node: Node) -> str:
        return self._text[node.start_byte : node.end_byte]

    def _report(self, rule: Rule, node: Node, message: str) -> None:
        self.port.findings.append(at(rule, line_of(self._text, node.start_byte), message))

    def _is_handled(self, offset: int) -> bool:
        return any(start <= offset < end for start, end in self._handled)

    def _command(self, node: Node) -> None:
        nodes = [n for n in node.named_children if n.type not in ("variable_assignment", "comment")]
        words = [self._spelling(each) for each in nodes]
        index = next((i for i, w in enumerate(words) if LAUNCHER.fullmatch(unquoted(w))), None)
        if not words or self._is_handled(node.start_byte):
            return
        if words[0] in _NOT_LAUNCHING:
            spans = [(n.start_byte, n.end_byte) for n in nodes if not _has_command(n)]
            self._handled += spans
            if words[0] == "echo" and node.parent and node.parent.type in _BLOCKS:
                self._printed += spans
        elif "install" in words[:4]:
            port_install(self._text, node, self._setting, self.port)
        else:
            direct = [i for i in range(len(words)) if _DIRECT.match(" ".join(words[i : i + 3]))]
            self._handled += [(nodes[i].start_byte, nodes[i].end_byte) for i in direct]
            if index is None and direct and self._starts_ranks(words[direct[0] :]):
                index = direct[0]
            if index is None:
                return
            launcher = nodes[index]
            self._handled.append((launcher.start_byte, launcher.end_byte))
            try:
                program = self._program(" ".join(words[index + 1 :]))
                line = Line(self._text, node, nodes, index, self._setting, self.port)
                if line.port(program):
                    self._handled.append((launcher.start_byte, nodes[-1].end_byte))
                    self._definition = self._definition or line.definition
            except CannotPort as error:
                self._report(LAUNCH_NOT_PORTED, launcher, str(error))

    def _program(self, command: str) -> Program:
        """Return what the command starts, with the programs that its variables are set to."""
        names, values = re.findall(r"\$\{?(\w+)", command), list[str]()
        for name in names:
            for value in re.findall(
                rf"""\b{name}\+?=("[^"]*"|'[^']*'|\([^)]*\)|\S*)""", self._text
            ):
                if re.search(r"\.(py|sh)\b|python", value):
                    values.append(value.strip("\"'()"))
                names += [each for each in re.findall(r"\$\{?(\w+)", value) if each not in names]
        return self._setting.program_of(" ".join([command, *values]))

    def _starts_ranks(self, words: list[str]) -> bool:
        """Return whether a batch system starts a Horovod program itself, with no launcher."""
        command = " ".join(words)
        program = self._program(command)
        is_open = re.search(r"""python\S* +(-u +)?(?!-c\b)\S|"\$@"$""", command)
        is_horovod = program.is_known_horovod or (program.is_suspect and is_open)
        return bool(is_horovod) and not self._setting.target.launcher.is_in(command)

    def _stored_command(self, node: Node) -> None:
        """Port a launch line stored in a variable, as in `RUN="horovodrun -np 4 python a.py"`."""
        start, inner = node.start_byte + 1, self._spelling(node)[1:-1]
        is_assigned = node.parent is not None and node.parent.type == "variable_assignment"
        words = inner.replace("\\\n", "").split()
        starts_launch = len(words) > 1 and LAUNCHER.fullmatch(words[0])
        if is_assigned and starts_launch and not self._is_handled(start):
            program = self._setting.program_of(inner if _PYTHON.search(inner) else self._text)
            setting = replace(
                self._setting, program_of=lambda _: program, is_file=False, is_stored=True
            )
            port = port_shell(inner, setting)
            self.port.edits += [Edit(e.start + start, e.end + start, e.text) for e in port.edits]
            line = line_of(self._text, start)
            self.port.findings += [replace(finding, line=line) for finding in port.findings]
            self._handled.append((node.start_byte, node.end_byte))

    def _leftovers(self) -> None:
        text, port, program = self._text, self.port, self._setting.program_of(self._text)
        target = self._setting.target
        port.findings += leftovers.hidden_launches(text, program, self._handled)
        port.findings += leftovers.images(text, target, self._comments)
        if program.may_be_horovod:
            prose = self._comments + self._printed
            port.findings += leftovers.lost_variables(text, program, target.launcher, prose)
            port.findings += leftovers.overwritten_variables(text, target.launcher, prose)
            port.edits = leftovers.with_renamed_variables(
                text, port.edits, target.launcher, self._comments
            )


def walk(root: Node) -> Iterator[Node]:
    """Yield the node and all its descendants, in the order of the text."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack += reversed(node.children)


def _has_command(node: Node) -> bool:
    return any(each.type == "command" for each in walk(node))
