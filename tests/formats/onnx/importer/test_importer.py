"""ONNX files: written back as they were, cut on request, and refused where they are damaged."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import modelfix
from modelfix.export import writer
from tests.onnx_support import dense, failure, gate, model, outputs, with_external_data, write
from tests.support import assert_agree, normal, repair, rules

pytestmark = pytest.mark.usefixtures("in_one_process")

X = normal(2, 40)


def both_refuse(path, rule, exit_code=1):
    failure(gate(path), rule, exit_code)
    return failure(repair(path), rule, exit_code)


def test_what_no_rule_touches_is_written_back():
    proto = onnx.load(dense())
    proto.doc_string, proto.graph.node[0].doc_string = "model", "node"
    proto.metadata_props.add(key="labels", value="cat, dog")
    proto.graph.initializer.append(
        helper.make_tensor("listed", TensorProto.FLOAT, [400], [2] * 400)
    )
    proto.graph.sparse_initializer.append(
        helper.make_sparse_tensor(
            numpy_helper.from_array(normal(2), "sparse"),
            numpy_helper.from_array(np.array([1, 4])),
            [6],
        )
    )
    for message in (proto, proto.graph, proto.graph.node[1], proto.graph.initializer[0]):
        message.MergeFromString(b"\xf8\x07\x2a")  # Field 127, which onnx does not have.
    report = repair(write(proto))
    assert (report.findings, onnx.load(report.files[-1])) == ((), proto)


def test_external_data_goes_beside_the_result():
    want = outputs(dense(), x=X)
    report = repair(with_external_data(dense("in/model.onnx")), validate=True)
    shutil.rmtree("in")
    assert (report.verdict, len(report.files)) == ("verified", 2)
    assert_agree(outputs("model-fixed/model.onnx", x=X), want)


def test_weights_beyond_protobufs_limit_become_external(monkeypatch):
    monkeypatch.setattr(writer, "EMBEDDED_BYTES_LIMIT", 100)
    assert repair(dense(), validate=True).verdict == "verified"
    assert Path("model-fixed/model.onnx.data").stat().st_size == 40 * 30 * 4


def test_a_model_cache_whose_files_are_links():
    with_external_data(dense("blobs/model.onnx"))
    Path("snapshot").mkdir()
    for name, blob in (("model.onnx", "1f"), ("weights.bin", "2e")):
        Path("snapshot", name).symlink_to(Path("..", Path("blobs", name).rename(f"blobs/{blob}")))
    assert gate("snapshot/model.onnx", against=dense()).verdict == "verified"
    assert repair("snapshot/model.onnx", validate=True).verdict == "verified"
    other = gate("snapshot/model.onnx", against=dense(scale=1.01))
    assert other.validation.first_divergence.node == "first"


def test_external_data_that_is_missing_or_cut_off():
    path, data = with_external_data(dense()), Path("weights.bin")
    data.write_bytes(data.read_bytes()[:-8])
    assert "ends too early" in both_refuse(path, "external-data")
    data.unlink()
    assert "weights.bin, which is missing" in both_refuse(path, "external-data")


@pytest.mark.parametrize("location", ["../weights.bin", "..\\weights.bin", "absolute", "link"])
def test_external_data_outside_the_models_folder(location):
    proto = onnx.load(with_external_data(dense()), load_external_data=False)
    for tensor in proto.graph.initializer:
        tensor.external_data[0].value = location.replace("absolute", f"{Path.cwd()}/weights.bin")
    path = write(proto, "inner/model.onnx")
    Path("inner/link").symlink_to("../weights.bin")
    assert "outside the model's folder" in both_refuse(path, "external-data")


def test_a_file_that_is_cut_off_anywhere_is_never_green():
    whole = write("(float[2] x) => (float[2] y) { y = Mul(x, w) }", w=normal(2)).read_bytes()
    for length in range(len(whole)):
        Path("cut.onnx").write_bytes(whole[:length])
        assert gate("cut.onnx").verdict == "failed"
    Path("cut.onnx").write_bytes(dense().read_bytes()[:2000])
    assert "cut off" in both_refuse("cut.onnx", "not-a-model", 2)


def test_a_git_lfs_pointer_is_named():
    Path("model.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in both_refuse("model.onnx", "not-a-model", 2)


@pytest.mark.parametrize("size", [5, 10**12])
def test_a_weight_that_claims_more_than_it_holds(size):
    proto = model("(float[2] x) => (float[2] y) { y = Mul(x, w) }", w=normal(2))
    proto.graph.initializer[0].dims[0] = size
    assert " w" in both_refuse(write(proto), "broken-weights").replace("\n", " ")


def test_a_tensor_that_nothing_defines():
    path = write("(float[2] x) => (float[2] y) { y = Mul(x, ghost) }")
    assert "ghost" in both_refuse(path, "broken-graph")


def test_a_name_that_is_not_utf_8():
    dense().write_bytes(
        Path("model.onnx").read_bytes().replace(b"first", "größe".encode("latin-1"))
    )
    assert "not UTF-8: gr\\xf6\\xdfe" in both_refuse("model.onnx", "broken-graph")


def test_a_path_as_people_write_it():
    path = with_external_data(dense("a [1] é/模型 (2).ONNX"), "größe 1.bin")
    assert gate(path, against=dense()).verdict == "verified"
    assert repair(path, validate=True).files[-2:] == tuple(
        f"模型 (2)-fixed/模型 (2).onnx{end}" for end in ("", ".data")
    )


def test_the_graph_can_be_cut_and_an_input_fixed():
    report = repair(dense(), validate=True, inputs=["h=N,30"], outputs=["act"])
    h = normal(2, 30)
    assert report.verdict == "verified"
    assert_agree(outputs(report.files[-1], h=h), [np.tanh(h)])
    path = write("(float[2] x, float k) => (float[2] y) { y = Mul(x, k) }")
    report = repair(path, validate=True, constants={"k": 3})
    assert_agree(outputs(report.files[-1], x=normal(2)), [normal(2) * 3])
    assert "nearest" in failure(repair(dense(), outputs=["secnd"]), "wrong-option", 2)


def test_an_unknown_operator_stops_only_the_outputs_that_need_it():
    proto = model("(float[2] x) => (float[2] y) { t = Neg(x)  y = acme.Magic(t) }")
    proto.opset_import.add(domain="acme", version=1)
    assert "acme.Magic" in failure(repair(write(proto), validate=True), "unsupported-operator")
    assert onnx.load(repair(write(proto)).files[-1]) == proto
    assert repair(write(proto), validate=True, outputs=["t"]).verdict == "verified"


@pytest.mark.parametrize(("training", "verdict"), [(True, "ran"), (False, "verified")])
def test_dropout_that_is_left_on_is_random(training, verdict):
    graph = "(float[99] x) => (float[99] y) <float ratio = {0.5}> { y = Dropout(x, ratio, on) }"
    report = repair(write(graph, on=training), validate=True)
    assert (report.verdict, rules(report)) == (verdict, ["random-at-inference"] * training)


def test_inspect():
    found = modelfix.inspect(dense())
    assert found.inputs == (modelfix.TensorInfo("x", ("N", 40), "float32"),)
    assert (found.format, found.operators) == ("onnx", {"MatMul": 2, "Tanh": 1})
    assert [(each.name, each.shape) for each in found.tensors] == [
        ("w1", (40, 30)),
        ("w2", (30, 3)),
    ]
