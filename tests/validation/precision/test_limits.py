"""What the limits accept and refuse, float16 overflow, and bfloat16, on graphs of a few nodes."""

from pathlib import Path
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import pytest

from tests.onnx_support import dense, failure, gate, write
from tests.reports.support import HOSTILE, hostile, run
from tests.support import normal, rules
from tests.validation.precision.support import dynamic_int8, float16, static_int8, times_8
from tests.validation.support import ROWS, trigger, written

pytestmark = pytest.mark.usefixtures("in_one_process")
CALIBRATION = [{"x": normal(64, 40)}]


def halves(body, source=None, **constants):
    """Return a float16 copy of these nodes, and a source that has them or its own."""
    copy = float16(written(ROWS, body, "float.onnx", **constants), keep_io_types=True)
    return copy, written(ROWS, source or body, "source.onnx", **constants)


def test_the_layer_that_adds_the_error_ranks_first_and_not_those_that_pass_it_on():
    source = dense()
    for node, scale in (("first", "w1_scale"), ("second", "w2_scale")):
        for copy in (dynamic_int8(source), static_int8(source, CALIBRATION)):
            report = gate(times_8(copy, scale), against=source, min_snr=20)
            assert "Look for a wrong scale" in failure(report, "mismatch")
            worst, *others = report.validation.precision.layers
            assert (worst.node, worst.snr < 10) == (node, True)
            assert min(each.snr for each in others) > 20


@pytest.mark.parametrize("limit", [{"min_cosine": 0.99}, {"min_top1": 0.9}])
def test_a_limit_that_is_blind_to_size_does_not_pass_a_wrong_scale(limit):
    copy = dynamic_int8(source := dense())
    assert gate(copy, against=source, **limit).verdict == "verified"
    report = gate(times_8(copy, "w2_scale"), against=source, **limit)
    assert "is off in size by" in failure(report, "mismatch")


def test_each_limit_must_hold():
    copy, source = halves("y = Add(x, b)", "y = Identity(x)", b=np.float32([0.1, 0, 0, 0, 0, 0]))
    report = gate(copy, against=source, min_cosine=0.5, min_top1=0.999)
    assert "where --min-top1 asks for 99.9%" in failure(report, "mismatch")
    report = gate(copy, against=source, min_cosine=0.99999, min_top1=0.1)
    assert "where --min-cosine asks for 0.99999" in failure(report, "mismatch")


def test_limits_do_not_loosen_an_export_in_full_precision():
    report = gate(dense("model.onnx", 1.01), against=dense("source.onnx"), min_snr=10)
    assert "--rtol" in failure(report, "mismatch")
    assert "limits for reduced precision were not used" in report.validation.notes[0]


def test_a_limit_does_not_hide_a_lost_branch():
    source = "high = Greater(x, ten)  y = Where(high, nought, x)"
    copy, source = halves("y = Mul(x, unit)", source, ten=10.0, unit=1.0)
    assert trigger(gate(copy, against=source, min_snr=30)) == "only above 10 in x"


def test_a_limit_may_be_a_setting_and_serves_recorded_answers():
    copy = dynamic_int8(source := dense())
    np.savez("inputs.npz", x=normal(16, 40))
    gate(source, data="inputs.npz", save_data="answers.npz")
    assert "--min-snr" in failure(gate(copy, data="answers.npz"), "mismatch")
    Path("modelfix.toml").write_text("min-snr = 25")
    options = {"data": "answers.npz", "config": "modelfix.toml"}
    assert gate(copy, **options).verdict == "verified"
    failure(gate(times_8(copy, "w1_scale"), **options), "mismatch")


def test_an_overflow_is_named_at_its_node_although_the_cpu_hides_it():
    body = """big = Mul(x, gain)  [square] s = Mul(big, big)  m = ReduceMean<axes=[1]>(s)
        shifted = Add(m, unit)  root = Sqrt(shifted)  y = Div(big, root)"""
    copy, source = halves(body, gain=900.0, unit=1.0)
    message = failure(gate(copy, against=source, min_snr=30), "float16-overflow")
    assert message.startswith("square (Mul) overflows")


def test_an_overflow_that_changes_no_output_passes():
    copy, source = halves(
        "a = Mul(x, gain)  e = Exp(a)  t = Tanh(e)  y = Add(t, x)", gain=np.float32(15)
    )
    assert gate(copy, against=source, min_snr=30).verdict == "verified"


def in_bfloat16(scale=1, ends="bfloat16"):
    graph = f"""({ends}[N, 40] x) => ({ends}[N, 3] y) {{ low = Cast<to=16>(x)
        [first] h = MatMul(low, w1)  [act] a = Tanh(h)  [second] z = MatMul(a, w2)
        y = CastLike(z, x) }}"""
    weights = {"w1": normal(40, 30) / 6, "w2": normal(30, 3) * scale}
    return write(graph, "low.onnx", **{k: v.astype(ml_dtypes.bfloat16) for k, v in weights.items()})


@pytest.mark.parametrize("ends", ["bfloat16", "float"])
def test_bfloat16_is_measured_on_a_copy_and_so_is_not_verified(ends):
    source = dense()
    assert "The export is bfloat16" in failure(
        gate(in_bfloat16(1, ends), against=source), "mismatch"
    )
    report = gate("low.onnx", against=source, min_snr=25)
    assert (report.verdict, rules(report)) == ("ran", ["emulated-bfloat16"])
    assert report.validation.precision.outputs[0].snr < 55
    report = gate(in_bfloat16(8, ends), against=source, min_snr=25)
    assert "adds the most error is second" in failure(report, "mismatch")


def test_weights_that_are_only_stored_in_bfloat16_need_no_copy():
    weights = normal(6, 6)
    low = weights.astype(ml_dtypes.bfloat16)
    export = written(ROWS, "v = Cast<to=1>(w)  y = MatMul(x, v)", "low.onnx", w=low)
    source = written(ROWS, "y = MatMul(x, w)", "source.onnx", w=weights)
    assert gate(export, against=source, min_snr=30).verdict == "verified"


def test_the_page_has_a_bar_for_each_layer_and_the_worst_is_the_highest():
    copy = times_8(float16(dense(), keep_io_types=True), "w2")
    page = run("validate", copy, "--against", hostile("source.onnx"), "--format", "html").stdout
    assert HOSTILE.partition("\n")[0] not in page and "SNR -16.9 dB" in page
    start = page.index('<svg class="plot noise"')
    bars = ElementTree.fromstring(page[start : page.index("</svg>", start) + 6]).findall("rect")
    assert [bar.get("class") for bar in bars] == [None, None, "worst"]
    assert max(bars, key=lambda bar: float(bar.get("height"))) is bars[2]
    assert bars[2].findtext("title") == "second (MatMul): -16.9 dB"
