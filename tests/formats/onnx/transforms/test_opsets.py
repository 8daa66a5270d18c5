"""A node that does not fit its opset gives, once mended, what it gave where it was valid."""

import numpy as np
import onnx
import pytest

from tests.formats.onnx.support import mended, refused
from tests.onnx_support import gate, model, outputs, write
from tests.support import assert_agree, normal, repair, rules

pytestmark = pytest.mark.usefixtures("in_one_process")

X = normal(2, 4, 5, 6)
WEIGHTS = {
    "one": np.int64([1]),
    "three": np.int64([3]),
    "pair": np.float32([0.5, 2]),
    "grow": np.float32([1, 1, 1.5, 3]),
    "shrink": np.float32([1, 1, 0.6, 1.7]),
    "places": np.int64([2, 0, 1, 3]).reshape(1, 4, 1, 1),
    "pads": np.int64([0, 0, 1, 0, 0, 0, 2, 1]),
    "half": np.float32(0.5),
    "row": normal(6),
    "channels": normal(4),
    "grid": normal(2, 3, 3, 2) / 2,
}


def file(body, opset, name="model.onnx", rank=4, ir=8, kind="float"):
    sizes = ", ".join("?" * rank)
    weights = {key: x for key, x in WEIGHTS.items() if f" {key}" in body}
    graph = f"({kind}[2, 4, 5, 6] x) => ({kind}[{sizes}] y) {{ {body} }}"
    return write(graph, name, opset=opset, ir=ir, **weights)


def opset_of(path):
    return onnx.load(path).opset_import[0].version


@pytest.mark.parametrize(
    ("body", "valid", "stated"),
    [
        ("s = ReduceSum<axes=[1], keepdims=0>(x)  y = Unsqueeze<axes=[-1]>(s)", 11, 13),
        ("s = ReduceMean<axes=[1]>(x)  t = Squeeze<axes=[1]>(s)  y = Sub(s, t)", 11, 18),
        ("a, y = Split<axis=1, split=[1, 3]>(x)", 11, 18),
        ("a, y = Split<axis=1>(x)", 13, 18),
        ("y = Pad<pads=[0, 0, 1, 0, 0, 0, 2, 1], value=1.5>(x)", 10, 17),
        ('y = Pad<pads=[0, 0, 1, 0, 0, 0, 2, 1], mode="reflect">(x)', 10, 11),
        ("y = Clip<max=0.5>(x)", 10, 13),
        ("y = Clip<min=-0.5>(x)", 10, 11),
        ("y = Slice<starts=[1], ends=[-1], axes=[2]>(x)", 9, 13),
        ("y, i = TopK<k=2, axis=2>(x)", 9, 13),
        ("y = Dropout<ratio=0.3>(x)", 11, 13),
        ("y = Upsample<scales=[1.0, 1.0, 1.5, 3.0]>(x)", 7, 9),
        ('y = Upsample<scales=[1.0, 1.0, 1.5, 3.0], mode="linear">(x)', 7, 13),
        ("y = Upsample(x, grow)", 9, 10),
        ("y = Upsample(x, grow)", 9, 19),
        ("y = Resize(x, shrink)", 10, 13),
        ('y = Resize<mode="linear">(x, shrink)', 10, 11),
        ("u = ReduceMax<axes=[0, 2, 3]>(x)  y = Scatter<axis=1>(x, places, u)", 9, 13),
        ('y = GridSample<mode="bicubic">(x, grid)', 16, 20),
        ("y = ImageScaler<scale=0.5, bias=[1.0, 2.0, 3.0, 4.0]>(x)", 8, 8),
        ("y = ImageScaler<scale=0.5, bias=[1.0, 2.0, 3.0, 4.0]>(x)", 8, 13),
        ("y = Crop<border=[1, 2, 0, 1]>(x)", 8, 7),
        ("y = Crop<border=[1, 2, 0, 0], scale=[2, 3]>(x)", 8, 13),
        ("a = Affine<alpha=2.0, beta=1.0>(x)  y = Scale<scale=3.0>(a)", 8, 11),
        ("y = ScaledTanh<alpha=2.0, beta=0.3>(x)", 8, 11),
        ("y = ParametricSoftplus<alpha=2.0, beta=0.3>(x)", 8, 11),
        ("y = DynamicSlice(x, one, three, one)", 9, 9),
        ("y = MeanVarianceNormalization<across_channels=1>(x)", 8, 13),
        ("y = MeanVarianceNormalization<normalize_variance=0>(x)", 8, 8),
        ("y = GroupNormalization<num_groups=2>(x, pair, pair)", 18, 18),
        ("y = SimplifiedLayerNormalization<axis=3>(x, row)", 14, 14),
        # The number was lowered.
        ("s = ReduceSum<keepdims=0>(x, one)  y = Unsqueeze(s, three)", 13, 11),
        ("p = Pad(x, pads, half)  y = Clip(p, , half)", 11, 9),
        ("s = Shape(x)  y = Reshape<allowzero=0>(x, s)", 14, 11),
    ],
)
def test_a_node_is_brought_to_the_stated_opset(body, valid, stated):
    body = body.replace(", ,", ', "",')
    result = mended(file(body, stated), "opset-misfit")
    assert opset_of(result) == stated
    assert_agree(outputs(result, x=X), outputs(file(body, valid, "twin.onnx"), x=X))


@pytest.mark.parametrize(
    ("body", "stated", "needed"),
    [
        ("s = Slice<starts=[1], ends=[3], axes=[1]>(x)  y = HardSwish(s)", 9, 14),
        ("y = ThresholdedRelu<alpha=0.5>(x)", 8, 10),
        ("n = LayerNormalization(x, row)  y = Softmax<axis=1>(n)", 11, 17),
        ("y = ImageScaler<scale=0.5, bias=[1.0, 2.0, 3.0, 4.0]>(x)", 1, 13),
    ],
)
def test_the_model_moves_on_if_its_opset_cannot_express_a_node(body, stated, needed):
    assert opset_of(mended(file(body, stated), "opset-misfit")) == needed


def test_the_broadcasting_of_the_first_opsets():
    body = """s = Mul<broadcast=1, axis=1>(x, channels)  r = Relu<consumed_inputs=[0]>(s)
        y = Add<broadcast=1>(r, row)"""
    want = np.maximum(X * WEIGHTS["channels"][:, None, None], 0) + WEIGHTS["row"]
    assert_agree(outputs(mended(file(body, 11), "opset-misfit"), x=X), [want])


@pytest.mark.parametrize("kind", ["float16", "double"])
def test_a_former_attribute_gets_the_type_of_the_data(kind):
    path = file("y = Clip<min=0.25, max=3.4e38>(x)", 13, kind=kind)
    x = X.astype(kind)
    assert_agree(outputs(mended(path, "opset-misfit"), x=x), [np.maximum(x, 0.25)])


def test_an_operator_that_nothing_runs_is_mended_without_a_proof():
    path = file("f = ConstantFill<value=2.0>(x)  y = Mul(x, f)", 8)
    assert_agree(outputs(mended(path, "opset-misfit", "ran"), x=X), [X * 2])


def softmax(x, axes):
    return np.exp(x) / np.exp(x).sum(axes, keepdims=True)


def test_a_softmax_whose_meaning_changed_is_an_assumption():
    path = file("s = ReduceSum<axes=[0]>(x)  y = Softmax<axis=1>(s)", 13)
    summed = X.sum(0, keepdims=True)
    report = repair(path, validate=True)
    assert (report.verdict, report.assumptions[0].flags) == ("ran", ("--source-opset", "12"))
    assert report.validation.outputs[0].passed
    for opset, axes in ((12, (1, 2, 3)), (13, 1)):
        result = mended(path, "opset-misfit", source_opset=opset)
        assert_agree(outputs(result, x=X), [softmax(summed, axes)])


@pytest.mark.parametrize(
    ("body", "stated"),
    [
        ("s = ReduceSum<axes=[0]>(x)  y = Softmax<axis=3>(s)", 13),
        # Unsqueeze shows that the nodes are from 13 to 17.
        ("s = ReduceMax<axes=[0], keepdims=0>(x)  u = Unsqueeze(s, one)  y = Softmax(u)", 18),
    ],
)
def test_a_softmax_that_the_file_settles(body, stated):
    result = mended(file(body, stated), "opset-misfit")
    assert "Flatten" not in [node.op_type for node in onnx.load(result).graph.node]


def test_the_flag_mends_a_file_that_shows_no_fault():
    report = repair(file("y = Softmax<axis=2>(x)", 17), validate=True, source_opset=11)
    assert report.verdict == "verified"
    assert_agree(outputs(report.files[-1], x=X), [softmax(X, (2, 3))])


def test_nodes_in_a_loop_a_branch_and_a_scan():
    body = """n = Constant<value_int=2>()  c = Constant<value=bool{1}>()
        l = Loop(n, c, x) <body = b (int64 i, bool on, float[2, 4, 5, 6] v)
                                    => (bool go, float[2, 4, 5, 6] z) {
            go = Identity(on)  m = ReduceSum<axes=[1]>(v)  z = Sub(x, m) }>
        k = If(c) <then_branch = p () => (float[2, 4, 5, 6] u) { u = Clip<min=0.0>(l) },
                   else_branch = q () => (float[2, 4, 5, 6] w) { w = Neg(l) }>
        y = Scan(k) <num_scan_inputs=1, scan_input_directions=[1],
                     body = s (float[4, 5, 6] e) => (float[4, 1, 6] f) {
            f = ReduceSum<axes=[1]>(e) }>"""
    body = body.replace("value_int=2", "value=int64{2}")
    result = mended(file(body, 13), "opset-misfit")
    assert_agree(outputs(result, x=X), outputs(file(body, 10, "twin.onnx"), x=X))


@pytest.mark.parametrize("own", [11, 13])
def test_nodes_in_a_function(own):
    proto = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 13, "mine": 1]>
        net (float[2, 4, 5, 6] x) => (float[2, 1, 5, 1] y) {{
            t = mine.Total<over=[1]>(x)  y = mine.Total<over=[3]>(t) }}
        <domain: "mine", opset_import: ["": {own}]>
        Total <over> (a) => (b) {{ part0 = Relu(a)  b = ReduceSum<axes: ints = @over>(part0) }}""")
    want = np.maximum(X, 0).sum((1, 3), keepdims=True)
    assert_agree(outputs(mended(write(proto), "opset-misfit"), x=X), [want])


def test_a_cut_at_a_rewritten_node():
    path = file("[crop] c = Affine<alpha=2.0>(x)  y = Clip<min=0.0>(c)", 13)
    assert_agree(outputs(mended(path, "opset-misfit", outputs=["crop"]), x=X), [2 * X])


@pytest.mark.parametrize(
    ("node", "words"),
    [
        ("Relu<slope=0.1>(x)", ["takes no attribute slope"]),
        ("Squeeze<axes=[1]>(x, one)", ["no attribute axes", "1 to 12 it takes at most 1"]),
        ("LeakyRelu<alpha=1>(x)", ["takes alpha as FLOAT, not INT"]),
        ("Crop(x)", ["1 to 9 it needs the attribute border"]),
    ],
)
def test_a_node_that_is_valid_at_no_opset(node, words):
    message = refused(file(f"[odd] y = {node}", 13), "opset-misfit")
    for word in ["odd (", f"1 to {onnx.defs.onnx_opset_version()}", *words]:
        assert word in message


@pytest.mark.parametrize(
    ("graph", "named"),
    [
        ("(float[2, 3] x) => (float[2, 3] y) { t = Neg(x)  m = MatMul(t, t)  y = Abs(m) }", "m ("),
        ("(float[2] x, string[2] s) => (float[2] y) { t = Neg(x)  y = Add(t, s) }", "y (Add)"),
        ("(float[2] x, float[] s) => (float[2] y) { t = Neg(x)  y = Add(t, s) }", "y (Add)"),
    ],
)
def test_what_no_rule_mends_names_a_node(graph, named):
    (error,) = (f for f in repair(write(model(graph))).findings if f.blocks)
    assert "no rule mends" in error.message
    assert error.message.startswith(named)
    assert error.nodes == (named.split()[0],)


def test_an_operator_of_the_runtime_is_no_error_for_the_gate():
    report = gate(file("y = LayerNormalization(x, row)", 13))
    assert (report.verdict, report.exit_code, rules(report)) == ("ran", 0, ["opset-misfit"])
    assert gate(file("y = Upsample(x, grow)", 13)).exit_code == 1
