"""Fit a Kubernetes MPIJob to the new launcher, once its Launcher's command is ported."""

import re

from modelfix.migration.edits import Edit, Port, apply, line_edits
from modelfix.migration.jobs.mpi_job import MpiJob
from modelfix.migration.jobs.pytorch_job import pytorch_job
from modelfix.migration.jobs.yaml_nodes import below, items_of, word_of
from modelfix.migration.rules import CANNOT_RUN_THERE, RUN_DIFFERENTLY, at
from modelfix.migration.shell.options import CannotPort
from modelfix.migration.targets.base import Target

_ONLY_PREPARES = re.compile(r"\s*($|#|(cd|set|export|source|\.|echo|sleep) |\w+=\S*$)")


def port_job(text: str, job: MpiJob, command: Port, target: Target) -> Port:
    """Return the port of the whole job. `command` is that of the Launcher's command."""
    if command.is_blocked:
        return command
    if not target.launcher.is_in("".join(edit.text for edit in command.edits)):
        raise CannotPort(
            "the Launcher's command has no mpirun line that starts the program\n"
            "Write that line in the job itself, and run migrate again."
        )
    return _JOBS[target.launcher.name](text, job, command)


def _as_mpi_job(text: str, job: MpiJob, command: Port) -> Port:
    """The job stays as it is, and gets a warning for what BytePS would miss in a Worker."""
    if word_of(below(job.launcher, "image")) != word_of(below(job.worker, "image")):
        raise CannotPort(
            "the Launcher and the Worker have different images\n"
            "Give both the Worker's, and run migrate again."
        )
    line = job.worker.start_mark.line + 1
    if not job.has_gpus():
        message = "the Worker asks for no GPU\nBytePS needs one nvidia.com/gpu for each rank."
        command.findings.append(at(CANNOT_RUN_THERE, line, message))
    if not job.has_shared_memory():
        message = (
            "BytePS keeps its tensors in /dev/shm, of which a pod has 64 MiB\n"
            "Mount an emptyDir with `medium: Memory` there."
        )
        command.findings.append(at(CANNOT_RUN_THERE, line, message))
    return command


def _as_pytorch_job(text: str, job: MpiJob, command: Port) -> Port:
    start, column = job.node.start_mark.index, job.node.start_mark.column
    old = text[start : job.node.end_mark.index].rstrip()
    if not all(start <= edit.start and edit.end <= start + len(old) + 1 for edit in command.edits):
        raise CannotPort("the command comes from outside this job\nWrite it in the job itself.")
    ported = apply(
        old + "\n", (Edit(e.start - start, e.end - start, e.text) for e in command.edits)
    )
    new, is_kept = pytorch_job(" " * column + ported)
    edits = [Edit(start + e.start, start + e.end, e.text) for e in line_edits(old, new.strip())]
    cautions = ["this is now a PyTorchJob\nThe cluster needs Kubeflow's Training Operator v1."]
    if _has_other_steps(job):
        cautions.append(
            "the Launcher's whole script now runs in every Worker\n"
            "See that its other commands may run once for each, in the Worker's image and volumes."
        )
    if not is_kept:
        cautions.append(
            "the job's anchors or braces did not allow an edit in place, so it is written anew\n"
            "Its comments are now at its top."
        )
    line = job.node.start_mark.line + 1
    return Port(edits, [*command.findings, *(at(RUN_DIFFERENTLY, line, m) for m in cautions)])


def _has_other_steps(job: MpiJob) -> bool:
    items = (item for key in ("command", "args") for _, item in items_of(below(job.launcher, key)))
    script = " ".join(item.value for item in items).replace("\\\n", " ")
    steps = re.split(r"&&|[;\n]", re.sub(r"^\S*sh -\w*c ", "", script))
    return sum(not _ONLY_PREPARES.match(step) for step in steps) > 1


_JOBS = {"bpslaunch": _as_mpi_job, "torchrun": _as_pytorch_job}
