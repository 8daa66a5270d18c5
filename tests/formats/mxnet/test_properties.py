"""What must hold for any MXNet graph, on seeded random ones that are full of repeated names."""

import json
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from modelfix.formats.mxnet.importer import load
from tests.formats.mxnet.importer.test_symbol import to_0_9
from tests.real_mxnet import mx
from tests.support import assert_agree, edit, names, normal, repair, run_mxnet, run_onnx, save

WIDTH = 4
NAMES = ("a", "a_2", "a_call2", "a_output", "b", "net/b", "a b", "data", "w0_weight")
SEEDED = settings(derandomize=True, max_examples=30, deadline=None, database=None)


def dense(a, _, name, weight):
    return mx.sym.FullyConnected(a, weight, no_bias=True, num_hidden=WIDTH, name=name)


def swap_halves(a, b, name, _):
    halves = (mx.sym.split(x, num_outputs=2, name=name) for x in (a, b))
    return mx.sym.concat(next(halves)[1], next(halves)[0], name=name)


# Each keeps the shape (N, WIDTH), so that any can follow any other.
LAYERS = (
    dense,
    lambda a, b, name, weight: mx.sym.tanh(dense(a, b, name, weight), name=f"{name}_tanh"),
    swap_halves,
    lambda a, b, name, _: mx.sym.elemwise_sub(a, b, name=name),
    lambda a, b, name, _: mx.sym.broadcast_mul(a, mx.sym.softmax(b, name=name), name=name),
    lambda a, _, name, __: mx.sym.BatchNorm(a, fix_gamma=False, name=name),
    lambda a, _, name, __: mx.sym.Dropout(a, name=name),
)


@st.composite
def symbols(draw):
    def weight(number):
        return mx.sym.var(f"w{number}_weight", shape=(WIDTH, WIDTH))

    # The third weight is a twin of the first.
    weights, values = [weight(0), weight(1), weight(0)], []
    values.append(dense(mx.sym.var("data"), None, "first", weights[0]))
    for _ in range(draw(st.integers(2, 10))):
        layer, *arguments = (
            choices[draw(st.integers(0, len(choices) - 1))]
            for choices in (LAYERS, values[::-1], values, NAMES, weights)
        )
        values.append(layer(*arguments))
    places = draw(st.lists(st.integers(0, len(values) - 1), max_size=3))
    return mx.sym.Group([values[place] for place in (-1, *places)])


OPTIONS = st.fixed_dictionaries({"untie": st.booleans(), "prefix": st.sampled_from(["", "p"])})


@contextmanager
def saved(symbol, is_old):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        path = save(symbol, data=(3, WIDTH))
        yield edit(path, to_0_9) if is_old else path, Path("model-0000.params")


@SEEDED
@given(symbols(), st.booleans())
def test_loading_and_saving_loses_nothing(symbol, is_old):
    with saved(symbol, is_old) as (graph, weights):
        files = {name: b"".join(chunks) for name, chunks in load(graph).files().items()}
        assert json.loads(files[graph.name]) == json.loads(graph.read_bytes())
        assert files[weights.name] == weights.read_bytes()


@SEEDED
@given(symbols(), st.booleans(), OPTIONS)
def test_a_repair_keeps_the_numbers(symbol, is_old, options):
    with saved(symbol, is_old) as (graph, weights):
        data, report = normal(3, WIDTH), repair(graph, **options)
        want = run_mxnet(graph, weights, data=data)
        assert_agree(run_mxnet(*report.files[:2], data=data), want)
        assert_agree(run_onnx(report, data=data), want)
        repaired = names(report.files[0])
        assert len(set(repaired)) == len(repaired)


@SEEDED
@given(symbols(), st.booleans(), OPTIONS)
def test_a_second_repair_finds_nothing_and_changes_no_byte(symbol, is_old, options):
    with saved(symbol, is_old) as (graph, _):
        first = repair(graph, out_dir="first", **options)
        second = repair(first.files[0], out_dir="second")
        assert second.findings == ()
        for one, other in zip(first.files, second.files, strict=True):
            assert Path(one).read_bytes() == Path(other).read_bytes()
