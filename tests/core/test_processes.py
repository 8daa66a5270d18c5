"""The one way to call a child process, and what its users report when the child fails."""

import os
import sys
import time
from concurrent.futures import CancelledError
from contextlib import closing
from pathlib import Path

import pytest

from modelfix.core.options import Options
from modelfix.core.processes import ChildLost, ChildRaised, Workers, traceback_of
from modelfix.migration.parallel import map_items
from modelfix.running import batch, jobs
from modelfix.running.gate import Gate
from modelfix.validation import runtime
from modelfix.validation.references.onnx import reference
from tests.onnx_support import dense, failure

RUNTIME = runtime._work


@pytest.fixture(autouse=True)
def children_can_import_this_module(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)


@pytest.fixture
def workers():
    with closing(Workers()) as pool:
        yield pool


def act(what, progress):
    print("a framework's chatter", flush=True)
    progress("started")
    if what == "exit":
        sys.exit("last words")
    if what == "hang":
        time.sleep(60)
    return os.getpid(), os.environ["TMPDIR"]


def planted_bug(*arguments):
    raise KeyError("planted")


def bug_unless_in(key, pid):
    return key if pid == os.getpid() else planted_bug()


def bug_in_variants(job, samples):
    return planted_bug() if "variant" in job else RUNTIME(job, samples)


def validated(debug):
    options = Options(against=dense("source.onnx"), device="cpu", debug=debug)
    return Gate(dense(), options, print).validate()


def assert_explained(message, debug):
    assert "'planted'" in message
    assert ("in planted_bug" in message) == debug
    assert ("--debug shows" in message) != debug


def test_a_worker_is_reused_is_silent_and_leaves_nothing(workers, capfd):
    steps = []
    pid, folder = workers.call(act, "", steps.append)
    assert workers.call(act, "") == (pid, folder)
    workers.close()
    assert (steps, Path(folder).exists(), capfd.readouterr()) == (["started"], False, ("", ""))
    with pytest.raises(CancelledError):
        workers.call(act, "")


def test_an_exit_or_a_hang_costs_one_call(workers):
    with pytest.raises(ChildLost, match=r"with status 1\. last words") as exited:
        workers.call(act, "exit")
    with pytest.raises(ChildLost) as hung:
        workers.call(act, "hang", seconds=0.2)
    assert (exited.value.is_late, hung.value.is_late) == (False, True)
    assert workers.call(act, "")[0] != os.getpid()


def test_what_the_interpreter_prints_at_its_start_is_skipped(workers, monkeypatch):
    Path("sitecustomize.py").write_text("print('welcome', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    assert workers.call(act, "")[0] != os.getpid()


def test_an_error_of_a_migration_parser_carries_its_traceback():
    with pytest.raises(ChildRaised, match="KeyError: 'planted'") as raised:
        map_items(bug_unless_in, dict.fromkeys(range(400), os.getpid()), jobs=4)
    assert "in planted_bug" in traceback_of(raised.value)


@pytest.mark.parametrize("debug", [False, True])
class TestAnInternalError:
    def test_in_a_worker(self, debug, workers, monkeypatch):
        monkeypatch.setattr(jobs, "_perform_in_folder", planted_bug)
        job = jobs.Job("check", dense(), Options(debug=debug))
        assert_explained(failure(jobs.perform_apart(job, print, workers), "internal-error"), debug)

    def test_that_loses_a_job(self, debug, monkeypatch):
        monkeypatch.setattr(batch, "perform_apart", planted_bug)
        run = batch.Batch(
            command="validate",
            options_for=lambda path: Options(debug=debug),
            progress=print,
            tally=print,
        )
        assert_explained(failure(run.run([dense()]).models[0], "crashed"), debug)

    def test_in_the_runtime(self, debug, monkeypatch):
        monkeypatch.setattr(runtime, "_work", planted_bug)
        report = validated(debug)
        assert_explained(failure(report, "invalid-export"), debug)
        assert len(report.findings) == 1

    def test_in_a_reference(self, debug, monkeypatch):
        monkeypatch.setattr(reference, "_work", planted_bug)
        (finding,) = validated(debug).findings
        assert_explained(finding.message, debug)

    def test_in_an_optional_run(self, debug, monkeypatch):
        monkeypatch.setattr(runtime, "_work", bug_in_variants)
        options = Options(against=dense("source.onnx", scale=1.01), device="cpu", debug=debug)
        report = Gate(dense(), options, print).validate()
        notes = [each for each in report.findings if each.rule == "internal-error"]
        assert ["in planted_bug" in note.message for note in notes] == ([True] if debug else [])

    def test_in_lowering_the_source(self, debug, monkeypatch):
        monkeypatch.setattr("modelfix.running.gate.ONNX.__class__.lower", planted_bug)
        report = validated(debug)
        (note,) = report.findings
        assert (report.verdict, report.exit_code, note.severity) == ("verified", 0, "note")
        assert_explained(note.message, debug)
