import re
import shlex

import pytest

from tests.support import repair
from tests.tensorflow_support import data, edited, frozen, interface, tf, v1

pytestmark = pytest.mark.usefixtures("in_one_process")


def errors(**options):
    return [each for each in repair("model.pb", outputs=["y"], **options).findings if each.blocks]


def advised(finding, side):
    return shlex.split(re.search(f"To export what comes {side}: (.*)", finding.message)[1])[1::2]


def write_chain(*steps):
    with frozen():
        x = tf.tanh(data(None, 3), name="before")
        for step in steps:
            x = tf.exp(step(x))
        tf.add(x, 1, name="y")


def without_lowering(x):
    return tf.math.digamma(x, name="digamma")


def truncating(x):
    return tf.cast(tf.raw_ops.Cast(x=x, DstT=tf.float16, Truncate=True, name="cut"), x.dtype)


def in_python(x):
    return v1.py_func(abs, [x], x.dtype, name="python")


def test_operators_and_attributes_are_refused_at_once():
    write_chain(without_lowering, tf.math.bessel_i0e, lambda x: tf.sin(x, name="sine"))
    with edited("model.pb") as nodes:
        nodes["sine"].attr["degrees"].b = True
    operators, attributes = errors()
    assert "Digamma (digamma)" in operators.message
    assert "BesselI0e" in operators.message
    assert "Sin (sine): the attribute degrees is unknown" in attributes.message
    assert (advised(operators, "before"), advised(operators, "after")) == (["before"], ["sine"])


def test_an_unregistered_operator_or_python_hides_no_other_refusal():
    write_chain(truncating, lambda x: tf.sin(x, name="custom"), in_python, without_lowering)
    with edited("model.pb") as nodes:
        nodes["custom"].op = "FromALibrary"
    found = errors()
    assert [each.nodes for each in found] == [("custom",), ("python",), ("digamma",), ("cut",)]
    assert [advised(each, "after") for each in found[:3]] == [["custom"], ["python"], ["digamma"]]


@pytest.mark.parametrize("step", [without_lowering, truncating, in_python])
def test_the_advised_flags_export_both_parts(step):
    write_chain(step)
    (error,) = errors()
    (cut,) = advised(error, "after")
    assert interface(repair("model.pb", outputs=advised(error, "before")))[1] == ["before"]
    assert [*interface(repair("model.pb", inputs=[f"{cut}=N,3"], outputs=["y"]))[0]] == [cut]


def test_a_mutable_table_is_one_refusal():
    with frozen():
        table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0)
        tf.add(table.lookup(data(None, dtype=tf.int64)), 1, name="y")
    assert [each.rule for each in errors()] == ["reaches-outside"]
