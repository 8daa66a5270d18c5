"""`--scheduler` on a real Dask cluster on loopback: `pytest -m slow`."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import modelfix
from tests.onnx_support import dense
from tests.processes import at_work, endless, wait_for
from tests.support import rules

pytestmark = pytest.mark.slow


@pytest.fixture
def scheduler(in_empty_folder):
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=50,
    ) as cluster:
        yield cluster.scheduler_address


def results(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*.onnx")}


def test_a_worker_that_is_killed_on_the_way_loses_no_model(scheduler):
    for number in range(6):
        dense(f"zoo/{number % 2}/model{number}.onnx", scale=1 + number)
    with ThreadPoolExecutor() as threads:
        batch = threads.submit(modelfix.repair, "zoo", out_dir="out", scheduler=scheduler)
        runtime = wait_for(lambda: at_work(".validation.runtime"))[0]
        dask_worker = runtime.parents()[1]
        assert dask_worker in psutil.Process().children(recursive=True)
        os.kill(dask_worker.pid, signal.SIGKILL)
    assert [model.verdict for model in batch.result().models] == ["verified"] * 6
    wait_for(lambda: not at_work(), seconds=20)
    assert not list(Path("out").rglob(".modelfix-*"))
    modelfix.repair("zoo", out_dir="here", validate=False)
    assert results("out") == results("here")
    again = modelfix.repair("zoo", out_dir="out", scheduler=scheduler, resume=True)
    assert [model.resumed for model in again.models] == [True] * 6


def test_the_time_limit_holds_on_a_cluster(scheduler):
    (report,) = modelfix.validate(endless(), scheduler=scheduler, timeout=3).models
    assert rules(report) == ["out-of-time"]


def test_a_scheduler_that_does_not_answer(monkeypatch):
    monkeypatch.setattr("modelfix.running.cluster.CONNECTION_SECONDS", 1)
    with socket.socket() as silent, pytest.raises(modelfix.UsageError, match="cannot be reached"):
        silent.bind(("127.0.0.1", 0))
        modelfix.check(dense(), scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")
