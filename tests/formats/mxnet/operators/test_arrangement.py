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

ANY = (2, 3, 4)
IMAGE = (2, 4, 6, 8)

RESHAPING = [
    *grid(
        "Reshape",
        ANY,
        shape=[
            (4, 0, 2),
            (-1,),
            (0, -1),
            (6, 1, -1),
            (-2,),
            (2, -2),
            (-2, 1, 1),
            (-3, 4),
            (0, -3),
            (-3, -2),
            (-4, 1, 2, -2),
            (2, -4, -1, 3, -2),
            (0, 0, -4, 2, -1),
            (-1, 0),
            (-1, 2, 0),
        ],
    ),
    *grid("Reshape", (10, 5, 4), shape=[(-1, 0), (0, -3), (-2, 0)], reverse=True),
    *grid("Reshape", ANY, target_shape=[(4, 6), (0, 6), (2, 0, 2)]),
    case("Reshape", ANY, target_shape=(9, 0, 2), keep_highest=True, shape=()),
    *grid(
        "_npx_reshape",
        (2, 1, 6),
        newshape=[(-2, -1), (-2, -3, -2), (-5, -4), (-2, -2, -6, 2, -1), (3, 4)],
    ),
    case("_npx_reshape", ANY, newshape=(-1, -2), reverse=True),
    *grid("_np_reshape", ANY, newshape=[(-1, 2), (24,)]),
    case("reshape_like", (6, 4), ANY),
    case("reshape_like", (6, 5), (7, 2, 3), lhs_begin=0, lhs_end=1, rhs_begin=1, rhs_end=None),
    case("reshape_like", (5, 6), (2, 3, 7), lhs_begin=-1, rhs_end=-1),
    *(case("Flatten", shape) for shape in (IMAGE, (3,), (3, 4))),
    *grid("expand_dims", ANY, axis=[0, 2, 3, -1, -4]),
    *(
        each
        for op in ("squeeze", "_np_squeeze")
        for each in grid(op, (1, 3, 1, 4), axis=[..., 0, (0, -2)])
    ),
    case("squeeze", (1, 1), axis=(0, 1)),
    *grid("transpose", ANY, axes=[..., (), (1, 2, 0), (0, 1, 2)]),
    *grid("_np_transpose", ANY, axes=[None, (0, 2, 1)]),
    *grid("SwapAxis", ANY, dim1=[..., 1], dim2=[2, -1]),
    case("_np_moveaxis", IMAGE, source=(0, 1), destination=(-1, 1)),
    *(case(op, IMAGE, block_size=2) for op in ("depth_to_space", "space_to_depth")),
    *grid("broadcast_to", (1, 3, 1), shape=[(2, 3, 4), (0, 0, 5)]),
    case("_npi_broadcast_to", (3, 1), shape=(2, 3, 4)),
    case("broadcast_axis", (1, 3, 1), axis=(0, 2), size=(2, 5)),
    case("broadcast_axis", (1, 3), axis=0, size=4),
    case("broadcast_like", (1, 3, 1), ANY),
    case("broadcast_like", Input((1, 5), fixed=True), ANY, lhs_axes=(0,), rhs_axes=(-1,)),
]
SLICING = [
    *(
        case("slice", (5, 6), begin=(None, begin), end=(None, end), step=(None, step))
        for begin, end, step in (
            (1, 4, None),
            (None, -1, 2),
            (-4, None, 3),
            (2, 99, 1),
            (-99, 3, 1),
            (0, 2, 1),
            (None, None, -1),
            (4, 1, -2),
            (-2, None, -1),
            (99, 2, -1),
            (None, -5, -3),
        )
    ),
    case("crop", ANY, begin=(1,), end=(2,)),
    *(
        case("slice_axis", (5, 6), axis=axis, begin=begin, end=end)
        for axis, begin, end in ((0, 1, 3), (1, 2, None), (-1, -3, -1), (1, 0, -2), (0, -1, None))
    ),
    *grid("slice_like", IMAGE, (1, 3, 4, 5), axes=[..., (2, 3), (-1,)]),
    case("slice_like", IMAGE, (1, 3), axes=(1,)),
    *grid("Crop", IMAGE, num_args=1, h_w=(3, 4), offset=[..., (1, 2)], center_crop=[..., True]),
    *grid("Crop", IMAGE, (2, 1, 3, 5), num_args=2, offset=[..., (1, 2)], center_crop=[..., True]),
    *grid("reverse", ANY, axis=[1, (0, 2)]),
    case("_npi_flip", ANY, axis=(1, 2)),
    *(
        case("_np_roll", ANY, shift=shift, axis=axis)
        for shift, axis in ((1, None), (-1, 1), ((9, -5), (2, 1)), (1, (0, 2)), (4, 2))
    ),
    *grid(
        "Pad",
        IMAGE,
        mode=["constant", "edge", "reflect"],
        pad_width=(0, 0, 0, 0, 1, 2, 3, 0),
        _opsets=(13, 21),
    ),
    case(
        "Pad",
        (1, 2, 3, 4, 5),
        mode="constant",
        pad_width=(0, 0, 0, 0, 1, 0, 0, 1, 2, 2),
        constant_value=-3,
    ),
]
JOINING = [
    case("Concat", (2, 3, 4), (2, 1, 4), num_args=2),
    case("Concat", (2, 3, 4), (2, 3, 1), (2, 3, 2), num_args=3, dim=-1),
    case("Concat", ANY, num_args=1, dim=0),
    case("_rnn_param_concat", (3,), (5,), num_args=2, dim=0),
    *grid("_npi_concatenate", ANY, ANY, num_args=2, axis=[..., 2, None]),
    *(
        each
        for op in ("stack", "_npi_stack")
        for each in grid(op, ANY, ANY, num_args=2, axis=[..., 2, -1])
    ),
    *grid("SliceChannel", IMAGE, num_outputs=2, axis=[..., -1], _outputs=2, _opsets=(13, 18)),
    case("SliceChannel", ANY, num_outputs=3, squeeze_axis=1, _outputs=3),
    case("SliceChannel", ANY, num_outputs=1),
    case("_split_v2", IMAGE, indices=(0, 1, 5), axis=3, _outputs=3),
    case("_split_v2", ANY, indices=(), sections=3, squeeze_axis=True, _outputs=3),
    *grid("tile", (2, 3), reps=[(2,), (2, 3), (2, 1, 2)]),
    *grid("repeat", ANY, repeats=[1, 3], axis=[..., 0, -1]),
]
INDEXING = [
    *(
        case("Embedding", indices, weight(5, 3), input_dim=5, output_dim=3)
        for indices in (
            whole(0, 4, 2, 3),
            whole(-3, 9, 20),
            between(0, 5, 9),
            whole(0, 4, 6, dtype="int32"),
        )
    ),
    *grid("take", ANY, whole(-6, 6, 2, 5), axis=[..., 1, -1], mode=[..., "wrap"]),
    case("take", ANY, whole(0, 3, 5), axis=2, mode="raise"),
    *grid(
        "pick",
        (3, 3, 3),
        whole(-4, 4, 3, 3),
        axis=[..., 0],
        keepdims=[..., True],
        mode=[..., "wrap"],
    ),
    case("pick", (3, 4), whole(0, 3, 3, 1), axis=1),
    case("batch_take", (3, 4), whole(0, 3, 3, dtype="int32")),
    case("gather_nd", ANY, exactly([[1, 0, 1], [0, 0, 1]])),
    case("gather_nd", (3, 4), exactly([[[1, 0]], [[1, 1]]], "int32")),
    case("scatter_nd", (3, 4), exactly([[1, 0, 1], [0, 0, 2]]), shape=ANY),
    *grid(
        "one_hot",
        whole(-1, 5, 3, 6),
        depth=4,
        on_value=[..., 7],
        off_value=[..., -1],
        dtype=[..., "int32"],
    ),
    *grid("_npi_tril", ANY, k=[..., -1, 2]),
]
CREATION = [
    *(
        each
        for op in ("_zeros", "_ones", "_npi_zeros", "_npi_ones")
        for each in grid(op, shape=(2, 3), dtype=[..., "int32"])
    ),
    case("ones_like", ANY, dtype="int64"),
    case("_full", shape=(3,), value=2.5),
    *(case(op, ANY) for op in ("zeros_like", "ones_like", "shape_array", "size_array")),
    *grid("_npi_full_like", ANY, fill_value=3, dtype=[..., "int64"]),
    *grid("_eye", N=3, M=[..., 5], k=[..., -1]),
    *grid("_arange", start=1, stop=6.5, step=[..., 0.75], repeat=[..., 2]),
    case("_arange", start=5, stop=0, step=-2, dtype="int32"),
    case("_npi_arange", start=0, stop=5),
    *grid("_linspace", start=1, stop=2, num=[1, 5], endpoint=[True, False]),
    *grid("_contrib_arange_like", ANY, axis=[..., 1, -1], start=[..., 2], step=[..., 0.5]),
    case("_contrib_arange_like", ANY, repeat=2),
]
CASES = [*RESHAPING, *SLICING, *JOINING, *INDEXING, *CREATION]


@over(CASES)
def test_matches_mxnet(case):
    assert_matches_mxnet(case)
