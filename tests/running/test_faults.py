"""Signals, crashes, hangs, a full disk and rival runs, with real processes."""

import errno
import json
import resource
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import modelfix
from modelfix.running.output_folder import fingerprint, recorded_files
from tests.onnx_support import dense, failure, gate
from tests.processes import at_work, endless, start, wait_for
from tests.support import SAMPLES, repair, rules

RUNTIME = ".validation.runtime"


@pytest.fixture(autouse=True)
def nothing_stays_behind(in_empty_folder, monkeypatch):
    temporary = Path("temporary").absolute()
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield
    wait_for(lambda: not at_work() and not list(temporary.glob("modelfix*")), seconds=20)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_a_signal_leaves_no_result_and_the_next_run_works(number):
    # A shell ignores SIGINT for what it starts in the background, and children inherit that.
    as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = start("repair", endless("model.onnx"), preexec_fn=as_in_a_terminal)
    wait_for(lambda: at_work(RUNTIME))
    process.send_signal(number)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode in (128 + number, -number)
    wait_for(lambda: not at_work())
    assert list(Path().rglob("*.onnx")) == [Path("model.onnx")]
    assert bool(list(Path().glob("model-fixed/*"))) == (number == signal.SIGKILL)
    assert repair(SAMPLES / "model.json").exit_code == 0
    assert not list(Path("model-fixed").glob(".modelfix-*"))


def test_a_hang_and_a_crash_each_fail_one_model_of_a_batch():
    endless("zoo/a-hangs.onnx"), dense("zoo/b-crashes.onnx"), dense("zoo/c-works.onnx")
    Path("modelfix.toml").write_text('[[models]]\npath = "zoo/a-hangs.onnx"\ntimeout = 2')
    Path("out/b-crashes-fixed").mkdir(parents=True)
    earlier = repair(SAMPLES / "twins", out_dir="out/b-crashes-fixed")

    def abort_the_worker(step):
        if step == "b-crashes.onnx: validating":
            at_work(".running.jobs")[0].send_signal(signal.SIGABRT)

    report = modelfix.repair(
        "zoo", out_dir="out", config="modelfix.toml", progress=abort_the_worker
    )
    assert [rules(model) for model in report.models] == [["out-of-time"], ["crashed"], []]
    assert "Abort" in report.models[1].findings[0].message
    assert (report.exit_code, report.models[2].verdict) == (1, "verified")
    kept = {str(path) for path in Path("out").rglob("[!.]*.*")}
    assert kept == {*earlier.files, "out/c-works-fixed/c-works.onnx"}
    assert not list(Path("out").rglob(".modelfix-*"))


def test_a_runtime_that_aborts_is_never_green():
    with ThreadPoolExecutor() as threads:
        report = threads.submit(gate, endless())
        wait_for(lambda: at_work(RUNTIME))[0].send_signal(signal.SIGSEGV)
    assert "Segmentation fault" in failure(report.result(), "invalid-export")


def test_a_kill_at_any_step_of_publishing_leaves_only_whole_files_of_one_run(monkeypatch):
    def contents(folder):
        return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}

    def looking_first(change):
        def changed(*arguments, **keywords):
            moments.append(contents("model-fixed"))
            return change(*arguments, **keywords)

        return changed

    repair(SAMPLES / "model.json")
    old, moments = contents("model-fixed"), []
    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, looking_first(getattr(Path, name)))
    repair(SAMPLES / "model.json", prefix="p")
    new = contents("model-fixed")
    assert len({len(each) for each in moments}) == 4
    assert all(each.items() <= old.items() or each.items() <= new.items() for each in moments)
    assert all(len(each) == 3 for each in moments if "model.onnx" in each)


def test_a_write_that_the_system_refuses_keeps_the_earlier_repair():
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    repair(SAMPLES / "model.json", onnx=False)
    before = recorded_files(Path("model-fixed"))
    process = start("repair", SAMPLES / "model.json", "--prefix", "p", preexec_fn=small_files)
    assert "MF205 cannot-write" in process.communicate(timeout=60)[0]
    assert process.returncode == 2
    assert {path.name: fingerprint(path) for path in Path().glob("model-fixed/m*")} == before


@pytest.mark.usefixtures("in_one_process")
def test_a_full_disk_under_the_runtime_is_not_blamed_on_the_export(monkeypatch):
    def save(path, *arrays, write=np.savez):
        if path.name.startswith("out"):
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, *arrays)

    monkeypatch.setattr(np, "savez", save)
    assert "TMPDIR" in failure(gate(dense()), "cannot-write", 2)


def test_runs_into_one_folder_take_turns():
    command = ["repair", SAMPLES / "model.json", "--no-validate", "--prefix"]
    rivals = [start(*command, prefix) for prefix in ("one", "two", "three")]
    assert [(each.communicate(timeout=120), each.returncode)[1] for each in rivals] == [0, 0, 0]
    winner = json.loads(Path("model-fixed/model.json").read_text())["nodes"][-1]["name"]
    repair(SAMPLES / "model.json", prefix=winner.partition("_")[0], out_dir="alone")
    found = {path.name: fingerprint(path) for path in Path("model-fixed").glob("m*")}
    assert found == recorded_files(Path("model-fixed")) == recorded_files(Path("alone"))
