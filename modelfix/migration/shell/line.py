"""Port one launch line."""

import re
import shlex
from collections.abc import Iterator
from itertools import pairwise

from tree_sitter import Node

from modelfix.core.findings import Rule
from modelfix.migration.edits import Edit, Port, apply, indent_at, line_of
from modelfix.migration.horovod import COMPUTE_WORKERS, DATA_SERVICE
from modelfix.migration.rules import RUN_DIFFERENTLY, SHARED_PROGRAM, at
from modelfix.migration.shell import launch as write
from modelfix.migration.shell import slurm
from modelfix.migration.shell.containers import Container, cannot_enter, container_of
from modelfix.migration.shell.layout import Layout, Pods, batch_system_of, layout_of
from modelfix.migration.shell.options import LAUNCHER, CannotPort, Launch, read_options, unquoted
from modelfix.migration.shell.setting import Setting
from modelfix.migration.shell.targets import Target

_LOCAL_PREFIXES = {"time", "nohup", "timeout", "nice", "env", "stdbuf", "exec", "numactl"}
_INQUIRIES = {"--version", "-V", "--help", "-h"}
_MAY_LEAD_TO_PYTHON = re.compile(r"""^["']?\$|python|\.py\b|\b(ba)?sh\b""", re.I)
_SPLIT_AGAIN = (
    "bpslaunch splits the arguments that follow this command once more\n"
    "Quote twice any that holds a space or a character that is special to the shell."
)


class Line:
    """A shell command that holds a launcher, at `words[index]`.

    After `port`, `needs_function` says whether the script must define the quoting function.
    """

    def __init__(
        self, text: str, node: Node, words: list[Node], index: int, setting: Setting, port: Port
    ) -> None:
        self._text, self._node, self._words, self._index = text, node, words, index
        self._setting, self._port = setting, port
        self.needs_function = False

    def port(self, target: Target) -> bool:
        """Add the edit that turns the command into bpslaunch, and return whether there is one.

        Raise CannotPort if the command may start a Horovod program but cannot be converted.
        """
        launcher, *rest = map(self._spelling, self._words[self._index :])
        is_certain = "horovodrun" in launcher or target.is_known_horovod
        if (rest and rest[0] in _INQUIRIES) or not (is_certain or target.may_be_horovod):
            return False
        if f"horovod.{DATA_SERVICE.name}.compute_worker" in map(unquoted, rest):
            raise CannotPort(COMPUTE_WORKERS)
        if target.left:
            message = f"this starts {target.left}, which is left on Horovod\nPort that first."
            self._report(SHARED_PROGRAM, message)
            return False
        is_direct = not LAUNCHER.fullmatch(unquoted(launcher))
        if is_direct:
            launch = slurm.read_srun([launcher, *rest], self._text)
        else:
            launch = read_options(rest, self._text)
        command = rest[launch.length :]
        # The target of a stored line is that of its whole script, and says nothing of this command.
        is_followed = target.is_known_horovod and not self._setting.is_stored
        may_be_python = is_followed or _MAY_LEAD_TO_PYTHON.search(" ".join(command))
        if command and not (may_be_python or "horovodrun" in launcher):
            return False
        if not (command or self._setting.is_stored) or _is_cut_by_a_redirection(self._node):
            raise CannotPort("the command cannot be seen in one piece\nWrite the line out in full.")
        if target.wrapper:
            raise cannot_enter(target.wrapper)
        container = container_of(command)
        if self._setting.pods:
            self._port.edits += self._in_pods(launch, self._setting.pods, container)
            return True
        has_hosts = launch.hosts or launch.host_file
        batch = None if has_hosts else batch_system_of(self._text, launcher)
        layout = layout_of(launch, batch)
        if layout.hosts == "1":
            self._port.edits.append(self._on_one_host(launch, layout, container))
        else:
            steps = slurm.steps_of(self._text, launch) if batch == "slurm" else None
            self._port.edits.append(self._on_many_hosts(launch, layout, container, steps))
        cautions = list(_cautions(launch, layout, batch, self._setting.is_stored))
        if not is_certain:
            cautions.append(
                "the program is not among the files, and is taken to use Horovod\n"
                "If it is an MPI program of another kind, keep the old line."
            )
        if is_direct and slurm.gives_each_task_its_gpu(self._text, launch):
            cautions.append(
                "each rank saw only its own GPU, and now sees all of its host's\n"
                "See that the program picks the GPU by its local rank."
            )
        for message in cautions:
            self._report(RUN_DIFFERENTLY, message)
        return True

    def _spelling(self, node: Node) -> str:
        return self._text[node.start_byte : node.end_byte]

    def _report(self, rule: Rule, message: str) -> None:
        line = line_of(self._text, self._words[self._index].start_byte)
        self._port.findings.append(at(rule, line, message))

    def _on_one_host(self, launch: Launch, layout: Layout, container: Container) -> Edit:
        setting, words, index = self._setting, self._words, self._index
        variables = write.one_host(layout)
        if not setting.has_shell and "$" in "".join(variables):
            raise CannotPort(
                "the number of ranks must be worked out, and no shell runs this command\n"
                "Write the number out, or move the command into a shell script."
            )
        needs_env = bool(index or setting.is_stored or not setting.has_shell)
        first = index + 1 + launch.length
        last, command = words[first + container.length - 1], words[first + container.length :]
        start = [*launch.variables, *variables, "bpslaunch"]
        if container.length:
            # BytePS's variables are set inside, since not every container lets them in.
            inner = [each for each in launch.variables if each.startswith(("DMLC_", "BYTEPS_"))]
            outer = [each for each in launch.variables if each not in inner]
            entry = self._text[words[first].start_byte : last.end_byte]
            start = [*outer, entry, "env", *inner, *variables, "bpslaunch"]
            needs_env = needs_env and bool(outer)
        gap = self._text[last.end_byte : command[0].start_byte] if command else ""
        text = " ".join(["env", *start] if needs_env else start) + gap + self._quoted(command)
        return Edit(words[index].start_byte, words[-1].end_byte, text)

    def _on_many_hosts(
        self, launch: Launch, layout: Layout, container: Container, steps: slurm.Steps | None
    ) -> Edit:
        node, words, index = self._node, self._words, self._index
        first, command = self._spelling(words[0]), words[index + 1 + launch.length :]
        if not self._setting.is_file or (index and first not in _LOCAL_PREFIXES):
            raise CannotPort(
                "a launch on several hosts needs several commands, which do not fit here\n"
                "Move it into a shell script, on a line of its own."
            )
        if not container.shares_the_host:
            raise CannotPort(
                "this container has its own variables or network, and BytePS's hosts share theirs\n"
                "Write the bpslaunch lines by hand, and pass the DMLC_ variables in."
            )
        prefix = self._text[node.start_byte : words[index].start_byte].replace("exec ", "")
        bpslaunch = " ".join([*map(self._spelling, command[: container.length]), "bpslaunch"])
        arguments = self._quoted(command[container.length :])
        lines = write.many_hosts(layout, launch.variables, prefix, bpslaunch, arguments, steps)
        indent = indent_at(self._text, node.start_byte)
        body = "".join(f"{indent}    {line}\n" for line in lines)
        ending = "; exit" if first == "exec" and _stands_alone(node) else ""
        return Edit(node.start_byte, words[-1].end_byte, f"(\n{body}{indent}){ending}")

    def _in_pods(self, launch: Launch, pods: Pods, container: Container) -> list[Edit]:
        """Return edits after which mpirun starts one bpslaunch in each Worker."""
        layout = pods.layout(launch)
        launcher, *rest = self._words[self._index :]
        options, command = rest[: launch.length], rest[launch.length :]
        is_mpirun = re.search("mpi|orte", self._spelling(launcher).rpartition("/")[2])
        if launch.placing is None or container.length or self._setting.is_stored or not is_mpirun:
            raise CannotPort(
                "only a plain mpirun line can start bpslaunch in each Worker\n"
                "Write the line out with mpirun, and run migrate again."
            )
        variables = [each for each in launch.variables if each.startswith("DMLC_")]
        before, placing, after = write.in_pods(layout, variables, pods.is_open_mpi)
        ends = [each.end_byte for each in (launcher, *options)]
        return [
            Edit(launcher.start_byte, ends[0], f"{before}{self._spelling(launcher)} {placing}"),
            *(Edit(ends[i], ends[i + 1], "") for i in launch.placing),
            Edit(command[0].start_byte, command[-1].end_byte, f"{after} {self._quoted(command)}"),
        ]

    def _quoted(self, command: list[Node]) -> str:
        """Return the command's text. Words that a second shell could change are quoted again."""
        if not command:
            return ""
        start, end = command[0].start_byte, command[-1].end_byte
        unsafe = [each for each in command if not write.is_safe(self._spelling(each))]
        if not unsafe or self._setting.is_stored:
            return self._text[start:end]
        if not self._setting.has_shell:
            edits = [Edit(n.start_byte - start, n.end_byte - start, self._twice(n)) for n in unsafe]
            return apply(self._text[start:end], edits)
        self.needs_function = self._setting.is_file and write.QUOTE_FUNCTION not in self._text
        quote = write.QUOTE_FUNCTION if self._setting.is_file else write.QUOTE_COMMAND
        cut = unsafe[0].start_byte
        return f'{self._text[start:cut]}"$({quote} {self._text[cut:end]})"'

    def _twice(self, word: Node) -> str:
        """Return the word quoted twice, for a command that is only split and has no shell."""
        spelling = self._spelling(word)
        if "$" in spelling and not spelling.startswith("'"):
            # Another tool fills this in, with any number of words.
            self._report(RUN_DIFFERENTLY, _SPLIT_AGAIN)
            return spelling
        try:
            once = shlex.quote("".join(shlex.split(spelling)))
        except ValueError:
            raise CannotPort(f"the quotes of {spelling} cannot be read\nMend them.") from None
        return shlex.quote(once) if re.search(r'["\\$`]', once) else f'"{once}"'


def _cautions(launch: Launch, layout: Layout, batch: str | None, is_stored: bool) -> Iterator[str]:
    """Yield a message for each way in which the new command must be run differently."""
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
        yield _SPLIT_AGAIN


def _stands_alone(command: Node) -> bool:
    return command.parent is not None and command.parent.type != "redirected_statement"


def _is_cut_by_a_redirection(command: Node) -> bool:
    """Return whether arguments follow a redirection, as in `train.py > log --epochs 3`.

    The parser takes those words for part of the redirection.
    """
    siblings = [] if _stands_alone(command) or not command.parent else command.parent.children
    targets = (each.children_by_field_name("destination") for each in siblings)
    return any(a.end_byte < b.start_byte for words in targets for a, b in pairwise(words))
