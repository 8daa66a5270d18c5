"""Why an operator has no lowering. With the lowerings, this covers MXNet 1.9.1's registry."""

import re

UNKNOWN = "MXNet 1.9.1 has no such operator, so it is from a fork, a plugin or a later release"

# Each reason, with patterns for the operators that it holds for. The first that fits is given.
REASONS = {
    "it runs user code, which is not in the model's files": (
        "Custom _CustomFunction _NDArray _Native _CachedOp _CachedOpThreadSafe"
    ),
    "it is quantized, or fused for MKLDNN: export the float model": (
        "_sg_.* _contrib_(de|re)?quantize.* _contrib_intgemm_.* _contrib_calibrate_entropy "
        "_contrib_BatchNormWithReLU"
    ),
    "it serves training alone": (
        ".*[bB]ackward.* .*_update(_phase[12])? CTCLoss WarpCTC IdentityAttachKLSparseReg "
        "_NoGradient _contrib_MultiBoxTarget _contrib_box_encode _contrib_bipartite_matching "
        "_contrib_hawkesll all_finite multi_all_finite multi_lars multi_sum_sq reset_arrays"
    ),
    "it draws from a distribution that ONNX does not have, or augments at random": (
        "_random_.* _sample_.* _shuffle _image_random_.* _image_adjust_lighting "
        "_npi_(bernoulli|choice|exponential|gamma|gumbel|logistic|multinomial|normal|normal_n) "
        "_npi_(pareto|rayleigh|uniform|uniform_n|weibull)"
    ),
    "its output's shape depends on the data": (
        "_contrib_boolean_mask _npi_(unique|bincount|delete|insert_.*) _npx_nonzero"
    ),
    "ONNX has no such factorisation, transform or special function": (
        "_linalg_(det|slogdet|inverse|gelqf|potrf|potri|syevd|trsm) _contrib_i?fft erfinv gamma "
        "gammaln _npi_(cholesky|eig.*|pinv.*|solve|svd|tensorinv|tensorsolve)"
    ),
    "it works on sparse storage or on graphs": (
        "_contrib_dgl_.* _contrib_edge_id _contrib_getnnz _sparse_retain _square_sum _scatter_.*"
    ),
    "it reads or decodes images with OpenCV": "_cv.* _imdecode",
    "it writes in place, or is internal to MXNet": (
        "_CrossDeviceCopy _set_value _slice_assign.* "
        "_onehot_encode fill_element_0index _zeros_without_dtype "
        "_identity_with_attr_like_rhs _npi_boolean_mask_assign_.* _npi_share_memory "
        "_npx_constraint_check _contrib_index_copy _npi_powerd"
    ),
    "it is rare in networks, and has no lowering yet": (
        "_contrib_(RROIAlign|allclose|count_sketch|index_array) _histogram _(un)?ravel_.* col2im "
        "im2col diag khatri_rao _linalg_(extract.*|make.*|sumlogdiag|syrk|trmm) "
        "_np_(all|any|atleast_.d|diag.*|trace) _npi_(r?arctan2.*|around|average|bitwise_.*) "
        "_npi_(blackman|hamming|hanning|column_stack|[dhv]stack|[dh]split|r?copysign.*|e?diff.*) "
        "_npi_(diag_indices_from|eye|identity|indices|hypot|isneginf|isposinf|lcm.*|r?ldexp.*) "
        "_npi_(logspace|nan_to_num|norm|pad|percentile|polyval|rot90|where_scalar2)"
    ),
}


def reason_not_lowered(op: str) -> str:
    """Return why an operator has no lowering, as a clause for a message."""
    fitting = (why for why, ops in REASONS.items() if re.fullmatch(ops.replace(" ", "|"), op))
    return next(fitting, UNKNOWN)
