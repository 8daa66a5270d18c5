"""numpy's families of operators, and the classic ones that do the same."""

import numpy as np

from tests.formats.mxnet.operators.harness import (
    Input,
    assert_matches_mxnet,
    between,
    case,
    exactly,
    grid,
    over,
    whole,
)

ANY, SQUARES = (2, 3, 4), (2, 4, 4)
EDGES = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf]
ODD = exactly([*EDGES, np.nan, 2.5])
FLAGS = whole(0, 1, *ANY, dtype="bool")
INTEGERS = whole(-30, 30, *ANY, dtype="int32")
MOSTLY_ZERO = Input(ANY, lambda random, shape: random.random(shape) > 0.7)

STACKING = [
    *(
        case(f"_npi_{name}stack", *shapes, num_args=2)
        for name in ("h", "v", "d", "column_")
        for shapes in ([(3,), (3,)], [(2, 3), (2, 3)], [ANY, ANY])
    ),
    case("_npi_column_stack", (3,), (3, 2), num_args=2),
    case("_npi_vstack", (3,), (2, 3), num_args=2),
    *(case(f"_np_atleast_{n}d", (3,), (2, 3), ANY, num_args=3, _outputs=3) for n in (1, 2, 3)),
    *(case("_npi_hsplit", shape, indices=(), sections=2, _outputs=2) for shape in ((4,), (3, 4))),
    case("_npi_hsplit", (2, 6), indices=(0, 1, 4), _outputs=3),
    case("_npi_dsplit", ANY, indices=(0, 3), axis=2, _outputs=2),
    case("_npi_split", (2, 8), indices=(), sections=3, axis=1, _outputs=3),
]
ELEMENTWISE = [
    *(case(f"_npi_{op}", ANY, (3, 1)) for op in ("arctan2", "hypot", "copysign", "ldexp")),
    *(
        case(f"_npi_{op}", exactly([[each] for each in EDGES]), exactly(EDGES))
        for op in ("arctan2", "copysign")
    ),
    *(
        case(f"_npi_{turn}{op}_scalar", ANY, scalar=-1.5, is_int=False)
        for op in ("arctan2", "copysign", "ldexp")
        for turn in ("", "r")
    ),
    *(
        each
        for op in ("bitwise_and", "bitwise_or", "bitwise_xor", "lcm")
        for each in (
            case(f"_npi_{op}", INTEGERS, INTEGERS, _opsets=(18,)),
            case(f"_npi_{op}_scalar", INTEGERS, scalar=12, _opsets=(18,)),
        )
    ),
    *(case("_npi_bitwise_not", x) for x in (FLAGS, INTEGERS)),
    *(case(f"_npi_{op}", ODD) for op in ("isposinf", "isneginf", "nan_to_num")),
    case("_npi_nan_to_num", ODD, nan=1, posinf=2, neginf=-3),
    *grid("_npi_around", between(-99, 99, *ANY), decimals=[..., 2, -1]),
    case("_npi_around", exactly([0.5, 1.5, 2.5, -0.5, -3.5])),
    case("_npi_where_scalar2", FLAGS, x=2, y=-1),
    *(case(op, between(*span, 50)) for op in ("gamma", "gammaln") for span in ((-4, 4), (5, 30))),
    *(case(op, exactly([0, -1, 1, 2, 1e-6])) for op in ("gamma", "gammaln")),
]
STATISTICS = [
    *grid("_npi_norm", ANY, flag=-2, axis=None, keepdims=[False, True]),
    *grid("_npi_norm", ANY, ord=[2, 1, 0, 3, -1, 0.5], axis=(-2,)),
    case("_npi_norm", MOSTLY_ZERO, ord=-2, axis=(1,), keepdims=True),
    *grid("_npi_norm", ANY, flag=1, axis=[None, (2, 0), (1,)]),
    *grid("_npi_norm", (3, 4), ord=[1, -1], axis=None),
    *grid("_np_any", MOSTLY_ZERO, axis=[..., (1,)], keepdims=True),
    *grid("_np_all", FLAGS, axis=[..., (0,)]),
    *(case("_contrib_allclose", ANY, ANY, atol=atol) for atol in (0.1, 9)),
    case("_npi_average", ANY, weighted=False, axis=(0, 2), returned=True, _outputs=2),
    case("_npi_average", ANY, between(1, 2, *ANY)),
    case("_npi_average", ANY, between(1, 2, 3), axis=(1,), returned=True, _outputs=2),
    *grid(
        "_npi_percentile",
        ANY,
        q_scalar=40,
        axis=(2,),
        interpolation=["linear", "lower", "higher", "midpoint", "nearest"],
    ),
    case("_npi_percentile", ANY, q_scalar=50),
    case("_npi_percentile", ANY, between(0, 100, 2), axis=(0, 2), keepdims=True),
    *grid("_npi_diff", ANY, n=[..., 2], axis=[..., 1]),
    case("_npi_ediff1d", ANY, to_begin_scalar=0, to_end_scalar=2),
    case("_npi_ediff1d", ANY, (2,), to_end_arr_given=True),
    case("_npi_polyval", Input((4,), fixed=True), ANY),
    *(
        case("_npi_einsum", ANY, ANY, subscripts=text, num_args=2)
        for text in ("...j,...k", "bca,bcD")
    ),
]
DIAGONALS = [
    *grid("_np_diagonal", ANY, offset=[..., 1, -1], axis1=[..., 2]),
    *grid("_np_trace", ANY, offset=[..., 1], axis1=1, axis2=2),
    *(case(op, x, k=k) for op in ("diag", "_np_diag") for x in ((3,), (3, 5)) for k in (1, -2)),
    case("diag", ANY, axis1=-1, axis2=1),
    case("_np_diagflat", (2, 2), k=-1),
    case("_npi_diag_indices_from", (3, 3)),
    case("_npi_tril", (4,)),
    *grid("_linalg_extractdiag", SQUARES, offset=[..., -1]),
    *grid("_linalg_makediag", (2, 3), offset=[..., 2]),
    *(
        each
        for op, shape in (("extract", SQUARES), ("make", (2, 6)))
        for each in grid(
            f"_linalg_{op}trian", Input(shape, fixed=True), offset=[..., 1, -1], lower=[..., False]
        )
    ),
    case("_linalg_sumlogdiag", between(0.5, 3, *SQUARES)),
    *grid("_linalg_syrk", ANY, transpose=[..., True], alpha=2),
    *grid("_linalg_trmm", SQUARES, SQUARES, transpose=[..., True], rightside=[..., True]),
    case("_linalg_trmm", SQUARES, SQUARES, lower=False, alpha=2),
    *(case("_linalg_det", shape) for shape in (SQUARES, (3, 3))),
    case("khatri_rao", (2, 3), (4, 3), (2, 3), num_args=3),
]
POSITIVE = Input((2, 3, 3), lambda random, shape: np.eye(3) * 4 + random.random(shape), fixed=True)
SYSTEMS = [
    *(case(op, POSITIVE) for op in ("_linalg_inverse", "_npi_cholesky")),
    case("_linalg_slogdet", SQUARES, _outputs=2),
    case("_npi_tensorinv", exactly((np.eye(6) * 3 + np.tri(6)).reshape(2, 3, 6))),
    *(case("_npi_solve", POSITIVE, shape) for shape in ((2, 3), (2, 3, 4))),
    *(case(f"_linalg_{op}", POSITIVE, lower=n) for op in ("potrf", "potri") for n in (True, False)),
    *grid("_linalg_trsm", POSITIVE, (2, 3, 3), transpose=[..., True], rightside=[..., True]),
    case("_linalg_trsm", POSITIVE, (2, 3, 4), lower=False, alpha=2),
]
SELECTION = [
    *(case("_contrib_boolean_mask", ANY, exactly(mask)) for mask in ([0, 2], [1, 1], [0, 0])),
    case("_npi_boolean_mask", (9, 2), whole(0, 1, 9, dtype="bool")),
    case("_npx_nonzero", MOSTLY_ZERO),
    case("_npi_unique", whole(0, 5, *ANY)),
    case(
        "_npi_unique",
        whole(0, 1, 9, 2, dtype="int32"),
        axis=0,
        **dict.fromkeys(("return_index", "return_inverse", "return_counts"), True),
        _outputs=4,
    ),
    *grid("_npi_bincount", whole(0, 5, 9, dtype="int32"), minlength=[..., 8]),
    case("_npi_bincount", whole(0, 5, 9, dtype="int32"), (9,), has_weights=True),
    case("_histogram", whole(-3, 3, *ANY), bin_cnt=4, range=(-2, 2), _outputs=2),
    case("_histogram", ANY, exactly([-1, 0, 0.5, 2]), _outputs=2),
    *grid("_npi_insert_scalar", ANY, val=7, int_ind=[0, -1, 3]),
    case("_npi_insert_scalar", (3, 4), (3,), int_ind=1, axis=1),
    case("_npi_insert_slice", ANY, (2, 3, 2), start=0, stop=None, step=2, axis=2),
    case(
        "_npi_insert_tensor", Input((3, 4), fixed=True), (3, 3), exactly([4, 1, 1], "int64"), axis=1
    ),
    case("_slice_assign", ANY, (2, 2, 2), begin=(None, 1, 3), end=(None, 3, 0), step=(1, 1, -2)),
    case("_slice_assign_scalar", ANY, begin=(1,), end=(2,), scalar=5),
    case("_contrib_index_copy", Input((5, 3), fixed=True), exactly([4, 1], "int32"), (2, 3)),
    case("_ravel_multi_index", whole(0, 2, 3, 5), shape=(3, 4, 5)),
    case("_unravel_index", whole(0, 59, 5), shape=(3, 4, 5)),
]
PADDING = [
    *grid(
        "_npi_pad",
        (3, 4),
        pad_width=((1, 0), (2, 3)),
        mode=["constant", "edge", "reflect", "symmetric", "maximum", "minimum"],
    ),
    *grid("_npi_rot90", ANY, k=[0, 1, 2, -1], axes=[(0, 1), (2, 0)]),
    case("im2col", (2, 3, 6, 7), kernel=(2, 3), stride=(2, 1), dilate=(1, 2), pad=(1, 1)),
    case("col2im", (2, 12, 9), output_size=(4, 4), kernel=(2, 2), stride=(2, 2), pad=(1, 1)),
]
CREATION = [
    *grid("_npi_eye", N=3, M=[None, 5], k=1),
    case("_npi_identity", shape=(3, 3), dtype="int32"),
    case("_npi_indices", dimensions=(2, 3)),
    *grid("_contrib_index_array", ANY, axes=[..., (-1, 0)]),
    *(case(f"_npi_{op}", M=M) for op in ("hanning", "hamming", "blackman") for M in (1, 6)),
    *grid("_npi_logspace", start=-1, stop=2, num=4, base=[..., 2], endpoint=False),
]
CASES = [
    *STACKING,
    *ELEMENTWISE,
    *STATISTICS,
    *DIAGONALS,
    *SYSTEMS,
    *SELECTION,
    *PADDING,
    *CREATION,
]


@over(CASES)
def test_matches_mxnet(case):
    assert_matches_mxnet(case)
