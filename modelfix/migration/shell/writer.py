"""What the writers of each launcher's commands share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from tree_sitter import Node

from modelfix.migration.edits import Edit, indent_at
from modelfix.migration.shell.containers import Container
from modelfix.migration.shell.layout import Layout, Pods
from modelfix.migration.shell.options import CannotPort, Launch
from modelfix.migration.shell.setting import Setting
from modelfix.migration.shell.slurm import Steps

_LOCAL_PREFIXES = {"time", "nohup", "timeout", "nice", "env", "stdbuf", "exec", "numactl"}


@dataclass
class Writer(ABC):
    """Writes the replacement of the shell command `node`, whose launcher is `words[index]`.

    `cautions` collects warnings, and `definition` is set to a function that the script now needs.
    """

    text: str
    node: Node
    words: list[Node]
    index: int
    setting: Setting
    launch: Launch
    container: Container
    cautions: list[str] = field(default_factory=list)
    definition: str = ""

    @abstractmethod
    def on_one_host(self, layout: Layout) -> list[Edit]:
        """Return the edits for a launch on one host."""

    @abstractmethod
    def on_many_hosts(self, layout: Layout, slurm: Steps | None) -> list[Edit]:
        """Return the edits for a launch on several hosts, each of which runs it without `slurm`."""

    @abstractmethod
    def in_pods(self, layout: Layout, pods: Pods) -> list[Edit]:
        """Return the edits for the line in a Kubernetes MPIJob."""

    def spelling(self, *nodes: Node) -> str:
        """Return the text from the first node to the last."""
        return self.text[nodes[0].start_byte : nodes[-1].end_byte] if nodes else ""

    @property
    def entry(self) -> list[Node]:
        """The words after the launcher's options that enter a container."""
        return self.words[self.index + 1 + self.launch.length :][: self.container.length]

    @property
    def command(self) -> list[Node]:
        """The words that each rank runs, inside the container if there is one."""
        return self.words[self.index + 1 + self.launch.length + self.container.length :]

    @property
    def needs_env(self) -> bool:
        """Whether assignments in the launcher's place must follow `env`."""
        return bool(self.index or self.setting.is_stored or not self.setting.has_shell)

    def replacement(self, start: Sequence[str], command: str) -> Edit:
        """Return the edit that replaces all from the launcher on. The gap between both stays."""
        before = self.words[len(self.words) - len(self.command) - 1]
        gap = self.text[before.end_byte : self.command[0].start_byte] if self.command else ""
        text = " ".join(start) + gap + command
        return Edit(self.words[self.index].start_byte, self.words[-1].end_byte, text)

    def prefix_for_a_block(self) -> str:
        """Return the words before the launcher. Raise CannotPort if no block fits here."""
        is_foreign = self.index and self.spelling(self.words[0]) not in _LOCAL_PREFIXES
        if not self.setting.is_file or is_foreign:
            raise CannotPort(
                "a launch on several hosts needs several commands, which do not fit here\n"
                "Move it into a shell script, on a line of its own."
            )
        prefix = self.text[self.node.start_byte : self.words[self.index].start_byte]
        return prefix.replace("exec ", "")

    def block(self, lines: Sequence[str]) -> Edit:
        """Return the edit that replaces the whole command with a subshell of these lines."""
        indent = indent_at(self.text, self.node.start_byte)
        body = "".join(f"{indent}    {line}\n" for line in lines)
        is_last = self.spelling(self.words[0]) == "exec" and stands_alone(self.node)
        text = f"(\n{body}{indent}){'; exit' if is_last else ''}"
        return Edit(self.node.start_byte, self.words[-1].end_byte, text)


def stands_alone(command: Node) -> bool:
    """Return whether the command has no redirection."""
    return command.parent is not None and command.parent.type != "redirected_statement"
