"""Start modelfix as users do, and watch the processes that it starts."""

import ctypes
import os
import resource
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from tests.onnx_support import write


def start(*arguments, **how):
    command = [sys.executable, "-m", "modelfix", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **(pipes | how))


def endless(name="endless.onnx"):
    graph = """(float[2] x) => (float[2] y) <bool yes = {1}> {
        y = Loop("", yes, x) <body = b (int64 i, bool on, float[2] v) => (bool go, float[2] z) {
            go = Identity(on)  z = Sin(v) }> }"""
    return write(graph, name)


def at_work(module=""):
    """Return modelfix's processes in this test's folder, or only those that work for a module."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            command = " ".join(process.cmdline())
            if (
                "-m modelfix" in command
                and f" modelfix{module}" in command
                and Path(process.cwd()) == Path.cwd()
            ):
                found.append(process)
    return found


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


def finish(*arguments, **how):
    """Run modelfix to its end, and return its exit code and all that it printed."""
    process = start(*arguments, **how)
    try:
        printed = "".join(filter(None, process.communicate(timeout=120)))
    finally:
        process.kill()
    assert "Traceback" not in printed
    return process.returncode, printed


def without_roots_rights():
    """Make the program that starts next obey the modes of files, even if root starts it.

    It stays the same user, who can read this Python and the test's folder.
    """
    drop_from_bounding_set, overriding_modes = 24, (1, 2)
    if os.geteuid() == 0:
        for capability in overriding_modes:
            assert ctypes.CDLL(None).prctl(drop_from_bounding_set, capability, 0, 0, 0) == 0


def with_files_up_to(size):
    """Return a `preexec_fn` under which a larger write fails, as on a full disk."""
    return partial(resource.setrlimit, resource.RLIMIT_FSIZE, (size, size))
