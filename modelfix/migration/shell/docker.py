"""Port a Dockerfile's commands."""

import json
import re
import shlex
from dataclasses import replace

from modelfix.migration.edits import Edit, Port, apply, line_of
from modelfix.migration.launchers import ANY_LAUNCHER
from modelfix.migration.rules import HIDDEN_HOROVOD, at
from modelfix.migration.selection import image_advice
from modelfix.migration.shell.script import port_shell
from modelfix.migration.shell.setting import Setting

_INSTRUCTION = re.compile(
    r"^[ \t]*(RUN|CMD|ENTRYPOINT)[ \t]+(?:--\S+[ \t]+)*((?:.*\\[ \t]*\n(?:[ \t]*(?:#.*)?\n)*)*.*)",
    re.I | re.M,
)
_OTHER_SOURCES = re.compile(
    r"^[ \t]*(FROM|ARG)\b.*?\bhorovod/|^[^#\n]*\bgit +clone\b.*?/horovod\b", re.I | re.M
)


def port_dockerfile(text: str, setting: Setting) -> Port:
    """Return the port of RUN, CMD and ENTRYPOINT, with an error for a Horovod image or clone."""
    port, setting = Port(), replace(setting, is_file=False)
    for match in _INSTRUCTION.finditer(text):
        if not ("horovod" in match[2].lower() or ANY_LAUNCHER.search(match[2])):
            continue
        words = _exec_form(match[2])
        # Docker drops comment lines and blank lines before the shell sees the command.
        command = re.sub(r"(?m)^[ \t]*(#.*)?\n", lambda m: " " * len(m[0]), match[2])
        command = shlex.join(words) if words else command
        has_shell = not words or setting.target.launcher.needs_shell
        part = port_shell(command, replace(setting, has_shell=has_shell))
        start, line = match.start(2), line_of(text, match.start())
        port.findings += [replace(f, line=line + (f.line or 1) - 1) for f in part.findings]
        if words and part.edits and not has_shell:
            new = shlex.split(apply(command, part.edits))
            port.edits.append(Edit(*match.span(2), json.dumps(new)))
        elif words and part.edits:
            # The new command needs a shell. "$@" passes on the arguments that Docker appends.
            script = apply(command, part.edits) + ' "$@"'
            port.edits.append(Edit(*match.span(2), json.dumps(["sh", "-c", script, "sh"])))
        else:
            port.edits += [Edit(start + e.start, start + e.end, e.text) for e in part.edits]
    for match in _OTHER_SOURCES.finditer(text):
        advice = image_advice(setting.target)
        port.findings.append(at(HIDDEN_HOROVOD, line_of(text, match.end()), advice))
    return port


def _exec_form(command: str) -> list[str] | None:
    """Return the words of a command that is written as a JSON list, or None if it is not."""
    try:
        words = json.loads(command.replace("\\\n", ""))
    except ValueError:
        return None
    return words if isinstance(words, list) and all(isinstance(w, str) for w in words) else None
