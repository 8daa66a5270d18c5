"""Each repair of an ONNX file gives numpy's answer, and a second repair finds nothing."""

import numpy as np
import onnx
import pytest

import modelfix
from tests.formats.onnx.support import mended, refused
from tests.onnx_support import dense, gate, model, outputs, write
from tests.support import assert_agree, normal, repair

pytestmark = pytest.mark.usefixtures("in_one_process")

X = normal(2, 3)
ONE_TO_ONE = "(float[2, 3] x) => (float[2, 3] y)"


def test_a_name_that_is_reused_down_a_chain():
    path = write(ONE_TO_ONE + "{ t = Neg(x)  t = Exp(t)  t = Sin(t)  y = Abs(t) }")
    assert_agree(outputs(mended(path, "duplicate-names"), x=X), [abs(np.sin(np.exp(-X)))])


def test_an_output_keeps_its_name_from_an_earlier_namesake():
    result = mended(write(ONE_TO_ONE + "{ y = Neg(x)  y = Exp(y) }"), "duplicate-names")
    assert onnx.load(result).graph.output[0].name == "y"
    assert_agree(outputs(result, x=X), [np.exp(-X)])


def test_a_second_output_that_is_reused():
    body = "{ a, t = Split<axis=0>(x)  u = Exp(t)  b, t = Split<axis=0>(x)  v = Sub(t, b)"
    path = write(ONE_TO_ONE + body + " w = Add(u, a)  y = Concat<axis=0>(w, v) }")
    want = np.stack([np.exp(X[1]) + X[0], X[1] - X[0]])
    assert_agree(outputs(mended(path, "duplicate-names"), x=X), [want])


@pytest.mark.parametrize(
    "body",
    [
        "act = Sin(x)  act = Cos(x)  y = Sub(act, act)",
        "act = Sin(x)  n = Neg(act)  act = Cos(n)  y = Sub(act, act)",
        "y = Neg(act)  act = Sin(x)  act = Cos(act)",
    ],
)
def test_lost_wiring_is_refused(body):
    assert "act is defined 2 times" in refused(write(f"{ONE_TO_ONE} {{ {body} }}"), "lost-wiring")


def test_heads_of_one_name_go_by_position():
    path = write("(float[2, 3] x) => (float[2, 3] y, float[2, 3] y) { y = Sin(x)  y = Cos(x) }")
    assert_agree(outputs(mended(path, "duplicate-names"), x=X), [np.sin(X), np.cos(X)])


def test_an_output_that_is_listed_twice_stays_two():
    path = write("(float[2, 3] x) => (float[2, 3] y, float[2, 3] y) { y = Sin(x) }")
    assert_agree(outputs(mended(path, "duplicate-names"), x=X), [np.sin(X)] * 2)


def test_nodes_of_one_name():
    path = write(ONE_TO_ONE + "{ [n] a = Neg(x)  [n] b = Exp(a)  [n_2] y = Sin(b) }")
    nodes = onnx.load(mended(path, "duplicate-names")).graph.node
    assert [node.name for node in nodes] == ["n", "n_3", "n_2"]


def test_a_node_that_is_there_twice():
    path = write(ONE_TO_ONE + "{ a = Neg(x)  a = Neg(x)  y = Exp(a) }")
    assert len(onnx.load(mended(path, "repeated-definition")).graph.node) == 2


def test_an_initializer_twice_is_mended_only_if_it_is_the_same():
    proto = model(ONE_TO_ONE + "{ y = Mul(x, w) }", w=X)
    proto.graph.initializer.append(proto.graph.initializer[0])
    assert_agree(outputs(mended(write(proto), "repeated-definition"), x=X), [X * X])
    proto.graph.initializer[1].raw_data = (-X).tobytes()
    assert "share a name: w" in refused(write(proto), "repeated-definition")


def test_a_weight_among_the_inputs():
    path = write("(float[2, 3] x, float[2, 3] w) => (float[2, 3] y) { y = Mul(x, w) }", ir=3, w=X)
    result = mended(path, "initializer-as-input")
    assert [each.name for each in onnx.load(result).graph.input] == ["x"]
    assert gate(path).exit_code == 0


def test_nodes_out_of_order_and_a_cycle():
    path = write(ONE_TO_ONE + "{ y = Sin(b)  b = Exp(a)  a = Neg(x) }")
    assert_agree(outputs(mended(path, "node-order"), x=X), [np.sin(np.exp(-X))])
    path = write(ONE_TO_ONE + "{ a = Add(x, y)  y = Neg(a) }")
    assert "cycle" in refused(path, "broken-graph")


def test_a_branch_that_reads_what_comes_later():
    path = write("""(float[2, 3] x, bool c) => (float[2, 3] y) {
        y = If(c) <then_branch = a () => (float[2, 3] p) { p = Sin(t) },
                   else_branch = b () => (float[2, 3] q) { q = Cos(t) }>
        t = Neg(x) }""")
    assert_agree(outputs(mended(path, "node-order"), x=X, c=np.array(True)), [np.sin(-X)])


def test_a_branch_that_hides_an_outer_name():
    path = write("""(float[2, 3] x, bool c) => (float[2, 3] y) {
        t = Neg(x)
        r = If(c) <then_branch = a () => (float[2, 3] p) { t = Exp(t)  p = Sin(t) },
                   else_branch = b () => (float[2, 3] q) { q = Cos(t) }>
        y = Add(r, t) }""")
    result = mended(path, "shadowed-name")
    assert_agree(outputs(result, x=X, c=np.array(True)), [np.sin(np.exp(-X)) - X])
    assert_agree(outputs(result, x=X, c=np.array(False)), [np.cos(X) - X])


def test_a_name_that_is_reused_in_a_loop():
    path = write("""(float[2, 3] x) => (float[2, 3] y) <int64 n = {2}> {
        y = Loop(n, "", x) <body = b (int64 i, bool on, float[2, 3] v) => (bool go, float[2, 3] z) {
            go = Identity(on)  t = Sin(v)  t = Mul(t, x)  z = Neg(t) }> }""")
    assert_agree(outputs(mended(path, "duplicate-names"), x=X), [-np.sin(-np.sin(X) * X) * X])


def test_a_batch_size_that_was_set_free_over_old_records():
    path = write("""(float[N, 3] x) => (int64[2] y) <float[1, 3] t> {
        t = Neg(x)  y = Shape(t) }""")
    assert outputs(mended(path, "stale-shapes"), x=X)[0].tolist() == [2, 3]


def test_an_output_that_is_declared_wrongly():
    result = mended(write("(float[2, 3] x) => (int64[7] y) { y = Neg(x) }"), "stale-shapes")
    assert modelfix.check(result).models[0].export.outputs == (
        modelfix.TensorInfo("y", (2, 3), "float32"),
    )


@pytest.mark.parametrize(
    "versions", [{"ir": 99}, {"ir": 0}, {"opset": 6}, {"ir": 99, "opset": 6}], ids=str
)
def test_versions_that_the_runtime_does_not_read(versions):
    path = write(ONE_TO_ONE + "{ y = Tanh(x) }", **versions)
    assert_agree(outputs(mended(path, "versions"), x=X), [np.tanh(X)])


def test_an_opset_from_the_future_needs_the_flag():
    path = write(ONE_TO_ONE + "{ y = Tanh(x) }", opset=99)
    assert "--opset" in refused(path, "versions")
    assert_agree(outputs(mended(path, "versions", opset=17), x=X), [np.tanh(X)])


def test_a_missing_opset_is_found_unless_it_changes_the_meaning():
    proto = model(ONE_TO_ONE + "{ y = ReduceMax<axes=[0], keepdims=1>(x) }")
    proto.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 1
    del proto.opset_import[:]
    assert_agree(outputs(mended(write(proto), "versions"), x=X), [X.max(0, keepdims=True)])
    proto = model(ONE_TO_ONE + "{ y = Softmax<axis=0>(x) }")
    del proto.opset_import[:]
    assert "Softmax has a new meaning" in refused(write(proto), "versions")
    result = mended(write(proto), "versions", opset=13)
    assert_agree(outputs(result, x=X), [np.exp(X) / np.exp(X).sum(0)])


IMAGE, SLOPE = normal(1, 3, 4, 5), normal(3)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_slope_for_each_channel(is_shared):
    other = "z = Neg(s)" if is_shared else "z = ReduceMax<axes=[0, 2, 3], keepdims=0>(x)"
    graph = (
        f"(float[1, 3, 4, 5] x) => (float[1, 3, 4, 5] y, float[3] z) {{y = PRelu(x, s) {other}}}"
    )
    y, z = outputs(mended(write(graph, s=SLOPE), "prelu-slope"), x=IMAGE)
    assert_agree([y], [np.where(IMAGE < 0, IMAGE * SLOPE[:, None, None], IMAGE)])
    assert_agree([z], [-SLOPE if is_shared else IMAGE.max((0, 2, 3))])


def test_a_slope_that_fits_two_axes_is_left_with_a_warning():
    graph = "(float[1, 3, 3, 3] x) => (float[1, 3, 3, 3] y) { y = PRelu(x, s) }"
    (warning,) = repair(write(graph, s=SLOPE)).findings
    assert (warning.rule, warning.severity, warning.fixed) == ("prelu-slope", "warning", False)


@pytest.mark.parametrize("opset", [7, 12])
def test_spatial_zero(opset):
    graph = """(float[1, 3, 4, 5] x) => (float[1, 3, 4, 5] y) {
        y = BatchNormalization<spatial=0, epsilon=0.0>(x, s, s, s, v) }"""
    path = write(graph, opset=opset, s=SLOPE, v=np.full(3, 4, "float32"))
    each = SLOPE[:, None, None]
    want = (IMAGE - each) / 2 * each + each
    assert_agree(outputs(mended(path, "batchnorm-spatial"), x=IMAGE), [want])


def test_two_models_with_prefixes_can_be_merged():
    graph = """(float[2, 3] NAME) => (float[2, 3] y) <bool c = {1}> {
        [scale] t = Mul(NAME, w)
        [halves] a, b = Split<axis=0>(t)
        [choice] y = If(c) <then_branch = p () => (float[2, 3] u) { u = Concat<axis=0>(b, a) },
                            else_branch = q () => (float[2, 3] v) { v = Neg(t) }> }"""
    halves = []
    for name, weight in (("front", X), ("back", X + 1)):
        path = write(graph.replace("NAME", f"{name}_input"), f"{name}.onnx", w=weight)
        report = repair(path, validate=True, prefix=name)
        assert report.verdict == "verified"
        halves.append(onnx.load(report.files[-1]))
    merged = onnx.compose.merge_models(*halves, [("front/y", "back_input")])
    assert_agree(outputs(write(merged), front_input=X), [((X * X)[::-1] * (X + 1))[::-1]])


def test_a_rename_reaches_nodes_tensors_and_weights():
    report = repair(dense(), validate=True, rename={"w": "weight", "a": "b", "y": "scores"})
    graph = onnx.load(report.files[-1]).graph
    assert (report.verdict, graph.output[0].name) == ("verified", "scores")
    assert (graph.node[1].name, [*graph.node[2].input]) == ("bct", ["b", "weight2"])
