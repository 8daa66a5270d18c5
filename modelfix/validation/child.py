"""Run a framework in a process of its own, where an abort is an error and its log is out of sight.

Parent and child exchange JSON and `.npz` files in a temporary folder. Nothing is pickled.
"""

import errno
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.faults import out_of_time
from modelfix.isolation import ending_of
from modelfix.options import DEFAULT_TIMEOUT

Arrays = list[NDArray[Any]]
Facts = dict[str, Any]
Work = Callable[[Facts, list[Arrays]], tuple[Facts, Iterable[Arrays]]]

# The child ended without an answer.
CRASHED = "crashed"
# A full disk is no fault of the export or of its source.
_NO_ROOM = "no room"


class ChildError(Exception):
    """The child could not do its work. `kind` tells apart the failures that it foresaw."""

    def __init__(self, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind


@dataclass
class _Watch:
    seconds: float = DEFAULT_TIMEOUT
    started: float = field(default_factory=time.monotonic)
    children: list[subprocess.Popen[bytes]] = field(default_factory=list)


_WATCH: ContextVar[_Watch | None] = ContextVar("watch", default=None)


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """The children that start in this context share the time, and none outlives it."""
    watch = _Watch(seconds)
    token = _WATCH.set(watch)
    try:
        yield
    finally:
        _WATCH.reset(token)
        watch.started -= seconds  # For a thread that is about to start one.
        for child in watch.children:
            child.kill()


def run_child(
    module: str, job: Facts, samples: Sequence[Arrays], environment: Mapping[str, str]
) -> tuple[Facts, list[Arrays]]:
    """Have `module` compute outputs for each sample of inputs."""
    with tempfile.TemporaryDirectory(prefix="modelfix-") as name:
        folder = Path(name)
        (folder / "job.json").write_text(json.dumps(job))
        _save(folder, "in", samples)
        status = _wait_for(module, folder, environment)
        if status or not (folder / "facts.json").exists():
            raise ChildError(ending_of(status, (folder / "log").read_bytes()), CRASHED)
        facts = json.loads((folder / "facts.json").read_text())
        if facts.get("kind") == _NO_ROOM:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), name)
        if "error" in facts:
            raise ChildError(facts["error"], facts["kind"])
        return facts, _load(folder, "out")


def _wait_for(module: str, folder: Path, environment: Mapping[str, str]) -> int:
    watch = _WATCH.get() or _Watch()
    # -P keeps the user's folder off the path: it may hold a random.py or an mxnet.py.
    command = [sys.executable, "-P", "-m", module, str(folder)]
    variables = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", **environment}
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(
            command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=log
        ) as child,
    ):
        watch.children.append(child)
        alarm = threading.Timer(watch.started + watch.seconds - time.monotonic(), child.kill)
        alarm.start()
        try:
            status = child.wait()
        finally:
            alarm.cancel()
            child.kill()
    if status and time.monotonic() >= watch.started + watch.seconds:
        raise out_of_time(watch.seconds)
    return status


def _end_with_parent(folder: Path) -> None:
    os.read(0, 1)  # The pipe closes however the parent ends.
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def serve(work: Work) -> None:
    """The child's side of `run_child`."""
    folder = Path(sys.argv[1])
    threading.Thread(target=_end_with_parent, args=[folder], daemon=True).start()
    answer(work, folder)


def answer(work: Work, folder: Path) -> None:
    try:
        facts, results = work(json.loads((folder / "job.json").read_text()), _load(folder, "in"))
        _save(folder, "out", results)
    except Exception as error:
        is_full = isinstance(error, OSError) and error.errno == errno.ENOSPC
        kind = _NO_ROOM if is_full else getattr(error, "kind", "")
        facts = {"error": " ".join(str(error).split()), "kind": kind}
        for arrays in folder.glob("*.npz"):  # On a full disk, this makes room for the answer.
            arrays.unlink()
    (folder / "facts.json").write_text(json.dumps(facts))


def _save(folder: Path, stem: str, samples: Iterable[Arrays]) -> None:
    for number, arrays in enumerate(samples):
        np.savez(folder / f"{stem}{number:04}.npz", *map(_unpickled, arrays))


def _unpickled(array: NDArray[Any]) -> NDArray[Any]:
    """Text comes as Python objects, which numpy would pickle."""
    return array.astype(str) if array.dtype == object else array


def _load(folder: Path, stem: str) -> list[Arrays]:
    samples = []
    for path in sorted(folder.glob(f"{stem}*.npz")):
        with np.load(path) as arrays:
            samples.append(list(arrays.values()))
    return samples
