"""MXNet files as people really keep them give what the clean ones give."""

import json
import shutil
from pathlib import Path

import pytest

import modelfix
from tests.support import SAMPLES, refusal, repair, rules

TEXT = (SAMPLES / "model.json").read_text("utf-8")
REVERSED = json.dumps(json.loads(TEXT, object_pairs_hook=lambda pairs: dict(pairs[::-1])))


def placed(graph="model.json", weights="model.params", content=None):
    Path(graph).parent.mkdir(parents=True, exist_ok=True)
    Path(graph).write_bytes(content or TEXT.encode())
    shutil.copyfile(SAMPLES / "model.params", Path(graph).with_name(weights))
    return Path(graph)


def result(report):
    graph, weights, export = map(Path, report.files)
    return rules(report), json.loads(graph.read_bytes()), weights.read_bytes(), export.read_bytes()


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(TEXT.encode("utf-8-sig"), id="byte-order mark"),
        pytest.param(TEXT.encode("utf-16"), id="UTF-16"),
        pytest.param(TEXT.encode("utf-16-be"), id="UTF-16 without a mark"),
        pytest.param(TEXT.replace("\n", "\r\n").encode(), id="CRLF"),
        pytest.param(REVERSED.encode(), id="keys reordered, on one line"),
    ],
)
def test_text_as_other_tools_save_it(content):
    clean = repair(SAMPLES / "model.json", out_dir="clean")
    assert result(repair(placed(content=content))) == result(clean)


def test_all_at_once_is_verified():
    content = REVERSED.replace("net_", "größe [名] ").replace("größe [名] tower", "net_tower")
    graph = placed(
        "a [1] é?#/模型 (2)-SYMBOL.JSON", "模型 (2)-0003.PARAMS", content.encode("utf-16")
    )
    graph.parent.chmod(0o555)
    before = graph.parent.stat().st_mtime_ns
    report = repair(graph.with_name("模型 (2)"), validate=True)
    assert (report.verdict, Path(report.files[-1])) == (
        "verified",
        Path("模型 (2)-fixed/模型 (2).onnx"),
    )
    assert graph.parent.stat().st_mtime_ns == before


def test_a_graph_that_a_script_edited_is_verified():
    document = json.loads(TEXT)
    document["nodes"][0]["remarks"] = "checked"
    layer = next(node for node in document["nodes"] if node["op"] == "Convolution")
    layer["attrs"] |= {"num_filter": int(layer["attrs"]["num_filter"]), "kernel": [3, 3]}
    report = repair(placed(content=json.dumps(document).encode()), validate=True)
    assert report.verdict == "verified"
    assert "left out the field remarks" in report.validation.reference_edits
    assert json.loads(Path(report.files[0]).read_bytes())["nodes"][0]["remarks"] == "checked"


def test_an_input_without_a_name_gets_one():
    report = repair(placed(content=TEXT.replace('"data0"', '""').encode()))
    assert [each.name for each in report.export.inputs] == ["input", "data1"]


def test_the_files_that_macos_adds_to_an_archive_are_no_models():
    placed("zoo/net-symbol.json", "best.params")
    for name in ("._net-symbol.json", "._best.params"):
        Path("zoo", name).write_bytes(b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X")
    (report,) = modelfix.repair("zoo", validate=False).models
    assert report.exit_code == 0


def test_a_legacy_encoding_is_named():
    content = TEXT.replace("net_distance", "größe").encode("cp1252")
    assert "not UTF-8 text" in refusal(placed(content=content), "not-a-model", exit_code=2)
