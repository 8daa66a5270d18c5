from tests.formats.mxnet.operators.harness import (
    Input,
    assert_matches_mxnet,
    between,
    case,
    exactly,
    grid,
    over,
    weight,
    whole,
)

IMAGE = (2, 4, 7, 8)
OLD_AND_NEW = (13, 17, 21)
VARIANCE = between(0.5, 2, 4, stored=True)
NORM = (weight(4), weight(4), weight(4), VARIANCE)

CONVOLUTION = [
    *grid(
        "Convolution",
        IMAGE,
        weight(6, 4, 3, 2),
        weight(6),
        kernel=(3, 2),
        num_filter=6,
        stride=[..., (2, 3)],
        dilate=[(), (2, 1)],
        pad=[..., (1, 2)],
    ),
    case(
        "Convolution",
        IMAGE,
        weight(6, 2, 1, 1),
        kernel=(1, 1),
        num_filter=6,
        num_group=2,
        no_bias=True,
        layout="NCHW",
    ),
    case(
        "Convolution", (2, 4, 9), weight(3, 4, 3), weight(3), kernel=(3,), num_filter=3, stride=(2,)
    ),
    case(
        "Convolution",
        (1, 2, 4, 5, 6),
        weight(3, 2, 2, 3, 3),
        weight(3),
        kernel=(2, 3, 3),
        num_filter=3,
        pad=(1, 0, 1),
    ),
    case(
        "Convolution_v1",
        IMAGE,
        weight(6, 4, 3, 3),
        weight(6),
        kernel="[3L,3L]",
        num_filter="6",
        workspace=512,
    ),
    *grid(
        "Deconvolution",
        IMAGE,
        weight(4, 3, 3, 4),
        kernel=(3, 4),
        num_filter=3,
        stride=(1, 3),
        dilate=[..., (2, 1)],
        pad=[..., (1, 2)],
        adj=[..., (0, 2)],
    ),
    *grid(
        "Deconvolution",
        IMAGE,
        weight(4, 3, 3, 3),
        weight(3),
        kernel=(3, 3),
        num_filter=3,
        stride=(2, 2),
        no_bias=False,
        target_shape=[(0, 0), (14, 16), (13, 17), (15, 14)],
    ),
    case("Deconvolution", IMAGE, weight(4, 3, 2, 2), kernel=(2, 2), num_filter=6, num_group=2),
    case("Deconvolution", (2, 4, 5), weight(4, 3, 3), kernel=(3,), num_filter=3, stride=(2,)),
    *grid(
        "Correlation",
        IMAGE,
        IMAGE,
        kernel_size=[..., 3],
        max_displacement=2,
        stride1=[1, 2],
        stride2=2,
        pad_size=2,
        is_multiply=[True, False],
    ),
]
POOLING = [
    *grid(
        "Pooling",
        IMAGE,
        pool_type=[..., "avg", "sum"],
        kernel=[(2, 2), (3, 3)],
        stride=[..., (2, 3)],
        pad=[..., (1, 1)],
        pooling_convention=[..., "full"],
    ),
    *grid(
        "Pooling",
        IMAGE,
        pool_type="avg",
        kernel=[(2, 2), (3, 3)],
        stride=(2, 2),
        pad=(1, 1),
        pooling_convention=["valid", "full"],
        count_include_pad=[False, True],
    ),
    *grid(
        "Pooling",
        IMAGE,
        pool_type=["max", "avg", "sum"],
        global_pool=True,
        kernel=[..., (7, 7)],
        _opsets=OLD_AND_NEW,
    ),
    *grid(
        "Pooling",
        IMAGE,
        pool_type="lp",
        p_value=[1, 2, 3],
        kernel=(2, 2),
        global_pool=[False, True],
        _share=1e-4,
    ),
    *grid("Pooling", (2, 3, 9), kernel=(3,), stride=(2,), pooling_convention=["valid", "full"]),
    *grid(
        "Pooling",
        (1, 2, 5, 6, 7),
        kernel=(2, 3, 2),
        stride=(2, 2, 2),
        pool_type=["max", "avg"],
        pooling_convention="full",
    ),
    *grid(
        "Pooling",
        IMAGE,
        kernel=(2, 2),
        layout="NHWC",
        pool_type=["max", "avg"],
        global_pool=[False, True],
    ),
    *grid(
        "Pooling_v1",
        IMAGE,
        pool_type=["max", "avg", "sum"],
        kernel=(3, 3),
        stride=(2, 2),
        pad=[..., (1, 1)],
        pooling_convention=["valid", "full"],
    ),
    case("Pooling_v1", IMAGE, kernel=(1, 1), global_pool=True, pool_type="avg"),
    *grid("_contrib_AdaptiveAvgPooling2D", IMAGE, output_size=[..., 1, 3, (2, 5), (9, 8)]),
]
LINEAR = [
    case("FullyConnected", IMAGE, weight(3, 224), weight(3), num_hidden=3),
    case("FullyConnected", IMAGE, weight(3, 8), num_hidden=3, flatten=False, no_bias=True),
    case("FullyConnected", (5,), weight(3, 1), weight(3), num_hidden=3),
    case("FullyConnected", (2, 5), weight(3, 5), weight(3), num_hidden=3, __lr_mult__=0.1),
    *grid("dot", (3, 3), (3, 3), transpose_a=[..., True], transpose_b=[..., True]),
    case("dot", (4,), (4,)),
    case("dot", (3, 4), (4,)),
    case("dot", (2, 3, 4), (4, 5, 2)),
    case("dot", (4, 3, 2), (5, 2, 4), transpose_a=True, transpose_b=True),
    *grid("batch_dot", (2, 3, 3), (2, 3, 3), transpose_a=[..., True], transpose_b=[..., True]),
    case("batch_dot", (2, 2, 3, 4), (2, 2, 4, 5)),
    *grid("_linalg_gemm2", (2, 3, 4), (2, 5, 4), transpose_b=True, alpha=[..., 0.5]),
    case("_linalg_gemm2", (3, 2, 4), (4, 2, 5), axis=0),
    case("_linalg_gemm", (4, 3), (4, 5), (3, 5), transpose_a=True, alpha=2, beta=0.5),
    case("_npi_tensordot", (2, 3, 4), (4, 5, 2), a_axes_summed=(0, 2), b_axes_summed=(2, 0)),
    case("_npi_tensordot_int_axes", (2, 3, 4), (3, 4, 5), axes=2),
    *(
        case(op, a, b)
        for op in ("_np_dot", "_npi_matmul")
        for a, b in (((2, 3, 4), (2, 4, 5)), ((4,), (4, 2)), ((3, 4), (4,)), ((4,), (4,)))
    ),
    case("_npi_einsum", (2, 3, 4), (2, 5, 4), subscripts="bik,bjk->bij", num_args=2),
]
NORMALIZATION = [
    *grid(
        "BatchNorm",
        IMAGE,
        *NORM,
        fix_gamma=[..., False],
        eps=[..., 0.1],
        use_global_stats=[..., True],
    ),
    *(
        case("BatchNorm", shape, *NORM, fix_gamma="false", axis=axis)
        for shape, axis in (((2, 4), 1), ((2, 3, 4), -1), ((4, 2, 3), 0), ((2, 3, 5, 4), 3))
    ),
    *grid("BatchNorm_v1", IMAGE, *NORM, fix_gamma=[..., False]),
    case("_contrib_SyncBatchNorm", IMAGE, *NORM, fix_gamma=False, key="bn", ndev=1),
    *(
        case("InstanceNorm", shape, weight(4), weight(4), **more)
        for shape, more in ((IMAGE, {}), ((2, 4, 9), {"eps": 0.5}))
    ),
    *grid(
        "LayerNorm",
        (4, 4, 4),
        weight(4),
        weight(4),
        axis=[..., 0, 1],
        eps=[..., 0.1],
        _opsets=OLD_AND_NEW,
    ),
    *grid("GroupNorm", IMAGE, weight(2), weight(2), num_groups=2, eps=[..., 0.1]),
    *grid(
        "L2Normalization",
        IMAGE,
        mode=[..., "channel", "spatial"],
        eps=[..., 3],
        _opsets=OLD_AND_NEW,
    ),
    *grid("LRN", (2, 6, 3, 4), nsize=[1, 3, 5], alpha=[..., 0.5], beta=[..., 0.3], knorm=[..., 1]),
]
WIDE = between(-90, 90, 3, 40)
ACTIVATIONS = [
    *(
        each
        for x in (IMAGE, WIDE)
        for each in grid(
            "Activation", x, act_type=["relu", "sigmoid", "tanh", "softrelu", "softsign"]
        )
    ),
    case("Activation", between(-20, -15, 3, 4), act_type="sigmoid"),
    *grid("LeakyReLU", IMAGE, act_type=[..., "elu", "selu", "gelu", "rrelu"], slope=[..., 0.1]),
    *(
        case("LeakyReLU", x, gamma, act_type="prelu")
        for x, gamma in (
            ((2, 4, 4, 4), weight(4)),
            ((2, 4), weight(4)),
            (IMAGE, weight(1)),
            ((4,), weight(4)),
            (IMAGE, weight(1, 4)),
        )
    ),
    *grid("hard_sigmoid", WIDE, alpha=[..., 0.01], beta=[..., 0.3]),
    *(
        each
        for op in ("softmax", "log_softmax", "softmin")
        for each in grid(op, IMAGE, axis=[..., 1, 0], temperature=[..., 2.0])
    ),
    case("softmax", (3, 5), dtype="float64"),
    case("softmax", (2, 3, 5), whole(0, 5, 2, 3, dtype="int32"), use_length=True),
    case("softmax", (2, 5, 3), whole(1, 5, 2, 3, dtype="int32"), use_length=True, axis=1),
    *grid("SoftmaxActivation", IMAGE, mode=[..., "channel"]),
]
HEADS = [
    *(
        case(op, IMAGE)
        for op in (
            "_copy",
            "_np_copy",
            "BlockGrad",
            "make_loss",
            "MakeLoss",
            "Dropout",
            "_contrib_gradientmultiplier",
        )
    ),
    case("cast_storage", (3, 4), stype="default"),
    case("Dropout", IMAGE, p=0.9, axes=(1,), mode="training"),
    *grid("smooth_l1", IMAGE, scalar=[1, 2.5]),
    case("softmax_cross_entropy", (3, 5), whole(0, 4, 3)),
]
LABELLED = [
    *(
        case(op, (3, 4), weight(3, 4))
        for op in ("LinearRegressionOutput", "MAERegressionOutput", "LogisticRegressionOutput")
    ),
    case("SVMOutput", (3, 4), weight(3)),
    case("Softmax", (3, 4), weight(3), use_ignore=True, normalization="valid"),
    case("SoftmaxOutput", IMAGE, weight(*IMAGE)),
    case("SoftmaxOutput", IMAGE, weight(2, 56), multi_output=True),
    case("SoftmaxOutput", IMAGE, weight(2, 4, 7), preserve_shape=True),
]
for each in LABELLED:
    each.inputs[0] = Input(each.inputs[0].shape, fixed=True)  # The stored label has one size.


def rnn(mode, layers, directions, projection=None, state_outputs=True):
    gates, size, width = {"lstm": 4, "gru": 3}.get(mode, 1), 4, projection or 4
    widths = [3] * directions + [width * directions] * directions * (layers - 1)
    count = sum(gates * size * (w + width + 2) + (projection or 0) * size for w in widths)
    states = [(layers * directions, 2, width), (layers * directions, 2, size)][
        : 1 + (mode == "lstm")
    ]
    return case(
        "RNN",
        (5, 2, 3),
        between(-0.6, 0.6, count, stored=True),
        *states,
        mode=mode,
        state_size=size,
        num_layers=layers,
        bidirectional=directions == 2,
        projection_size=projection,
        state_outputs=state_outputs,
        p=0.5,
        _outputs=1 + len(states) * state_outputs,
        _opsets=OLD_AND_NEW,
    )


RECURRENT = [
    *(
        rnn(mode, layers, directions)
        for mode in ("lstm", "gru", "rnn_tanh", "rnn_relu")
        for layers in (1, 3)
        for directions in (1, 2)
    ),
    rnn("lstm", 2, 1, state_outputs=False),
    *(rnn("lstm", layers, directions, projection=2) for layers in (1, 2) for directions in (1, 2)),
]
LENGTHS = exactly([5, 1, 3])
SEQUENCES = [
    *(case(op, (5, 3, 2)) for op in ("SequenceMask", "SequenceLast", "SequenceReverse")),
    *(
        case(op, (5, 3, 2), LENGTHS, use_sequence_length=True)
        for op in ("SequenceMask", "SequenceLast")
    ),
    case("SequenceReverse", (5, 3, 2), exactly([5, 5, 5]), use_sequence_length=True),
    case("SequenceReverse", (5, 3, 2), LENGTHS, use_sequence_length=True),
    case("SequenceMask", (3, 5), LENGTHS, use_sequence_length=True, axis=1, value=-7),
    case("SequenceLast", (3, 5, 2, 2), LENGTHS, use_sequence_length=True, axis=1),
]
for each in SEQUENCES[3:]:
    each.inputs[0] = Input(each.inputs[0].shape, fixed=True)  # The lengths suit one size.
ATTENTION = [
    case("_contrib_interleaved_matmul_selfatt_qk", (5, 2, 24), heads=2),
    case("_contrib_interleaved_matmul_selfatt_valatt", (5, 2, 24), (4, 5, 5), heads=2),
    case("_contrib_interleaved_matmul_encdec_qk", (3, 2, 8), (5, 2, 16), heads=2),
    case("_contrib_interleaved_matmul_encdec_valatt", (5, 2, 16), (4, 3, 5), heads=2),
]
CASES = [
    *CONVOLUTION,
    *POOLING,
    *LINEAR,
    *NORMALIZATION,
    *ACTIVATIONS,
    *HEADS,
    *LABELLED,
    *RECURRENT,
    *SEQUENCES,
    *ATTENTION,
]


@over(CASES)
def test_matches_mxnet(case):
    assert_matches_mxnet(case)
