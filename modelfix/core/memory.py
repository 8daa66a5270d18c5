"""Watch how much memory processes hold, and stop them at a limit.

The system's own limits count address space, of which CUDA and TensorFlow reserve far more than they
use. So a child's resident size is measured instead, many times a second. Only the caller's own
process, which cannot be killed, is held by the system's limit.
"""

import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

GIB = 2**30
# The share of the machine's memory that one model may take by default.
DEFAULT_SHARE = 0.75
SECONDS_BETWEEN_LOOKS = 0.02
# numpy and torch start a thread for each core. The system's limit counts their unused buffers.
_RESERVED_PER_CORE = 2**27

# A container's limit, in versions 2 and 1 of Linux's control groups.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# How onnxruntime, TensorFlow, MXNet, PyTorch, Python and C++ say that they got no memory.
_REFUSED_ALLOCATION = re.compile(
    r"(?i)bad.alloc|failed to allocate (cpu )?memory|OOM when allocating|can't allocate memory"
    r"|MemoryError"
)
# While this process is capped: the limits that it had before.
_uncapped: list[tuple[int, int]] = []


class MemoryGuard:
    """A context in which `stop` is called whenever `measure` gives more bytes than `limit`."""

    def __init__(self, limit: float, measure: Callable[[], int], stop: Callable[[], None]) -> None:
        self.is_exceeded = False
        self._limit, self._measure, self._stop = limit, measure, stop
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "MemoryGuard":
        if self._limit < float("inf"):
            self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        if self._thread.is_alive():
            self._thread.join()

    def _watch(self) -> None:
        while not self._done.wait(SECONDS_BETWEEN_LOOKS):
            if self._measure() > self._limit:
                self.is_exceeded = True
                self._stop()


def can_cap() -> bool:
    """Return whether `capped` has an effect here."""
    # The cap is the whole process's, so only one thread may set it.
    return sys.platform == "linux" and threading.current_thread() is threading.main_thread()


@contextmanager
def capped(limit: float) -> Iterator[None]:
    """In this context, an allocation fails if it grows this process by more than `limit` bytes."""
    if not can_cap():
        yield
        return
    import resource

    import psutil

    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    reserved = len(os.sched_getaffinity(0)) * _RESERVED_PER_CORE
    cap = int(min(psutil.Process().memory_info().data + reserved + limit, sys.maxsize))
    _uncapped.append((soft, hard))
    try:
        if soft == resource.RLIM_INFINITY or cap < soft:
            resource.setrlimit(resource.RLIMIT_DATA, (cap, hard))
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, _uncapped.pop())


def lift_cap(pid: int) -> None:
    """Free a new child of the cap that it has inherited. A `MemoryGuard` watches it instead."""
    for before in _uncapped[:1]:
        import resource

        with suppress(ProcessLookupError):
            resource.prlimit(pid, resource.RLIMIT_DATA, before)


def resident_bytes(pid: int) -> int:
    """Return the memory that a process holds, or 0 if it has ended."""
    import psutil

    try:
        return int(psutil.Process(pid).memory_info().rss)
    except psutil.Error:
        return 0


@cache
def machine_bytes() -> int:
    """Return the machine's memory, or its container's if that is less."""
    import psutil

    sizes = [int(psutil.virtual_memory().total)]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # Without a limit, the file says "max".
            sizes.append(int(Path(file).read_text()))
    return min(sizes)


def is_refused_allocation(error: BaseException) -> bool:
    """Return whether an error says that the system gave no more memory."""
    is_pythons = isinstance(error, MemoryError) or isinstance(error.__cause__, MemoryError)
    return is_pythons or bool(_REFUSED_ALLOCATION.search(str(error)))
