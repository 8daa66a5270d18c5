import json
from pathlib import Path

import pytest

from modelfix.formats.mxnet.importer.symbol import read_symbol
from modelfix.formats.mxnet.importer.symbol_writer import symbol_bytes
from tests.real_mxnet import mx
from tests.support import (
    assert_agree,
    edit,
    mlp,
    names,
    normal,
    refusal,
    repair,
    run_mxnet,
    run_onnx,
    save,
)


def normalised():
    return mx.sym.BatchNorm(mlp(), name="bn", fix_gamma=False, attr={"__mood__": "fine"})


def to_0_9(document):
    document["attrs"]["mxnet_version"] = ["int", 905]
    for node in document["nodes"]:
        if "attrs" in node:
            node["attr"] = node.pop("attrs")


def to_0_8(document):
    """Two-number edges, `param`, and no nodes for a BatchNorm's states."""
    kept = [i for i, node in enumerate(document["nodes"]) if "_moving_" not in node["name"]]
    nodes = [document["nodes"][index] for index in kept]
    for node in nodes:
        node["inputs"] = [[kept.index(i), port] for i, port, _ in node["inputs"] if i in kept]
        attributes = node.pop("attrs", {})
        node["param"] = {} if node["op"] == "null" else attributes
        node |= {"backward_source_id": -1, "attr": {"ctx_group": "one"}}
    heads = [[kept.index(index), port] for index, port, _ in document["heads"]]
    document.clear()
    variables = [index for index, node in enumerate(nodes) if node["op"] == "null"]
    document |= {"nodes": nodes, "arg_nodes": variables, "heads": heads}


GENERATIONS = pytest.mark.parametrize("age", [to_0_8, to_0_9, dict], ids=["0.8", "0.9", "1.9"])


@GENERATIONS
def test_every_generation_is_written_back_as_it_was(age):
    path = edit(save(normalised(), data=(2, 4)), age)
    assert json.loads(symbol_bytes(read_symbol(path))) == json.loads(path.read_text())


@GENERATIONS
@pytest.mark.parametrize("options", [{}, {"prefix": "p"}, {"rename": {"bn_moving": "kept"}}])
def test_every_generation_keeps_its_numbers(age, options):
    path, data = edit(save(normalised(), data=(2, 4)), age), normal(2, 4)
    want = run_mxnet(path, "model-0000.params", data=data)
    report = repair(path, **options)
    assert_agree(run_onnx(report, data=data), want)
    assert_agree(run_mxnet(*report.files[:2], data=data), want)


def test_unknown_operators_and_fields_are_kept():
    def change(document):
        document["nodes"][4] |= {"op": "FromAFork", "extra": [1], "control_deps": [1]}
        document["mine"] = "é"

    path = edit(save(mlp()), change)
    assert json.loads(symbol_bytes(read_symbol(path))) == json.loads(path.read_text())


def test_subgraphs_are_written_back():
    loop, _ = mx.sym.contrib.foreach(lambda x, s: (mlp(x), s), mx.sym.var("data"), [])
    path = save(loop)
    assert json.loads(symbol_bytes(read_symbol(path))) == json.loads(path.read_text())


def test_nodes_out_of_order_are_sorted():
    def reverse(document):
        last = len(document["nodes"]) - 1
        document["nodes"].reverse()
        for edge in (*document["heads"], *(e for n in document["nodes"] for e in n["inputs"])):
            edge[0] = last - edge[0]

    path, data = save(mlp(), data=(2, 4)), normal(2, 4)
    want = run_mxnet(path, "model-0000.params", data=data)
    assert_agree(run_onnx(repair(edit(path, reverse)), data=data), want)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them_are_verified(encoding):
    path = save(mx.sym.relu(mlp(), name="größe 名"), data=(2, 4))
    path.write_text(path.read_text("utf-8"), encoding=encoding, newline="\r\n")
    report = repair(path, validate=True)
    assert report.verdict == "verified"
    assert mx.sym.load(report.files[0]).list_outputs() == ["größe 名_output"]


def test_all_faults_in_the_wiring_are_listed_at_once():
    def damage(document):
        document["nodes"][3]["inputs"][0] = [7, 0, 0]
        document["nodes"][7]["inputs"][1] = [99, 0, 0]
        document["nodes"][7]["inputs"][2] = "bias"
        del document["nodes"][1]["op"]

    message = refusal(edit(save(mlp(), data=(2, 4)), damage), "broken-graph")
    for cause in (
        "a cycle: fc1 -> act -> fc2",
        "node 99, out of range",
        "edge bias",
        "node 1 lacks",
    ):
        assert cause in message
    assert not Path("model-fixed").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"epochs": 3}', "no MXNet symbol"),
        ("[1]", "no MXNet symbol"),
        ('{"nodes": [{"op', "not JSON, or is cut off"),
        ("[" * 100_000, "not JSON"),
        ("version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
    ],
    ids=["object", "list", "cut", "deep", "pointer"],
)
def test_a_file_that_is_no_symbol(content, cause):
    Path("model.json").write_text(content)
    assert cause in refusal("model.json", "not-a-model", exit_code=2)


def test_a_long_chain_needs_no_recursion():
    count = 5000
    nodes = [{"op": "null", "name": "data", "inputs": []}]
    nodes += [{"op": "negative", "name": "n", "inputs": [[i, 0, 0]]} for i in range(count)]
    Path("chain.json").write_text(json.dumps({"nodes": nodes, "heads": [[count, 0, 0]]}))
    report = repair("chain.json")
    assert len(set(names(report.files[0]))) == count + 1
    assert report.exit_code == 0


def test_the_old_meaning_of_argmax_over_axis_minus_one():
    path, data = edit(save(mx.sym.argmax(mx.sym.var("data"), axis=-1)), to_0_8), normal(3, 4)
    assert "axis" not in mx.sym.load(str(path)).list_attr()
    assert run_onnx(repair(path), data=data) == [[data.argmax()]]


@pytest.mark.parametrize(("op", "key"), [("split", "num_outputs"), ("Reshape", "shape")])
def test_a_number_too_long_for_python_is_refused(op, key):
    def change(document):
        number = "9" * 5000
        text = number if op == "split" else f"(0, 2, {number})"
        document["nodes"][1] |= {"op": op, "attrs": {key: text}}

    refusal(edit(save(mx.sym.relu(mx.sym.var("data"))), change), "unsupported-attribute")


def test_half_a_surrogate_pair_in_an_attribute_is_written_back():
    path = edit(save(mlp()), lambda document: document["nodes"][3]["attrs"].update(note="\ud800"))
    assert json.loads(symbol_bytes(read_symbol(path))) == json.loads(path.read_text())
