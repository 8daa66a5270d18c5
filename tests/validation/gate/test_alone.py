"""`validate` with nothing to compare with: valid, runs, and claims no more."""

import shutil

import numpy as np
import onnx
import pytest

import modelfix
from modelfix.testing import assert_valid_export
from tests.onnx_support import dense, failure, gate, write
from tests.support import SAMPLES, normal, rules

pytestmark = pytest.mark.usefixtures("in_one_process")


def test_a_healthy_export_ran_and_is_told_how_to_get_more():
    report = gate(dense(), device="cpu")
    assert (report.verdict, report.exit_code, report.findings) == ("ran", 0, ())
    assert report.validation.input_shapes == ({"x": (1, 40)}, {"x": (2, 40)})
    assert "--against SOURCE, or --data" in report.validation.notes[0]
    assert gate(dense(), strict=True).exit_code == 1


def test_a_file_that_passes_the_checker_and_cannot_run():
    path = write("(float[3] x) => (float[1] y) { y = Gather(x, places) }", places=[7])
    assert "out of data bounds" in failure(gate(path), "invalid-export")


def test_a_file_that_runs_and_fails_the_checker():
    proto = onnx.load(dense())
    proto.graph.name = ""
    assert "name" in failure(gate(write(proto)), "invalid-export")


def test_weights_that_hold_nan():
    path = write("(float[2] x) => (float[2] y) { y = Mul(x, w) }", w=np.float32([1, "nan"]))
    assert "NaN on every sample" in failure(gate(path), "not-finite")


def test_a_size_that_is_free_only_in_name():
    path = write("(float[N, 6] x) => (float[1, 2, 3] y) { y = Reshape(x, to) }", to=[1, 2, 3])
    report = gate(path)
    assert (report.verdict, rules(report)) == ("ran", ["one-size-only"])


def test_sizes_are_searched_for_and_can_be_given():
    graph = "(float[N, C, H, W] x) => (float[N, 2, P, Q] y) { y = Conv(x, w) }"
    path = write(graph, w=normal(2, 1, 3, 3))
    assert gate(path).validation.input_shapes[0] == {"x": (1, 1, 28, 28)}
    assert gate(path, inputs=["x=2,1,5,7"]).validation.input_shapes == ({"x": (2, 1, 5, 7)},)
    assert "takes the shape" in failure(gate(path, inputs=["x=2,1"]), "wrong-option", 2)
    assert "It has: x" in failure(gate(path, inputs=["data=1"]), "wrong-option", 2)


def test_an_attention_mask_gets_zeros_and_ones():
    graph = """(float[50, 9] x, int64[50, 9] attention_mask) => (float[50, 9] y)
        <float one = {1.0}, float lowest = {-3e38}> {
        m = Cast<to=1>(attention_mask)  off = Sub(one, m)  bias = Mul(off, lowest)
        scores = Add(x, bias)  y = Softmax(scores) }"""
    report = gate(write(graph))
    assert (report.verdict, report.findings) == ("ran", ())


def test_indices_stay_within_their_table():
    path = write(
        "(int64[50] ids) => (float[50, 2] y) { y = Gather(table, ids) }", table=normal(3, 2)
    )
    assert gate(path).verdict == "ran"


@pytest.mark.parametrize(
    ("sizes", "inputs"), [("1000000, 1000000", []), ("N, M", ["x=1000000,1000000"])]
)
def test_a_sample_of_terabytes_is_refused_before_it_is_made(sizes, inputs):
    path = write(f"(float[{sizes}] x) => (float[{sizes}] y) {{ y = Neg(x) }}")
    assert "the limit is 268,435,456" in failure(gate(path, inputs=inputs), "no-samples", 2)


def test_what_is_no_export():
    assert "no ONNX model" in failure(gate(SAMPLES / "model.json"), "not-a-model", 2)
    assert "does not exist" in failure(gate("nothing.onnx"), "not-a-model", 2)
    assert "matches no file" in failure(gate("*.onnx"), "not-a-model", 2)
    assert "no .onnx file" in failure(gate(SAMPLES), "not-a-model", 2)
    with pytest.raises(modelfix.UsageError):
        modelfix.validate()


def test_from_a_test():
    source = dense("source.onnx")
    assert assert_valid_export(dense(), against=source).verdict == "verified"
    with pytest.raises(AssertionError, match="first node that differs is first"):
        assert_valid_export(dense(scale=1.01), against=source)


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="there is a GPU")
def test_cuda_that_is_not_there_is_named():
    assert "no NVIDIA driver" in failure(gate(dense(), device="cuda"), "wrong-option", 2)
    assert gate(dense()).validation.provider == "CPUExecutionProvider"


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="there is a GPU")
def test_a_session_that_falls_back_to_the_cpu_is_not_taken_for_cuda(monkeypatch):
    """With the driver's word left out, onnxruntime itself is asked, and runs on the CPU."""
    monkeypatch.setattr("modelfix.validation.session.require_gpu", lambda: None)
    assert "CUDA" in failure(gate(dense(), device="cuda"), "wrong-option", 2)
    proof = gate(dense()).validation
    assert proof.provider == "CPUExecutionProvider"
    assert proof.notes[0].startswith("There is a GPU, but the export ran on the CPU: ")
