"""Signals, crashes, hangs, a full disk and rival runs, with real processes."""

import errno
import json
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import modelfix
from modelfix.running.output_folder import fingerprint, recorded_files
from tests.each_format import KINDS, contents, keras_zip, sound_model
from tests.onnx_support import dense, failure, gate
from tests.processes import (
    at_work,
    endless,
    finish,
    start,
    wait_for,
    with_files_up_to,
    without_roots_rights,
)
from tests.support import SAMPLES, repair, rules

# Each new process takes seconds to import TensorFlow.
QUICK_OR_SLOW = [
    pytest.param(kind, marks=[pytest.mark.slow] * (kind in ("checkpoint", "saved model")))
    for kind in KINDS
]
RUNTIME = ".validation.runtime"


@pytest.fixture(autouse=True)
def nothing_stays_behind(in_empty_folder, monkeypatch):
    temporary = Path("temporary").absolute()
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield
    wait_for(lambda: not at_work() and not list(temporary.glob("modelfix*")), seconds=20)


def as_in_a_terminal():
    # A shell ignores these for what it starts in the background, and children inherit that.
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL], ids=str
)
def test_a_signal_leaves_no_result_and_the_next_run_works(number):
    process = start("repair", endless("model.onnx"), preexec_fn=as_in_a_terminal)
    wait_for(lambda: at_work(RUNTIME))
    process.send_signal(number)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
    wait_for(lambda: not at_work())
    assert list(Path().rglob("*.onnx")) == [Path("model.onnx")]
    assert bool(list(Path().glob("model-fixed/*"))) == (number == signal.SIGKILL)
    assert repair(SAMPLES / "model.json").exit_code == 0
    assert not list(Path("model-fixed").glob(".modelfix-*"))


def test_under_nohup_a_closed_terminal_ends_nothing():
    ignoring = partial(signal.signal, signal.SIGHUP, signal.SIG_IGN)
    process = start("repair", dense(), "--effort", 0, preexec_fn=ignoring)
    wait_for(lambda: at_work(".running.jobs"))
    process.send_signal(signal.SIGHUP)
    assert "verified" in process.communicate(timeout=60)[0]


def test_a_later_run_removes_what_a_killed_one_left_and_nothing_of_a_live_one():
    process = start("repair", shutil.make_archive("model", "gztar", endless("a/model.onnx").parent))
    wait_for(lambda: at_work(RUNTIME))
    # Stopped first, so that none of them can tidy up after another.
    everyone = at_work()
    for each in everyone:
        each.suspend()
    files = sorted(Path("temporary").rglob("*"))
    modelfix.check(SAMPLES / "twins")
    is_untouched = sorted(Path("temporary").rglob("*")) == files
    for each in everyone:
        each.kill()
    process.communicate(timeout=60)
    wait_for(lambda: not at_work())
    assert is_untouched and [*Path("temporary").rglob("model.onnx")]
    modelfix.check(SAMPLES / "twins")
    assert not [*Path("temporary").iterdir()]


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


@pytest.mark.parametrize("kind", QUICK_OR_SLOW)
def test_a_full_disk_keeps_the_earlier_repair_and_its_export(kind):
    path, _ = sound_model(kind)
    repair(path, out_dir="out")
    before = contents("out")
    code, printed = finish(
        "repair", path, "-o", "out", "--opset", 18, preexec_fn=with_files_up_to(200)
    )
    assert (code, "MF205 cannot-write" in printed, contents("out")) == (2, True, before), printed


@pytest.mark.parametrize("room", [200, 20_000], ids=["unpacking", "writing"])
def test_a_full_disk_and_a_keras_zip(room):
    """Its weights are unpacked into a temporary file, and HDF5's library writes another."""
    repair(keras_zip(), out_dir="out")
    source = "model.keras" if room == 200 else SAMPLES.parent / "fuzz/seeds/keras/keras2.h5"
    before = contents("out")
    code, printed = finish("repair", source, "-o", "out", preexec_fn=with_files_up_to(room))
    assert (code, "MF205 cannot-write" in printed, contents("out")) == (2, True, before), printed


@pytest.mark.parametrize("kind", QUICK_OR_SLOW)
@pytest.mark.parametrize("part", ["graph", "weights"])
def test_a_source_that_may_not_be_read(kind, part):
    graph, weights = sound_model(kind)
    file = weights if part == "weights" else graph / "saved_model.pb" if graph.is_dir() else graph
    file.chmod(0)
    code, printed = finish("repair", graph, "--no-validate", preexec_fn=without_roots_rights)
    assert code and file.name in printed and "Permission denied" in printed, printed
    assert "cannot-write" not in printed and not Path("model-fixed").exists(), printed


def test_a_disk_that_fills_up_during_the_validation_keeps_them_too():
    repair(SAMPLES / "model.json")
    before = contents("model-fixed")
    room = with_files_up_to(max(map(len, before.values())) + 4096)
    code, printed = finish("repair", SAMPLES / "model.json", "--prefix", "p", preexec_fn=room)
    assert (code, "MF205" in printed, contents("model-fixed")) == (2, True, before), printed


@pytest.mark.parametrize("below", ["", "new"])
def test_an_output_folder_that_is_read_only(below):
    Path("out").mkdir(0o555)
    # This model never ends, so the refusal comes before any work.
    code, printed = finish(
        "repair", endless(), "-o", f"out/{below}", preexec_fn=without_roots_rights
    )
    assert (code, "out is read-only" in printed, [*Path("out").iterdir()]) == (2, True, [])


@pytest.mark.parametrize(
    "arguments",
    [
        ["check", SAMPLES / "twins", "--report", "report.json"],
        ["inspect", SAMPLES / "twins", "--format", "json"],
        ["migrate", SAMPLES / "horovod_project/train.py"],
        ["explain"],
        ["--help"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_standard_output_on_a_full_disk(arguments):
    with Path("/dev/full").open("w") as full:
        code, printed = finish(*arguments, stdout=full)
    assert (code, printed.splitlines()[-1]) == (
        2,
        "error: the output cannot be written: No space left on device",
    )
    assert Path("report.json").exists() == ("--report" in arguments)


def test_a_read_only_file_is_reported_and_unchanged():
    """Also for root, who could write to it."""
    shutil.copytree(SAMPLES / "horovod_project", "project")
    Path("project/train.py").chmod(0o444)
    result = modelfix.migrate("project", write=True)
    (file,) = (each for each in result.files if each.path == "project/train.py")
    assert (result.exit_code, file.status, "read-only" in file.findings[0].message) == (
        2,
        "left",
        True,
    )
    assert contents("project") == contents(SAMPLES / "horovod_project")

    Path("report.txt").touch(0o444)
    code, printed = finish("check", SAMPLES / "twins", "--report", "report.txt")
    assert (code, "read-only" in printed, Path("report.txt").read_text()) == (2, True, "")

    repair(SAMPLES / "twins")
    before = contents("twins-fixed")
    Path("twins-fixed/twins.onnx").chmod(0o444)
    assert "read-only" in failure(repair(SAMPLES / "twins", prefix="p"), "cannot-write", 2)
    assert contents("twins-fixed") == before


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
