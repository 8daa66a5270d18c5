"""The gate must catch a wrong export, so these tests break a lowering or a transform on purpose."""

from dataclasses import replace
from functools import wraps
from pathlib import Path

import numpy as np
import pytest

from modelfix.formats.base import Format
from modelfix.formats.mxnet.operators.families import LOWERINGS
from modelfix.validation.references.mxnet import reference
from modelfix.validation.samples import exploration
from tests.real_mxnet import mx
from tests.support import SAMPLES, mlp, normal, repair, rules, save

sym = mx.sym
DATA = sym.var("data")


@pytest.fixture
def spoil(monkeypatch):
    def spoil(op, change):
        lowering = LOWERINGS[op]

        @wraps(lowering.function)
        def spoiled(*inputs, **attributes):
            return change(lowering.function(*inputs, **attributes))

        monkeypatch.setitem(LOWERINGS, op, replace(lowering, function=spoiled))

    return spoil


def validated(path, **options):
    return repair(path, validate=True, **options)


def test_a_right_export_is_verified_at_two_sizes():
    report = validated(SAMPLES / "model.json", device="cpu")
    proof = report.validation
    assert (report.verdict, proof.reference, proof.provider) == (
        "verified",
        "MXNet 1.9.1",
        "CPUExecutionProvider",
    )
    assert proof.reference_edits == ()
    first, second = (shapes["data0"] for shapes in proof.input_shapes[:2])
    assert [a == b for a, b in zip(first, second, strict=True)] == [False, True, False, False]


def test_an_error_of_a_thousandth_is_caught_and_located(spoil):
    path = save(mlp(), data=(2, 4))
    assert validated(path).verdict == "verified"
    spoil("relu", lambda y: y * 1.001)
    report = validated(path)
    assert (report.verdict, report.exit_code, rules(report)) == ("failed", 1, ["mismatch"])
    assert (report.validation.first_divergence.node, report.validation.first_divergence.op) == (
        "act",
        "relu",
    )
    assert [path.name for path in Path("model-fixed").glob("*.onnx*")] == ["model.onnx.rejected"]
    assert validated(path, rtol=0.01).verdict == "verified"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda y: y.unsqueeze(0), "has the shape"),
        (lambda y: y.cast("float64"), "has the type float64"),
        (lambda y: y / 0, "NaN or infinity"),
    ],
)
def test_shape_type_and_nan_are_compared(spoil, change, cause):
    spoil("tanh", change)
    report = validated(save(sym.tanh(DATA)))
    assert report.verdict == "failed"
    assert cause in report.findings[0].message
    assert report.validation.outputs[0].max_abs_error is None


def test_an_export_that_is_right_at_one_size_alone_is_caught(spoil):
    spoil("tanh", lambda y: y * y.shape[0] / 2)
    assert validated(save(sym.tanh(DATA))).verdict == "failed"


def test_an_invalid_export_is_rejected(spoil):
    spoil("tanh", lambda y: y.apply("NoSuchOperator"))
    report = validated(save(sym.tanh(DATA)))
    assert rules(report) == ["invalid-export"]
    assert report.files[-1].endswith(".onnx.rejected")


def test_a_wrong_transform_is_caught_since_the_reference_runs_the_original(monkeypatch):
    def swap_heads(self, model, options):
        model.graph.outputs.reverse()
        return []

    monkeypatch.setattr(Format, "transform", swap_heads)
    assert validated(save(sym.Group([sym.sin(DATA), sym.cos(DATA)]))).verdict == "failed"


def test_indices_reach_the_whole_of_an_embedding(spoil):
    table = np.arange(1000, dtype="float32")[:, None]
    lookup = sym.Embedding(sym.flatten(DATA), input_dim=1000, output_dim=1, name="e")
    path = save(lookup, weights={"e_weight": table})
    assert validated(path).findings == ()
    spoil("Embedding", lambda y: y.minimum(600))
    assert validated(path).verdict == "failed"


def test_outputs_that_ignore_the_inputs_are_not_verified():
    report = validated(save(sym.Group([sym.relu(DATA - 1e6, name="dead"), DATA * 2])))
    (warning,) = report.findings
    assert (warning.rule, warning.nodes, report.exit_code) == ("unexercised-output", ("dead",), 0)
    assert report.verdict == "ran"


def test_a_model_that_expects_pixels_gets_them():
    assert validated(save(sym.relu(DATA - 100)), inputs=["data=1,3,4,4"]).findings == ()


def test_a_model_that_gives_only_nan_is_not_verified():
    report = validated(save(DATA * float("nan")))
    assert report.verdict == "ran"
    assert "not-compared" in rules(report)


def test_noise_in_the_reference_widens_the_tolerance_and_says_so():
    """Two large terms cancel, and the two runtimes round them differently."""
    report = validated(save(sym.sin(sym.exp(sym.tanh(DATA)) * 3000)), inputs=["data=50,50"])
    assert report.verdict == "verified"
    assert "widened" in report.validation.notes[0]


def near_ties():
    """Scores that differ in their last bits alone, which each runtime rounds in its own way."""
    scores = sym.exp(DATA) * sym.exp(-DATA) * 0.5
    return sym.concat(scores, sym.zeros_like(DATA), DATA, sym.ones_like(DATA), DATA + 0.3, dim=2)


NMS = {"coord_start": 1, "score_index": 0, "id_index": -1}


@pytest.mark.parametrize("heavy", [False, True])
def test_a_tie_in_suppression_is_no_failure_and_a_wrong_box_is(spoil, monkeypatch, heavy):
    if heavy:
        monkeypatch.setattr(exploration, "HEAVY", -1)
    path = save(sym.contrib.box_nms(near_ties(), **NMS))
    report = validated(path, inputs=["data=1,200,1"])
    assert report.verdict == "verified"
    assert "in stages" in report.validation.notes[0]
    spoil("_contrib_box_nms", lambda y: y + y.onnx.constant([0, 0, 0, 0.01, 0], "float32"))
    assert validated(path, inputs=["data=1,200,1"]).verdict == "failed"


def test_a_wrong_score_before_suppression_is_not_excused(spoil):
    spoil("exp", lambda y: y * 1.01)
    path = save(sym.slice_axis(sym.contrib.box_nms(near_ties(), **NMS), 2, 1, 5))
    assert validated(path, inputs=["data=1,200,1"]).verdict == "failed"


def test_equal_values_may_be_sorted_either_way_but_not_wrongly(spoil):
    path = save(sym.argsort(sym.round(DATA * 3)))
    report = validated(path, inputs=["data=2,500"])
    assert (report.verdict, len(report.validation.notes)) == ("verified", 1)
    spoil("argsort", lambda y: y.minimum(498))
    assert validated(path, inputs=["data=2,500"]).verdict == "failed"


def test_without_mxnet_the_verdict_is_ran_and_strict_rejects_it(monkeypatch):
    monkeypatch.setattr(reference, "find_spec", lambda name: None)
    report = validated(SAMPLES / "model.json")
    assert (report.verdict, report.exit_code, report.validation.reference) == ("ran", 0, None)
    assert "pip install" in report.validation.notes[0]
    assert validated(SAMPLES / "model.json", strict=True).exit_code == 1
    assert not Path("model-fixed/model.onnx").exists()


def test_a_graph_that_mxnet_cannot_run_is_not_verified():
    weights = {"c_weight": normal(2, 1, 1, 3)}
    layer = sym.Convolution(
        DATA, kernel=(1, 1), num_filter=2, no_bias=True, layout="NHWC", name="c"
    )
    report = validated(save(layer, weights=weights))
    assert (report.verdict, rules(report)) == ("ran", ["not-compared"])


def test_the_seed_decides_the_samples():
    path = save(sym.exp(DATA))
    first, again, other = (validated(path, seed=seed).validation for seed in (1, 1, 2))
    assert first == again != other


def test_python_files_in_the_users_folder_are_not_imported():
    for name in ("numpy", "mxnet", "onnxruntime"):
        Path(f"{name}.py").write_text("raise SystemExit(9)")
    assert validated(SAMPLES / "twins").verdict == "verified"


def test_cuda_that_is_not_there_is_an_error_and_not_the_cpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert validated(SAMPLES / "twins").validation.provider == "CPUExecutionProvider"
    report = validated(SAMPLES / "twins", device="cuda")
    assert (report.exit_code, report.verdict) == (2, "failed")
    assert not Path("twins-fixed/twins.onnx").exists()
