"""What the samples reach, the search for the rest, and the report on what stays unreached."""

import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from modelfix.cli import app
from tests.onnx_support import gate
from tests.support import normal, rules
from tests.validation.support import ROWS, WORDS, compared, trigger, unreached

pytestmark = pytest.mark.usefixtures("in_one_process")

BRANCH = """ y = If(c) <then_branch = yes () => (float[N, 6] p) {{ {} }},
    else_branch = no () => (float[N, 6] q) {{ q = Identity(h) }}>"""
NEGATED = BRANCH.format("p = Neg(h)")
LIMITS = {"high": 900.0, "higher": 910.0}
LAYER = "h = MatMul(x, w) "
NESTED = """u = ReduceMin<keepdims=0>(h)  d = Greater(u, high)
    p = If(d) <then_branch = a () => (float[N, 6] r) { r = Neg(h) },
               else_branch = b () => (float[N, 6] s) { s = Identity(h) }>"""


@pytest.mark.parametrize(
    "source",
    [
        "m = ReduceMin<keepdims=0>(h)  c = Greater(m, high)" + NEGATED,
        "m = ReduceSum<keepdims=0>(h)  a = Greater(m, high)  b = Less(m, higher)  c = And(a, b)"
        + NEGATED,
        "m = ReduceMax<keepdims=0>(h)  c = Greater(m, nought)" + BRANCH.format(NESTED),
    ],
    ids=["every value", "a narrow band", "a branch in a branch"],
)
def test_the_search_finds_a_branch_that_no_planned_sample_takes(source):
    report = compared(ROWS, LAYER + source, "y = MatMul(x, w)", **LIMITS)
    assert trigger(report).endswith(" in x")
    assert (
        compared(ROWS, LAYER + source, "y = MatMul(x, w)", options={"effort": 0}, **LIMITS).verdict
        == "verified"
    )


def test_a_branch_that_cannot_be_reached_is_reported_in_text_and_json():
    body = LAYER + "t = Tanh(h)  m = ReduceMax<keepdims=0>(t)  c = Greater(m, k)" + NEGATED
    report = compared(ROWS, body, k=2.0)
    expected = [("comparison", "m > 2 was never true"), ("branch", "its condition was never true")]
    assert (report.verdict, unreached(report)) == ("verified", expected)
    words = ["validate", "model.onnx", "--against", "source.onnx", "--effort", "0.1"]
    assert "m > 2 was never true" in CliRunner().invoke(app, [*words, "--report", "r.json"]).stdout
    (model,) = json.loads(Path("r.json").read_text())["models"]
    assert model["validation"]["coverage"]["unreached"][1] == {
        "kind": "branch",
        "graph": "source",
        "node": "y",
        "detail": "its condition was never true",
    }


def test_a_comparison_in_a_loop_is_measured():
    body = """y = Loop(turns, , x) <body = b (int64 i, bool go, float[N, 6] v)
        => (bool more, float[N, 6] u) {
        more = Identity(go)  s = Sin(v)  c = Greater(s, k)  u = Where(c, v, s) }>"""
    assert unreached(compared(ROWS, body, turns=2, k=0.5)) == []
    assert unreached(compared(ROWS, body, turns=2, k=1.5)) == [
        ("comparison", "s > 1.5 was never true")
    ]


def test_the_rows_that_no_index_can_reach_are_counted():
    table = normal(500, 2)
    assert unreached(compared(WORDS, "y = Gather(table, ids)", table=table)) == []
    report = compared(WORDS, "i = Mod(ids, k)  y = Gather(table, i)", table=table, k=300)
    assert unreached(report) == [("table", "200 of the 500 rows of table were never read")]


FINDER = "(float[N, 6] x) => (float[N] score, float[K, 6] boxes)"
FOUND = """m = ReduceMean<axes=[1], keepdims=0>(x)  score = {}(m)  hit = Greater(score, k)
    boxes = Compress<axis=0>(x, hit)"""


def test_one_output_that_stays_empty_holds_the_verdict_at_ran():
    report = compared(FINDER, FOUND.format("Tanh"), k=2.0)
    assert (report.verdict, rules(report)) == ("ran", ["unexercised-output"])
    assert unreached(report)[0] == ("output", "boxes was empty on every sample")


def test_one_real_input_settles_an_output_that_no_sample_exercises():
    report = compared(FINDER, FOUND.format("Neg"), k=2e10)
    assert (report.verdict, "--data" in report.findings[0].message) == ("ran", True)
    np.savez("real.npz", x=np.full((1, 6), -1e11, "float32"))
    assert gate("model.onnx", against="source.onnx", data="real.npz").verdict == "verified"


def test_an_output_that_depends_on_no_value_needs_no_change():
    signature = "(float[4, 6] x) => (float[4, 6] y, int64[2] s)"
    report = compared(signature, "y = Neg(x)  s = Shape(x)")
    assert (report.verdict, report.findings) == ("verified", ())
