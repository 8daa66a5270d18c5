"""Where a piece of shell stands, and what is known of the project around it."""

from collections.abc import Callable
from dataclasses import dataclass

from modelfix.migration.selection import Switches
from modelfix.migration.shell.layout import Pods
from modelfix.migration.shell.programs import Program
from modelfix.migration.targets.base import Target


@dataclass(frozen=True)
class Setting:
    """The surroundings of a piece of shell text.

    `program_of` tells what a command starts. `keep_horovod` says that Horovod must stay installed.
    `is_file` says that the text is a whole script, which can take a function and subshells. A
    command that `is_stored` gets more arguments later. Without `has_shell`, the command is only
    split into words, and no shell expands it. `pods` is set in the Launcher of a Kubernetes MPIJob.
    """

    target: Target
    program_of: Callable[[str], Program]
    keep_horovod: bool
    switches: Switches
    is_file: bool = True
    is_stored: bool = False
    has_shell: bool = True
    pods: Pods | None = None
