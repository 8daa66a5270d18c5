"""The files that ONNX's usual tools write raise no false alarm."""

from functools import partial

import onnxruntime
import pytest

from tests.onnx_support import gate, write
from tests.support import normal, repair, rules
from tests.validation.precision.support import dynamic_int8, float16, static_int8

pytestmark = pytest.mark.usefixtures("in_one_process")


def network():
    graph = """(float[N, 3, 6, 6] x) => (float[N, 5] y) {
        c = Conv<pads=[1, 1, 1, 1]>(x, w, b)  r = Relu(c)  f = Flatten(r)  y = MatMul(f, m) }"""
    return write(graph, w=normal(16, 3, 3, 3) / 5, b=normal(16), m=normal(576, 5) / 24)


def optimized(source):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "optimized.onnx", 3
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return "optimized.onnx"


def slimmed(source):
    pytest.importorskip("onnxslim").slim(str(source), "slim.onnx")
    return "slim.onnx"


def test_nodes_out_of_order_are_reported_and_the_numbers_still_compared():
    source = network()
    report = gate(float16(source, keep_io_types=True), against=source, min_snr=40, effort=0)
    assert (report.verdict, report.exit_code, rules(report)) == ("verified", 0, ["node-order"])


CALIBRATED = partial(static_int8, feeds=[{"x": normal(32, 3, 6, 6)}])
TOOLS = {
    "dynamic": dynamic_int8,
    "pairs": CALIBRATED,
    "integer-operators": partial(CALIBRATED, form="QOperator"),
    "optimizer": optimized,
    "onnxslim": pytest.param(slimmed, marks=pytest.mark.slow),
}


@pytest.mark.parametrize("tool", TOOLS.values(), ids=TOOLS)
def test_a_tools_output_needs_no_repair(tool):
    report = repair(tool(network()), validate=True, effort=0)
    assert (report.verdict, rules(report)) == ("verified", [])
