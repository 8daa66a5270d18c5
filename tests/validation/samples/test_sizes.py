"""Exports that are wrong at some sizes only."""

import numpy as np
import pytest

from tests.onnx_support import failure, gate
from tests.support import normal, rules
from tests.validation.support import IMAGES, PLACES, ROWS, STEPS, compared, trigger, written

pytestmark = pytest.mark.usefixtures("in_one_process")


def test_padding_that_counts_at_odd_sizes():
    pool = 'y = AveragePool<kernel_shape=[2, 1], strides=[2, 1], auto_pad="SAME_UPPER"{}>(x)'
    report = compared(IMAGES, pool.format(""), pool.format(", count_include_pad=1"))
    assert trigger(report) == "when H is odd"
    assert report.validation.witness.input_shapes == {"x": (1, 3, 1, 1)}


def test_a_size_off_the_total_stride():
    body = """a = MaxPool<kernel_shape=[1, 2], strides=[1, 2], ceil_mode=1>(x)
        y = MaxPool<kernel_shape=[1, 2], strides=[1, 2]{}>(a)"""
    report = compared(IMAGES, body.format(", ceil_mode=1"), body.format(""))
    assert trigger(report).startswith("when W is 5 to 6, 9 to 10")


def test_a_map_that_is_not_square():
    source, export = "y = Neg(x)", "s = Shape(x)  g = Gather(s, to)  r = Reshape(x, g)  y = Neg(r)"
    words = trigger(compared(IMAGES, source, export, to=[0, 1, 3, 2]))
    assert words in ("when W differs from H", "when H differs from W")


def test_two_lengths_that_may_differ():
    signature = "(float[A] a, float[B] b) => (float y)"
    body = "s = ReduceSum<keepdims=0>(a)  n = Size({})  f = Cast<to=1>(n)  y = Div(s, f)"
    assert "differs from" in trigger(compared(signature, body.format("a"), body.format("b")))


def test_a_batch_of_one():
    signature = "(float[N, 6] x) => (float[N] y)"
    body = "m = ReduceMax<axes=[1]>(x)  y = Squeeze(m{})"
    assert trigger(compared(signature, body.format(", axis1"), body.format(""))) == "when N is 1"


def test_a_length_beyond_a_slice():
    export = "s = Slice(x, start, end, axis1)  y = Neg(s)"
    report = compared(STEPS, "y = Neg(x)", export, start=[0], end=[777])
    assert trigger(report) == "when T is above 777"
    assert report.validation.witness.input_shapes == {"x": (1, 778, 6)}


@pytest.mark.parametrize(("size", "k"), [("ReduceMax", 1333), ("ReduceProd", 100_000)])
def test_an_image_beyond_a_side_or_an_area(size, k):
    source = (
        f"s = Shape<start=2>(x)  a = {size}(s)  c = Greater(a, k)  n = Neg(x)  y = Where(c, n, x)"
    )
    assert "above" in trigger(compared(IMAGES, source, "y = Identity(x)", k=k))


def test_an_image_that_is_smaller_than_a_kernel_proves_nothing():
    pool = "y = AveragePool<kernel_shape=[2, 2], strides=[2, 2]>(x)"
    convolution, k = (
        "y = Conv<group=3, strides=[2, 2]>(x, k)",
        np.full((3, 1, 2, 2), 0.25, "float32"),
    )
    assert compared(IMAGES, pool, convolution, k=k).verdict == "verified"


def test_the_last_rows_of_a_table_of_positions():
    table = normal(400, 6)
    stale = table.copy()
    stale[390:] = 0
    body = PLACES + "p = Gather(table, places)  y = Add(x, p)"
    assert (
        trigger(compared(STEPS, body, changed={"table": stale}, table=table))
        == "when T is above 390"
    )


def test_an_export_that_cannot_run_at_a_size_that_its_source_takes():
    export = "r = Reshape(x, pairs)  s = Shape(x)  b = Reshape(r, s)  y = Neg(b)"
    report = compared(STEPS, "y = Neg(x)", export, pairs=[0, -1, 12])
    assert "does not run when T is odd" in failure(report, "invalid-export")


def test_a_size_that_the_export_fixes_is_a_warning_unless_it_is_stated():
    source = written(ROWS, "y = Neg(x)", "source.onnx")
    export = written(ROWS.replace("N", "4"), "y = Neg(x)", "model.onnx")
    report = gate(export, against=source)
    assert (report.verdict, rules(report)) == ("verified", ["fixed-size"])
    assert "axis 0 of x is 4" in report.findings[0].message
    assert gate(export, against=source, inputs=["x=4,6"]).findings == ()
