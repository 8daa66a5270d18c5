"""Port one launch line."""

import re
from itertools import pairwise

from tree_sitter import Node

from modelfix.core.findings import Rule
from modelfix.migration.edits import Port, line_of
from modelfix.migration.rules import RUN_DIFFERENTLY, SHARED_PROGRAM, at
from modelfix.migration.shell import slurm
from modelfix.migration.shell.bpslaunch import Bpslaunch
from modelfix.migration.shell.containers import cannot_enter, container_of
from modelfix.migration.shell.layout import batch_system_of, layout_of
from modelfix.migration.shell.options import LAUNCHER, CannotPort, read_options, unquoted
from modelfix.migration.shell.programs import Program
from modelfix.migration.shell.setting import Setting
from modelfix.migration.shell.torchrun import Torchrun
from modelfix.migration.shell.writer import Writer, stands_alone
from modelfix.migration.targets.byteps import COMPUTE_WORKERS, DATA_SERVICE

_INQUIRIES = {"--version", "-V", "--help", "-h"}
_MAY_LEAD_TO_PYTHON = re.compile(r"""^["']?\$|python|\.py\b|\b(ba)?sh\b""", re.I)
_WRITERS: dict[str, type[Writer]] = {"bpslaunch": Bpslaunch, "torchrun": Torchrun}


class Line:
    """A shell command that holds a launcher, at `words[index]`.

    After `port`, `definition` has a function that the script must now define, if any.
    """

    def __init__(
        self, text: str, node: Node, words: list[Node], index: int, setting: Setting, port: Port
    ) -> None:
        self._text, self._node, self._words, self._index = text, node, words, index
        self._setting, self._port = setting, port
        self.definition = ""

    def port(self, program: Program) -> bool:
        """Add the edit that gives the command the new launcher, and return whether there is one.

        Raise CannotPort if the command may start a Horovod program but cannot be converted.
        """
        launcher, *rest = map(self._spelling, self._words[self._index :])
        target = self._setting.target
        is_certain = "horovodrun" in launcher or program.is_known_horovod
        if (rest and rest[0] in _INQUIRIES) or not (is_certain or program.may_be_horovod):
            return False
        if f"horovod.{DATA_SERVICE.name}.compute_worker" in map(unquoted, rest):
            is_served = DATA_SERVICE in target.modules
            raise CannotPort(COMPUTE_WORKERS if is_served else target.lack("this", "tensorflow"))
        if program.left:
            message = f"this starts {program.left}, which is left on Horovod\nPort that first."
            self._report(SHARED_PROGRAM, message)
            return False
        is_direct = not LAUNCHER.fullmatch(unquoted(launcher))
        if is_direct:
            launch = slurm.read_srun([launcher, *rest], self._text)
        else:
            launch = read_options(rest, self._text, target)
        command = rest[launch.length :]
        # A stored line's program is that of its whole script, and says nothing of this command.
        is_followed = program.is_known_horovod and not self._setting.is_stored
        may_be_python = is_followed or _MAY_LEAD_TO_PYTHON.search(" ".join(command))
        if command and not (may_be_python or "horovodrun" in launcher):
            return False
        if not (command or self._setting.is_stored) or _is_cut_by_a_redirection(self._node):
            raise CannotPort("the command cannot be seen in one piece\nWrite the line out in full.")
        if program.wrapper:
            raise cannot_enter(program.wrapper)
        container = container_of(command)
        parts = self._text, self._node, self._words, self._index, self._setting, launch, container
        writer, name = _WRITERS[target.launcher.name](*parts), target.launcher.name
        batch = batch_system_of(self._text, launcher, launch)
        if batch and (hosts := launch.hosts or launch.host_file):
            writer.cautions.append(
                f"{hosts} is taken to list all the nodes of the Slurm job, and is no longer read\n"
                "If it lists only some of them, ask Slurm for no more."
            )
        if pods := self._setting.pods:
            self._port.edits += writer.in_pods(pods.layout(launch), pods)
        elif (layout := layout_of(launch, batch, target.launcher)).hosts == "1":
            self._port.edits += writer.on_one_host(layout)
            for host in layout.names:
                message = f"{name} does not log in to other hosts\nRun this script on {host}."
                writer.cautions.append(message)
        elif not container.shares_the_host:
            raise CannotPort(
                "this container has its own variables or network, and the hosts must share theirs\n"
                f"Write the {name} lines by hand, and pass the variables in."
            )
        else:
            hosts = target.launcher.slurm_hosts
            steps = slurm.steps_of(self._text, launch, hosts) if batch == "slurm" else None
            self._port.edits += writer.on_many_hosts(layout, steps)
        self.definition, cautions = writer.definition, writer.cautions
        if launch.dropped:
            cautions.append(f"{name} has no {', '.join(launch.dropped)}\nThe port runs without.")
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


def _is_cut_by_a_redirection(command: Node) -> bool:
    """Return whether arguments follow a redirection, as in `train.py > log --epochs 3`.

    The parser takes those words for part of the redirection.
    """
    siblings = [] if stands_alone(command) or not command.parent else command.parent.children
    targets = (each.children_by_field_name("destination") for each in siblings)
    return any(a.end_byte < b.start_byte for words in targets for a, b in pairwise(words))
