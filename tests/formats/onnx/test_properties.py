"""Break valid models in each of the ways that people report, and get their numbers back."""

import random
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from tests.onnx_support import model, outputs, write
from tests.support import assert_agree, normal, repair

pytestmark = pytest.mark.usefixtures("in_one_process")

X = normal(2, 4, 4, 4)
INDICES = {"one": [1], "two": [2], "end": [5], "sizes": [1, 3], "pads": [0, 0, 2, 0, 0, 0, 0, 0]}
SCALES = {"none": [], "scales": [1, 1, 2, 1]}
NUMBERS = {"w": normal(4, 4, 1, 1) / 2, "m": normal(4, 4) / 2, "bias": normal(4), "gain": 2}
HALVE = "B = MaxPool<kernel_shape=[2, 1], strides=[2, 1]>(T)"
# Each layer keeps the shape. It reads A and writes B, in the form for each opset from the key on.
LAYERS = [
    {7: "B = Conv(A, w)"},
    {7: "T = MatMul(A, m)  B = Tanh(T)"},
    {7: "T = Mul(A, gain)  B = Add(bias, T)"},
    {7: "B = Softmax<axis=2>(A)"},
    {7: "B = Clip<max=2.0>(A)", 11: 'B = Clip(A, "", gain)'},
    {7: "T = ReduceMean<axes=[1]>(A)  B = Sub(A, T)", 18: "T = ReduceMean(A, one)  B = Sub(A, T)"},
    {
        7: "T = ReduceSum<axes=[2], keepdims=0>(A)  U = Unsqueeze<axes=[1]>(T)  B = Add(A, U)",
        13: "T = ReduceSum<keepdims=0>(A, two)  U = Unsqueeze(T, one)  B = Add(A, U)",
    },
    {
        7: "T, U = Split<axis=1, split=[1, 3]>(A)  B = Concat<axis=1>(U, T)",
        13: "T, U = Split<axis=1>(A, sizes)  B = Concat<axis=1>(U, T)",
    },
    {
        7: "T = Pad<pads=[0,0,2,0,0,0,0,0]>(A)  B = Slice<starts=[1], ends=[5], axes=[2]>(T)",
        10: "T = Pad<pads=[0,0,2,0,0,0,0,0]>(A)  B = Slice(T, one, end, two)",
        11: "T = Pad(A, pads)  B = Slice(T, one, end, two)",
    },
    {
        7: f'T = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 1.0]>(A)  {HALVE}',
        9: f'T = Upsample<mode="linear">(A, scales)  {HALVE}',
        10: f'T = Resize<mode="linear">(A, scales)  {HALVE}',
        11: f'T = Resize<mode="linear">(A, none, scales)  {HALVE}',
    },
    {7: "B = Affine<alpha=0.5, beta=1.0>(A)", 10: "B = Sin(A)"},
]
OPSETS = st.integers(7, 21)


def valid_model(layers, opset):
    lines = []
    for number, forms in enumerate(layers):
        line = forms[max(first for first in forms if first <= opset)]
        names = {"A": f"t{number}", "B": f"t{number + 1}", "T": f"a{number}", "U": f"b{number}"}
        words = line.replace("(", "( ").replace(")", " )").replace(",", " ,").split()
        lines.append(" ".join(names.get(word, word) for word in words))
    body = " ".join(lines)
    stored = {name: np.int64(values) for name, values in INDICES.items()}
    stored |= {name: np.float32(values) for name, values in (SCALES | NUMBERS).items()}
    used = {name: values for name, values in stored.items() if name in body.split()}
    ends = f"(float[2, 4, 4, 4] t0) => (float[2, 4, 4, 4] t{len(layers)})"
    return model(f"{ends} {{ {body} }}", opset=opset, **used)


def retype(proto, names, dtype):
    for tensor in proto.graph.initializer:
        if tensor.name in names:
            values = numpy_helper.to_array(tensor).astype(dtype)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def restamp(proto, draw):
    proto.opset_import[0].version = draw(OPSETS)


def mix_types(proto, draw):
    retype(proto, draw(st.sets(st.sampled_from([*NUMBERS]), min_size=1)), "float64")
    retype(proto, ["gain"], draw(st.sampled_from(["int64", "float16", "float64"])))
    retype(proto, draw(st.sets(st.sampled_from(["pads", "sizes"]))), "int32")


def widen(proto, draw):
    retype(proto, NUMBERS, "float64")
    for info in (*proto.graph.input, *proto.graph.output):
        info.type.tensor_type.elem_type = onnx.TensorProto.DOUBLE


def spell_out_the_domain(proto, draw):
    for each in (proto.opset_import[0], *proto.graph.node):
        each.domain = each.domain or draw(st.sampled_from(["", "ai.onnx"]))


def move_into_a_function(proto, draw):
    """The function imports nothing, and neither does the model import its domain."""
    node = draw(st.sampled_from([*proto.graph.node]))
    inputs = [*dict.fromkeys(filter(None, node.input))]
    proto.functions.append(helper.make_function("mine", "Step", inputs, node.output, [node], []))
    node.CopyFrom(helper.make_node("Step", inputs, node.output, domain="mine"))


def shuffle(proto, draw):
    nodes = [*onnx.GraphProto(node=proto.graph.node).node]
    random.Random(draw(st.integers())).shuffle(nodes)
    del proto.graph.node[:]
    proto.graph.node.extend(nodes)


BREAKS = [restamp, mix_types, widen, spell_out_the_domain, move_into_a_function, shuffle]


def check(layers, opset, breaks, draw, validate):
    folder, proto = Path(mkdtemp(dir=".")), valid_model(layers, opset)
    (want,) = outputs(write(proto, folder / "valid.onnx"), t0=X)
    for damage in (each for each in BREAKS if each in breaks):
        damage(proto, draw)
    path, stated = write(proto, folder / "broken.onnx"), proto.opset_import[0].version
    report = repair(path, validate=validate, effort=0, out_dir=folder / "out")
    # A Softmax that is the only node to have changed leaves no trace of the old number.
    is_silent = LAYERS[3] in layers and (opset < 13) != (stated < 13)
    if report.assumptions or (
        is_silent and "opset-misfit" not in {f.rule for f in report.findings}
    ):
        assert LAYERS[3] in layers
        report = repair(
            path, validate=validate, effort=0, out_dir=folder / "out", source_opset=opset
        )
    assert report.exit_code == 0, report.findings
    dtype = "float64" if widen in breaks else "float32"
    onnx.checker.check_model(report.files[-1], full_check=True)
    assert_agree(outputs(report.files[-1], t0=X.astype(dtype)), [want.astype(dtype)], 1e-4)
    return report


def examples(count):
    ignored = [HealthCheck.function_scoped_fixture, HealthCheck.too_slow]
    return settings(
        max_examples=count, deadline=None, derandomize=True, suppress_health_check=ignored
    )


MODELS = {"layers": st.lists(st.sampled_from(LAYERS), min_size=1, max_size=5), "opset": OPSETS}


@pytest.mark.parametrize("damage", BREAKS)
@examples(12)
@given(**MODELS, data=st.data())
def test_each_break_is_undone(damage, layers, opset, data):
    check(layers, opset, {damage}, data.draw, validate=False)


@pytest.mark.parametrize(
    ("op", "name", "dtype"), [("Pad", "pads", "int32"), ("Mul", "gain", "int64")]
)
def test_an_argument_of_a_function_is_cast_for_its_reader(op, name, dtype):
    proto = valid_model([next(forms for forms in LAYERS if f"= {op}" in forms[7])], 13)
    want = outputs(write(proto, "valid.onnx"), t0=X)
    retype(proto, [name], dtype)
    move_into_a_function(proto, lambda _: proto.graph.node[0])
    report = repair(write(proto, "broken.onnx"), validate=True)
    assert report.verdict == "verified", report.findings
    assert_agree(outputs(report.files[-1], t0=X), want)


def test_a_function_without_a_float64_kernel_keeps_its_output_type():
    proto = valid_model([next(forms for forms in LAYERS if "Upsample" in forms[7])], 7)
    (want,) = outputs(write(proto, "valid.onnx"), t0=X)
    widen(proto, None)
    move_into_a_function(proto, lambda _: proto.graph.node[0])
    report = repair(write(proto, "broken.onnx"))
    assert_agree(outputs(report.files[-1], t0=X.astype("float64")), [want.astype("float64")])


@pytest.mark.slow
@examples(600)
@given(**MODELS, breaks=st.sets(st.sampled_from(BREAKS), min_size=1), data=st.data())
def test_several_breaks_are_undone_and_pass_validation(layers, opset, breaks, data):
    check(layers, opset, breaks, data.draw, validate=True)
