"""Port a command that another tool fills in before it runs, as make does with `$(GPUS)`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from modelfix.core.findings import Finding
from modelfix.migration.edits import Edit, apply
from modelfix.migration.shell.script import port_shell
from modelfix.migration.shell.setting import Setting

_PLACEHOLDER = re.compile(r"\$\{FILLED(\d+)_\w*(?::\?)?\}|\$")


@dataclass(frozen=True)
class Dialect:
    """How a tool such as make substitutes values into a command.

    `blank` matches a placeholder that the tool fills in, and `expand` returns what one is known to
    hold. `dollar` is how the tool spells the shell's `$`.
    """

    blank: re.Pattern[str]
    dollar: str = "$"
    expand: Callable[[str], str] = str


def port_embedded(text: str, dialect: Dialect, setting: Setting) -> tuple[str, list[Finding]]:
    """Return the ported command, and the findings with lines that count from its start.

    The tool's placeholders are disguised as shell variables for the port, and restored after it.
    """
    blanks = list[str]()

    def as_variable(match: re.Match[str]) -> str:
        if match[0] == dialect.dollar:
            return "$"
        blanks.append(match[0])
        # The name tells options from a program, as that of a shell variable would.
        name = re.sub(r"\W+", "_", f"{match[0]} {dialect.expand(match[0])}", flags=re.A)
        return f"${{FILLED{len(blanks) - 1}_{name[:80]}}}"

    def restored(shell: str) -> str:
        return _PLACEHOLDER.sub(lambda m: blanks[int(m[1])] if m[1] else dialect.dollar, shell)

    def filled(shell: str) -> str:
        return _PLACEHOLDER.sub(lambda m: dialect.expand(blanks[int(m[1])]) if m[1] else "$", shell)

    shell = dialect.blank.sub(as_variable, text)
    program_of = setting.program_of
    port = port_shell(shell, replace(setting, program_of=lambda s: program_of(filled(s))))
    findings = [replace(each, message=restored(each.message)) for each in port.findings]
    return restored(apply(shell, port.edits)) if port.edits else text, findings


def word_edits(old: str, new: str) -> list[Edit]:
    """Return edits that turn `old` into `new`, and leave the words that they share in place."""
    a, b = (re.findall(r"\S+|\s+", text) for text in (old, new))
    # A blank matches everywhere, and would split one change into many.
    changes = SequenceMatcher(lambda word: word == " ", a, b, autojunk=False).get_opcodes()
    return [
        Edit(len("".join(a[:i])), len("".join(a[:j])), "".join(b[k:end]))
        for tag, i, j, k, end in changes
        if tag != "equal"
    ]


def moved(findings: list[Finding], line: int) -> list[Finding]:
    """Return the findings with the file's line numbers, for a text that starts on `line`."""
    return [replace(each, line=line + (each.line or 1) - 1) for each in findings]
