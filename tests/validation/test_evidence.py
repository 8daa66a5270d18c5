"""The samples that are dropped, and those that must not be."""

import numpy as np
import pytest

import modelfix
from modelfix.running import jobs
from modelfix.validation import evidence
from tests.onnx_support import failure, gate
from tests.support import normal, rules
from tests.validation.support import ROWS, WORDS, compared, trigger, written

ROOT = "y = Sqrt(x)"
SAFE_ROOT = "r = Relu(x)  y = Sqrt(r)"
BASIC_ONLY = {"effort": 0}
in_one_process = pytest.mark.usefixtures("in_one_process")


def left_out(report):
    return [note for note in report.validation.notes if note.startswith("Left out")]


@in_one_process
@pytest.mark.parametrize("options", [BASIC_ONLY, {}], ids=["basic samples", "all samples"])
class TestNan:
    def test_a_sample_on_which_the_source_gives_nan_is_dropped(self, options):
        report = compared(ROWS, ROOT, SAFE_ROOT, options=options)
        assert report.verdict == "verified"
        (note,) = left_out(report)
        assert note.endswith("on which the source itself gives NaN")
        assert f" {report.validation.coverage.dropped} sample" in note

    def test_one_on_which_only_the_export_does_is_a_mismatch(self, options):
        assert "NaN" in failure(compared(ROWS, SAFE_ROOT, ROOT, options=options), "mismatch")

    def test_if_the_source_always_does_none_is_dropped(self, options):
        gaps = np.float32([np.nan, 1, 1, 1, 1, 1])
        report = compared(ROWS, "y = Mul(x, k)", "y = Identity(x)", options=options, k=gaps)
        assert "NaN" in failure(report, "mismatch")


# Where x has its `sign`, the sine turns the last bit of a product into another number.
CHAOS = "s = Mul(x, sign)  r = Relu(s)  g = Mul(r, gain)  c = Sin(g)  y = Add(c, x)"
WIDE_ROWS = "(float[N, 200] x) => (float[N, 200] y)"
GAINS = {"gain": 1e7, "changed": {"gain": float(np.nextafter(np.float32(1e7), np.float32(0)))}}


@in_one_process
@pytest.mark.parametrize("is_modelled", [True, False], ids=["by its graph", "by its input"])
class TestChaos:
    @pytest.fixture(autouse=True)
    def noise(self, is_modelled, monkeypatch):
        if not is_modelled:  # As for a graph that onnxruntime does not run once it is edited.
            monkeypatch.setattr(evidence, "measure_noise", lambda *_: None)

    def test_a_sample_on_which_the_source_is_unstable_is_dropped(self):
        report = compared(WIDE_ROWS, CHAOS, options=BASIC_ONLY, sign=-1.0, **GAINS)
        assert report.verdict == "verified"
        assert left_out(report) == ["Left out 1 sample on which the source itself is unstable"]

    def test_a_sample_from_0_to_1_never_is(self):
        report = compared(WIDE_ROWS, CHAOS, options=BASIC_ONLY, sign=1.0, **GAINS)
        failure(report, "mismatch")

    def test_a_stable_sample_that_differs_never_is(self):
        report = compared(WIDE_ROWS, "y = Identity(x)", "y = Relu(x)", options=BASIC_ONLY)
        assert (trigger(report), left_out(report)) == ("only below 0 in x", [])


PICKED = "s = Mul(x, x)  i = Cast<to=7>(s)  j = Add(i, k)  e = Gather(table, j)  y = Add(e, x)"


@in_one_process
def test_a_sample_that_the_source_rejects_is_dropped_and_counted():
    report = compared(ROWS, PICKED, "y = Identity(x)", table=np.zeros(9, "float32"), k=0)
    dropped = report.validation.coverage.dropped
    assert (report.verdict, dropped > 0) == ("verified", True)
    assert left_out(report) == [f"Left out {dropped} samples that the source rejects"]


@in_one_process
def test_if_the_source_rejects_every_sample_the_verdict_is_ran():
    report = compared(ROWS, PICKED, "y = Neg(x)", table=np.zeros(9, "float32"), k=10)
    assert (report.verdict, report.exit_code, rules(report)) == ("ran", 0, ["not-compared"])
    assert report.validation.coverage.samples == 0


def test_a_sample_on_which_a_loop_never_ends_is_dropped(monkeypatch):
    """Zeros never grow. This needs real child processes, which can be ended."""
    monkeypatch.setattr(evidence, "LEAST_PATIENCE", 1)
    monkeypatch.setattr(evidence, "PATIENCE_FACTOR", 0)
    monkeypatch.setattr(jobs.Job, "needs_own_process", False)
    monkeypatch.setattr(
        "modelfix.running.batch.perform_apart", lambda job, tell, _: jobs.perform(job, tell)
    )
    body = """a = Abs(x)  y = Loop(, yes, a) <body = b (int64 i, bool go, float[3] v)
        => (bool more, float[3] u) {
        u = Add(v, v)  s = ReduceSum<keepdims=0>(u)  more = Less(s, k) }>"""
    report = compared(
        "(float[3] x) => (float[3] y)", body, yes=True, k=100.0, options={"timeout": 60}
    )
    assert report.verdict == "verified"
    assert left_out(report)[0].endswith("that the source rejects")


def wrong_table():
    table = normal(3000, 2)
    stale = table.copy()
    stale[-2:] = 0
    body = "y = Gather(table, ids)"
    return written(WORDS, body, "model.onnx", table=stale), written(
        WORDS, body, "source.onnx", table=table
    )


@in_one_process
def test_the_witness_is_recorded_first_and_replays_without_the_source():
    export, source = wrong_table()
    assert (
        trigger(gate(export, against=source, save_data="witness.npz")) == "for ids from 2998 in ids"
    )
    with np.load("witness.npz") as recorded:
        assert recorded["0/ids"].tolist() in ([[2998]], [[2999]])
    failure(gate(export, data="witness.npz"), "mismatch")
    assert gate(source, data="witness.npz").verdict == "verified"


@in_one_process
def test_the_same_seed_gives_the_same_report():
    export, source = wrong_table()
    first, again, other = (gate(export, against=source, seed=n).validation for n in (4, 4, 5))
    assert first == again
    assert other.witness == first.witness


@in_one_process
def test_the_effort_sets_the_number_of_samples():
    def count(effort):
        return compared(ROWS, "y = Neg(x)", options={"effort": effort}).validation.coverage.samples

    assert 3 == count(0) < count(0.03) < count(1) < count(3)
    with pytest.raises(modelfix.UsageError, match="--effort must be from 0 to 100"):
        count(-1)
