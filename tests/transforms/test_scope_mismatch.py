import shlex

import pytest

from tests.real_mxnet import mx
from tests.support import (
    SAMPLES,
    assert_agree,
    exported,
    nd,
    normal,
    refusal,
    repair,
    rules,
    run_mxnet,
    run_onnx,
    save,
    stored,
)

nn = mx.gluon.nn
DATA = normal(2, 4)


def stack(layers, sizes):
    symbol = mx.sym.var("data")
    for name, size in zip(layers, sizes, strict=True):
        symbol = mx.sym.tanh(mx.sym.FullyConnected(symbol, num_hidden=size, name=name))
    return symbol


def mismatched(ours, theirs, sizes):
    """A graph with one set of layer names, weights with another, and the right outputs."""
    want = run_mxnet(save(stack(theirs, sizes), data=(2, 4)), "model-0000.params", data=DATA)
    return save(stack(ours, sizes)), want


def assert_mended(path, want, data=DATA, **options):
    report = repair(path, **options)
    assert report.exit_code == 0, report.findings
    assert_agree(run_onnx(report, data=data), want)
    symbol, arguments, states = mx.model.load_checkpoint("model-fixed/model", 0)
    assert set(symbol.list_auxiliary_states()) == set(states)
    assert set(symbol.list_arguments()) - {"data"} <= set(arguments)
    assert_agree(run_mxnet(*report.files[:2], data=data), want)
    assert repair(report.files[0], out_dir="again").findings == ()
    return report


@pytest.mark.parametrize(
    ("ours", "theirs", "sizes"),
    [
        ("dense0", "dense1", [4]),
        ("net0_a net0_b", "net1_a net1_b", [4, 4]),
        ("test/a test/b", "testa testb", [4, 4]),
        ("a b", "model/a model/b", [4, 4]),
        ("module.a module.b", "a b", [4, 4]),
        ("dense0 dense1", "dense1 dense2", [5, 3]),
        ("first second", "x y", [5, 3]),
    ],
)
def test_one_reading_is_mended(ours, theirs, sizes):
    report = assert_mended(*mismatched(ours.split(), theirs.split(), sizes), validate=True)
    assert (rules(report), report.verdict) == (["scope-mismatch"], "verified")


def stated(assumption):
    return dict(pair.split("=") for pair in assumption.flags[1::2])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("dense0 dense1", "dense9 dense10"),
        ("dense0 dense1", "dense1 dense2"),
        ("dense_1 dense_2", "dense dense_1"),
        ("same dense2 dense3", "same dense0 dense1"),
        ("same a b", "same net_a net_b"),
    ],
)
def test_a_reading_that_the_shapes_do_not_settle_is_an_assumption(ours, theirs):
    path, want = mismatched(ours.split(), theirs.split(), [4] * len(ours.split()))
    report = assert_mended(path, want, validate=True)
    assert (rules(report), report.verdict) == (["scope-mismatch", "assumption"], "ran")
    report = assert_mended(path, want, validate=True, rename_keys=stated(*report.assumptions))
    assert (rules(report), report.verdict) == (["rename"], "verified")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("trunk glasses", "trunk smile"),
        ("trunk head", "trunk old_head"),
        ("trunk dense1", "trunk dense0"),
        ("fc1 fc2", "fc1 fc3"),
        ("trunk a_fc1 a_fc2", "trunk b_fc1 b_fc2"),
        ("net0_trunk net0_glasses", "net1_trunk net1_smile"),
        ("net.trunk net.glasses", "net.trunk net.smile"),
    ],
)
def test_a_missing_layer_never_takes_another_of_its_shape(ours, theirs):
    path, want = mismatched(ours.split(), theirs.split(), [5, 3, 2][: len(ours.split())])
    message = refusal(path, "missing-weights")
    assert f"{ours.split()[-1]}_weight" in message
    assert "--rename-key" in message
    pairs = dict(zip(theirs.split(), ours.split(), strict=True))
    assert assert_mended(path, want, rename_keys=pairs, validate=True).verdict == "verified"


def test_two_readings_are_refused_and_a_flag_settles_them():
    ours, theirs = "first second", "x y"
    path, want = mismatched(ours.split(), theirs.split(), [4, 4])
    message = refusal(path, "scope-mismatch")
    words = shlex.split(message.rpartition(": ")[2])
    assert repair(path, rename_keys=dict(pair.split("=") for pair in words[1::2])).exit_code == 0
    assert_mended(path, want, rename_keys=dict(zip(theirs.split(), ours.split(), strict=True)))


def test_two_stored_layers_for_one_in_the_graph_are_refused():
    save(stack(["dense1", "dense2"], [4, 4]), data=(2, 4))
    assert "dense1_weight or dense2_weight" in refusal(
        save(stack(["dense0"], [4])), "scope-mismatch"
    )


def test_names_that_fit_with_shapes_that_do_not_are_no_reading():
    save(stack(["dense1"], [5]), data=(2, 4))
    assert "dense1_weight" in refusal(save(stack(["dense0"], [4])), "missing-weights")


@pytest.mark.parametrize("sample", ["scopes", "structural"])
def test_the_samples_are_verified_and_the_report_says_on_what_terms(sample):
    report = repair(SAMPLES / sample, validate=True)
    assert (rules(report), report.verdict) == (["scope-mismatch"], "verified")
    assert report.validation.reference_edits[0].startswith("read weights under the")


def with_structural_keys(net, data=DATA):
    path, want = exported(net, data)
    net.save_parameters("model-0000.params")
    return path, want


class Pair(nn.HybridBlock):
    """Two layers of one shape, called in the other order than they were made."""

    def __init__(self, prefixes=(None, None)):
        super().__init__()
        with self.name_scope():
            self.late = nn.Dense(4, "tanh", prefix=prefixes[0])
            self.early = nn.Dense(4, "tanh", prefix=prefixes[1])

    def hybrid_forward(self, F, x):
        return self.late(self.early(x))


@pytest.mark.parametrize("prefixes", [(None, None), ("late_", "early_")])
def test_structural_keys_of_attributes(prefixes):
    path, want = with_structural_keys(Pair(prefixes))
    report = assert_mended(path, want, validate=True)
    assert (report.verdict, len(report.assumptions)) == ("ran", 1)
    report = assert_mended(path, want, validate=True, rename_keys=stated(*report.assumptions))
    assert (report.verdict, report.assumptions) == ("verified", ())


def test_structural_keys_that_nothing_orders_are_refused():
    refusal(with_structural_keys(Pair(("p_", "q_")))[0], "scope-mismatch")


def test_structural_keys_whose_witnesses_disagree_are_refused():
    net = nn.HybridSequential()
    net.add(*reversed([nn.Dense(4), nn.Dense(4)]))
    refusal(with_structural_keys(net)[0], "scope-mismatch")


def test_structural_keys_saved_in_no_order():
    net = nn.HybridSequential()
    net.add(*(nn.Dense(4, "tanh") for _ in range(12)))
    path, want = with_structural_keys(net)
    scattered = sorted(stored("model-0000.params").items(), key=lambda item: item[0][::-1])
    mx.nd.save("model-0000.params", {key: nd(values) for key, values in scattered})
    assert_mended(path, want)


@pytest.mark.parametrize(
    "name", ["resnet18_v1", "resnet18_v2", "mobilenetv2_0.25", "squeezenet1.1"]
)
def test_structural_keys_of_real_networks(name):
    image = normal(1, 3, 224 if "squeeze" in name else 32, 224 if "squeeze" in name else 32)
    net = mx.gluon.model_zoo.vision.get_model(name, classes=4)
    assert_mended(*with_structural_keys(net, image), data=image)


def test_structural_keys_of_recurrent_layers():
    net = nn.HybridSequential()
    net.add(mx.gluon.rnn.LSTM(3, 2, bidirectional=True, input_size=4), nn.Dense(2, flatten=False))
    assert_mended(*with_structural_keys(net, normal(5, 2, 4)), data=normal(5, 2, 4))
