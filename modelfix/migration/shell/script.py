"""Port shell text: its launch lines, the packages that it installs, the variables that it reads."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from modelfix.findings import Rule
from modelfix.migration.edits import Edit, Port, indent_at, line_of
from modelfix.migration.horovod import COMPUTE_WORKERS, DATA_SERVICE
from modelfix.migration.rules import (
    LAUNCH_NOT_PORTED,
    RUN_DIFFERENTLY,
    SHARED_PROGRAM,
    UNREADABLE_SOURCE,
    at,
)
from modelfix.migration.shell import launch as write
from modelfix.migration.shell.install import port_install
from modelfix.migration.shell.layout import Layout, batch_system_of, layout_of
from modelfix.migration.shell.options import (
    LAUNCHER,
    CannotPort,
    Launch,
    read_options,
    read_srun,
    unquoted,
)
from modelfix.migration.shell.targets import Target
from modelfix.migration.shell.variables import LOCAL_VARIABLE, WORLD_VARIABLE

_NOT_LAUNCHING = {"echo", "printf", "which", "type", "command", "hash", "grep", "pkill", "killall"}
_NOT_LAUNCHING |= {"mv", "cp", "ln", "rm", "chmod", "ls", "cat", "test"}
_LOCAL_PREFIXES = {"time", "nohup", "timeout", "nice", "env", "stdbuf", "exec", "numactl"}
_INQUIRIES = {"--version", "-V", "--help", "-h"}
_PYTHON = re.compile(r"python|\.py\b", re.I)
_MAY_LEAD_TO_PYTHON = re.compile(r"""^["']?\$|python|\.py\b|\b(ba)?sh\b""", re.I)
_HIDDEN_LAUNCH = re.compile(r"\b(horovodrun|mpirun|mpiexec)\b(?![./-])")


@dataclass(frozen=True)
class Setting:
    """`is_file` says that the text is a whole script, which can take a function and subshells."""

    target_of: Callable[[str], Target]
    keep_horovod: bool
    is_file: bool = True
    is_stored: bool = False


def port_shell(text: str, setting: Setting) -> Port:
    return _Script(text, setting).port


class _Script:
    def __init__(self, text: str, setting: Setting) -> None:
        self._text, self._setting, self.port = text, setting, Port()
        self._handled: list[tuple[int, int]] = []
        self._needs_function = False
        # One byte for each character, so that the parser's offsets are the text's.
        source = re.sub(r"[^\x01-\x7f]", "_", text).encode()
        nodes = list(_walk(Parser(Language(tree_sitter_bash.language())).parse(source).root_node))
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
        if self._needs_function:
            header = re.match(r"(?:[ \t]*(?:#.*)?\n)*", text)  # Batch directives must come first.
            assert header
            blank = text.rfind("\n\n", 0, header.end())
            directives = [m.end() + 1 for m in re.finditer(r"^#(!|[A-Z$]).*", header[0], re.M)]
            start = max([blank + 2 if blank >= 0 else 0, *directives])
            self.port.edits.append(Edit(start, start, write.QUOTE_DEFINITION + "\n"))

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
            self._handled += [(n.start_byte, n.end_byte) for n in nodes if not _has_command(n)]
        elif "install" in words[:4]:
            port_install(self._text, node, self._setting.keep_horovod, self.port)
        elif index is not None or self._starts_ranks(words):
            launcher = nodes[index or 0]
            self._handled.append((launcher.start_byte, launcher.end_byte))
            try:
                self._launch(node, nodes, index or 0)
            except CannotPort as error:
                self._report(LAUNCH_NOT_PORTED, launcher, str(error))

    def _starts_ranks(self, words: list[str]) -> bool:
        """Whether a batch system starts a Horovod program itself, with no launcher."""
        command = " ".join(words)
        is_direct = words[0] in ("srun", "jsrun") and "bpslaunch" not in command
        return is_direct and self._setting.target_of(command).is_known_horovod

    def _launch(self, node: Node, nodes: list[Node], index: int) -> None:
        words = [self._spelling(each) for each in nodes]
        launcher, rest = nodes[index], words[index + 1 :]
        target = self._setting.target_of(" ".join(rest))
        is_certain = "horovodrun" in words[index] or target.is_known_horovod
        if (rest and rest[0] in _INQUIRIES) or not (is_certain or target.may_be_horovod):
            return
        if f"horovod.{DATA_SERVICE.name}.compute_worker" in map(unquoted, rest):
            raise CannotPort(COMPUTE_WORKERS)
        if target.left:
            message = f"this starts {target.left}, which is left on Horovod\nPort that first."
            self._report(SHARED_PROGRAM, launcher, message)
            return
        is_direct = not LAUNCHER.fullmatch(unquoted(words[index]))
        launch = read_srun(words, self._text) if is_direct else read_options(rest, self._text)
        command = nodes[index + 1 + launch.length :]
        is_binary = command and not _MAY_LEAD_TO_PYTHON.search(" ".join(rest[launch.length :]))
        if is_binary and "horovodrun" not in words[index]:
            return
        if not (command or self._setting.is_stored) or _is_cut_by_a_redirection(node):
            raise CannotPort("the command cannot be seen in one piece\nWrite the line out in full.")
        has_hosts = launch.hosts or launch.has_host_file
        batch = None if has_hosts else batch_system_of(self._text, words[index])
        layout = layout_of(launch, batch)
        options_end = nodes[index + launch.length].end_byte
        arguments = self._quoted(command)
        end = command[-1].end_byte if command else options_end
        if layout.hosts == "1":
            gap = self._text[options_end : command[0].start_byte] if command else ""
            start = ["env"] * bool(index or self._setting.is_stored)
            start += [*launch.variables, *write.one_host(layout), "bpslaunch"]
            self.port.edits.append(
                Edit(launcher.start_byte, end, " ".join(start) + gap + arguments)
            )
        elif not self._setting.is_file or (index and words[0] not in _LOCAL_PREFIXES):
            raise CannotPort(
                "a launch on several hosts needs several commands, which do not fit here\n"
                "Move it into a shell script, on a line of its own."
            )
        else:
            prefix = self._text[node.start_byte : launcher.start_byte]
            lines = write.many_hosts(
                layout, launch.variables, prefix.replace("exec ", ""), arguments, batch == "slurm"
            )
            indent = indent_at(self._text, node.start_byte)
            body = "".join(f"{indent}    {line}\n" for line in lines)
            ending = "; exit" if words[0] == "exec" and _stands_alone(node) else ""
            self.port.edits.append(Edit(node.start_byte, end, f"(\n{body}{indent}){ending}"))
        self._handled.append((launcher.start_byte, end))
        if not is_certain:
            message = (
                "the program is not among the files, and is taken to use Horovod\n"
                "If it is an MPI program of another kind, keep the old line."
            )
            self._report(RUN_DIFFERENTLY, launcher, message)
        for message in _cautions(launch, layout, batch, self._setting.is_stored):
            self._report(RUN_DIFFERENTLY, launcher, message)

    def _quoted(self, command: list[Node]) -> str:
        """The command's text, with the words that a second shell could change quoted again."""
        if not command:
            return ""
        start, end = command[0].start_byte, command[-1].end_byte
        unsafe = [each for each in command if not write.is_safe(self._spelling(each))]
        if not unsafe or self._setting.is_stored:
            return self._text[start:end]
        self._needs_function = self._setting.is_file and write.QUOTE_FUNCTION not in self._text
        quote = write.QUOTE_FUNCTION if self._setting.is_file else write.QUOTE_COMMAND
        cut = unsafe[0].start_byte
        return f'{self._text[start:cut]}"$({quote} {self._text[cut:end]})"'

    def _stored_command(self, node: Node) -> None:
        """`RUN="horovodrun -np 4 python train.py"`, to be run later as `$RUN`."""
        start, inner = node.start_byte + 1, self._spelling(node)[1:-1]
        is_assigned = node.parent is not None and node.parent.type == "variable_assignment"
        words = inner.replace("\\\n", "").split()
        starts_launch = len(words) > 1 and LAUNCHER.fullmatch(words[0])
        if is_assigned and starts_launch and not self._is_handled(start):
            target = self._setting.target_of(inner if _PYTHON.search(inner) else self._text)
            setting = Setting(lambda _: target, self._setting.keep_horovod, False, is_stored=True)
            port = port_shell(inner, setting)
            self.port.edits += [Edit(e.start + start, e.end + start, e.text) for e in port.edits]
            line = line_of(self._text, start)
            self.port.findings += [replace(finding, line=line) for finding in port.findings]
            self._handled.append((node.start_byte, node.end_byte))

    def _leftovers(self) -> None:
        text, findings = self._text, self.port.findings
        is_relevant = self._setting.target_of(text).may_be_horovod
        for match in _HIDDEN_LAUNCH.finditer(text):
            if not self._is_handled(match.start()) and (is_relevant or match[1] == "horovodrun"):
                message = f"{match[1]} is not run directly here\nWrite the launch line out in full."
                findings.append(at(LAUNCH_NOT_PORTED, line_of(text, match.start()), message))
        if not is_relevant:
            return
        for match in WORLD_VARIABLE.finditer(text):
            if not self._is_handled(match.start()):
                message = (
                    f"bpslaunch does not set {match[0]}\n"
                    "Work it out from DMLC_WORKER_ID, BYTEPS_LOCAL_SIZE and BYTEPS_LOCAL_RANK."
                )
                findings.append(at(LAUNCH_NOT_PORTED, line_of(text, match.start()), message))
        edited = self._comments + [(edit.start, edit.end) for edit in self.port.edits]
        for match in LOCAL_VARIABLE.finditer(text):
            if not any(start <= match.start() < end for start, end in edited):
                self.port.edits.append(Edit(*match.span(), f"BYTEPS_{match[1]}"))
        self.port.edits = [
            replace(edit, text=LOCAL_VARIABLE.sub(r"BYTEPS_\1", edit.text))
            for edit in self.port.edits
        ]


def _cautions(launch: Launch, layout: Layout, batch: str | None, is_stored: bool) -> Iterator[str]:
    if layout.hosts != "1" and batch != "slurm":
        yield (
            "bpslaunch does not log in to other hosts\n"
            "Run this script on every host, with DMLC_WORKER_ID=0 on the first, 1 on the next, ..."
        )
    elif layout.names:
        yield f"bpslaunch does not log in to other hosts\nRun this script on {layout.names[0]}."
    if launch.dropped:
        yield f"bpslaunch has no {', '.join(launch.dropped)}\nThe port runs without."
    if is_stored:
        yield (
            "bpslaunch splits the arguments that follow this command once more\n"
            "Quote twice any that holds a space or a character that is special to the shell."
        )


def _walk(root: Node) -> Iterator[Node]:
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack += reversed(node.children)


def _has_command(node: Node) -> bool:
    return any(each.type == "command" for each in _walk(node))


def _stands_alone(command: Node) -> bool:
    return command.parent is not None and command.parent.type != "redirected_statement"


def _is_cut_by_a_redirection(command: Node) -> bool:
    """In `train.py > log --epochs 3`, the parser counts the last words to the redirection."""
    siblings = [] if _stands_alone(command) or not command.parent else command.parent.children
    targets = (each.children_by_field_name("destination") for each in siblings)
    return any(a.end_byte < b.start_byte for words in targets for a, b in pairwise(words))
