"""Why an operator has no lowering. With the lowerings, this covers MXNet 1.9.1's registry."""

import re

UNKNOWN = "MXNet 1.9.1 has no such operator, so it is from a fork, a plugin or a later release"

# Each reason, with patterns for the operators that it holds for. The first that fits is given.
REASONS = {
    "it runs user code, which is not in the model's files": (
        "Custom _CustomFunction _NDArray _Native _CachedOp _CachedOpThreadSafe"
    ),
    "it is quantized for intgemm or oneDNN, which MXNet 1.9.1 lacks: export the float model": (
        "_contrib_intgemm_.* _sg_onednn_.*"
    ),
    "MXNet 1.9.1 cannot run its int8 LSTM on a CPU with VNNI: export the float model": (
        "_contrib_quantize_asym _contrib_quantized_rnn"
    ),
    "it serves training alone": (
        ".*[bB]ackward.* .*_update(_phase[12])? CTCLoss WarpCTC IdentityAttachKLSparseReg "
        "_NoGradient _contrib_MultiBoxTarget _contrib_box_encode _contrib_bipartite_matching "
        "_contrib_hawkesll all_finite multi_all_finite multi_lars multi_sum_sq reset_arrays "
        "_contrib_calibrate_entropy"
    ),
    "it draws from a distribution that ONNX does not have, or augments at random": (
        "_random_.* _sample_.* _shuffle _image_random_.* _image_adjust_lighting "
        "_npi_(bernoulli|choice|exponential|gamma|gumbel|logistic|multinomial|normal_n) "
        "_npi_(pareto|powerd|rayleigh|uniform_n|weibull)"
    ),
    "ONNX has no such factorisation or special function": (
        "_linalg_(gelqf|syevd) erfinv _npi_(eig.*|pinv.*|svd|tensorsolve)"
    ),
    "MXNet runs it on a GPU alone, so no export could be compared with it": "_contrib_i?fft",
    "it works on sparse storage or on graphs": (
        "_contrib_dgl_.* _contrib_edge_id _contrib_getnnz _sparse_retain _square_sum _scatter_.*"
    ),
    "it reads or decodes images with OpenCV": "_cv.* _imdecode",
    "it writes in place, or is internal to MXNet": (
        "_CrossDeviceCopy _set_value _onehot_encode fill_element_0index _zeros_without_dtype "
        "_identity_with_attr_like_rhs _npi_boolean_mask_assign_.* _npi_share_memory"
    ),
    "MXNet runs it on arrays alone, and not in a graph": "_npi_delete",
    "it raises an error, which an ONNX graph cannot": "_npx_constraint_check",
}


def reason_not_lowered(op: str) -> str:
    """Return why an operator has no lowering, as a clause for a message."""
    fitting = (why for why, ops in REASONS.items() if re.fullmatch(ops.replace(" ", "|"), op))
    return next(fitting, UNKNOWN)
