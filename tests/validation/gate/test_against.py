"""`validate --against` an ONNX source: the ways in which an export can be wrong."""

import numpy as np
import pytest

from tests.onnx_support import dense, failure, gate, write
from tests.support import normal, rules

pytestmark = pytest.mark.usefixtures("in_one_process")

INPUTS = "(float[N, 3] a, float[N, 3] b)"
HEADS = "(float[N, 3] y, float[N, 3] z)"
BODY = "y = Sub(a, b)  z = Mul(a, b)"


def compared(inputs=INPUTS, heads=HEADS, body=BODY, **options):
    source = write(f"{INPUTS} => {HEADS} {{ {BODY} }}", "source.onnx")
    return gate(write(f"{inputs} => {heads} {{ {body} }}"), against=source, **options)


def test_the_same_numbers_by_other_means_and_under_other_names():
    report = compared(
        "(float[N, 3] p, float[N, 3] q)",
        "(float[N, 3] u, float[N, 3] v)",
        "n = Neg(q)  u = Add(n, p)  v = Mul(q, p)",
    )
    assert (report.verdict, report.findings) == ("verified", ())
    assert [each.name for each in report.validation.outputs] == ["u", "v"]
    assert report.export.notes[0] == "Took p for the source's a, by its position"


def test_inputs_go_by_name():
    assert compared(inputs="(float[N, 3] b, float[N, 3] a)").verdict == "verified"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"heads": "(float[N, 3] y)"}, "has 1 output, and the source has 2"),
        ({"heads": "(float[N, 3] z, float[N, 3] y)"}, "in another order"),
        ({"heads": HEADS[:-1] + ", float[N, 3] e)", "body": BODY + " e = Neg(a)"}, "has 3 outputs"),
        ({"inputs": INPUTS[:-1] + ", float keep_prob)"}, "Only the export has: keep_prob"),
        ({"inputs": "(float[N, 3] a)", "body": "b = Neg(a) " + BODY}, "Only the source has: b"),
        (
            {
                "inputs": INPUTS.replace("float", "double"),
                "heads": HEADS.replace("float", "double"),
            },
            "a is float64, not float32",
        ),
    ],
)
def test_another_interface(change, cause):
    assert cause in failure(compared(**change), "interface-mismatch")


@pytest.mark.parametrize(
    ("head", "last", "cause"),
    [
        ("float[N, 3] z", "z = Neg(t)", "z is off by"),
        ("float[3, N] z", "z = Transpose(t)", "z has the shape"),
        ("double[N, 3] z", "z = Cast<to=11>(t)", "z has the type float64"),
        ("float[N, 3] z", "r = Sqrt(t)  z = Mul(r, r)", "z has NaN or infinity in other places"),
        ("float[N, 3] z", "z = Abs(t)", "z is off by"),
        ("float[N, 3] z", "m = ReduceMean<axes=[0]>(t)  z = Max(m, t)", "z is off by"),
        ("float[N, 3] z", "r = RandomUniformLike(t)  z = Mul(r, t)", "z is off by"),
    ],
    ids=["value", "shape", "type", "NaN", "below zero", "above one row", "random"],
)
def test_another_output(head, last, cause):
    report = compared(heads=f"(float[N, 3] y, {head})", body=f"y = Sub(a, b)  t = Mul(a, b) {last}")
    assert cause in failure(report, "mismatch")
    assert [each.passed for each in report.validation.outputs] == [True, False]


def test_a_part_of_the_source_can_be_named():
    assert compared(heads="(float[N, 3] z)", outputs=["z"]).verdict == "verified"


def test_a_size_that_only_the_export_cannot_take():
    source = write("(float[N, 6] x) => (float[N, 6] y) { y = Neg(x) }", "source.onnx")
    graph = "(float[N, 6] x) => (float[1, 6] y) { t = Neg(x)  y = Reshape(t, to) }"
    assert "(2, 6)" in failure(gate(write(graph, to=[1, 6]), against=source), "invalid-export")


def test_empty_outputs_prove_nothing():
    graph = """(float[9] x) => (int64[1, K] found) {
        t = Tanh(x)  hit = Greater(t, bar)  found = NonZero(hit) }"""
    source, export = (write(graph, f"{bar}.onnx", bar=np.float32(bar)) for bar in (2, 3))
    report = gate(export, against=source)
    assert (report.verdict, rules(report)) == ("ran", ["unexercised-output"])
    assert "--data with one real input" in report.findings[0].message


def test_the_export_is_no_source_of_its_own():
    assert "is the export itself" in failure(gate(dense(), against=dense()), "wrong-option", 2)


def test_a_source_that_cannot_be_used_is_never_green():
    assert "does not exist" in failure(gate(dense(), against="gone.onnx"), "cannot-compare", 2)
    graph = "(float[N, 40] x) => (float[N, 3] y) { y = com.microsoft.Unheard(x, w) }"
    source = write(graph, "source.onnx", w=normal(40, 3))
    assert "cannot be run here" in failure(gate(dense(), against=source), "cannot-compare", 2)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_the_tolerance_follows_the_outputs_scale_and_the_least_that_passes_is_named(scale):
    graph = "(float[99] x) => (float[99] y) { y = Mul(x, k) }"
    source = write(graph, "source.onnx", k=np.float32(scale))
    assert gate(write(graph, k=np.float32(scale * 1.00005)), against=source).verdict == "verified"
    path = write(graph, k=np.float32(scale * 1.00205))
    report = gate(path, against=source)
    assert "--rtol 0.0021 would pass" in failure(report, "mismatch")
    assert gate(path, against=source, rtol=0.0021).verdict == "verified"
    assert gate(path, against=source, rtol=0.002).verdict == "failed"


def test_a_mask_does_not_hide_the_other_values():
    graph = "(float[9] x) => (float[10] y) { t = Mul(x, k)  y = Concat<axis=0>(t, mask) }"
    source, export = (
        write(graph, f"{k}.onnx", k=np.float32(k), mask=np.float32([-1e9])) for k in (1, 2)
    )
    failure(gate(export, against=source), "mismatch")


def test_integers_must_be_equal():
    graph = "(int64[9] x) => (int64[9] y) { y = Add(x, k) }"
    source, export = (write(graph, f"{n}.onnx", k=2**60 + n) for n in (0, 1))
    assert "No tolerance" in failure(gate(export, against=source, rtol=0.5), "mismatch")


def test_float16_is_allowed_its_steps_only_where_the_source_has_it():
    graph = "(TYPE[8, 64] x) => (TYPE[8, 64] y) { y = MatMul(x, w) }"
    w = normal(64, 64)
    half = write(graph.replace("TYPE", "float16"), "half.onnx", w=w.astype("float16"))
    near = write(graph.replace("TYPE", "float16"), w=(w * 1.002).astype("float16"))
    report = gate(near, against=half)
    assert (report.verdict, "float16" in report.validation.notes[0]) == ("verified", True)
    full = write(graph.replace("TYPE", "float"), "full.onnx", w=w)
    assert "--rtol" in failure(gate(half, against=full), "interface-mismatch")
    assert gate(half, against=full, rtol=0.01).verdict == "verified"


def test_both_branches_of_a_switch_are_tried():
    graph = """(float[3] x, bool c) => (float[3] y) {
        y = If(c) <then_branch = a () => (float[3] p) { p = Sin(x) },
                   else_branch = b () => (float[3] q) { q = Cos(x) }> }"""
    for op in ("Sin", "Cos"):
        report = gate(write(graph.replace(op, "Tanh")), against=write(graph, "source.onnx"))
        failure(report, "mismatch")


def test_an_output_that_no_input_moves_is_not_verified():
    graph = "(float[3] x) => (float[3] y) <float far = {1e6}> { t = Sub(x, far)  y = Relu(t) }"
    report = gate(write(graph), against=write(graph, "source.onnx"))
    assert (report.verdict, rules(report)) == ("ran", ["unexercised-output"])


def test_a_random_output_keeps_its_shape_unless_that_is_random_too():
    graph = "(float[9999] x) => (int64[1, K] y) { r = RandomUniformLike(x)  LAST }"
    varying = graph.replace("LAST", "hit = Less(r, x)  y = NonZero(hit)")
    assert gate(write(varying), against=write(varying, "source.onnx")).verdict == "ran"
    steady = graph.replace("LAST", "e = Exp(r)  y = NonZero(e)")
    report = gate(write(varying), against=write(steady, "source.onnx"))
    assert "has the shape" in failure(report, "mismatch")


def saturating(gain, name="model.onnx"):
    """Zero on inputs from 0 to 1, and 0 or 1 on most others."""
    graph = "(float[6] x) => (float[6] y) { t = Mul(x, k)  r = Relu(t)  y = Tanh(r) }"
    return write(graph, name, k=np.float32(-gain))


def test_an_error_that_saturation_hides_is_found_on_smaller_inputs():
    failure(gate(saturating(60.6), against=saturating(60, "source.onnx")), "mismatch")


def test_an_error_that_saturation_hides_on_every_sample_is_found_in_the_layers():
    source = saturating(1e6, "source.onnx")
    report = gate(saturating(1.01e6), against=source)
    assert "The first node that differs is t (Mul)" in failure(report, "mismatch")
    assert [each.passed for each in report.validation.outputs] == [True]
    report = gate(saturating(1e6), against=source)
    assert (report.verdict, rules(report)) == ("verified", ["insensitive-output"])
