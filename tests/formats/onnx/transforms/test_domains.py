"""`ai.onnx` is the default domain, and a function imports what it uses."""

import numpy as np
import onnx
import pytest

from tests.formats.onnx.support import mended
from tests.onnx_support import gate, outputs, write
from tests.support import assert_agree, normal

pytestmark = pytest.mark.usefixtures("in_one_process")

X = normal(2, 3)


def nested(own='"": 17, "outer": 1, "inner": 2', outer='"": 17, "inner": 2'):
    return onnx.parser.parse_model(f"""<ir_version: 8, opset_import: [{own}]>
        net (float[2, 3] x) => (float[2, 3] y) {{ t = outer.Layer(x)  y = Neg(t) }}
        <domain: "inner", opset_import: ["": 17]> Wave (a) => (b) {{ b = Sin(a) }}
        <domain: "outer", opset_import: [{outer}]>
        Layer (a) => (b) {{ e = Exp(a)  b = inner.Wave(e) }}""")


@pytest.mark.parametrize(
    "imports",
    [{"outer": '"": 17'}, {"outer": '"inner": 2'}, {"own": '"": 17', "outer": '"": 17'}],
    ids=str,
)
def test_missing_imports(imports):
    result = mended(write(nested(**imports)), "versions")
    assert_agree(outputs(result, x=X), [-np.sin(np.exp(X))])


@pytest.mark.parametrize("own", ['"ai.onnx": 17', '"": 17', '"ai.onnx": 15, "": 17'])
def test_the_default_domain_by_its_long_name(own):
    proto = nested(f'{own}, "outer": 1, "inner": 2', '"ai.onnx": 17, "inner": 2')
    proto.graph.node[1].domain = proto.functions[1].node[0].domain = "ai.onnx"
    result = mended(write(proto), "domain-alias")
    assert b"ai.onnx" not in result.read_bytes()
    assert_agree(outputs(result, x=X), [-np.sin(np.exp(X))])


def test_the_gate_compares_a_file_that_only_the_checker_refuses():
    graph = "(float[2, 3] x) => (float[2, 3] y) {{ {} }}"
    source = write(graph.format("t = Exp(x)  y = Sin(t)"), "source.onnx")
    report = gate(write(graph.format("y = Sin(t)  t = ai.onnx.Exp(x)")), against=source)
    assert (report.verdict, report.exit_code) == ("verified", 0)
    assert [(f.rule, f.severity) for f in report.findings] == [
        ("node-order", "warning"),
        ("domain-alias", "warning"),
    ]
    report = gate(write(graph.format("y = Cos(t)  t = Exp(x)")), against=source)
    assert (report.verdict, report.validation.first_divergence.node) == ("failed", "y")
