"""Sequences and maps, as inputs and as outputs."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tests.onnx_support import failure, gate, write

pytestmark = pytest.mark.usefixtures("in_one_process")
FLOAT = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
BY_TEXT = helper.make_map_type_proto(TensorProto.STRING, FLOAT)
JOINED = """(seq(float[T, 2]) items) => (float[N, 2] y) {
    joined = ConcatFromSequence<axis=0>(items)  y = Tanh(joined) }"""


def classifier(name="model.onnx", features="abc", labels="xyz"):
    """As scikit-learn's exports are: a dict of features in, and a dict for each row out."""
    ml = {"domain": "ai.onnx.ml"}
    nodes = [
        helper.make_node("DictVectorizer", ["row"], ["v"], string_vocabulary=[*features], **ml),
        helper.make_node("Tanh", ["v"], ["p"]),
        helper.make_node("ZipMap", ["p"], ["scores"], classlabels_strings=[*labels], **ml),
    ]
    scores = helper.make_value_info("scores", helper.make_sequence_type_proto(BY_TEXT))
    graph = helper.make_graph(nodes, "net", [helper.make_value_info("row", BY_TEXT)], [scores])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), name)
    return name


def classify(row, missing=0):
    return [{y: np.tanh(row.get(x, missing)) for x, y in zip("abc", "xyz", strict=True)}]


@pytest.mark.parametrize("in_python", [False, True])
def test_maps_are_fed_and_compared_by_their_keys(in_python):
    source = classify if in_python else classifier("source.onnx")
    assert gate(classifier(), against=source).findings == ()
    failure(gate(classifier(features="acb"), against=source), "mismatch")
    renamed = failure(gate(classifier(labels="xyž"), against=source), "mismatch")
    assert "has the keys x, y, ž, not the keys x, y, z" in renamed


def test_a_map_with_missing_keys_is_tried():
    failure(gate(classifier(), against=lambda row: classify(row, missing=1)), "mismatch")


def test_a_map_can_be_recorded_and_replayed():
    gate(classifier(), against=classify, save_data="data.npz")
    assert gate("model.onnx", data="data.npz").verdict == "verified"
    failure(gate(classifier(features="acb"), data="data.npz"), "mismatch")


def test_sequences_of_other_lengths_and_of_uneven_items_are_tried():
    path = write(JOINED)
    assert gate(path, against=write(JOINED, "source.onnx")).verdict == "verified"
    assert gate(path, against=lambda items: np.tanh(np.concatenate(items))).verdict == "verified"
    for source in (
        lambda items: np.tanh(np.concatenate(items[:8])),
        lambda items: np.tanh(np.concatenate([x[: len(items[0])] for x in items])),
    ):
        failure(gate(path, against=source), "mismatch")


def test_a_sequence_that_is_cut_in_another_place_differs():
    graph = "(float[5] x) => (seq(float[T]) y) { y = SplitToSequence(x, sizes) }"
    path = write(graph, sizes=np.int64([2, 3]))
    assert gate(path, against=lambda x: [x[:2], x[2:]]).verdict == "verified"
    message = failure(gate(path, against=lambda x: [x[:3], x[3:]]), "mismatch")
    assert "has items with (2); (3), not items with (3); (2)" in message
