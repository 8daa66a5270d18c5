"""`--data` and `--save-data`."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.onnx_support import dense, failure, gate, write
from tests.support import normal, repair

pytestmark = pytest.mark.usefixtures("in_one_process")

X = normal(5, 40)
Y = np.tanh(X @ (normal(40, 30) / 6)) @ normal(30, 3)


def on_data(path=None, save=np.savez, **arrays):
    save("data.npz", **arrays)
    return gate(path or dense(), data="data.npz")


def test_expected_outputs_verify_and_inputs_alone_do_not():
    report = on_data(x=X, y=Y)
    assert (report.verdict, report.validation.reference) == ("verified", "the answers in data.npz")
    assert report.validation.input_shapes == ({"x": (5, 40)},)
    assert on_data(x=X).verdict == "ran"
    assert "y is off by" in failure(on_data(dense(scale=1.01), x=X, y=Y), "mismatch")


def test_an_output_without_an_answer_is_not_verified():
    path = write("(float[5, 40] x) => (float[5, 40] y, float[5, 40] z) { y = Neg(x) z = Abs(x) }")
    report = on_data(path, x=X, y=-X)
    assert (report.verdict, "compare z with" in report.validation.notes[0]) == ("ran", True)


def test_every_sample_counts():
    samples = {"0/x": X, "0/y": Y, "1/x": X[:2], "1/y": Y[:2]}
    assert on_data(**samples).verdict == "verified"
    failure(on_data(**samples | {"1/y": Y[1:3]}), "mismatch")


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": X.astype("float64"), "y": Y},
        {"x": X.astype(">f4"), "y": Y.astype(">f4")},
        {"y:0": Y, "x:0": np.asfortranarray(X)},
        {"x": X, "y": Y, "save": np.savez_compressed},
    ],
    ids=["float64", "big-endian", "TensorFlow's names", "compressed"],
)
def test_a_file_as_people_save_it(arrays):
    assert on_data(**arrays).verdict == "verified"


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": X, "why": Y}, "Unknown: why"),
        ({"y": Y}, "Missing: x"),
        ({}, "Missing: x"),
        ({"x": X.T}, "in the shape (40, 5), and the export takes (N, 40)"),
        ({"x": X.astype(str)}, "values that are no float32"),
        ({"x": X, "y": np.array([{"y": Y}])}, "pickled objects in y"),
    ],
)
def test_wrong_arrays(arrays, cause):
    assert cause in failure(on_data(**arrays), "bad-data", 2)


def test_no_rows_prove_nothing():
    failure(on_data(x=X[:0], y=Y[:0]), "cannot-compare", 2)


def test_damaged_files():
    def cause():
        return failure(gate(dense(), data="data.npz"), "bad-data", 2)

    assert "No such file" in cause()
    np.savez("data.npz", x=X)
    Path("data.npz").write_bytes(Path("data.npz").read_bytes()[:500])
    assert "cut off" in cause()
    with zipfile.ZipFile("data.npz", "w") as archive, archive.open("x.npy", "w") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)
    assert "claims the shape" in cause()


def test_a_recording_stands_in_for_the_source():
    source = dense("source.onnx")
    recorded = gate(dense(), against=source, save_data="ci/data.npz")
    assert recorded.files == ("ci/data.npz",)
    source.unlink()
    report = gate(dense(), data="ci/data.npz")
    assert report.verdict == "verified"
    assert report.validation.input_shapes == recorded.validation.input_shapes
    assert "source.onnx" in report.validation.reference
    failure(gate(dense(scale=1.01), data="ci/data.npz"), "mismatch")


def test_a_wrong_export_records_the_sources_answers_and_not_its_own():
    gate(dense(scale=1.01), against=dense("source.onnx"), save_data="data.npz")
    assert gate(dense(scale=1.01), data="data.npz").verdict == "failed"
    assert gate(dense(), data="data.npz").verdict == "verified"


def test_a_recording_knows_the_order_of_the_outputs():
    graph = "(float[3] x) => (float[3] {}, float[3] {}) {{ y = Neg(x) z = Abs(x) }}"
    gate(write(graph.format("y", "z")), save_data="data.npz")
    failure(gate(write(graph.format("z", "y")), data="data.npz"), "interface-mismatch")


def test_a_users_file_is_not_recorded_over():
    np.savez("mine.npz", x=X)
    before = Path("mine.npz").read_bytes()
    failure(gate(dense(), save_data="mine.npz"), "cannot-write", 2)
    assert Path("mine.npz").read_bytes() == before


def test_the_reference_that_differs_is_the_one_that_is_named():
    np.savez("data.npz", x=X, y=-Y)
    report = gate(dense(), against=dense("source.onnx"), data="data.npz")
    assert failure(report, "mismatch").startswith("the export differs from the answers in data.npz")


def test_a_repair_is_held_to_the_data_too():
    np.savez("data.npz", x=X, y=-Y)
    failure(repair(dense(), validate=True, data="data.npz"), "mismatch")
    assert [each.name for each in Path("model-fixed").glob("model*")] == ["model.onnx.rejected"]
