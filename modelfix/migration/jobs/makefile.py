"""Port the recipes of a Makefile, and the variables that hold a launch line."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import partial

import tree_sitter_make
from tree_sitter import Language, Node, Parser

from modelfix.migration.edits import Edit, Port, line_of
from modelfix.migration.jobs.embedded import Dialect, moved, port_embedded
from modelfix.migration.jobs.settings import check_settings
from modelfix.migration.launchers import ANY_LAUNCHER, is_horovods
from modelfix.migration.rules import LAUNCH_NOT_PORTED, UNREADABLE_SOURCE, at
from modelfix.migration.shell.options import LAUNCHER
from modelfix.migration.shell.script import walk
from modelfix.migration.shell.setting import Setting

_BLANK = re.compile(r"\$(?:\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|\{[^{}]*\}|[^({])")
_REFERENCE = re.compile(r"\$[({](?:call +)?([\w.-]+)(?:,([^(){}]*))?[)}]")
_LOGICAL_LINE = re.compile(r"(?:.*\\\n)*.*")
_LONGEST_EXPANSION = 10_000


def port_makefile(text: str, setting: Setting) -> Port:
    """Return the edits and findings that port a Makefile's recipes and variables."""
    # One byte for each character, so that the parser's offsets are the text's.
    source = re.sub(r"[^\x01-\x7f]", "_", text).encode() + b"\n"
    nodes = list(walk(Parser(Language(tree_sitter_make.language())).parse(source).root_node))
    broken = next((node for node in nodes if node.is_error or node.is_missing), None)
    if broken:
        if not (ANY_LAUNCHER.search(text) or "horovod" in text.lower()):
            return Port()
        message = "cannot be parsed as a Makefile\nMend that, or port it by hand."
        return Port(findings=[at(UNREADABLE_SOURCE, line_of(text, broken.start_byte), message)])
    return _Makefile(text, nodes, replace(setting, is_file=False)).port


class _Makefile:
    def __init__(self, text: str, nodes: list[Node], setting: Setting) -> None:
        self._text, self._setting, self.port = text, setting, Port()
        self._values = defaultdict[str, list[tuple[int, str]]](list)
        for node in nodes:
            name, value = node.child_by_field_name("name"), node.child_by_field_name("value")
            if node.type in ("variable_assignment", "define_directive") and name and value:
                start, end = value.start_byte, value.end_byte
                spelling = re.sub(r"\s*(?<!\\)#.*", "", text[start:end])
                self._values[text[name.start_byte : name.end_byte]].append((start, spelling))
        self._dialect = Dialect(_BLANK, "$$", self._expanded)
        self._recipes = self._recipe_lines(nodes)
        for start, command in self._recipes:
            self._port_command(start, command, setting)
        for variable, values in self._values.items():
            for start, spelling in values:
                self._port_variable(variable, start, spelling)
        self._check_the_rest()

    def _recipe_lines(self, nodes: list[Node]) -> list[tuple[int, str]]:
        found = list[tuple[int, str]]()
        for node in nodes:
            end = found[-1][0] + len(found[-1][1]) if found else 0
            if node.type == "recipe_line" and node.start_byte >= end:
                line = _LOGICAL_LINE.match(self._text, node.start_byte)
                assert line
                command = line[0].lstrip("@+- \t")
                found.append((line.end() - len(command), command))
        return found

    def _expanded(self, text: str) -> str:
        """Return the text with every value that each variable is given in this file."""
        room = _LONGEST_EXPANSION

        def values(seen: frozenset[str], match: re.Match[str]) -> str:
            nonlocal room
            if match[1] in seen or match[1] not in self._values or room < 0:
                return match[0]
            joined = " ".join([*(value for _, value in self._values[match[1]]), match[2] or ""])
            room -= len(joined) + 50
            return _REFERENCE.sub(partial(values, seen | {match[1]}), joined.strip())

        return _REFERENCE.sub(partial(values, frozenset()), text)

    def _port_command(self, start: int, command: str, setting: Setting) -> None:
        new, findings = port_embedded(command, self._dialect, setting)
        self.port.findings += moved(findings, line_of(self._text, start))
        if new != command:
            self.port.edits.append(Edit(start, start + len(command), new))

    def _port_variable(self, name: str, start: int, value: str) -> None:
        """Port a variable such as `RUN = horovodrun -np 4`, or report it.

        It can be ported only if each use goes on with a Horovod program.
        """
        launcher = ANY_LAUNCHER.search(value)
        reference = re.compile(rf"\$[({{](?:call +)?{re.escape(name)}[,)}}]")
        if not launcher:
            if "install" in value and "horovod" in value.lower():
                self._port_command(start, value, self._setting)
            return
        users = [command for _, command in self._recipes if reference.search(command)]
        others = [v for each in self._values.values() for _, v in each if reference.search(v)]
        texts = [self._expanded(each) for each in users] or [value]
        if others:
            texts = [self._expanded(command) for _, command in self._recipes]
        programs = [self._setting.program_of(each) for each in texts]
        if not (is_horovods(launcher[1]) or any(each.is_suspect for each in programs)):
            return
        rests = [reference.split(command)[-1] for command in users]
        is_whole = (
            bool(LAUNCHER.fullmatch(value.split()[0]) and value.split()[1:])
            and not (others or "\n" in value.replace("\\\n", "") or self._values[name][1:])
            and (is_horovods(launcher[1]) or all(each.is_suspect for each in programs))
            and all(re.search(r"python", f"{value} {self._expanded(r).split()[:1]}") for r in rests)
        )
        if is_whole:
            program = self._setting.program_of(" ".join(texts))
            stored = replace(self._setting, program_of=lambda _: program, is_stored=True)
            self._port_command(start, value, stored)
        else:
            message = (
                f"{launcher[1]} is not run directly here\nWrite the recipe's line out in full."
            )
            self.port.findings.append(at(LAUNCH_NOT_PORTED, line_of(self._text, start), message))

    def _check_the_rest(self) -> None:
        """Look for launchers outside recipes and variables, and for settings anywhere."""
        rest = self._text
        for start, part in (*self._recipes, *(v for each in self._values.values() for v in each)):
            rest = rest[:start] + re.sub(r".", " ", part) + rest[start + len(part) :]
        calls = "\n".join(line if "$(shell" in line else "" for line in rest.split("\n"))
        self.port.findings += check_settings(calls, self._setting).findings
        self.port.findings += self._setting.switches.findings(self._text)
        for values in self._values.values():
            for start, value in values:
                found = check_settings(value, self._setting, launchers=False).findings
                self.port.findings += moved(found, line_of(self._text, start))
