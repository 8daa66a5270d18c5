"""Port the commands and package lists in YAML: Kubernetes, compose, CI and conda files."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from modelfix.core.findings import Rule
from modelfix.migration.edits import Edit, Port, apply
from modelfix.migration.jobs.embedded import Dialect, moved, port_embedded
from modelfix.migration.jobs.kubernetes import port_job
from modelfix.migration.jobs.mpi_job import read_job
from modelfix.migration.jobs.settings import check_settings, mpi_job_advice
from modelfix.migration.jobs.yaml_edits import list_edits, scalar_edits, scalars
from modelfix.migration.jobs.yaml_nodes import Item, below, entries_of, items_of, word_of
from modelfix.migration.launchers import ANY_LAUNCHER
from modelfix.migration.requirements import (
    PIP_INSTALL,
    REQUIREMENT,
    STAYS_LISTED,
    install_advice,
    is_listed,
)
from modelfix.migration.rules import (
    HIDDEN_HOROVOD,
    LAUNCH_NOT_PORTED,
    SHARED_PROGRAM,
    UNREADABLE_SOURCE,
    at,
)
from modelfix.migration.shell.options import CannotPort
from modelfix.migration.shell.script import port_shell
from modelfix.migration.shell.setting import Setting

# A shell runs what stands under these keys. Those of `_ARGUMENTS` go to the program as they are.
_SCRIPTS = re.compile(
    r"run|bash|sh|shell|setup|commands|cmds|(before_|after_)?(script|install)|setup_commands"
)
_ARGUMENTS = ("entrypoint", "command", "cmd", "args")
_PROSE = {"name", "description", "title", "label", "displayname", "help", "summary", "about"}
_PIP_LISTS = {"pip", "pip_packages", "requirements", "python_packages"}
_SHELL = re.compile(r"(\S*/)?(ba|da|z)?sh")
_CONDA_ENTRY = re.compile(r"(?:[\w-]+::)?horovod(?![\w.-])", re.I)
_TEMPLATE = r"\$?\{\{.*?\}\}|<< *[\w.]+ *>>"
_DIALECT = Dialect(re.compile(_TEMPLATE))
_COMPOSE = Dialect(re.compile(rf"{_TEMPLATE}|\$\$|\$\{{[^}}]*\}}|\$\w+"), "$$")


def port_yaml(text: str, setting: Setting) -> Port:
    """Return the edits and findings that port the commands and package lists of a YAML file."""
    if not (
        re.search(r"horovod|(\b|_|open|intel)[op]?mpi|\bpmix?_|slurm_", text, re.I)
        or ANY_LAUNCHER.search(text)
    ):
        return Port()
    try:
        documents = list(yaml.compose_all(text, yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError) as error:
        if not (ANY_LAUNCHER.search(text) or re.search("horovod|MPIJob", text, re.I)):
            return Port()
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        message = f"cannot be parsed as YAML: {problem}\nMend that, or port it by hand."
        return Port(findings=[at(UNREADABLE_SOURCE, mark and mark.line + 1, message)])
    file = _File(text, replace(setting, is_file=False))
    for document in documents:
        file.visit_document(document)
    return file.port


def _is_a_whole_line(word: str) -> bool:
    return " " in word and bool(ANY_LAUNCHER.search(word) or PIP_INSTALL.search(word))


class _File:
    def __init__(self, text: str, setting: Setting) -> None:
        self._text, self._setting, self.port = text, setting, Port()
        self._seen, self._dialect = set[int](), _DIALECT

    def visit_document(self, document: Node) -> None:
        is_compose = isinstance(entries_of(document).get("services"), MappingNode)
        self._dialect = _COMPOSE if is_compose and "script:" not in self._text else _DIALECT
        # An anchor's value is ported by the key that uses it, so plain settings are checked last.
        stack, settings = [("", document)], list[tuple[str, ScalarNode]]()
        visited = set[tuple[str, int]]()
        while stack:
            key, node = stack.pop()
            if id(node) in self._seen or (key, id(node)) in visited:
                continue
            visited.add((key, id(node)))
            if isinstance(node, ScalarNode) and _SCRIPTS.fullmatch(key):
                self._command(node, self._setting)
            elif isinstance(node, ScalarNode):
                settings.append((key, node))
            elif isinstance(node, SequenceNode):
                self._packages(key, node)
                stack += [(key, each) for each in reversed(node.value)]
            elif not self._is_mpi_job(node):
                self._seen.add(id(node))
                self._mapping(entries_of(node))
                stack += [(word_of(name), value) for name, value in reversed(node.value)]
        for key, node in settings:
            if id(node) not in self._seen:
                self._check(key, node)

    def _report(self, rule: Rule, node: Node, message: str) -> None:
        self.port.findings.append(at(rule, node.start_mark.line + 1, message))

    def _is_mpi_job(self, node: Node) -> bool:
        """Return whether the node describes an MPI job, and port or report it if it runs Horovod.

        Its ranks run in other pods or hosts than its launcher, so its command is no plain line.
        """
        entries = entries_of(node)
        distribution = entries_of(entries.get("distribution"))
        mark = None
        if word_of(entries.get("kind")) == "mpijob":
            mark = entries["kind"]
        elif "mpi" in distribution or word_of(distribution.get("type")) == "mpi":
            mark = entries["distribution"]
        if mark is None:
            return False
        spelling = self._text[node.start_mark.index : node.end_mark.index]
        words = " ".join(scalars(" " * node.start_mark.column + spelling) or [spelling])
        program = self._setting.program_of(words)
        is_binary = re.search(r"(?<!\S)\./[\w/-]+(?!\S)", words) and not program.may_be_horovod
        is_suspect = self._setting.program_of(f"python {words}").is_suspect and not is_binary
        is_ported = self._setting.target.launcher.is_in(words)
        if is_ported or not (is_suspect or "horovod" in words.lower()):
            return True
        try:
            if mark is not entries.get("kind"):
                raise CannotPort(mpi_job_advice(self._setting.target))
            self._port_job(node)
        except CannotPort as error:
            launcher = ANY_LAUNCHER.search(spelling)
            line = mark.start_mark.line + 1
            if launcher:
                line = node.start_mark.line + 1 + spelling.count("\n", 0, launcher.start())
            self.port.findings.append(at(LAUNCH_NOT_PORTED, line, str(error)))
        return True

    def _port_job(self, node: Node) -> None:
        """Port a Kubernetes MPIJob: first its Launcher's command, and then the job around it."""
        job = read_job(node)
        launcher = _File(self._text, replace(self._setting, pods=job.pods))
        launcher._mapping({k: v for k in ("command", "args") if (v := below(job.launcher, k))})
        port = port_job(self._text, job, launcher.port, self._setting.target)
        self.port.edits += port.edits
        self.port.findings += port.findings
        if isinstance(image := below(job.worker, "image"), ScalarNode):
            self._check("image", image)

    def _mapping(self, entries: dict[str, Node]) -> None:
        name, value = entries.get("name"), entries.get("value")
        if isinstance(name, ScalarNode) and isinstance(value, ScalarNode):
            self._check(name.value, value)  # A variable or a parameter.
        for key, each in entries.items():
            if word_of(entries_of(each).get("type") or entries_of(each).get("name")) == "horovod":
                found = list(self._setting.switches.findings(f"{key}: horovod"))
                self.port.findings += moved(found, each.start_mark.line + 1)
        parts = [entries[key] for key in _ARGUMENTS if key in entries]
        parts = [each for each in parts if id(each) not in self._seen]
        self._arguments([item for each in parts for item in items_of(each)])
        for each in parts:
            if isinstance(each, ScalarNode):
                # Compose and Kubernetes split the line themselves. Other tools use a shell.
                is_container = "image" in entries or "build" in entries
                self._line(each, is_container or self._dialect is _COMPOSE)

    def _line(self, node: ScalarNode, is_split: bool) -> None:
        """Port a command that is one string. `is_split` says that no shell runs it."""
        inner = re.fullmatch(
            rf"""(?s)\s*{_SHELL.pattern} +-\w*c +(["'])(?P<script>.*)\3\s*""", node.value
        )
        if not inner or inner[3] in inner["script"]:
            self._command(node, replace(self._setting, has_shell=not is_split))
            return
        # New quotes would end those around the script, so it must do without a shell's help.
        self._command(node, replace(self._setting, is_stored=True), inner.span("script"))

    def _command(
        self, node: ScalarNode, setting: Setting, span: tuple[int, int] | None = None
    ) -> None:
        self._seen.add(id(node))
        start, end = span or (0, len(node.value))
        old = node.value[start:end]
        new, findings = port_embedded(old, self._dialect, setting)
        findings += setting.switches.findings(old)
        is_block = node.style in ("|", ">")
        self.port.findings += moved(findings, node.start_mark.line + (2 if is_block else 1))
        if new != old:
            value = node.value[:start] + new + node.value[end:]
            self._add(scalar_edits(self._text, node, value), node)

    def _arguments(self, items: Sequence[Item]) -> None:
        """Port a list of words, or the script that it gives to `sh -c`."""
        words = [node.value for _, node in items]
        for i, word in enumerate(words[:-1]):
            is_shell = i and _SHELL.fullmatch(words[0]) and re.fullmatch(r"-\w*c", word)
            if is_shell and words[i + 1] != "--":
                self._command(items[i + 1][1], self._setting)
                return
        if not words or any(map(_is_a_whole_line, words)):
            return  # Each item is checked as a setting.
        self._seen.update(id(node) for _, node in items)
        line = shlex.join(words)
        port = port_shell(line, replace(self._setting, has_shell=False))
        found = port.findings + list(self._setting.switches.findings(line))
        self.port.findings += [
            replace(each, line=items[0][1].start_mark.line + 1) for each in found
        ]
        if port.edits and not port.is_blocked:
            self._add(
                list_edits(self._text, items, shlex.split(apply(line, port.edits))), items[0][1]
            )

    def _packages(self, key: str, node: SequenceNode) -> None:
        """Port Horovod in a list of pip packages, and report it in a list of conda packages."""
        target = self._setting.target
        items = [item for item in items_of(node) if id(item[1]) not in self._seen]
        for _, item in items:
            if key in ("dependencies", "packages") and _CONDA_ENTRY.match(item.value):
                message = f"this entry cannot be replaced\n{install_advice(target)}"
                self._report(HIDDEN_HOROVOD, item, message)
        old = [item.value for _, item in items]
        entries = [item for _, item in items if REQUIREMENT.match(item.value.removeprefix("-e "))]
        if key not in _PIP_LISTS or not entries:
            return
        self._seen.update(map(id, entries))
        has_target = any(is_listed(word, target) for word in old)
        if self._setting.keep_horovod and (has_target or target.is_installed):
            self._report(SHARED_PROGRAM, entries[0], STAYS_LISTED)
            return
        new = list[str]()
        for _, item in items:
            if item in entries and not has_target:
                new.append(REQUIREMENT.sub(target.requirement, item.value.removeprefix("-e "), 1))
            if item not in entries or self._setting.keep_horovod:
                new.append(item.value)
        self._add(list_edits(self._text, items, new), entries[0])

    def _check(self, key: str, node: ScalarNode) -> None:
        line = node.start_mark.line + (2 if node.style in ("|", ">") else 1)
        if key not in _PROSE or node.value.startswith("horovod/"):
            found = check_settings(f"{key}: {node.value}", self._setting).findings
            self.port.findings += moved(found, line)

    def _add(self, edits: list[Edit] | None, node: Node) -> None:
        """Add the edits or, given None, report that the value cannot be rewritten."""
        if edits is None:
            message = (
                "the new command does not fit the layout of this value\n"
                "Move it into a shell script, and run migrate again."
            )
            self._report(LAUNCH_NOT_PORTED, node, message)
        self.port.edits += edits or []
