"""A source that loads, and takes none of the samples, proves nothing and fails nothing."""

import pytest

import modelfix
from tests.real_mxnet import mx
from tests.support import normal, repair, rules, save
from tests.tensorflow_support import data, frozen, tf
from tests.validation.support import ROWS, compared, trigger

pytestmark = pytest.mark.usefixtures("in_one_process")


def in_mxnet(name, rejects):
    x, table = mx.sym.var("x", shape=(1, 3)), mx.sym.var("table_weight", shape=(4,))
    y = mx.sym.take(table, mx.sym.abs(x) + 9, mode="raise" if rejects else "wrap", name="y")
    return save(y, name, weights={"arg:table_weight": normal(4)})


def in_tensorflow(name, rejects):
    with frozen(f"{name}.pb"):
        rows = tf.cast(tf.abs(data(1, 3)), tf.int32) + 9
        tf.gather(normal(4), rows if rejects else rows % 4, name="y")
    return f"{name}.pb"


@pytest.mark.parametrize("write", [in_mxnet, in_tensorflow])
def test_the_verdict_is_ran_and_the_samples_are_counted(write):
    repair(write("sound", rejects=False), outputs=["y"], out_dir="out")
    (report,) = modelfix.validate("out/sound.onnx", against=write("source", rejects=True)).models
    assert (report.verdict, report.exit_code, rules(report)) == ("ran", 0, ["not-compared"])
    assert report.validation.coverage.dropped > 0
    assert report.validation.coverage.samples == 0


def test_values_are_tried_at_a_size_that_the_source_takes():
    source = "r = Reshape(x, three_rows)  c = IsNaN(r)  y = Where(c, nought, r)"
    report = compared(ROWS, source, "y = Identity(x)", three_rows=[3, 6])
    assert trigger(report) == "when x holds NaN"
