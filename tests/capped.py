"""Run modelfix on hostile input, in a process whose memory and time the system caps."""

import os
import resource
import signal
import tempfile
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import pytest

import modelfix

# TensorFlow's import takes a third of this.
MEMORY_BYTES = 2 * 2**30
CPU_SECONDS = 60
COMMANDS = ("check", "repair", "inspect", "validate")


def cap_memory(size=MEMORY_BYTES):
    """Cap this process and those that it starts."""
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    resource.setrlimit(resource.RLIMIT_DATA, (size, hard))


def _start():
    from modelfix.formats import FORMATS
    from modelfix.running.jobs import Job

    # Each thread's stack counts as memory, and the libraries start one for each core.
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    os.environ |= dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"), "1")
    cap_memory()
    # This process is the worker, so that a framework is imported once for all tests.
    Job.needs_own_process = False
    for format in FORMATS:
        format.needs_own_process = False


@cache
def _process():
    return ProcessPoolExecutor(1, get_context("spawn"), _start)


def _call(folder, seconds, function, arguments, keywords):
    os.chdir(folder)
    tempfile.tempdir = str(folder)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.alarm(10 * seconds)  # For a wait that takes no CPU time.
    try:
        return function(*arguments, **keywords)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.alarm(0)


def capped(function, *arguments, seconds=CPU_SECONDS, **keywords):
    """Return the function's result, computed under the caps in this test's folder."""
    try:
        return _process().submit(_call, Path.cwd(), seconds, function, arguments, keywords).result()
    except BrokenProcessPool:
        _process.cache_clear()
        pytest.fail("the process crashed, or passed its cap on time or memory")


def errors_of(command, path, **options):
    """Return the errors that remain when a command reads a model.

    `validate` takes an ONNX file as the export, and any other model as the source.
    """
    from tests.onnx_support import dense

    try:
        if command == "inspect":
            modelfix.inspect(path, **options)
            return []
    except modelfix.Refusal as refusal:
        return [*refusal.findings]
    if command == "validate" and not str(path).endswith(".onnx"):
        path, options = dense("export/export.onnx"), options | {"against": path}
    (report,) = getattr(modelfix, command)(path, **options).models
    errors = [finding for finding in report.findings if finding.blocks]
    assert not errors or report.exit_code
    return errors


def assert_refused(command, path, rule, *words, **options):
    """Under the caps, the command fails by this rule with these words, and writes no export."""
    errors = capped(errors_of, command, path, **options)
    assert errors and errors[-1].rule == rule, errors
    assert all(each in errors[-1].message for each in words), errors
    assert not [*Path().glob("*-fixed/*.onnx")]
