"""Report what starts or selects Horovod in a file whose format `migrate` does not rewrite."""

import re

from modelfix.migration.edits import Port, line_of
from modelfix.migration.launchers import ANY_LAUNCHER, is_horovods
from modelfix.migration.requirements import PIP_INSTALL, install_advice
from modelfix.migration.rules import HIDDEN_HOROVOD, LAUNCH_NOT_PORTED, at
from modelfix.migration.selection import IMAGE, image_advice, without_comments
from modelfix.migration.shell.setting import Setting
from modelfix.migration.targets.base import Target

_OWN_REPORT = re.compile(r'\{\s*"schema": \d+,\s*"files"')
_COMMAND_GOES_ON = re.compile(r"""["']|[ \t]*(\\?\n|\Z)|\s+(-|[{%$]|\S*python|\S+\.(py|sh)\b)""")
_OVER_MPI = re.compile(
    r"""(sagemaker_mpi_enabled\W+true|\bcommunicator\W+(open|intel)?mpi\b"""
    r"""|distribution\w*\W+(type\W+)?mpi\b)""",
    re.I,
)


def mpi_job_advice(target: Target) -> str:
    """Return the message for a cloud job that starts its ranks over MPI."""
    return (
        f"this job starts each rank over MPI, which does not set {target.title}'s variables\n"
        f"Turn MPI off, and have the job run a script with {target.launcher.name} on each host."
    )


def check_settings(text: str, setting: Setting, launchers: bool = True) -> Port:
    """Return a port without edits, with an error for each use of Horovod in the text.

    With `launchers` off, only settings and images are checked, and commands are left to the caller.
    """
    if _OWN_REPORT.match(text):  # It quotes the lines that it reports.
        return Port()
    code, target = without_comments(text), setting.target
    findings = list(setting.switches.findings(text))
    findings += [
        at(HIDDEN_HOROVOD, line_of(code, m.start()), image_advice(target))
        for m in IMAGE.finditer(code)
    ]
    if not launchers:
        return Port(findings=findings)
    for match in PIP_INSTALL.finditer(code):
        message = f"this installs Horovod\n{install_advice(target)}"
        findings.append(at(HIDDEN_HOROVOD, line_of(code, match.start()), message))

    def starts_horovod(offset: int) -> bool:
        line = code[offset : offset + 2000].replace("\\\n", " ").partition("\n")[0]
        command = line if re.search(r"\.py\b|\./", line) else f"python {code}"
        return setting.program_of(re.sub(r"""["',]""", " ", command)).is_suspect

    for match in ANY_LAUNCHER.finditer(code):
        is_command = _COMMAND_GOES_ON.match(code, match.end())
        if is_command and (is_horovods(match[1]) or starts_horovod(match.start())):
            message = (
                f"{match[1]} cannot be ported in this place\n"
                "Move the command into a shell script, and run migrate again."
            )
            findings.append(at(LAUNCH_NOT_PORTED, line_of(code, match.start()), message))
    for match in _OVER_MPI.finditer(code):
        if starts_horovod(match.start()):
            findings.append(
                at(LAUNCH_NOT_PORTED, line_of(code, match.start()), mpi_job_advice(target))
            )
    return Port(findings=findings)
