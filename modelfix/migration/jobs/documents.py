"""Warn of the commands in a README that no longer work. Its text is the author's to change."""

import re
from dataclasses import replace

from modelfix.migration.edits import Port, apply, line_of
from modelfix.migration.launchers import ANY_LAUNCHER, is_horovods
from modelfix.migration.requirements import PIP_INSTALL
from modelfix.migration.rules import RUN_DIFFERENTLY, at
from modelfix.migration.shell.script import port_shell
from modelfix.migration.shell.setting import Setting

_COMMAND = re.compile(
    r"^[ \t>]*(?:[$!] *)?(?P<line>(?:\w+=\S* +)*[\w./-]+ (?:[^`\n]*\\\n)*[^`\n]*$)"
    r"|`(?:\$ )?(?P<span>[^`\n]+)`",
    re.M,
)
_LAUNCH_GOES_ON = re.compile(r"\s+(\\\s+)?(-|[<$\[]|\S*python|singularity|shifter|\S+\.(py|sh)\b)")


def check_document(text: str, setting: Setting) -> Port:
    """Return a port without edits that warns of a document's Horovod launch and install lines."""
    port = Port()
    for match in _COMMAND.finditer(text):
        command = re.sub(r"\s*\\\n\s*", " ", match["line"] or match["span"]).strip()
        launcher = ANY_LAUNCHER.search(command)
        if launcher and _LAUNCH_GOES_ON.match(command, launcher.end()):
            if not (is_horovods(launcher[1]) or setting.program_of(command).is_suspect):
                continue
            what = f"this {launcher[1]} line does not start the port"
        elif PIP_INSTALL.search(command) and not setting.keep_horovod:
            what = f"this line installs Horovod, and the port needs {setting.target.title}"
        else:
            continue
        line = line_of(text, match.start())
        port.findings.append(at(RUN_DIFFERENTLY, line, f"{what}\n{_advice(command, setting)}"))
    return port


def _advice(command: str, setting: Setting) -> str:
    """Return the replacement, or why there is none. Several hosts need the lines of a script."""
    program = replace(setting.program_of(command), left=None)
    for is_file in (False, True):
        port = port_shell(command, replace(setting, program_of=lambda _: program, is_file=is_file))
        if port.edits and not port.is_blocked:
            on_each = is_file or any("on every host" in each.message for each in port.findings)
            where = ", in a script that runs on every host" if on_each else ""
            return f"Write instead{where}:\n{apply(command, port.edits)}"
    reasons = [each.message.partition("\n")[0] for each in port.findings if each.blocks]
    reason = f", since {reasons[0]}" if reasons else ""
    launcher = setting.target.launcher.name
    return f"Write it by hand with {launcher}{reason}. The page on `migrate` shows how."
