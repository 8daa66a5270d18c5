"""Port a command that installs packages."""

import re
from collections.abc import Iterator
from itertools import pairwise

from tree_sitter import Node

from modelfix.migration.edits import Edit, Port, line_of
from modelfix.migration.requirements import REQUIREMENT, install_advice, replacement
from modelfix.migration.rules import HIDDEN_HOROVOD, at
from modelfix.migration.shell.options import unquoted
from modelfix.migration.shell.setting import Setting

_AGAIN = {"-U", "--upgrade", "--force-reinstall", "-I", "--ignore-installed"}
_WITH_VALUE = {
    *("-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--trusted-host", "-t"),
    *("--target", "--no-binary", "--only-binary", "-c", "--constraint", "--prefix", "--proxy"),
    *("--timeout", "--default-timeout", "--retries", "--cache-dir", "--upgrade-strategy"),
}
_SHARED_SWITCH = re.compile("HOROVOD_(WITH(OUT)?_(TENSORFLOW|PYTORCH|MXNET)|(NCCL|CUDA)_HOME)")


def port_install(text: str, command: Node, setting: Setting, port: Port) -> None:
    """Replace Horovod with the target in a `pip install`, or add the target if Horovod must stay.

    Any other installer is reported.
    """
    spelling, target = text[command.start_byte : command.end_byte], setting.target
    for word in command.named_children:
        start, end = word.start_byte, word.end_byte
        if not REQUIREMENT.fullmatch(unquoted(text[start:end])):
            continue
        if not re.search("pip", text[command.start_byte : start], re.I):
            message = f"only an entry for pip can be replaced\n{install_advice(target)}"
            port.findings.append(at(HIDDEN_HOROVOD, line_of(text, start), message))
        elif not setting.keep_horovod:
            port.edits += _build_switches(text, command, target.build_prefix)
            if target.is_installed:
                port.edits += _without_reinstalling(text, command, word, target.requirement)
            else:
                port.edits.append(replacement(text, start, end, target))
        elif not (target.is_installed or target.requirement in spelling):
            port.edits.append(Edit(start, start, f"{target.requirement} "))


def _without_reinstalling(text: str, command: Node, entry: Node, package: str) -> Iterator[Edit]:
    """Yield edits that take Horovod out, and keep the version of `package` that is there."""
    pairs = [(a, b, text[b.start_byte : b.end_byte]) for a, b in pairwise(command.named_children)]
    words = [word for _, _, word in pairs]
    arguments = list(pairwise(words[words.index("install") :])) if "install" in words else []
    packages = [b for a, b in arguments if not b.startswith("-") and a not in _WITH_VALUE]
    for before, node, word in pairs:
        if node == entry and len(packages) < 2:
            yield Edit(node.start_byte, node.end_byte, package)
        elif node == entry or (word in _AGAIN and len(packages) < 2):
            yield Edit(before.end_byte, node.end_byte, "")


def _build_switches(text: str, command: Node, prefix: str | None) -> Iterator[Edit]:
    """Yield edits that rename the HOROVOD_ build variables to `prefix`, or drop them."""
    for word, following in pairwise(command.named_children):
        start = word.start_byte
        if word.type == "variable_assignment" and text.startswith("HOROVOD_", start):
            if prefix and _SHARED_SWITCH.match(text, start):
                yield Edit(start, start + len("HOROVOD"), prefix)
            else:
                yield Edit(start, following.start_byte, "")
