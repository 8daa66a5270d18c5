"""Start modelfix as users do, and watch the processes that it starts."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.onnx_support import write


def start(*arguments, **how):
    command = [sys.executable, "-m", "modelfix", *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **how
    )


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
