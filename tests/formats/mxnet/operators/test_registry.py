"""The lowerings against the registry of the real library."""

import ast
import ctypes
import re
from pathlib import Path

import pytest

from modelfix.export.tensor import Unsupported
from modelfix.formats.mxnet.graph.kinds import canonical
from modelfix.formats.mxnet.operators.families import LOWERINGS
from modelfix.formats.mxnet.operators.not_lowered import UNKNOWN, reason_not_lowered
from tests.formats.mxnet.operators import (
    test_arrangement,
    test_elementwise,
    test_layers,
    test_numpy,
    test_vision,
)
from tests.formats.mxnet.operators.harness import case, lowered, over, whole
from tests.real_mxnet import mx


def describe(name):
    """The operator's real name, and its attributes with their declared types."""
    handle, real, count = ctypes.c_void_p(), ctypes.c_char_p(), ctypes.c_uint()
    keys, types, notes = (ctypes.POINTER(ctypes.c_char_p)() for _ in range(3))
    text = [ctypes.c_char_p() for _ in range(3)]
    mx.base._LIB.NNGetOpHandle(name.encode(), ctypes.byref(handle))
    places = map(ctypes.byref, (real, text[0], count, keys, types, notes, *text[1:]))
    mx.base._LIB.MXSymbolGetAtomicSymbolInfo(handle, *places)
    arguments = {keys[i].decode(): types[i].decode() for i in range(count.value)}
    return real.value.decode(), {
        k: t for k, t in arguments.items() if not re.search("NDArray|Symbol", t)
    }


REGISTRY = {name: describe(name) for name in mx.operator.get_all_registered_operators()}


def test_every_operator_is_lowered_or_has_a_reason():
    left = {real for real, _ in REGISTRY.values() if canonical(real) not in LOWERINGS}
    assert sorted(op for op in left if reason_not_lowered(op) == UNKNOWN) == []


def test_every_alias_of_a_lowered_operator_is_known():
    lowered_ops = {
        name: real for name, (real, _) in REGISTRY.items() if canonical(real) in LOWERINGS
    }
    assert {
        name: real for name, real in lowered_ops.items() if canonical(name) != canonical(real)
    } == {}


def test_no_lowering_is_for_an_operator_that_does_not_exist():
    assert sorted(LOWERINGS.keys() - {real for real, _ in REGISTRY.values()}) == []


def test_all_that_mxnets_own_exporter_registers_is_lowered():
    files = Path(mx.__file__).parent.glob("onnx/mx2onnx/_op_translations/*.py")
    theirs = {
        op for file in files for op in re.findall(r"mx_op.register\(['\"](\w+)", file.read_text())
    }
    assert len(theirs - {"null"}) == 148
    assert {canonical(op) for op in theirs - {"null"}} <= LOWERINGS.keys()


@pytest.mark.parametrize("op", sorted(LOWERINGS))
def test_attributes_and_defaults_are_mxnets(op):
    lowering, declared = LOWERINGS[op], REGISTRY[op][1]
    # The registry states other attributes for these than they take.
    declared = {} if op in ("_npi_concatenate", "_image_normalize", "_linspace") else declared
    with pytest.raises(Unsupported) as refused:
        lowering.arguments({**dict.fromkeys(declared, "?"), "made_up": "1"}, 1)
    assert re.findall(r"attribute (\w+) is unknown", str(refused.value)) == ["made_up"]
    for key, parameter in lowering.schema.items():
        stated = re.search("default='?([^']*)", declared.get(key, ""))
        if stated and parameter.default is not parameter.empty:
            text = stated[1]
            default = (
                text if re.fullmatch("(?!None)[a-zA-Z]\\w*|", text) else ast.literal_eval(text)
            )
            if isinstance(parameter.default, float | tuple):
                assert parameter.default == pytest.approx(default), key
            else:
                assert parameter.default == default or default in ("", []), key


def test_every_lowering_has_a_case():
    modules = (test_arrangement, test_elementwise, test_layers, test_numpy, test_vision)
    tested = {canonical(each.op) for module in modules for each in module.CASES}
    in_test_graphs = {"_foreach", "_while_loop", "_cond", "_sample_multinomial", "_copyto"}
    in_test_graphs |= {
        f"_random_{kind}{like}" for kind in ("normal", "uniform") for like in ("", "_like")
    }
    in_test_graphs |= {"_npi_normal", "_npi_uniform", "_contrib_count_sketch"}
    in_test_quantized = {op for op in LOWERINGS if op.startswith("_sg_") or "quantize" in op}
    in_test_quantized.add("_contrib_BatchNormWithReLU")
    assert sorted(LOWERINGS.keys() - tested - in_test_graphs - in_test_quantized) == []


IMAGE = (1, 2, 4, 4)
RNN = {"mode": "gru", "state_size": 2, "num_layers": 1}


@over(
    [
        case("relu", IMAGE, slope=1),
        case("relu", IMAGE, IMAGE),
        case("Activation", IMAGE, act_type="mish"),
        case("Activation", IMAGE),
        case("Cast", IMAGE, dtype="bfloat16"),
        case("softmax", IMAGE, axis="last"),
        case("softmax", IMAGE, use_length=True),
        case("Pooling", IMAGE, kernel=(2, 2), stride=(2,)),
        case("Pooling", IMAGE, kernel=(2, 2), pooling_convention="same"),
        case(
            "Deconvolution",
            IMAGE,
            (2, 2, 2, 2),
            kernel=(2, 2),
            num_filter=2,
            stride=(2, 2),
            dilate=(2, 2),
        ),
        case("Convolution", IMAGE, (2, 2, 1, 1), kernel=(1, 1), num_filter=2),
        case("BatchNorm", IMAGE, *[(2,)] * 4, output_mean_var=True, _outputs=3),
        case("RNN", (3, 1, 2), (36,), (1, 1, 2), use_sequence_length=True, **RNN),
        case("RNN", (3, 1, 2), (36,), (1, 1, 2), lstm_state_clip_min=-1, **RNN),
        case("_np_sum", IMAGE, initial=1),
        case("_npi_norm", (2, 2), flag=2),
        case("_npi_bitwise_or", *[whole(0, 9, 3, dtype="int32")] * 2),
        case("_contrib_ROIAlign", IMAGE, (1, 5), pooled_size=(2, 2), spatial_scale=1, aligned=True),
    ]
)
def test_what_a_lowering_does_not_cover_is_refused(case):
    finding = lowered(case, opset=13).findings[-1]
    assert (finding.rule, finding.blocks) == ("unsupported-attribute", True)


@pytest.mark.parametrize("op", ["_sg_onednn_conv", "_contrib_intgemm_fully_connected"])
def test_a_graph_quantized_by_another_build_is_told_to_export_the_float_model(op):
    (finding,) = lowered(case(op, IMAGE)).findings
    assert "export the float model" in finding.message
