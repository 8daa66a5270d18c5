"""Watch how much memory processes hold, and stop them at a limit.

The system's own limits count address space, of which CUDA and TensorFlow reserve far more than they
use. So the resident size is measured instead, many times a second.
"""

import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

GIB = 2**30
# The share of the machine's memory that one model may take by default.
DEFAULT_SHARE = 0.75
SECONDS_BETWEEN_LOOKS = 0.02

# A container's limit, in versions 2 and 1 of Linux's control groups.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# How onnxruntime, TensorFlow, MXNet, PyTorch and C++ itself say that they got no memory.
_REFUSED_ALLOCATION = re.compile(
    r"(?i)bad.alloc|failed to allocate (cpu )?memory|OOM when allocating|can't allocate memory"
)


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
