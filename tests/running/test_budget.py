"""`--max-memory`, with real processes. The system's cap on them is far above it."""

import json
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import modelfix
from modelfix.core import memory
from modelfix.core.options import Options
from modelfix.running.jobs import Job
from tests.capped import cap_memory, capped, errors_of
from tests.core.past_limits import mxnet_operator
from tests.onnx_support import dense, write
from tests.processes import finish, wait_for


def hungry(name, values):
    """A model that fills a tensor of so many values when it runs, and gives little."""
    graph = f"""(float[N, 40] x) => (float[N, 3] y)
        <int64[2] size = {{{values}, 1}}, int64[1] zero = {{0}},
         int64[1] three = {{3}}, int64[1] one = {{1}}> {{
        top = ReduceMax(x)  wide = Expand(top, size)  summed = CumSum(wide, zero)
        most = ReduceMax(summed)  some = Slice(x, zero, three, one)  y = Add(some, most) }}"""
    return write(graph, name)


def outcomes(*arguments):
    """Return the exit code, and each model's errors."""
    cap = partial(cap_memory, 5 * 2**30)
    code, _ = finish(*arguments, "--report", "report.json", preexec_fn=cap)
    models = json.loads(Path("report.json").read_text())["models"]
    errors = [[f for f in each["findings"] if f["severity"] == "error"] for each in models]
    return code, [[f"{f['rule']}: {f['message']}" for f in each] for each in errors]


def assert_out_of_memory(errors, words):
    (error,) = errors
    assert error.startswith("out-of-memory") and "--max-memory" in error and words in error, error


def test_an_export_past_the_limit_fails_alone():
    hungry("zoo/a-fills.onnx", 2**28), hungry("zoo/b-asks.onnx", 2**40), dense("zoo/c-works.onnx")
    code, (fills, asks, works) = outcomes("repair", "zoo", "--max-memory", 0.5, "--effort", 0)
    assert (code, works) == (1, [])
    assert_out_of_memory(fills, "needed more memory than the 0.5 GiB")
    assert_out_of_memory(asks, "than the system gives")
    assert [*map(str, Path().glob("*-fixed/*.onnx"))] == ["c-works-fixed/c-works.onnx"]


def test_a_reference_past_the_limit():
    source = hungry("source.onnx", 2**28)
    code, (errors,) = outcomes("validate", dense(), "--against", source, "--max-memory", 0.5)
    assert code == 1
    assert_out_of_memory(errors, "0.5 GiB")


def test_a_lone_mxnet_model_has_the_default_limit():
    path = mxnet_operator("tile", reps=(2**20, 2**20))
    code, (errors,) = outcomes("repair", path, "--input", "x=1,1")
    assert code == 1
    assert_out_of_memory(errors, "than the system gives")


def test_reading_a_model_counts_too():
    Path("model.json").write_text(json.dumps({"nodes": [], "heads": [], "more": [[]] * 4 * 10**6}))
    code, (errors,) = outcomes("check", "model.json", "--max-memory", 0.1)
    assert code == 1
    assert_out_of_memory(errors, "0.1 GiB")


def errors_in_this_process(call, *arguments, **options):
    """Call the library on a machine of 0.5 GiB. Return the errors."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    with patch("modelfix.core.options.machine_bytes", lambda: 2**29):
        errors = errors_of(call, *arguments, **options)
    assert resource.getrlimit(resource.RLIMIT_DATA) == before
    wait_for(lambda: threading.active_count() == 1, seconds=5)
    return [f"{error.rule}: {error.message}" for error in errors]


@pytest.mark.parametrize("command", ["check", "repair", "inspect"])
def test_the_default_limit_holds_in_the_callers_process(command):
    Path("model.json").write_text(
        '{"nodes": [], "heads": [], "more": [' + "{}," * 15 * 10**6 + "0]}"
    )
    errors = capped(errors_in_this_process, command, "model.json")
    assert_out_of_memory(errors, "0.375 GiB")


def at_once(x):
    return np.ones(2**30, "uint8")[: len(x) * 3].reshape(-1, 3)


def bit_by_bit(x):
    kept = []
    while True:
        kept.append(np.ones(2**20))
        time.sleep(0.02)


@pytest.mark.parametrize("source", [at_once, bit_by_bit])
def test_a_function_that_runs_in_the_callers_process(source):
    errors = capped(errors_in_this_process, "validate", dense(), against=source, max_memory=0.25)
    assert_out_of_memory(errors, "0.25 GiB")


def test_a_call_from_a_thread_gets_a_worker():
    job = Job("check", Path("model.json"), Options())
    with ThreadPoolExecutor() as threads:
        assert threads.submit(lambda: job.needs_own_process).result()
    assert not job.needs_own_process


def test_the_default_follows_a_containers_limit(monkeypatch):
    Path("none").write_text("max\n")
    Path("limit").write_text(f"{2**30}\n")
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", ("missing", "none", "limit"))
    monkeypatch.setattr("modelfix.core.options.machine_bytes", memory.machine_bytes.__wrapped__)
    assert Options().memory_limit == 0.75 * 2**30


@pytest.mark.parametrize("size", [0, -1, float("inf"), float("nan")])
def test_a_limit_that_is_none(size):
    with pytest.raises(modelfix.UsageError, match="--max-memory"):
        modelfix.check("model.json", max_memory=size)
