"""Read the options of horovodrun and mpirun: how many ranks, where, and with which variables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from modelfix.migration.launchers import MPI_LAUNCHERS
from modelfix.migration.targets.base import Target

LAUNCHER = re.compile(rf"(?:\S*/)?({MPI_LAUNCHERS})")

_COUNT = {"np", "n", "c", "num-proc"}
_HOSTS = {"H", "host", "hosts"}
_HOST_FILE = {"hostfile", "machinefile", "f"}
_PER_HOST = {"N", "npernode", "ppn", "perhost"}
_PLACING = {*_COUNT, *_PER_HOST, "map-by", "bind-to", "rank-by", "cpus-per-proc", "cpus-per-rank"}
_ELASTIC = {"min-np", "max-np", "min-num-proc", "max-num-proc", "host-discovery-script"}
_TWO_VALUES = {"mca", "gmca", "env", "genv"}
# The rest tune Horovod or MPI, and have no bearing on the result.
_ONE_VALUE = """
    x map-by bind-to rank-by prefix p ssh-port i ssh-identity-file network-interface iface
    network-interfaces start-timeout timeout output-filename fusion-threshold-mb cycle-time-ms
    cache-capacity autotune-log-file autotune-warmup-samples autotune-steps-per-sample
    autotune-bayes-opt-max-samples autotune-gaussian-process-noise timeline-filename log-level
    stall-check-warning-time-seconds stall-check-shutdown-time-seconds binding-args mpi-args
    num-nccl-streams thread-affinity gloo-timeout-seconds cpus-per-proc cpus-per-rank launcher
"""
_NO_VALUE = """
    allow-run-as-root oversubscribe nooversubscribe tag-output timestamp-output display-map q quiet
    merge-stderr-to-stdout report-bindings display-allocation use-hwthread-cpus verbose v l genvall
    gloo mpi tcp disable-cache autotune no-autotune hierarchical-allreduce hierarchical-allgather
    no-hierarchical-allreduce no-hierarchical-allgather torus-allreduce timeline-mark-cycles
    no-stall-check stall-check mpi-threads-disable no-mpi-threads-disable log-hide-timestamp
    log-with-timestamp log-without-timestamp prefix-timestamp prefix-output-with-timestamp
"""


class CannotPort(Exception):
    """A launch line cannot be ported. The message has the reason, then advice on a second line."""


@dataclass
class Launch:
    """A launcher's options. The values are shell text, as the script spells them.

    `count` is the number of ranks. `variables` has the assignments to pass on to them, and
    `dropped` the options whose loss gets a warning. `length` counts the words that are options.
    `placing` has the indexes of those that say where ranks run, or None if a variable hides some.
    """

    count: str | None = None
    hosts: str | None = None
    host_file: str | None = None
    per_host: str | None = None
    variables: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    per_task: dict[str, str] = field(default_factory=dict)
    length: int = 0
    placing: list[int] | None = field(default_factory=list, compare=False)


def unquoted(word: str) -> str:
    """Return the word without its enclosing quotes. Single quotes around a `$` are kept."""
    return word[1:-1] if re.fullmatch(r""""[^"]*"|'[^'$]*'""", word) else word


def read_options(words: Sequence[str], script: str, target: Target) -> Launch:
    """Return the options at the start of `words`, the words after the launcher's name.

    `script` is searched for variables that hold options. Raise CannotPort for an option that is
    unknown, unsupported or hidden.
    """
    launch, rest = Launch(), list(words)
    while rest:
        if rest[0] == "--":
            del rest[0]
            break
        if rest[0].startswith("-"):
            start = len(words) - len(rest)
            if _take_option(launch, rest, target) in _PLACING and launch.placing is not None:
                launch.placing += range(start, len(words) - len(rest))
        elif (stored := _stored_options(rest[0], script, target)) is not None:
            del rest[0]
            launch.placing = None
            while stored:
                _take_option(launch, stored, target)
        else:
            break
    following = rest[1] if len(rest) > 1 else ""
    if rest and "$" in rest[0] and _holds_options(rest[0], following):
        raise CannotPort(f"{rest[0]} may hold options\nWrite them out, and run migrate again.")
    if ":" in rest:
        raise CannotPort("the ranks run different commands\nGive all ranks the same command.")
    launch.length = len(words) - len(rest)
    return launch


def _take_option(launch: Launch, rest: list[str], target: Target) -> str:
    """Move the first option of `rest` into `launch`, and return its name."""
    option = rest.pop(0)
    name, equals, attached = option.lstrip("-").partition("=")
    if name in _ELASTIC:
        raise CannotPort(target.lack("Horovod's elastic training", "elastic"))
    if name in _NO_VALUE.split():
        return name
    if name not in {*_COUNT, *_HOSTS, *_HOST_FILE, *_PER_HOST, *_TWO_VALUES, *_ONE_VALUE.split()}:
        raise CannotPort(f"the option {option} is not known\nRemove it, and run migrate again.")
    if equals:
        rest.insert(0, attached)
    taken = 2 if name in _TWO_VALUES else 1
    if len(rest) < taken:
        raise CannotPort(f"{option} has no value\nWrite the line out in full.")
    _note(launch, target, name, *rest[:taken])
    del rest[:taken]
    return name


def _stored_options(word: str, script: str, target: Target) -> list[str] | None:
    """Return the options that the variable `word` holds, or None if they are not known.

    A variable with several possible values gives an empty list if none of them affects the port.
    """
    variable = re.fullmatch(r"\$(\w+)|\$\{(\w+)\}", word)
    name = variable and (variable[1] or variable[2])
    found = list(re.finditer(rf'(?:\bexport +)?\b{name}\+?=(?:"([^"]*)"(?!\S))?', script))
    if not (name and found) or any(each[1] is None or "+=" in each[0] for each in found):
        return None
    values = [each[1].replace("\\\n", "").split() for each in found]
    if not any(values) or not all(value[0].startswith("-") for value in values if value):
        return None
    if len(found) == 1 and script[: found[0].start()][-1:] in ("", "\n"):
        return values[0]
    is_idle = all(read_options(value, "", target) == Launch(length=len(value)) for value in values)
    return [] if is_idle else None


def _holds_options(word: str, following: str) -> bool:
    """Return whether a word with a variable in it seems to hold options, not the program."""
    if re.search(r"python|\.(py|sh)\b", word, re.I):
        return False
    known = {*_COUNT, *_HOSTS, "x", "mca"}
    is_option = following.startswith("-") and following.lstrip("-") in known
    is_named = re.search("opt|arg|flag|param|host|mpi", word, re.I) and following
    return bool(is_option or is_named or re.search("python", following, re.I))


def _note(launch: Launch, target: Target, name: str, value: str, second: str = "") -> None:
    """Record an option in `launch`, if it affects the port."""
    plain, variables = unquoted(value), target.launcher.options
    if name in _COUNT:
        launch.count = plain
    elif name in _HOSTS:
        launch.hosts = plain
    elif name in _HOST_FILE:
        launch.host_file = plain
    elif name in _PER_HOST:
        launch.per_host = plain
    elif name == "map-by" and (mapping := re.match(r"ppr:([^:]+):(\w+)", plain)):
        if mapping[2] == "node":
            launch.per_host = mapping[1]
    elif name == "x" and re.match(r"\w+=", value):
        launch.variables.append(value)
    elif name == "x" and re.match(r"\w+=", plain):
        launch.variables.append(plain.replace("=", f"={value[0]}", 1) + value[0])
    elif name in ("env", "genv"):
        launch.variables.append(f"{plain}={second}")
    elif name in ("network-interface", "network-interfaces", "iface") and "," not in plain:
        launch.variables += [f"{each}={value}" for each in variables["interface"]]
    elif plain == "btl_tcp_if_include" and not re.search("[,/]", second):
        launch.variables += [f"{each}={second}" for each in variables["mpi interface"]]
    elif name == "log-level":
        launch.variables += [f"{each}={value}" for each in variables.get(name, ())]
    elif name in ("timeline-filename", "output-filename", "mpi-args"):
        launch.dropped.append(f"--{name}")
