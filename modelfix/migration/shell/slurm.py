"""Slurm's options for each task, when one task on each host takes the place of several."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from modelfix.migration.shell.options import CannotPort, Launch, unquoted

_IDLE = re.compile(r"--(mpi|cpu[-_]bind)=\S+|--kill-on-bad-exit(=1)?|--label|--unbuffered|-[luK]")
_PER_TASK = {"--cpus-per-task": "cpus", "-c": "cpus", "--gpus-per-task": "gpus"}
_PLACING = ("--ntasks-per-gpu", "--tres-per-task", "--ntasks-per-socket", "--container-image")


@dataclass
class Steps:
    """Extra srun options for the workers and servers, and the variables to set for the ranks."""

    worker: list[str] = field(default_factory=list)
    server: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)


def read_srun(words: Sequence[str], script: str) -> Launch:
    """Return the options of an srun line, whose first word is the launcher.

    Raise CannotPort unless it is a plain srun that starts every task of its own script's
    allocation.
    """
    launch, rest = Launch(), list(words[1:])
    while rest:
        option, equals, value = rest[0].partition("=")
        if option in _PER_TASK and (equals or rest[1:]):
            launch.per_task[_PER_TASK[option]] = unquoted(value if equals else rest.pop(1))
        elif not _IDLE.fullmatch(rest[0]):
            break
        del rest[0]
    is_plain = re.match(r"""[^-$"]|"?\$.*python|"[^-$]""", "".join(rest[:1]), re.I)
    if not (words[0].endswith("srun") and "jsrun" not in words[0] and is_plain and header(script)):
        raise CannotPort(
            f"{words[0]} starts each rank itself, and the port starts one launcher on each host\n"
            "Write the line with mpirun, and run migrate again."
        )
    launch.length = len(words) - 1 - len(rest)
    return launch


def header(script: str) -> dict[str, str]:
    """Return the value of each option on the #SBATCH lines."""
    lines = re.findall(r"^#SBATCH([^#\n]*)", script, re.M)
    option = r"(?<!\S)(--[\w-]+|-\w)(?:=|[ \t]*)((?!-)\S*)"
    return {name: unquoted(value) for line in lines for name, value in re.findall(option, line)}


def per_task(script: str, launch: Launch) -> dict[str, str]:
    """Return the "cpus" and "gpus" that each task asks for."""
    options = header(script)
    return {kind: options[n] for n, kind in _PER_TASK.items() if n in options} | launch.per_task


def steps_of(script: str, launch: Launch, hosts: str) -> Steps:
    """Return srun options that give one task on each host the CPUs and GPUs of all its ranks.

    `hosts` is the variable that holds the number of hosts.
    """
    options, steps = header(script), Steps()
    if placing := next((name for name in _PLACING if name in options), None):
        raise CannotPort(
            f"#SBATCH {placing} cannot be converted to one task on each host\n"
            "Ask with --ntasks-per-node and --gpus-per-task, and run migrate again."
        )
    tasks = options.get("--ntasks-per-node", "")
    tasks = tasks if tasks.isdecimal() else f"${{SLURM_NTASKS:-${hosts}}} / {hosts}"
    for kind, value in per_task(script, launch).items():
        found = re.fullmatch(r"((?:[\w.-]+:)?)(\d+|\$\w+|\$\{\w+\})", value)
        if not found:
            raise CannotPort(f"--{kind}-per-task={value} cannot be converted\nGive one number.")
        model, count = found.groups()
        is_known = count.isdecimal() and tasks.isdecimal()
        total = int(count) * int(tasks) if is_known else f"$(({count} * {tasks}))"
        steps.worker.append(f"--{kind}-per-task={model}{total}")
        steps.variables.append(f"SLURM_{kind.upper()}_PER_TASK={value}")
        if kind == "gpus":
            steps.server += ["--gpus-per-task=0", "--gres=none"]
    if "--gpu-bind" in options:
        steps.worker.append("--gpu-bind=none")
    return steps


def gives_each_task_its_gpu(script: str, launch: Launch) -> bool:
    """Return whether a task saw only its own GPU, as device 0."""
    return "gpus" in per_task(script, launch) or header(script).get("--gpu-bind", "none") != "none"
