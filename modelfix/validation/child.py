"""Run a framework in a child process that stays alive for the whole of one validation.

Jobs and facts cross as JSON, and tensors as `.npz` files, so no part of a model is unpickled.
"""

import json
import math
import os
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelfix.core.faults import out_of_memory, out_of_time
from modelfix.core.files import NO_ROOM
from modelfix.core.interface import Progress
from modelfix.core.memory import MemoryGuard, is_refused_allocation, resident_bytes
from modelfix.core.options import Options
from modelfix.core.processes import Child, ChildLost, debug_advice
from modelfix.validation.containers import layout_of, packed

Arrays = list[NDArray[Any]]
Facts = dict[str, Any]
Work = Callable[[Facts, list[Arrays]], tuple[Facts, Iterable[Arrays]]]

# The child ended without an answer.
CRASHED = "crashed"
# The model was loaded, and did not take a sample.
REJECTED = "rejected"
# A full disk is no fault of the export or of its source.
_NO_ROOM = "no room"


class ChildError(Exception):
    """The child could not do its work. `kind` tells apart the failures that it foresaw."""

    def __init__(self, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind


class _Watch:
    """The children of one validation, by their module and environment, and their budget."""

    def __init__(self, options: Options) -> None:
        self.seconds, self.memory = options.time_limit, options.memory_limit
        self.debug = options.debug
        self.started = time.monotonic()
        self.children: dict[str, Child] = {}
        # The keys of the children that have run a sample.
        self.working: set[str] = set()
        self.name = uuid.uuid4().hex
        self.internal_errors: list[str] = []
        self.guard = MemoryGuard(self.memory, self._memory_used, self._kill)
        self._own_memory = resident_bytes(os.getpid())

    @property
    def seconds_left(self) -> float:
        return self.started + self.seconds - time.monotonic()

    def require_budget(self) -> None:
        """Raise `Refusal` if the time or the memory is used up."""
        if self.guard.is_exceeded:
            raise out_of_memory(self.memory)
        if self.seconds_left <= 0:
            raise out_of_time(self.seconds)

    def _memory_used(self) -> int:
        # The outputs are compared here. What this process held before may be a caller's own.
        grown = max(resident_bytes(os.getpid()) - self._own_memory, 0)
        return grown + sum(child.memory() for child in [*self.children.values()])

    def _kill(self) -> None:
        for child in [*self.children.values()]:
            child.kill()


_WATCH: ContextVar[_Watch | None] = ContextVar("watch", default=None)
_PATIENCE: ContextVar[float] = ContextVar("patience", default=math.inf)


@contextmanager
def within_budget(options: Options) -> Iterator[list[str]]:
    """Keep the children that start in this context alive until it ends, or their budget is spent.

    Yield a list that collects the messages of their internal errors, even those that a caller
    handles. With --debug, the message of any exception that they did not foresee has its traceback.
    """
    watch = _Watch(options)
    token = _WATCH.set(watch)
    try:
        with watch.guard:
            yield watch.internal_errors
    finally:
        _WATCH.reset(token)
        watch.started = -math.inf  # No time is left, so no thread starts another child.
        for child in [*watch.children.values()]:
            child.close()


@contextmanager
def patience(seconds: float) -> Iterator[None]:
    """In this context, a job that takes longer than `seconds` raises `ChildError`."""
    token = _PATIENCE.set(seconds)
    try:
        yield
    finally:
        _PATIENCE.reset(token)


def require_budget() -> None:
    """Raise `Refusal` if the current validation has used up its time or its memory."""
    if watch := _WATCH.get():
        watch.require_budget()


def validation_name() -> str:
    """Return a name for the current validation, under which a child may cache a model."""
    return watch.name if (watch := _WATCH.get()) else uuid.uuid4().hex


def run_child(
    work: Work, job: Facts, samples: Sequence[Arrays], environment: Mapping[str, str]
) -> tuple[Facts, list[Arrays]]:
    """Return `work(job, samples)`, computed in the child for its module and this environment."""
    if not (watch := _WATCH.get()):
        with within_budget(Options()):
            return run_child(work, job, samples, environment)
    watch.require_budget()
    key = json.dumps([work.__module__, environment])
    if key not in watch.children:
        # It stays in this process's group, so that it dies with a worker that is killed.
        watch.children[key] = Child(work.__module__, environment, own_group=False)
    child = watch.children[key]
    with tempfile.TemporaryDirectory(dir=child.folder) as name:
        _save(Path(name, "in.npz"), samples)
        request = work, json.dumps(job), Path(name), watch.debug
        seconds = min(watch.seconds_left, _PATIENCE.get())
        try:
            facts = json.loads(child.call(_answer, request, lambda step: None, seconds))
        except ChildLost as lost:
            watch.children.pop(key).close()
            watch.require_budget()
            if lost.is_late:
                raise ChildError("it did not finish: a loop may never stop", REJECTED) from None
            if is_refused_allocation(lost) and key not in watch.working:
                raise out_of_memory(watch.memory, str(lost)) from None
            raise ChildError(str(lost), CRASHED) from None
        if "error" not in facts:
            if samples:
                watch.working.add(key)
            return facts, _load(Path(name, "out.npz"))
    if facts["kind"] == _NO_ROOM:
        raise OSError(facts["errno"], os.strerror(facts["errno"]), name)
    # Once others have run, it is the sample that asks for too much, and no memory was spent on it.
    if facts["lacks_memory"] and key not in watch.working:
        raise out_of_memory(watch.memory, facts["error"])
    if facts["is_internal"]:
        watch.internal_errors.append(facts["error"])
    raise ChildError(facts["error"], facts["kind"])


def _answer(request: tuple[Work, str, Path, bool], progress: Progress) -> str:
    """Do one job in the child, and return its facts, or its error, as JSON."""
    work, job, folder, debug = request
    try:
        facts, results = work(json.loads(job), _load(folder / "in.npz"))
        _save(folder / "out.npz", results)
    except Exception as error:
        number = error.errno if isinstance(error, OSError) else None
        kind = _NO_ROOM if number in NO_ROOM else getattr(error, "kind", "")
        message, cause = " ".join(str(error).split()), error.__cause__ or error
        # A framework mostly rejects a model with a class of its own. Python's suggest a bug.
        is_internal = type(cause).__module__ == "builtins"
        if is_internal or (debug and not isinstance(cause, ChildError)):
            message += f"\n{debug_advice(error, debug)}"
        facts = {"error": message, "kind": kind, "is_internal": is_internal, "errno": number}
        facts["lacks_memory"] = is_refused_allocation(error)
    return json.dumps(facts)


def _save(path: Path, samples: Iterable[Arrays]) -> None:
    """Write the number of arrays in each sample, each array's layout, and then all the arrays."""
    lists = [[*map(_without_objects, arrays)] for arrays in samples]
    layouts = np.array(json.dumps([*map(layout_of, chain(*lists))]))
    np.savez(path, np.array([*map(len, lists)], int), layouts, *chain(*lists))


def _without_objects(array: NDArray[Any]) -> NDArray[Any]:
    """Return text as an array of strings. It comes as Python objects, which numpy would pickle."""
    return array.astype(str) if array.dtype == object else array


# numpy parses each array's header with `ast`, which in Python 3.11 two threads cannot use at once.
_LOADING = threading.Lock()


def _load(path: Path) -> list[Arrays]:
    with _LOADING, np.load(path) as stored:
        arrays = iter(stored.values())
        counts, layouts = next(arrays), json.loads(next(arrays).item())
        whole = map(packed, arrays, layouts)
        return [[*islice(whole, count)] for count in counts]
