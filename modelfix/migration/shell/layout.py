"""The hosts and GPUs of a launch, as shell text. What is not known fails loudly when unset."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from modelfix.migration.launchers import HOST_FILE_VARIABLE
from modelfix.migration.shell.options import CannotPort, Launch
from modelfix.migration.targets.base import Launcher

BatchSystem = Literal["slurm", "slurm on one node", "lsf", "other"]

_UNEQUAL = "the hosts get unequal numbers of ranks\nThe port needs the same number on each."
_LOCAL = ("localhost", "127.0.0.1")
# A list that the script works out. `$NAME:4` and `$(hostname):4` are one host and its slots.
_COMPUTED_HOSTS = re.compile(r"(?![^,]*[\w})`]:[$\w]+$|[^,]*:\$\{\w+\}$)[$`]")
# The MPI operator's list of its Workers.
_OPERATORS_HOST_FILE = re.compile(rf"/etc/mpi/hostfile|'?\$[({{]?({HOST_FILE_VARIABLE})[)}}]?'?")


@dataclass(frozen=True)
class Layout:
    """The number of hosts, and of GPUs on each, as shell text.

    `hosts` is "1" for a single host. `names` has the hosts' names if the line lists them. `check`
    is a shell test that the numbers fit together.
    """

    hosts: str
    gpus: str
    first_host: str = ""
    names: tuple[str, ...] = ()
    check: str | None = None

    @property
    def guard(self) -> str:
        """A line that ends the shell unless `check` holds."""
        return f'{self.check} || {{ echo "the ranks do not fit the hosts" >&2; exit 1; }}'

    @property
    def numbering(self) -> str:
        """The number of each host, in words that are safe in a shell's message."""
        where = ", ".join(f"{i} on {name}" for i, name in enumerate(self.names))
        return where if re.fullmatch(r"[\w ,.-]+", where) else "0 on the first host, and so on"


@dataclass(frozen=True)
class Pods:
    """The Workers of a Kubernetes MPIJob: their number, and the ranks that each has room for."""

    replicas: int
    slots: int
    is_open_mpi: bool
    # The names of the Launcher's own variables.
    variables: tuple[str, ...] = ()

    def layout(self, launch: Launch) -> Layout:
        """Return the layout of the job's line. Raise CannotPort unless it fills every Worker."""
        is_own_file = launch.host_file and not _OPERATORS_HOST_FILE.fullmatch(launch.host_file)
        if launch.hosts or is_own_file:
            raise CannotPort(
                "the line names its own hosts\nLeave them to the operator, and run migrate again."
            )
        per_host = launch.per_host or str(self.slots)
        if not (per_host + (launch.count or "")).isdecimal():
            raise CannotPort(
                "the number of ranks is filled in later\nWrite it out, and run migrate again."
            )
        room = self.replicas * int(_required(per_host) or 0)
        count = int(_required(launch.count) or room)
        if count < room or count % self.replicas or not count:
            raise CannotPort(
                f"{count} ranks do not fill {self.replicas} Workers of {per_host} slots evenly\n"
                "Make the numbers agree, and run migrate again."
            )
        return Layout(str(self.replicas), str(count // self.replicas))


def batch_system_of(script: str, launcher: str, launch: Launch) -> BatchSystem | None:
    """Return the batch system whose allocation the launch fills, or None.

    horovodrun knows only LSF's allocations. So Slurm scripts list theirs in a variable or a file.
    """
    slurm: BatchSystem | None = None
    if re.search(r"^#SBATCH", script, re.M):
        sizes = re.findall(r"^#SBATCH.*?(?:--nodes[= ]|-N ?) *(\S+)", script, re.M)
        slurm = "slurm on one node" if sizes == ["1"] else "slurm"
    if launch.hosts or launch.host_file:
        is_computed = launch.host_file or _COMPUTED_HOSTS.match(launch.hosts or "")
        return slurm if is_computed and (launch.count or launch.per_host) else None
    if re.search(r"^#BSUB", script, re.M):
        return "lsf"
    if "horovodrun" in launcher:
        return None
    if slurm:
        return slurm
    return "other" if re.search(r"^#(PBS|\$ )", script, re.M) else None


def layout_of(launch: Launch, batch_system: BatchSystem | None, launcher: Launcher) -> Layout:
    """Return the hosts and GPUs that a launch uses. Raise CannotPort if the hosts are unequal."""
    count, per_host = _required(launch.count), _required(launch.per_host)
    asked = f"${{{launcher.first_host}:?set it to the address of the first host}}"
    entries = [entry.rpartition(":") for entry in (launch.hosts or "").split(",") if entry]
    if entries and all(_is_literal(entry) for entry in entries):
        layout = _listed(entries, count, per_host)
        return replace(layout, first_host=layout.first_host or asked)
    if len(entries) == 1 and entries[0][0] in _LOCAL:
        return Layout("1", count or _required(entries[0][2]) or "1")
    gpus = f"${{{launcher.per_host}:?set it to the number of GPUs on each host}}"
    if batch_system in ("slurm", "slurm on one node") and not (count or per_host):
        count = "${SLURM_NTASKS:?}"
    if batch_system == "slurm":
        first = '$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)'
        layout = Layout("${SLURM_JOB_NUM_NODES:?}", per_host or gpus, first)
        return _shared_out(layout, count, launcher.slurm_hosts)
    if batch_system != "slurm on one node" and (launch.hosts or launch.host_file or batch_system):
        hosts = f"${{{launcher.hosts}:?set it to the number of hosts}}"
        return _shared_out(Layout(hosts, per_host or gpus, asked), count, launcher.hosts)
    return Layout("1", count or per_host or gpus)


def _shared_out(layout: Layout, count: str | None, hosts: str) -> Layout:
    """Return the layout with the ranks divided among as many hosts as the variable `hosts` says."""
    if count is None:
        return layout
    return replace(layout, gpus=f"{count} / {hosts}", check=f"[ $(({count} % {hosts})) = 0 ]")


def _is_literal(entry: tuple[str, str, str]) -> bool:
    name, colon, slots = entry
    return slots.isdecimal() if colon else not re.search("[$`{]", name + slots)


def _listed(entries: list[tuple[str, str, str]], count: str | None, per_host: str | None) -> Layout:
    """Return the layout for hosts that the line lists, each as `name` or `name:slots`."""
    slots: dict[str, int] = {}
    for name, colon, number in entries:
        host = name if colon else number
        slots[host] = slots.get(host, 0) + (int(number) if colon else 1)
    if per_host and per_host.isdecimal():
        slots = dict.fromkeys(slots, int(per_host))
    first = next(iter(slots))
    if len(slots) == 1:
        remote = () if first in _LOCAL else (first,)
        return Layout("1", count or per_host or str(slots[first]), names=remote)
    check = None
    if count and count.isdecimal():
        if int(count) > sum(slots.values()):  # MPI deals the surplus out in turn.
            if int(count) % len(slots) or len(set(slots.values())) > 1:
                raise CannotPort(_UNEQUAL)
            slots = dict.fromkeys(slots, int(count) // len(slots))
        left, used = int(count), {}
        for host, number_of_slots in slots.items():
            if left:
                used[host] = min(left, number_of_slots)
                left -= used[host]
        slots = used or slots
    elif count:
        check = f"[ $(({count})) = {sum(slots.values())} ]"
    if len(set(slots.values())) > 1:
        raise CannotPort(_UNEQUAL)
    if first in _LOCAL:
        names = tuple(slots) if len(slots) > 1 else ()
        return Layout(str(len(slots)), str(slots[first]), names=names, check=check)
    return Layout(str(len(slots)), str(slots[first]), first, tuple(slots), check)


def _required(value: str | None) -> str | None:
    """Return a count as shell text that fails if its variable is unset, rather than give 0."""
    if value and value.isdecimal() and int(value) > 1 << 20:
        raise CannotPort(f"{value} ranks are too many\nCheck the number.")
    return value and re.sub(r"^\$(?:(\w+)|\{(\w+)\})$", r"${\1\2:?}", value)
