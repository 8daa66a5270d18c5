from tests.formats.mxnet.operators.harness import (
    assert_matches_mxnet,
    between,
    case,
    exactly,
    grid,
    over,
    whole,
)

ANY = (2, 3, 4)
POSITIVE = between(0.1, 9, 3, 4)
HALVES = exactly([-2.5, -1.5, -0.5, -0.2, 0, 0.49999997, 0.5, 1.5, 2.5, 2.7, 8388609])
SPECIAL = exactly([0, 1, float("nan"), float("inf"), -float("inf")])
SMALL = whole(-2, 2, 3, 8)

DOMAINS = {
    "exp sign sin cos tan sinh cosh tanh": ANY,
    "arctan arcsinh negative square cbrt expm1 degrees radians": ANY,
    "log sqrt reciprocal log2 log10 log1p": POSITIVE,
    "arcsin arccos arctanh": between(-0.9, 0.9, 3, 4),
    "arccosh": between(1.1, 9, 3, 4),
    "floor ceil trunc fix rint": HALVES,
    "logical_not": SMALL,
}
UNARY = [
    *(
        case(prefix + op, x)
        for ops, x in DOMAINS.items()
        for op in ops.split()
        for prefix in ("", "_npi_")
    ),
    *(
        case(op, ANY)
        for op in (
            "abs",
            "_npi_absolute",
            "relu",
            "_npx_relu",
            "sigmoid",
            "_npx_sigmoid",
            "softsign",
            "erf",
            "rcbrt",
        )
    ),
    *(case(op, ANY) for op in ("_contrib_sign_ste", "_contrib_div_sqrt_dim")),
    case("rsqrt", POSITIVE),
    *(case(op, between(-1e-6, 1e-6, 3, 4)) for op in ("log1p", "expm1")),
    *(case(op, HALVES) for op in ("round", "_contrib_round_ste")),
    *(case(f"_npi_is{what}", SPECIAL) for what in ("nan", "inf", "finite")),
    *grid(
        "Cast",
        between(0, 99, 3, 4),
        dtype=["float16", "float64", "int32", "int64", "uint8", "int8"],
    ),
    case("Cast", between(-9, 9, 3, 4), dtype="int32"),
    case("amp_cast", ANY, dtype="float16"),
    *grid(
        "amp_multicast",
        ANY,
        between(0, 1, 3, dtype="float16"),
        num_outputs=2,
        cast_narrow=[..., True],
        _outputs=2,
    ),
    case("clip", ANY, a_min=-0.5, a_max=0.2),
    case("clip", ANY, a_min=0, a_max="inf"),
    case("clip", whole(-9, 9, 3, 4, dtype="int32"), a_min=-2, a_max=3),
    case("_contrib_quadratic", ANY, a=2, b=-1, c=0.5),
]

TESTS = ["equal", "not_equal", "greater", "greater_equal", "lesser", "lesser_equal"]
LOGIC = ["logical_and", "logical_or", "logical_xor"]
NUMPY_TESTS = [name.replace("lesser", "less") for name in TESTS]
INTEGERS = whole(-9, 9, 3, 8, dtype="int32")
ARITHMETIC = [
    *(case(f"elemwise_{name}", ANY, ANY) for name in ("add", "sub", "mul", "div")),
    *(
        case(f"broadcast_{name}", (2, 1, 4), (3, 1))
        for name in ("add", "sub", "mul", "div", "mod", "maximum", "minimum", "hypot")
    ),
    *(
        case(f"_{name}", SMALL, SMALL)
        for name in ("mod", "maximum", "minimum", "hypot", *TESTS, *LOGIC)
    ),
    *(case(f"broadcast_{name}", SMALL, whole(-2, 2, 1, 8)) for name in (*TESTS, *LOGIC)),
    *(case(op, POSITIVE, (3, 4)) for op in ("_power", "broadcast_power", "_npi_power")),
    *(
        case(f"broadcast_{name}", INTEGERS, whole(1, 4, 3, 1, dtype="int32"))
        for name in ("add", "div", "mod", "greater")
    ),
    *(
        case(f"_npi_{name}", SMALL, whole(1, 2, 8))
        for name in ("add", "subtract", "multiply", "true_divide", "mod", *NUMPY_TESTS)
    ),
    case("_npi_multiply", (3, 8), INTEGERS),
    case("_npi_true_divide", INTEGERS, whole(1, 4, 3, 8, dtype="int32")),
    *(
        case(f"_{name}_scalar", ANY, scalar=-1.5)
        for name in (
            "plus",
            "minus",
            "rminus",
            "mul",
            "div",
            "rdiv",
            "mod",
            "rmod",
            "maximum",
            "minimum",
            "hypot",
        )
    ),
    *(
        case(f"_{name}_scalar", SMALL, scalar=value)
        for name in (*TESTS, *LOGIC)
        for value in (0, 1)
    ),
    *(
        case(f"{mode}_{name}_scalar", POSITIVE, scalar=1.5)
        for mode in ("", "_npi")
        for name in ("power", "rpower")
    ),
    *(
        case(f"_npi_{name}_scalar", ANY, scalar=-1.5, is_int=False)
        for name in (
            "add",
            "subtract",
            "rsubtract",
            "multiply",
            "true_divide",
            "rtrue_divide",
            "mod",
            "rmod",
        )
    ),
    *(case(f"_npi_{name}_scalar", SMALL, scalar=1) for name in NUMPY_TESTS),
    *(
        each
        for op in (
            "_mul_scalar",
            "_div_scalar",
            "_plus_scalar",
            "_greater_scalar",
            "_npi_multiply_scalar",
            "_npi_true_divide_scalar",
            "_npi_less_scalar",
        )
        for each in (
            case(op, INTEGERS, scalar=2),
            case(op, INTEGERS, scalar=2.5),
            case(op, INTEGERS, scalar=2.5, is_int=False),
        )
    ),
    case("_mod_scalar", SMALL, scalar=0),
    *(
        case(op, ANY, ANY)
        for op in ("_Plus", "_Minus", "_Mul", "_Div", "_Maximum", "_Greater_Equal", "_grad_add")
    ),
    *(
        case(op, ANY, scalar=2)
        for op in ("_PlusScalar", "_RMinusScalar", "_RDivScalar", "_LesserEqualScalar")
    ),
    case("add_n", ANY, num_args=1),
    case("ElementWiseSum", ANY, ANY, ANY, num_args=3),
    case("where", SMALL, (3, 8), (3, 8)),
    case("where", whole(0, 1, 8), (8, 3), (8, 3)),
    case("_npi_where", whole(0, 1, 8), (3, 1), (3, 8)),
    *(case(f"_npi_where_{side}scalar", SMALL, (3, 8), scalar=7) for side in "lr"),
]

OLD_AND_NEW = (13, 18)
WITH_NAN = exactly([[1, float("nan"), 3], [float("nan"), 2, 4]])
REDUCTIONS = [
    *(
        each
        for op in ("sum", "mean", "prod", "max", "min")
        for each in grid(
            op,
            ANY,
            axis=[..., (), 1, (0, -1)],
            keepdims=[..., True],
            exclude=[..., True],
            _opsets=OLD_AND_NEW,
        )
    ),
    case("sum", INTEGERS, axis=1),
    case("sum", (5,), axis=0),
    *(each for op in ("nansum", "nanprod") for each in grid(op, WITH_NAN, axis=[..., 1])),
    *(
        each
        for op in ("_np_sum", "_npi_mean", "_np_prod", "_np_max", "_np_min", "_npi_var", "_npi_std")
        for each in grid(op, ANY, axis=[None, -1, (0, 2)], keepdims=[False, True])
    ),
    case("_npi_mean", INTEGERS, axis=0),
    case("_np_sum", INTEGERS, axis=0, dtype="float32"),
    case("_npi_std", ANY, axis=2, ddof=1),
    *grid(
        "norm", ANY, ord=[..., 1], axis=[..., 1, (1, 2)], keepdims=[..., True], _opsets=OLD_AND_NEW
    ),
    *grid("moments", ANY, axes=[1, (0, 2)], keepdims=[..., True], _outputs=2),
    *grid("_np_cumsum", ANY, axis=[..., 1]),
]
RANKING = [
    *(
        each
        for op in ("argmax", "argmin")
        for each in grid(op, SMALL, axis=[0, -1], keepdims=[..., True])
    ),
    *(
        each
        for op in ("_npi_argmax", "_npi_argmin")
        for each in grid(op, ANY, axis=[None, 1], keepdims=[..., True])
    ),
    case("argmax", (7,), axis=0),
    case("argmax_channel", (3, 5)),
    *grid(
        "topk",
        ANY,
        axis=[..., 1, None],
        k=[..., 2, 0],
        ret_typ=[..., "value", "mask"],
        is_ascend=[..., True],
    ),
    case("topk", ANY, k=3, ret_typ="both", dtype="int32", _outputs=2),
    *(
        each
        for op in ("sort", "argsort")
        for each in grid(op, ANY, axis=[..., 0, None], is_ascend=[..., False])
    ),
]
CASES = [*UNARY, *ARITHMETIC, *REDUCTIONS, *RANKING]


@over(CASES)
def test_matches_mxnet(case):
    assert_matches_mxnet(case)
