"""Each limit, one past it, in each format that has it and under each command."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest

import modelfix
from modelfix.core import limits
from tests.capped import COMMANDS, assert_refused, capped, errors_of
from tests.core import past_limits as past
from tests.onnx_support import write

# A file that really holds so much takes seconds to read.
SLOW = {
    past.onnx_nodes,
    past.onnx_weights,
    past.tensorflow_nodes,
    past.tensorflow_weights,
    past.keras_attribute_bytes,
    past.keras_members,
}
WRITERS = {
    limits.GRAPH_TEXT_BYTES: [
        past.mxnet_bytes,
        past.keras_bytes,
        past.keras_zipped_bytes,
        past.keras_attribute_bytes,
    ],
    limits.ARCHIVE_MEMBERS: [past.keras_members],
    limits.ARCHIVE_BYTES: [past.keras_unpacked_bytes],
    limits.PROTOBUF_BYTES: [past.onnx_bytes, past.tensorflow_bytes],
    limits.NODES: [
        *(past.mxnet_nodes, past.onnx_nodes, past.tensorflow_nodes, past.keras_nodes),
        *(past.onnx_inlined_nodes, past.tensorflow_inlined_nodes, past.keras_called_nodes),
    ],
    limits.NESTING: [
        past.mxnet_levels,
        past.onnx_levels,
        past.tensorflow_levels,
        past.keras_levels,
    ],
    limits.CALL_DEPTH: [past.onnx_call_levels, past.tensorflow_call_levels],
    limits.WEIGHTS: [
        past.mxnet_weights,
        past.onnx_weights,
        past.tensorflow_weights,
        past.keras_weights,
    ],
    limits.WEIGHT_VALUES: [
        past.mxnet_values,
        past.onnx_values,
        past.tensorflow_values,
        past.keras_values,
    ],
}
# These have their tests below, and in tests/running/test_archives.py.
OF_DATA = {limits.DATA_BYTES, limits.DATA_VALUES, limits.SAMPLE_VALUES}
OF_ARCHIVES = {limits.ARCHIVE_DEPTH, limits.TAR_HEADER_BYTES}


def one_past(limit):
    return f"{limit.most + 1:,} {limit.unit}, and the limit is {limit.most:,}"


def test_no_limit_lacks_its_test():
    stated = {each for each in vars(limits).values() if isinstance(each, limits.Limit)}
    assert stated == {*WRITERS, *OF_DATA, *OF_ARCHIVES}


@pytest.mark.parametrize(
    ("limit", "writer"),
    [
        pytest.param(limit, each, id=each.__name__, marks=[pytest.mark.slow] * (each in SLOW))
        for limit, writers in WRITERS.items()
        for each in writers
    ],
)
def test_a_model_one_past_a_limit(limit, writer):
    path = capped(writer, limit.most + 1)
    for command in COMMANDS:
        assert_refused(command, path, limit.rule.name, one_past(limit))


@pytest.mark.parametrize(
    ("writer", "count"),
    [(past.onnx_call_levels, 100), (past.tensorflow_call_levels, 100), (past.onnx_levels, 31)],
)
def test_a_model_at_a_limit_is_read(writer, count):
    assert capped(errors_of, "check", capped(writer, count)) == []


def test_onnx_levels_that_protobuf_cannot_read():
    assert_refused(
        "check", past.onnx_levels(32), "broken-graph", "32 levels of subgraphs, and protobuf"
    )
    assert_refused("check", past.onnx_levels(2000), "broken-graph", "2,000 levels of subgraphs")


@pytest.mark.parametrize("command", COMMANDS)
def test_functions_that_each_call_the_one_before_twice(command):
    assert_refused(command, past.onnx_doubling(25), "broken-graph", "inlined, has 50,331,647 nodes")


@pytest.mark.parametrize("writer", [past.keras_doubling, past.keras_wrappers])
def test_keras_layers_that_each_hold_the_one_before_twice(writer):
    assert_refused("check", writer(25), "broken-graph", "nodes, and the limit is 1,000,000")


def test_a_folder_of_keras_weights_that_holds_itself():
    assert_refused("check", past.keras_folder_loop(), "broken-weights", "a link in place of layers")


@pytest.mark.parametrize("writer", [past.onnx_recursion, past.tensorflow_recursion])
def test_functions_that_call_each_other(writer):
    assert_refused("check", capped(writer), "broken-graph", "have no end", "f0", "f1")


def claiming(shapes, dtype="uint8"):
    """Write an .npz whose headers claim arrays of zeros, as a thousandth of their size would."""
    with zipfile.ZipFile("data.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        for key, shape in shapes.items():
            header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(start := io.BytesIO(), header)
            archive.writestr(f"{key}.npy", start.getvalue() + bytes(2**15))
            size = len(start.getvalue()) + int(np.prod(shape)) * np.dtype(dtype).itemsize
            archive.getinfo(f"{key}.npy").file_size = max(size, len(start.getvalue()) + 2**15)
    return Path("data.npz")


def adding():
    return write("(float[N] a, float[M] b) => (float[K] y) { y = Concat<axis = 0>(a, b) }")


@pytest.mark.parametrize("command", ["repair", "validate"])
class TestData:
    @pytest.mark.parametrize(
        "shapes",
        [{"a": (2**27,), "b": (2**27 + 1,)}, {"1/y": (2**28 + 1,)}, {"other": (2**28 + 1,)}],
        ids=["inputs", "outputs", "unknown"],
    )
    def test_values_in_a_sample(self, command, shapes):
        words = one_past(limits.SAMPLE_VALUES)
        assert_refused(command, adding(), "bad-data", words, data=claiming(shapes))

    def test_values_in_all(self, command):
        data = claiming({f"{number}/a": (2**28,) for number in range(4)} | {"4/b": (1,)})
        assert_refused(command, adding(), "bad-data", one_past(limits.DATA_VALUES), data=data)

    def test_bytes(self, command):
        with zipfile.ZipFile("data.npz", "w") as archive:
            archive.writestr("a.npy", b"")
            archive.getinfo("a.npy").file_size = limits.DATA_BYTES.most + 1
        assert_refused(command, adding(), "bad-data", one_past(limits.DATA_BYTES), data="data.npz")

    def test_values_in_a_sample_that_is_drawn(self, command):
        size = limits.SAMPLE_VALUES.most + 1
        path = write(f"(float[{size}] x) => (float[{size}] y) {{ y = Neg(x) }}")
        assert_refused(command, path, "no-samples", one_past(limits.SAMPLE_VALUES))


@pytest.mark.parametrize("command", ["check", "repair"])
def test_the_parts_of_one_operator(command):
    count = limits.UNROLLED_PARTS + 1
    path = past.mxnet_operator("SliceChannel", num_outputs=count)
    words = f"{count:,} outputs, and the limit is {limits.UNROLLED_PARTS:,}"
    assert_refused(command, path, "unsupported-attribute", words, inputs=[f"x=1,{count}"])


def exported_bytes(path):
    (report,) = modelfix.repair(path, validate=False).models
    assert not report.exit_code, report.findings
    return Path(report.files[-1]).stat().st_size


@pytest.mark.parametrize("operator", past.TENSORFLOW_EXPANSIONS)
def test_a_large_tensorflow_constant_stays_an_operator(operator):
    path = capped(past.tensorflow_expansion, operator)
    assert capped(errors_of, "check", path) == []
    assert capped(exported_bytes, path) < 2**20


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("_zeros", {"shape": (10**9,)}),
        ("_full", {"shape": (10**9,), "value": 2}),
        ("_arange", {"start": 0, "stop": 10**9}),
        ("_eye", {"N": 40_000}),
        ("_linspace", {"start": 0, "stop": 1, "num": 10**9}),
    ],
)
def test_a_large_mxnet_constant_stays_an_operator(operator, attributes):
    assert capped(exported_bytes, past.mxnet_constant(operator, **attributes)) < 2**20


def test_a_large_onnx_constant_stays_an_operator():
    graph = """(float[1] x) => (float[1000000000] y) <int64[1] size = {1000000000}> {
        c = ConstantOfShape(size)  y = Add(x, c) }"""
    assert capped(exported_bytes, write(graph)) < 2**20
