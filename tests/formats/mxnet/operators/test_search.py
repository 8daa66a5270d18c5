"""The plain command works out each input's rank and sizes, and leaves free what it can."""

import shlex

import pytest

from modelfix.core.options import Options
from modelfix.pipeline import Run
from tests.real_mxnet import mx
from tests.support import assert_agree, mlp, normal, refusal, repair, run_mxnet, run_onnx, save

sym = mx.sym
DATA = sym.var("data")


def conv(x, **attributes):
    return sym.Convolution(x, **{"kernel": (3, 3), "num_filter": 2, **attributes})


def dense(x):
    return sym.FullyConnected(x, num_hidden=3)


def unet(x):
    down = conv(x, stride=(4, 4), pad=(1, 1))
    return sym.concat(x, sym.UpSampling(down, scale=4, sample_type="nearest"))


def unrolled(x, **options):
    return mx.rnn.LSTMCell(3).unroll(5, x, merge_outputs=True, **options)[0]


GRAPHS = {
    "dense": (dense(DATA), (7, 5000), ("N", 5000)),
    "convolutional": (conv(DATA), (1, 5, 9, 4), ("N", 5, "H", "W")),
    "mean first": (
        conv(sym.broadcast_sub(DATA, sym.ones((1, 3, 1, 1)))),
        (1, 3, 5, 6),
        ("N", 3, "H", "W"),
    ),
    "channels last": (conv(sym.transpose(DATA, (0, 3, 1, 2))), (1, 5, 6, 3), ("N", "H", "W", 3)),
    "flattened": (dense(conv(DATA)), (3, 1, 37, 37), ("N", 1, 37, 37)),
    "oblong": (dense(conv(DATA)), (3, 1, 112, 96), ("N", 1, "H", "W")),
    "multiples": (unet(DATA), (1, 3, 8, 20), ("N", 3, "H", "W")),
    "fixed batch": (dense(sym.reshape(DATA, (6, 4))), (6, 4), None),
    "axis put in": (
        conv(sym.reshape(DATA, (0, 1, 9, -1)), kernel=(2, 7)) + sym.ones((0, 2, 8, 1)),
        (3, 9, 7),
        None,
    ),
    "positions added": (
        sym.broadcast_add(sym.Embedding(DATA, input_dim=9, output_dim=2), sym.ones((1, 37, 2))),
        (3, 37),
        ("N", 37),
    ),
    "one index each": (dense(sym.Embedding(DATA, input_dim=9, output_dim=2)), (5,), ("N",)),
    "declared": (conv(sym.var("data", shape=(32, 3, 20, 20))), (1, 3, 5, 5), ("N", 3, "H", "W")),
    "video": (conv(DATA, kernel=(1, 2, 2)), (1, 2, 3, 4, 5), ("N", 2, "D", "H", "W")),
    "unrolled cell": (unrolled(DATA), (7, 5, 4), ("N", 5, 4)),
    "fused cell": (
        mx.rnn.FusedRNNCell(3, mode="gru").unroll(1, DATA, layout="TNC", merge_outputs=True)[0],
        (6, 7, 4),
        ("T", "N", 4),
    ),
}


@pytest.mark.parametrize(("symbol", "real", "declared"), GRAPHS.values(), ids=GRAPHS)
def test_the_export_takes_the_size_that_the_model_was_made_for(symbol, real, declared):
    path, data = save(symbol, data=real), normal(*real)
    report = repair(path)
    assert report.exit_code == 0, report.findings
    assert declared in (None, report.export.inputs[0].shape)
    assert_agree(run_onnx(report, data=data), run_mxnet(path, "model-0000.params", data=data))


def test_limits_on_free_sizes_are_stated():
    assert (
        "H, W must be one of 4, 8, 12, 16..."
        in repair(save(unet(DATA), data=(1, 3, 8, 8))).export.notes
    )


def test_recurrent_states_share_the_batch_and_can_be_set_to_zero():
    path = save(
        unrolled(DATA, begin_state=[sym.var("h"), sym.var("c")]), data=(2, 5, 4), h=(2, 3), c=(2, 3)
    )
    shapes = {each.name: each.shape for each in repair(path).export.inputs}
    assert shapes == {"data": ("N", 5, 4), "h": ("N", 3), "c": ("N", 3)}
    report, data, zeros = (
        repair(path, constants={"h": 0, "c": 0}),
        normal(7, 5, 4),
        normal(7, 3) * 0,
    )
    assert_agree(
        run_onnx(report, data=data),
        run_mxnet(path, "model-0000.params", data=data, h=zeros, c=zeros),
    )


def test_given_sizes_stay_fixed_and_given_names_are_kept():
    report = repair(save(conv(DATA), data=(1, 3, 5, 5)), inputs=["data=batch,channels,7,-1"])
    assert report.export.inputs[0].shape == ("batch", 3, 7, "W")
    assert "channels cannot vary: the model needs 3" in report.export.notes


@pytest.mark.parametrize("given", ["data=2,9", "data=2,4:int32", "data=2,3,3"])
def test_inputs_that_do_not_fit_get_a_flag_that_does(given):
    path = save(mlp(), data=(2, 4))
    flag, value = shlex.split(refusal(path, "input-shape", inputs=[given]).rpartition("would: ")[2])
    assert flag == "--input"
    assert repair(path, inputs=[value]).exit_code == 0


def test_a_graph_that_nothing_fits():
    path = save(sym.reshape(DATA, (2, 3)) + sym.reshape(DATA, (3, 2)))
    assert "cannot take (2, 3), (3, 2)" in refusal(path, "input-shape")


def test_a_size_that_nothing_settles():
    path = save(sym.Group([sym.relu(DATA), sym.zeros((0, 3), name="state")]))
    assert "--input state=SIZES" in refusal(path, "input-shape")
    assert repair(path, inputs=["state=2,3"], constants={"state": 0}).exit_code == 0


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_an_input_takes_the_type_of_its_weights(dtype):
    weights = {"w": normal(3, 4).astype(dtype)}
    path = save(sym.FullyConnected(DATA, sym.var("w"), num_hidden=3, no_bias=True), weights=weights)
    report = repair(path, validate=True)
    assert (report.export.inputs[0].dtype, report.verdict) == (dtype, "verified")
    assert any("float16" in note for note in report.validation.notes) == (dtype == "float16")


def test_a_two_stage_detector_needs_no_flags():
    features = sym.relu(conv(DATA, num_filter=8, kernel=(16, 16), stride=(16, 16)))
    chances, shifts = (conv(features, num_filter=count, pad=(1, 1)) for count in (6, 12))
    regions = sym.contrib.Proposal(
        sym.sigmoid(chances),
        sym.tanh(shifts) / 4,
        sym.var("im_info"),
        scales=(2,),
        rpn_post_nms_top_n=9,
    )
    scores = dense(sym.ROIPooling(features, regions, pooled_size=(2, 2), spatial_scale=1 / 16))
    path = save(sym.Group([regions, scores]), data=(1, 3, 64, 64), im_info=(1, 3))
    report = repair(path, validate=True)
    assert [each.shape for each in report.export.inputs] == [(1, 3, "H", "W"), (1, 3)]
    assert (report.verdict, report.findings) == ("verified", ())


def test_a_generator_is_not_tried_on_a_large_latent_image():
    image = DATA
    for _ in range(7):
        image = sym.Deconvolution(image, kernel=(4, 4), stride=(2, 2), pad=(1, 1), num_filter=64)
    run = Run(save(image, data=(1, 100, 1, 1)), Options(), print)
    run.analyse()
    assert run.lowered.samples[0][0].shape[2:] == (5, 5)


def test_a_network_with_an_input_for_each_of_a_thousand_steps():
    steps = [sym.var(f"t{step}_data") for step in range(1000)]
    total = sym.add_n(*map(dense, steps))
    widths = {step.name: 2 + number % 2 for number, step in enumerate(steps)}
    report = repair(save(total, **{name: (1, width) for name, width in widths.items()}))
    assert {i.name: i.shape for i in report.export.inputs} == {
        name: ("N", width) for name, width in widths.items()
    }


def test_a_heavy_model_is_tried_near_its_smallest_image():
    """One pixel of the convolution's output is 640,000 multiplications, and 300 by 300 must be."""
    wide = conv(sym.var("data", shape=(1, 1, 1000, 1000)), kernel=(100, 100), num_filter=64)
    run = Run(save(sym.Pooling(wide, kernel=(300, 300)), data=(1, 1, 1000, 1000)), Options(), str)
    run.analyse()
    assert run.lowered.samples[0][0].shape == (1, 1, 466, 466)
