"""Each part of an output is judged at its own scale, and rounding alone is no mismatch."""

import numpy as np
import pytest

from tests.onnx_support import failure
from tests.support import normal, rules
from tests.validation.support import ROWS, compared

pytestmark = pytest.mark.usefixtures("in_one_process")


@pytest.mark.parametrize("scores", [2, 80])
def test_scores_beside_coordinates(scores):
    def sizes(score):
        return np.float32([2000] * 4 + [score] * scores)

    signature = f"(float[N, 6] x) => (float[N, {4 + scores}] y)"
    body, v = "h = MatMul(x, v)  s = Sigmoid(h)  y = Mul(s, sizes)", normal(6, 4 + scores)
    report = compared(signature, body, changed={"sizes": sizes(1.01)}, v=v, sizes=sizes(1))
    assert "y[:, " in failure(report, "mismatch")
    near = compared(signature, body, changed={"sizes": sizes(1.00005)}, v=v, sizes=sizes(1))
    assert near.verdict == "verified"


CENTRED = "m = ReduceMean<axes=[1]>(x)  c = Sub(x, m) "
SUMMED, MULTIPLIED = "ReduceSum(c, axis1)", "MatMul(c, ones)"
ONES = np.ones((300, 1), "float32")


def test_an_output_that_is_noise_around_zero():
    signature = "(float[N, 300] x) => (float[N, 1] y)"
    report = compared(
        signature, f"{CENTRED} y = {SUMMED}", f"{CENTRED} y = {MULTIPLIED}", ones=ONES
    )
    assert (report.verdict, report.findings) == ("verified", ())
    assert "rounding noise around zero" in report.validation.notes[0]
    shifted = f"{CENTRED} s = {MULTIPLIED}  y = Add(s, k)"
    failure(compared(signature, f"{CENTRED} y = {SUMMED}", shifted, ones=ONES, k=0.01), "mismatch")


def test_a_column_that_is_noise_around_zero():
    body = CENTRED + "s = {}  y = Concat<axis=1>(m, s)"
    signature = "(float[N, 300] x) => (float[N, 2] y)"
    assert (
        compared(signature, body.format(SUMMED), body.format(MULTIPLIED), ones=ONES).verdict
        == "verified"
    )


def test_an_output_that_is_small_and_no_noise():
    body = "h = MatMul(x, w)  y = Mul(h, k)"
    failure(compared(ROWS, body, changed={"k": 1.01e-9}, k=1e-9), "mismatch")


def test_behind_a_certain_softmax_a_shift_is_harmless_and_a_swap_is_not():
    body = "t = Tanh(x)  h = MatMul(t, w)  l = Add(h, prior)  y = Softmax(l)"
    prior, w = np.float32([45, 0, 0, 0, 0, 0]), normal(6, 6)
    shifted = {"prior": prior - 9, "w": w - w.mean(axis=1, keepdims=True)}
    report = compared(ROWS, body, changed=shifted, prior=prior, w=w)
    assert (report.verdict, rules(report)) == ("verified", ["insensitive-output"])
    report = compared(ROWS, body, changed={"w": w[:, [0, 2, 1, 3, 4, 5]]}, prior=prior, w=w)
    assert "The first node that differs is h" in failure(report, "mismatch")


def test_a_threshold_that_was_folded_may_round_the_other_way():
    signature = "(float[N, 6] x) => (bool[N, 6] y)"
    source = "a = Sub(x, mean)  d = Div(a, spread)  y = Greater(d, k)"
    for k in np.linspace(0.3, 0.9, 5).tolist():
        folded = {"k": 0.45 + 0.22 * k}
        report = compared(
            signature, source, "y = Greater(x, k)", folded, mean=0.45, spread=0.22, k=k
        )
        assert report.verdict == "verified"
