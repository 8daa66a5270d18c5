"""Call a function in a child process, where a crash or a hang costs that one call.

Every process that modelfix starts for its own work is a `Child`, and runs this module as its main
program. Calls and results cross the pipes as pickles, which only modelfix itself writes.
"""

import gc
import math
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeVar, cast

from modelfix.core.findings import Refusal, UsageError
from modelfix.core.interface import Progress
from modelfix.core.memory import MemoryGuard, lift_cap, resident_bytes
from modelfix.core.scratch import Scratch, remove_scratch

Job = TypeVar("Job")
Result = TypeVar("Result")

# Frameworks keep some memory for every graph that they have seen.
CALLS_PER_WORKER = 100

# Sets of names have one order then, and the same input is to give the same bytes.
_VARIABLES = {"PYTHONHASHSEED": "0", "ORT_DISABLE_TELEMETRY": "1"}
_READY = b"modelfix is ready\n"


class ChildLost(Exception):
    """The child ended without an answer. It `is_late` if it was killed for taking too long."""

    def __init__(self, ending: str, is_late: bool) -> None:
        super().__init__(ending)
        self.is_late = is_late


class ChildTooLarge(Exception):
    """The child was killed for holding too much memory."""


class ChildRaised(Exception):
    """The child met an unforeseen exception, whose traceback is this error's note.

    The exception itself stays behind, since unpickling it could import a framework.
    """


class Child:
    """A process that answers one call after another. `name` only labels it in a process list.

    With `own_group` it leads a process group, and all that it starts is killed with it.
    """

    def __init__(self, name: str, environment: Mapping[str, str], own_group: bool) -> None:
        self.calls = 0
        self._is_late = False
        # Its temporary files go here, so that they can be removed after a kill.
        self._scratch = Scratch()
        self.folder = self._scratch.path
        with (self.folder / "log").open("ab") as log:
            # -P keeps the user's folder off the path: it may hold a random.py or an onnx.py.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, name, self.folder],
                env={**os.environ, **_VARIABLES, **environment, "TMPDIR": str(self.folder)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=own_group,
            )
        lift_cap(self._process.pid)

    def call(
        self, work: Callable[[Job, Progress], Result], job: Job, progress: Progress, seconds: float
    ) -> Result:
        """Return `work(job, progress)`, computed in the child within `seconds`.

        A `Refusal` or `UsageError` is passed on. Other failures are `ChildRaised` or `ChildLost`.
        """
        os.truncate(self.folder / "log", 0)
        alarm = threading.Timer(min(seconds, threading.TIMEOUT_MAX), self._give_up)
        alarm.start()
        try:
            # Pickled twice, so that the child's listener can queue it without importing anything.
            self._hand_over(pickle.dumps((work, job)))
            while (message := self._receive())[0] == "step":
                progress(message[1])
        finally:
            alarm.cancel()
        kind, content = message
        if kind == "refused":
            raise content
        if kind == "raised":
            error = ChildRaised(content[0])
            error.add_note(f"In the child process:\n{content[1]}")
            raise error
        return cast(Result, content)

    def memory(self) -> int:
        """Return the bytes of memory that the process holds."""
        return resident_bytes(self._process.pid) if self._process.returncode is None else 0

    def kill(self) -> None:
        """Kill the process, and its group if it leads one."""
        if self._process.returncode is None:
            _kill(self._process.pid)

    def close(self) -> None:
        """Kill the process, wait for it, and remove its temporary files."""
        self.kill()
        with suppress(BrokenPipeError), self._process:
            pass
        self._scratch.close()

    def _hand_over(self, request: bytes) -> None:
        assert self._process.stdin and self._process.stdout
        self.calls += 1
        with suppress(OSError):  # The child is gone, which `_receive` will report.
            if self.calls == 1:
                # Skip whatever the interpreter printed as it started, as a sitecustomize.py may.
                any(line.endswith(_READY) for line in self._process.stdout)
            _send(self._process.stdin, request)

    def _receive(self) -> Any:
        assert self._process.stdout
        try:
            return pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            self.kill()
            ending = _ending(self._process.wait(), (self.folder / "log").read_bytes())
            raise ChildLost(ending, self._is_late) from None

    def _give_up(self) -> None:
        self._is_late = True
        self.kill()


class Workers:
    """A pool with a child for each call that is under way. A healthy one takes the next call."""

    def __init__(self, calls_per_worker: float = CALLS_PER_WORKER) -> None:
        self._calls_per_worker = calls_per_worker
        self._lock = threading.Lock()
        self._idle: list[Child] = []
        self._busy: set[Child] = set()
        self._closed = False

    def call(
        self,
        work: Callable[[Job, Progress], Result],
        job: Job,
        progress: Progress = lambda step: None,
        seconds: float = math.inf,
        memory: float = math.inf,
    ) -> Result:
        """Return what `Child.call` does, from a worker that may hold `memory` bytes.

        Past that, raise `ChildTooLarge`. Once the pool is closed, raise `CancelledError`.
        """
        with self._lock:
            if self._closed:
                raise CancelledError
            worker = self._idle.pop() if self._idle else Child(work.__module__, {}, own_group=True)
            self._busy.add(worker)
        is_healthy = False
        guard = MemoryGuard(memory, worker.memory, worker.kill)
        try:
            with guard:
                result = worker.call(work, job, progress, seconds)
            # What a worker keeps from one call must leave room for the next.
            has_room = not guard.is_exceeded and (
                memory == math.inf or worker.memory() < memory / 2
            )
            is_healthy = has_room and worker.calls < self._calls_per_worker
            return result
        except ChildLost:
            if self._closed:
                raise CancelledError from None
            if guard.is_exceeded:
                raise ChildTooLarge from None
            raise
        finally:
            with self._lock:
                self._busy.remove(worker)
                if is_healthy and not self._closed:
                    self._idle.append(worker)
                else:
                    worker.close()

    def close(self) -> None:
        """End every worker. A busy one is only killed here: its caller tidies up after it."""
        with self._lock:
            self._closed = True
            for worker in self._busy:
                worker.kill()
            while self._idle:
                self._idle.pop().close()


def traceback_of(error: BaseException) -> str:
    """Return an exception's traceback as text, with its causes and notes."""
    return "".join(traceback.format_exception(error)).rstrip()


def debug_advice(error: BaseException, debug: bool) -> str:
    """Return the end of an internal error's finding: its traceback, or how to get that."""
    if debug:
        return traceback_of(error)
    return "Please report this, with the traceback that --debug shows"


def _ending(status: int, log: bytes) -> str:
    """Return how a process ended, followed by the last line of its log."""
    if status == -9:
        return "its process was killed, perhaps for its memory"
    how = f"by a signal ({signal.strsignal(-status)})" if status < 0 else f"with status {status}"
    lines = log[-4096:].decode(errors="replace").strip().splitlines()
    # A stack dump follows the cause.
    last_words = [line for line in lines if not line.lstrip().startswith(("@", "***"))][-1:]
    return ". ".join([f"its process ended {how}", *last_words])


def _kill(pid: int) -> None:
    """Kill the group that a process leads or, if it leads none, the process alone."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
    with suppress(OSError):
        os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _serve(folder: str) -> None:
    """Answer the parent's calls for as long as it lives. This is the child's main program."""
    # The answers' pipe closes only with the process, so the parent sees the true exit status.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", closefd=False)
    # What a framework reads or prints must not touch the pipes: its output goes to the log.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    gc.set_threshold(100_000)  # A graph is many long-lived objects, so collecting frees little.
    pending: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        """Queue the calls. The pipe closes however the parent ends, and then this process ends."""
        try:
            while True:
                pending.put(pickle.load(requests))
        finally:
            remove_scratch(Path(folder))
            _kill(os.getpid())

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    with suppress(BrokenPipeError):
        os.write(answers.fileno(), _READY)
        while True:
            try:
                work, job = pickle.loads(pending.get())
                _send(answers, ("result", work(job, lambda step: _send(answers, ("step", step)))))
            except (Refusal, UsageError) as error:
                _send(answers, ("refused", error))
            except Exception as error:
                summary = f"{type(error).__name__}: {error}"
                _send(answers, ("raised", (summary, traceback_of(error))))
    listener.join()  # The parent is gone, and the listener is tidying up.


if __name__ == "__main__":
    _serve(sys.argv[-1])
