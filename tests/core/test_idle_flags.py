from dataclasses import fields

import pytest

import modelfix
from modelfix.core.keywords import all_declarations
from modelfix.core.options import Options
from modelfix.formats import FORMATS
from tests.each_format import sound_model
from tests.onnx_support import dense, gate
from tests.support import repair

pytestmark = pytest.mark.usefixtures("in_one_process")

# These work on every model, or refuse one that they do not fit, or are about the run itself.
NEVER_IDLE = """
    params inputs outputs constants prefix rename untie select ignore onnx validate strict data
    save_data against out_dir resume config jobs timeout max_memory scheduler debug
"""


def idle(report):
    assert report.exit_code == 0, report.findings
    found = [finding for finding in report.findings if finding.rule == "idle-flag"]
    assert all(finding.severity == "warning" for finding in found)
    return [finding.message for finding in found]


def test_each_flag_says_what_it_needs():
    declared = {key: each.flag for key, each in all_declarations().items()}
    conditional = {key: flag for key, flag in declared.items() if flag.formats or flag.needs}
    assert declared.keys() - conditional.keys() == {*NEVER_IDLE.split()}
    assert {flag.field or key for key, flag in conditional.items()} <= {
        f.name for f in fields(Options)
    }
    known = {"python", *(format.name for format in FORMATS)}
    assert all(known.issuperset(flag.formats) for flag in conditional.values())


@pytest.mark.parametrize("kind", ["mxnet", "onnx", pytest.param("keras", marks=pytest.mark.slow)])
def test_tensorflows_flags_on_another_format(kind):
    path, _ = sound_model(kind)
    flags = {"ema": True, "signature": "predict", "world_size": 2}
    repaired = repair(path, **flags)
    (export,) = (name for name in repaired.files if name.endswith(".onnx"))
    expected = [
        f"{name} did nothing: it is for tensorflow sources, and this one is {kind}"
        for name in ("--signature", "--ema", "--world-size")
    ]
    compared = gate(export, against=path, effort=0, **flags)
    assert idle(repaired) == idle(compared) == expected
    assert compared.verdict == "verified"
    assert idle(repair(path, ignore=["idle-flag"], **flags)) == []


def test_flags_of_keras_and_flags_on_keras():
    path, _ = sound_model("keras")
    assert idle(repair(path, ema=True, source_opset=9, keras_backend="tensorflow")) == [
        "--ema did nothing: it is for tensorflow sources, and this one is keras",
        "--source-opset did nothing: it is for onnx sources, and this one is keras",
    ]
    assert idle(repair(dense(), keras_backend="theano", out_dir="out")) == [
        "--keras-backend did nothing: it is for keras sources, and this one is onnx"
    ]


def test_a_flag_that_works_gets_no_warning():
    path, _ = sound_model("saved model")
    assert idle(repair(path, signature="serving_default", opset=15)) == []
    assert idle(repair(dense(), opset=18, onnx=False)) == []


def test_flags_for_a_source_that_is_not_there():
    messages = idle(gate(dense(), ema=True, rename_keys={"a": "b"}, effort=0))
    assert [each.endswith("there is no --against") for each in messages] == [True, True]


def test_flags_for_a_stage_that_is_switched_off():
    path, _ = sound_model("mxnet")
    messages = idle(repair(path, onnx=False, opset=15, rtol=0.1, device="cuda"))
    assert [each.split()[0] for each in messages] == ["--opset", "--device", "--rtol"]


def test_flags_for_collectives_that_the_graph_lacks():
    path, _ = sound_model("checkpoint")
    flags = {"world_size": 2, "keep_collectives": True, "declared": "model/checkpoint"}
    assert [each.split()[0] for each in idle(repair(path, **flags))] == [
        "--world-size",
        "--declared",
    ]


def test_a_model_that_cannot_be_read_gets_only_its_error():
    (report,) = modelfix.check("missing.json", ema=True).models
    assert [finding.rule for finding in report.findings] == ["not-a-model"]
