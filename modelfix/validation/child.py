"""Run a framework in a process of its own, where an abort is an error and its log is out of sight.

Parent and child exchange JSON and `.npz` files in a temporary folder. Nothing is pickled.
"""

import errno
import json
import math
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.core.faults import out_of_time
from modelfix.core.options import DEFAULT_TIMEOUT
from modelfix.core.processes import ending_of

Arrays = list[NDArray[Any]]
Facts = dict[str, Any]
Work = Callable[[Facts, list[Arrays]], tuple[Facts, Iterable[Arrays]]]

# The child ended without an answer.
CRASHED = "crashed"
# The model was loaded, and did not take a sample.
REJECTED = "rejected"
# A full disk is no fault of the export or of its source.
_NO_ROOM = "no room"
_DONE = b"answered\n"


class ChildError(Exception):
    """The child could not do its work. `kind` tells apart the failures that it foresaw."""

    def __init__(self, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind


@dataclass
class _Watch:
    """The children of one validation, by their module and environment, and the time they share."""

    seconds: float = DEFAULT_TIMEOUT
    started: float = field(default_factory=time.monotonic)
    children: dict[str, "_Child"] = field(default_factory=dict)
    name: str = field(default_factory=lambda: uuid.uuid4().hex)


class _Child:
    """A process that answers one job after another, so that it loads its model once."""

    def __init__(self, module: str, environment: Mapping[str, str]) -> None:
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            # -P keeps the user's folder off the path: it may hold a random.py or an mxnet.py.
            [sys.executable, "-P", "-m", module],
            env={**_blas_kernels(), **os.environ, "ORT_DISABLE_TELEMETRY": "1", **environment},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            bufsize=0,
        )

    def answers(self, folder: Path) -> bool:
        """Hand over the job in this folder. Return False if the process ends before it is done."""
        assert self.process.stdin and self.process.stdout
        try:
            self.process.stdin.write(json.dumps(str(folder)).encode() + b"\n")
            return any(line.endswith(_DONE) for line in self.process.stdout)
        except (OSError, ValueError):  # The pipe is broken, or `end` has closed it.
            return False

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        for file in filter(None, (self.process.stdin, self.process.stdout, self.log)):
            file.close()


@cache
def _blas_kernels() -> dict[str, str]:
    """Return the setting that keeps an old OpenBLAS fast on a CPU that is newer than it.

    The one in MXNet's wheel takes such a CPU for a Pentium 4, which is four times slower.
    """
    try:
        with Path("/proc/cpuinfo").open() as file:
            flags = next((line.split() for line in file if line.startswith("flags")), [])
    except OSError:
        return {}
    return {"OPENBLAS_CORETYPE": "Haswell"} if {"avx2", "fma"} <= {*flags} else {}


_WATCH: ContextVar[_Watch | None] = ContextVar("watch", default=None)
_PATIENCE: ContextVar[float] = ContextVar("patience", default=math.inf)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Keep the children that start in this context alive until it ends, or the time is up."""
    watch = _Watch(seconds)
    token = _WATCH.set(watch)
    try:
        yield
    finally:
        _WATCH.reset(token)
        watch.started -= seconds  # For a thread that is about to start one.
        for child in [*watch.children.values()]:
            child.end()


@contextmanager
def patience(seconds: float) -> Iterator[None]:
    """In this context, a job that takes longer than this is a `ChildError`."""
    token = _PATIENCE.set(seconds)
    try:
        yield
    finally:
        _PATIENCE.reset(token)


def validation_name() -> str:
    """Return a name for the current `time_limit` context, under which a child may cache a model."""
    return (_WATCH.get() or _Watch()).name


def run_child(
    module: str, job: Facts, samples: Sequence[Arrays], environment: Mapping[str, str]
) -> tuple[Facts, list[Arrays]]:
    """Have `module` compute outputs for each sample of inputs."""
    if not _WATCH.get():
        with time_limit(DEFAULT_TIMEOUT):
            return run_child(module, job, samples, environment)
    with tempfile.TemporaryDirectory(prefix="modelfix-") as name:
        folder = Path(name)
        (folder / "job.json").write_text(json.dumps(job))
        _save(folder / "in.npz", samples)
        status = _wait_for(module, folder, environment)
        if status or not (folder / "facts.json").exists():
            raise ChildError(ending_of(status, (folder / "log").read_bytes()), CRASHED)
        facts = json.loads((folder / "facts.json").read_text())
        if facts.get("kind") == _NO_ROOM:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), name)
        if "error" in facts:
            raise ChildError(facts["error"], facts["kind"])
        return facts, _load(folder / "out.npz")


def _wait_for(module: str, folder: Path, environment: Mapping[str, str]) -> int:
    """Return 0 once the job is answered. If the child ends first, return its exit status."""
    watch, key = _WATCH.get(), json.dumps([module, environment])
    assert watch
    deadline = watch.started + watch.seconds
    if time.monotonic() >= deadline:
        raise out_of_time(watch.seconds)
    if key not in watch.children:
        watch.children[key] = _Child(module, environment)
    child, last_moment = watch.children[key], time.monotonic() + _PATIENCE.get()
    alarm = threading.Timer(min(deadline, last_moment) - time.monotonic(), child.process.kill)
    alarm.start()
    try:
        if child.answers(folder):
            return 0
        status = child.process.wait()
    finally:
        alarm.cancel()
    if time.monotonic() >= watch.started + watch.seconds:
        raise out_of_time(watch.seconds)
    child.log.seek(0)
    (folder / "log").write_bytes(child.log.read())
    watch.children.pop(key).end()
    if time.monotonic() >= last_moment:
        raise ChildError("it did not finish: a loop may never stop", REJECTED)
    return status


def serve(work: Work) -> None:
    """The child's side of `run_child`: answer each folder that the parent names."""
    folders: queue.SimpleQueue[Path] = queue.SimpleQueue()
    # What a framework prints must not reach the parent's pipe.
    replies = os.dup(1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    threading.Thread(target=_listen, args=[folders], daemon=True).start()
    while True:
        answer(work, folders.get())
        os.write(replies, _DONE)


def _listen(folders: "queue.SimpleQueue[Path]") -> None:
    """Queue the parent's jobs. The pipe closes however the parent ends, and ends this process."""
    folder = None
    with open(0, "rb", buffering=0) as jobs:
        for line in jobs:
            folders.put(folder := Path(json.loads(line)))
    if folder:
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def answer(work: Work, folder: Path) -> None:
    try:
        job = json.loads((folder / "job.json").read_text())
        facts, results = work(job, _load(folder / "in.npz"))
        _save(folder / "out.npz", results)
    except Exception as error:
        is_full = isinstance(error, OSError) and error.errno == errno.ENOSPC
        kind = _NO_ROOM if is_full else getattr(error, "kind", "")
        facts = {"error": " ".join(str(error).split()), "kind": kind}
        for arrays in folder.glob("*.npz"):  # On a full disk, this makes room for the answer.
            arrays.unlink()
    (folder / "facts.json").write_text(json.dumps(facts))


def _save(path: Path, samples: Iterable[Arrays]) -> None:
    """Write the number of arrays in each sample, and then all the arrays."""
    lists = [[*map(_unpickled, arrays)] for arrays in samples]
    np.savez(path, np.array([*map(len, lists)], int), *chain(*lists))


def _unpickled(array: NDArray[Any]) -> NDArray[Any]:
    """Return text as an array of strings. It comes as Python objects, which numpy would pickle."""
    return array.astype(str) if array.dtype == object else array


def _load(path: Path) -> list[Arrays]:
    with np.load(path) as stored:
        arrays = iter(stored.values())
        return [[*islice(arrays, count)] for count in next(arrays)]
