"""Call a function in a worker process, where a crash or a hang costs that one call.

This module is the worker too. What crosses the pipes is modelfix's own jobs and reports.
"""

import os
import pickle
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeVar, cast

from modelfix.core.faults import CRASHED, out_of_time
from modelfix.core.findings import Refusal, UsageError
from modelfix.core.interface import Progress

Job = TypeVar("Job")
Result = TypeVar("Result")

# Frameworks keep some memory for every graph that they have seen.
CALLS_PER_WORKER = 100

# tf2onnx walks sets of names, and the same input is to give the same bytes.
_VARIABLES = {"PYTHONHASHSEED": "0", "ORT_DISABLE_TELEMETRY": "1"}


class Workers:
    """A worker for each call that is under way. One that is still healthy takes the next call."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._closed = False

    def call(
        self, work: Callable[[Job, Progress], Result], job: Job, progress: Progress, seconds: float
    ) -> Result:
        """Raises `Refusal` if the worker dies or is too slow, and `CancelledError` once closed."""
        with self._lock:
            if self._closed:
                raise CancelledError
            worker = self._idle.pop() if self._idle else _Worker()
            self._busy.add(worker)
        is_healthy = False
        try:
            result = worker.call((work, job), progress, seconds)
            is_healthy = worker.calls < CALLS_PER_WORKER
            return cast(Result, result)
        except Refusal:
            if self._closed:
                raise CancelledError from None
            raise
        finally:
            with self._lock:
                self._busy.remove(worker)
                if is_healthy and not self._closed:
                    self._idle.append(worker)
                else:
                    worker.close()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for worker in self._busy:
                worker.kill()
            while self._idle:
                self._idle.pop().close()


class _Worker:
    def __init__(self) -> None:
        self.calls = 0
        self._is_late = False
        # Its temporary files go here, so that they can be removed after a kill.
        self._folder = Path(tempfile.mkdtemp(prefix="modelfix-"))
        with (self._folder / "log").open("ab") as log:
            # -P keeps the user's folder off the path: it may hold a random.py or an onnx.py.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, self._folder],
                env={**os.environ, **_VARIABLES, "TMPDIR": str(self._folder)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )

    def call(self, request: object, progress: Progress, seconds: float) -> object:
        assert self._process.stdin and self._process.stdout
        self.calls += 1
        os.truncate(self._folder / "log", 0)
        alarm = threading.Timer(seconds, self._give_up)
        alarm.start()
        try:
            _send(self._process.stdin, request)
            while (message := pickle.load(self._process.stdout))[0] == "step":
                progress(message[1])
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise out_of_time(seconds) if self._is_late else self._crash() from None
        finally:
            alarm.cancel()
        if message[0] == "raised":
            raise message[1]
        return message[1]

    def kill(self) -> None:
        """End it, and all that it started."""
        if self._process.returncode is None:
            _kill_group(self._process.pid)

    def close(self) -> None:
        self.kill()
        with suppress(BrokenPipeError), self._process:
            pass
        shutil.rmtree(self._folder, ignore_errors=True)

    def _give_up(self) -> None:
        self._is_late = True
        self.kill()

    def _crash(self) -> Refusal:
        self.kill()
        ending = ending_of(self._process.wait(), (self._folder / "log").read_bytes())
        return Refusal(CRASHED.unfixed(f"the work on this model stopped: {ending}"))


def ending_of(status: int, log: bytes) -> str:
    """How a process ended, with the last that it said."""
    if status == -9:
        return "its process was killed, perhaps for its memory"
    how = f"by a signal ({signal.strsignal(-status)})" if status < 0 else f"with status {status}"
    lines = log[-4096:].decode(errors="replace").strip().splitlines()
    # A stack dump follows the cause.
    last_words = [line for line in lines if not line.lstrip().startswith(("@", "***"))][-1:]
    return ". ".join([f"its process ended {how}", *last_words])


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            os.kill(leader, signal.SIGTERM)
        else:
            os.killpg(leader, signal.SIGKILL)


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _serve() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    pending: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        """The pipe closes however the parent ends, and nothing may outlive it."""
        try:
            while True:
                pending.put(pickle.load(requests))
        finally:
            shutil.rmtree(sys.argv[1], ignore_errors=True)
            _kill_group(os.getpid())

    threading.Thread(target=listen, daemon=True).start()
    while True:
        work, job = pending.get()
        try:
            _send(answers, ("result", work(job, lambda step: _send(answers, ("step", step)))))
        except (Refusal, UsageError) as error:
            _send(answers, ("raised", error))


if __name__ == "__main__":
    _serve()
