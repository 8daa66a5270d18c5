"""Read a Kubernetes MPIJob: its Launcher runs mpirun, which starts the ranks in its Workers."""

from dataclasses import dataclass

from yaml import Node

from modelfix.migration.jobs.yaml_nodes import below, elements, word_of
from modelfix.migration.shell.layout import Pods
from modelfix.migration.shell.options import CannotPort

_BY_HAND = "\nWrite it out, and run migrate again."


@dataclass(frozen=True)
class MpiJob:
    """The job's own node, and the container of the Launcher and of the Worker that MPI uses."""

    node: Node
    launcher: Node
    worker: Node
    pods: Pods

    def replica(self, role: str) -> Node | None:
        """Return the description of the "launcher" or the "worker"."""
        return below(self.node, "spec", "mpireplicaspecs", role)

    def has_gpus(self) -> bool:
        """Return whether the Worker asks for NVIDIA GPUs."""
        return _asks_for_gpus(self.worker)

    def has_shared_memory(self) -> bool:
        """Return whether the Worker has more in /dev/shm than a container's 64 MiB."""
        mounts = elements(below(self.worker, "volumemounts"))
        paths = {word_of(below(each, "mountpath")).rstrip("/") for each in mounts}
        host_ipc = below(self.replica("worker"), "template", "spec", "hostipc")
        return "/dev/shm" in paths or word_of(host_ipc) == "true"


def read_job(node: Node) -> MpiJob:
    """Return the job. Raise CannotPort unless it says where each rank runs."""
    spec = below(node, "spec")
    replicas = [below(spec, "mpireplicaspecs", role) for role in ("launcher", "worker")]
    main = word_of(below(spec, "maincontainer"))
    launchers, workers = (elements(below(r, "template", "spec", "containers")) for r in replicas)
    if not (launchers and workers):
        raise CannotPort(
            "this job has no Launcher and Worker under mpiReplicaSpecs, so its hosts are unknown\n"
            "Describe both, and run migrate again."
        )
    worker = next((each for each in workers if word_of(below(each, "name")) == main), workers[0])
    # Before v2beta1, a Launcher with a GPU is a host too.
    is_old = not word_of(below(node, "apiversion")).endswith("v2beta1")
    if word_of(below(spec, "runlauncherasworker")) == "true" or (
        is_old and _asks_for_gpus(launchers[0])
    ):
        raise CannotPort(
            "this job runs ranks in its Launcher too\n"
            "Give it one more Worker in their place, and run migrate again."
        )
    names = (below(each, "name") for each in elements(below(launchers[0], "env")))
    pods = Pods(
        _number(below(replicas[1], "replicas"), "the Worker's replicas"),
        _number(below(spec, "slotsperworker"), "slotsPerWorker", default="1"),
        is_open_mpi=word_of(below(spec, "mpiimplementation")) in ("", "openmpi"),
        variables=tuple(str(each.value) for each in names if each),
    )
    return MpiJob(node, launchers[0], worker, pods)


def _number(node: Node | None, name: str, default: str = "") -> int:
    text = word_of(node) if node else default
    if not (text.isdecimal() and len(text) < 6 and int(text)):
        raise CannotPort(f"the number for {name} is missing, or filled in later{_BY_HAND}")
    return int(text)


def _asks_for_gpus(container: Node) -> bool:
    amounts = (below(container, "resources", k, "nvidia.com/gpu") for k in ("limits", "requests"))
    return any(word_of(each) not in ("", "0") for each in amounts)
