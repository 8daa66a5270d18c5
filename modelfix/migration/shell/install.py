"""Port a command that installs packages."""

import re
from collections.abc import Iterator
from itertools import pairwise

from tree_sitter import Node

from modelfix.migration.edits import Edit, Port, line_of
from modelfix.migration.horovod import BYTEPS_REQUIREMENT
from modelfix.migration.requirements import REQUIREMENT, replacement
from modelfix.migration.rules import HIDDEN_HOROVOD, at
from modelfix.migration.shell.options import unquoted

_SHARED_SWITCH = re.compile("HOROVOD_(WITH(OUT)?_(TENSORFLOW|PYTORCH|MXNET)|(NCCL|CUDA)_HOME)")


def port_install(text: str, command: Node, keep_horovod: bool, port: Port) -> None:
    """Replace Horovod with BytePS in a `pip install`, or add BytePS with `keep_horovod`.

    Any other installer is reported.
    """
    spelling = text[command.start_byte : command.end_byte]
    for word in command.named_children:
        start, end = word.start_byte, word.end_byte
        if not REQUIREMENT.fullmatch(unquoted(text[start:end])):
            continue
        if not re.search("pip", text[command.start_byte : start], re.I):
            message = f"only pip can install BytePS\nHave it install {BYTEPS_REQUIREMENT}."
            port.findings.append(at(HIDDEN_HOROVOD, line_of(text, start), message))
        elif not keep_horovod:
            port.edits += [replacement(text, start, end), *_build_switches(text, command)]
        elif BYTEPS_REQUIREMENT not in spelling:
            port.edits.append(Edit(start, start, f"{BYTEPS_REQUIREMENT} "))


def _build_switches(text: str, command: Node) -> Iterator[Edit]:
    """Yield edits that rename the HOROVOD_ build variables that BytePS shares, and drop others."""
    for word, following in pairwise(command.named_children):
        start = word.start_byte
        if word.type == "variable_assignment" and text.startswith("HOROVOD_", start):
            if _SHARED_SWITCH.match(text, start):
                yield Edit(start, start + len("HOROVOD"), "BYTEPS")
            else:
                yield Edit(start, following.start_byte, "")
