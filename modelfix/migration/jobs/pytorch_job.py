"""Turn an MPIJob, whose Launcher's command is ported already, into Kubeflow's PyTorchJob.

The Launcher goes, and each Worker runs its command. The new job is worked out twice: as data, and
as edits that keep the layout. The edits are used only if they give that data.
"""

import re
from copy import deepcopy
from dataclasses import dataclass
from textwrap import indent
from typing import Any

import yaml
from yaml import MappingNode, Node

from modelfix.migration.edits import Edit, apply
from modelfix.migration.jobs.mpi_job import MpiJob, read_job
from modelfix.migration.jobs.yaml_nodes import below, elements
from modelfix.migration.launchers import HOST_FILE_VARIABLE
from modelfix.migration.shell.options import CannotPort

Data = dict[str, Any]

_ONLY_FOR_MPI = (
    *("slotsPerWorker", "sshAuthMountPath", "mpiImplementation", "launcherCreationPolicy"),
    *("runLauncherAsWorker", "mainContainer", "cleanPodPolicy"),
)
_PROBES = ("readinessProbe", "livenessProbe", "startupProbe")
_ONLY_WAITS = re.compile(r"((\S*/)?(ba)?sh -\w*c )?((\S*/)?sshd|sleep|tail)\b[^;&|\n]*\s*|")
_BY_HAND = "\nWrite the PyTorchJob by hand. The page on `migrate` shows one."


def pytorch_job(text: str) -> tuple[str, bool]:
    """Return the PyTorchJob for the text of one MPIJob, and whether it has the same layout."""
    try:
        (root,) = yaml.compose_all(text, yaml.SafeLoader)
        job, old = read_job(root), yaml.safe_load(text)
        new = _as_data(old, job)
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, ValueError):
        raise CannotPort(
            f"this job cannot be read apart from the rest of its file{_BY_HAND}"
        ) from None
    try:
        edited = apply(text, _Editor(text, job).edits(old, new))
        if yaml.safe_load(edited) == new:
            return edited, True
    except (yaml.YAMLError, _NotInBlockStyle):
        pass
    written = yaml.safe_dump(new, sort_keys=False, allow_unicode=True, width=1000)
    return indent("".join(_comments(text, 0, len(text))) + written, " " * _column(job.node)), False


def _container(replica: Data, index: int = 0) -> Data:
    return dict(replica["template"]["spec"]["containers"][index])


def _worker_index(job: MpiJob) -> int:
    return elements(below(job.replica("worker"), "template", "spec", "containers")).index(
        job.worker
    )


def _as_data(old: Data, job: MpiJob) -> Data:
    spec = {key: deepcopy(value) for key, value in old["spec"].items() if key not in _ONLY_FOR_MPI}
    replicas = spec.pop("mpiReplicaSpecs")
    # Through an anchor, the two can be one object.
    launcher, worker = replicas["Launcher"], deepcopy(replicas["Worker"])
    pod, index = launcher["template"]["spec"], _worker_index(job)
    first, main = _container(launcher), _container(worker, index)
    if pod.get("initContainers") or pod["containers"][1:]:
        raise CannotPort(f"the Launcher has other containers, and a PyTorchJob has none{_BY_HAND}")
    own = " ".join(map(str, [*main.pop("command", []), *main.pop("args", [])]))
    if not _ONLY_WAITS.fullmatch(own):
        raise CannotPort(f"the Worker has a command of its own{_BY_HAND}")
    if re.search(f"/etc/mpi/|{HOST_FILE_VARIABLE}", str([first.get("command"), first.get("args")])):
        raise CannotPort(f"the Launcher's command reads the MPI operator's files{_BY_HAND}")
    least = spec.get("runPolicy", {}).get("schedulingPolicy", {}).get("minAvailable", 0)
    if least > job.pods.replicas:
        raise CannotPort(
            "minAvailable counts the Launcher, which a PyTorchJob does not have\n"
            "Remove it, and run migrate again."
        )
    main = {k: v for k, v in main.items() if not (k in _PROBES and "tcpSocket" in v)}  # For sshd.
    main |= {key: first[key] for key in ("command", "args", "workingDir") if key in first}
    for key in ("env", "envFrom"):  # mpirun could pass these on.
        if added := [each for each in first.get(key, []) if not _is_set(each, main.get(key, []))]:
            main[key] = [*main.get(key, []), *added]
    worker["template"]["spec"]["containers"][index] = main | {"name": "pytorch"}
    worker.setdefault("restartPolicy", "Never")  # The MPI operator's default.
    if "cleanPodPolicy" in old["spec"]:
        spec["runPolicy"] = {"cleanPodPolicy": old["spec"]["cleanPodPolicy"]} | spec.get(
            "runPolicy", {}
        )
    # With this policy, the operator tells torchrun where the Workers meet, and needs no Master.
    spec |= {"elasticPolicy": {"rdzvBackend": "c10d"}, "pytorchReplicaSpecs": {"Worker": worker}}
    return old | {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "spec": spec}


def _is_set(entry: Data, entries: list[Data]) -> bool:
    return any(each == entry or each.get("name", 0) == entry.get("name") for each in entries)


class _NotInBlockStyle(Exception):
    """A mapping that must change is written in braces, or comes from an anchor."""


@dataclass(frozen=True)
class _Entry:
    """A key of a block mapping with its value. `end` is the end of the value's last line."""

    key: Node
    value: Node
    start: int
    end: int


class _Editor:
    def __init__(self, text: str, job: MpiJob) -> None:
        self._text, self._job = text, job

    def edits(self, old: Data, new: Data) -> list[Edit]:
        job, spec = self._job, self._entries(below(self._job.node, "spec"))
        top, replicas = self._entries(job.node), self._entries(spec["mpiReplicaSpecs"].value)
        edits = [self._set(top[key], new[key]) for key in ("apiVersion", "kind")]
        edits += [self._removal(spec[key]) for key in _ONLY_FOR_MPI if key in spec]
        policies = {"elasticPolicy": new["spec"]["elasticPolicy"]}
        if "cleanPodPolicy" in spec:
            policies["runPolicy"] = new["spec"]["runPolicy"]
            edits += [self._removal(spec["runPolicy"])] if "runPolicy" in spec else []
        key = spec["mpiReplicaSpecs"].key
        head = self._written(policies, _column(key)).lstrip() + " " * _column(key)
        edits.append(Edit(key.start_mark.index, key.end_mark.index, f"{head}pytorchReplicaSpecs"))
        worker = self._entries(replicas["Worker"].value)
        if "restartPolicy" not in worker:
            start, margin = worker["template"].start, " " * _column(worker["template"].key)
            edits.append(Edit(start, start, f"restartPolicy: Never\n{margin}"))
        index = _worker_index(job)
        before = _container(old["spec"]["mpiReplicaSpecs"]["Worker"], index)
        after = _container(new["spec"]["pytorchReplicaSpecs"]["Worker"], index)
        moved, container = self._container(before, after)
        return [*edits, *container, self._removal(replicas["Launcher"], moved)]

    def _container(self, before: Data, after: Data) -> tuple[str, list[Edit]]:
        """Return the text that moves from the Launcher, and the edits to the Worker's container."""
        own, launcher = self._entries(self._job.worker), self._entries(self._job.launcher)
        column, added = _column(self._job.worker.value[0][0]), ""
        changed = [key for key in after if key != "name" and after[key] != before.get(key)]
        for key in changed:
            is_merged = key in before and key not in ("command", "args", "workingDir")
            if is_merged or key not in launcher:
                added += self._written({key: after[key]}, column)
            else:
                entry = launcher[key]
                lines = " " * _column(entry.key) + self._text[entry.start : entry.end] + "\n"
                added += re.sub(rf"(?m)^ {{{_column(entry.key)}}}", " " * column, lines)
        gone = [own[key] for key in own if key in changed or key not in after]
        end = max(entry.end for entry in own.values() if entry not in gone)
        edits = [self._removal(entry) for entry in gone]
        edits.append(Edit(end, end, "\n" + added.rstrip("\n")))
        return added, [*edits, self._set(own["name"], "pytorch")]

    def _entries(self, node: Node | None) -> dict[str, _Entry]:
        if not isinstance(node, MappingNode) or node.flow_style:
            raise _NotInBlockStyle
        found = {}
        for key, value in node.value:
            # The value's lines are those that are indented further, and a list's own dashes.
            deeper = rf"\n(?:[ \t]*(?:#.*)?\n)*(?: {{{_column(key) + 1},}}\S| {{{_column(key)}}}- )"
            lines = re.compile(rf".*(?:{deeper}.*)*").match(self._text, key.start_mark.index)
            assert lines
            found[key.value] = _Entry(key, value, *lines.span())
        if "<<" in found:
            raise _NotInBlockStyle
        return found

    def _set(self, entry: _Entry, word: str) -> Edit:
        if entry.value.start_mark.index < entry.start:  # An alias.
            raise _NotInBlockStyle
        return Edit(entry.value.start_mark.index, entry.value.end_mark.index, word)

    def _removal(self, entry: _Entry, moved: str = "") -> Edit:
        """Return the edit that removes an entry. Its comments stay, unless they are in `moved`."""
        start = entry.start - _column(entry.key)
        if self._text[start : entry.start].strip():  # It follows a list's dash.
            raise _NotInBlockStyle
        comments = [c for c in _comments(self._text, entry.start, entry.end) if c not in moved]
        kept = "".join(f"\n{' ' * _column(entry.key)}{each.rstrip()}" for each in comments)
        return Edit(start - 1, entry.end, kept)

    def _written(self, data: Data, column: int) -> str:
        text = yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=1000)
        return indent(text, " " * column)


def _column(node: Node) -> int:
    return int(node.start_mark.column)


def _comments(text: str, start: int, end: int) -> list[str]:
    """Return the comments between two offsets, each with a line end."""
    tokens = (each for each in yaml.scan(text) if isinstance(each, yaml.ScalarToken))
    values = [range(each.start_mark.index, each.end_mark.index) for each in tokens]
    found = re.compile(r"(?<!\S)#.*").finditer(text, start, end)
    return [f"{m[0]}\n" for m in found if not any(m.start() in each for each in values)]
