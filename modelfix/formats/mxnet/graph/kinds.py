"""Map the operator names and attributes of every MXNet release to those of MXNet 1.9.1."""

import re
from functools import lru_cache
from typing import Any

from modelfix.core.graph import Graph, Node
from modelfix.formats.mxnet.graph.records import graph_fields

# Each operator's canonical name, with its other names separated by spaces.
_ALIASES = {
    "BatchNorm": "BatchNorm_v1 CuDNNBatchNorm _npx_batch_norm",
    "BlockGrad": "stop_gradient",
    "CTCLoss": "_contrib_CTCLoss _contrib_ctc_loss ctc_loss",
    "Cast": "cast _npi_cast _npx_cast",
    "Concat": "concat",
    "Convolution": "Convolution_v1 _npx_convolution",
    "Custom": "_npi_Custom",
    "Activation": "_npx_activation",
    "Deconvolution": "_npx_deconvolution",
    "Dropout": "_npx_dropout",
    "Embedding": "_contrib_SparseEmbedding _npx_embedding",
    "Flatten": "flatten _npx_batch_flatten",
    "FullyConnected": "_npx_fully_connected",
    "LayerNorm": "_npx_layer_norm",
    "LeakyReLU": "_npx_leaky_relu",
    "Pad": "pad",
    "Pooling": "_npx_pooling",
    "RNN": "_npx_rnn",
    "ROIPooling": "_npx_roi_pooling",
    "Reshape": "reshape",
    "SequenceMask": "_npx_sequence_mask",
    "SliceChannel": "split",
    "SoftmaxOutput": "Softmax",
    "SwapAxis": "swapaxes _npi_swapaxes",
    "_contrib_MultiBoxDetection": "MultiBoxDetection _npx_multibox_detection",
    "_contrib_MultiBoxPrior": "MultiBoxPrior _npx_multibox_prior",
    "_contrib_MultiBoxTarget": "MultiBoxTarget _npx_multibox_target",
    "_contrib_Proposal": "Proposal",
    "_contrib_arange_like": "_npx_arange_like",
    "_contrib_boolean_mask": "_npi_boolean_mask",
    "_contrib_box_nms": "_contrib_box_non_maximum_suppression",
    "_copy": "identity",
    "_full": "_npi_full",
    "_histogram": "_npi_histogram",
    "_hypot_scalar": "_npi_hypot_scalar",
    "_image_crop": "_npx__image_crop",
    "_image_flip_left_right": "_npx__image_flip_left_right",
    "_image_flip_top_bottom": "_npx__image_flip_top_bottom",
    "_image_normalize": "_npx__image_normalize",
    "_image_resize": "_npx__image_resize",
    "_image_to_tensor": "_npx__image_to_tensor",
    "_linalg_det": "_npi_det",
    "_linalg_inverse": "_npi_inv",
    "_linalg_slogdet": "_npi_slogdet",
    "_linspace": "_npi_linspace",
    "_maximum_scalar": "_npi_maximum_scalar",
    "_minimum_scalar": "_npi_minimum_scalar",
    "_random_normal": "normal random_normal",
    "_random_uniform": "uniform random_uniform",
    "_copyto": "_npi_copyto",
    "_np_any": "_np_sometrue",
    "_np_cumsum": "cumsum",
    "_np_max": "_np_amax",
    "_np_min": "_np_amin",
    "_np_prod": "_np_product",
    "_npi_absolute": "_npi_abs",
    "_npx_nonzero": "_npi_nonzero",
    "_npx_reshape": "_npi_reshape",
    "_ravel_multi_index": "ravel_multi_index",
    "_rnn_param_concat": "_npi_rnn_param_concat",
    "_sample_multinomial": "sample_multinomial",
    "_slice_assign": "_crop_assign _npi_slice_assign",
    "_slice_assign_scalar": "_crop_assign_scalar _npi_slice_assign_scalar",
    "_split_v2": "_npi_split",
    "_unravel_index": "unravel_index",
    "add_n": "ElementWiseSum",
    "argsort": "_npi_argsort",
    "batch_dot": "_npx_batch_dot",
    "broadcast_add": "broadcast_plus",
    "broadcast_axis": "broadcast_axes",
    "broadcast_maximum": "_npi_maximum",
    "broadcast_minimum": "_npi_minimum",
    "broadcast_sub": "broadcast_minus",
    "clip": "_npi_clip",
    "elemwise_add": "_add _plus",
    "elemwise_div": "_div",
    "elemwise_mul": "_mul",
    "elemwise_sub": "_minus _sub",
    "erf": "_npx_erf",
    "expand_dims": "_npi_expand_dims",
    "gamma": "_npx_gamma",
    "gammaln": "_npx_gammaln",
    "gather_nd": "_npi_gather_nd _npx_gather_nd",
    "log_softmax": "_npx_log_softmax",
    "max": "max_axis",
    "min": "min_axis",
    "one_hot": "_npx_one_hot",
    "pick": "choose_element_0index _npx_pick",
    "repeat": "_np_repeat",
    "reshape_like": "_npx_reshape_like",
    "reverse": "flip",
    "shape_array": "_npx_shape_array",
    "slice": "crop _npi_slice _npx_slice",
    "smooth_l1": "_npx_smooth_l1",
    "softmax": "_npx_softmax",
    "sort": "_npi_sort",
    "sum": "sum_axis",
    "take": "_npi_take",
    "tile": "_npi_tile",
    "topk": "_npx_topk",
}
_CANONICAL = {alias: op for op, aliases in _ALIASES.items() for alias in aliases.split()}

# Early releases wrote arithmetic in camel case: _Plus, _RMinusScalar, _Greater_Equal.
_CAMEL_CASE_ARITHMETIC = re.compile(
    r"_R?(Plus|Minus|Mul|Div|Mod|Power|Maximum|Minimum|Hypot|Equal|Not|Greater|Lesser|Logical)\w*"
)


@lru_cache(maxsize=1024)
def canonical(op: str) -> str:
    """Return the name that MXNet 1.9.1 registers for an operator, given any of its names."""
    # Every other `_sparse_` name is an alias of the dense operator.
    if op != "_sparse_retain":
        op = op.removeprefix("_sparse_")
    if op.startswith("linalg_"):
        op = f"_{op}"
    if _CAMEL_CASE_ARITHMETIC.fullmatch(op):
        op = re.sub("(?<=[a-z])(?=[A-Z])", "_", op).lower()
    return _CANONICAL.get(op, op)


def is_quantized(node: Node) -> bool:
    """Return whether a node computes in int8, or converts to or from it."""
    return "quantize" in node.op or node.attributes.get("quantized", "").lower() in ("true", "1")


def current_attributes(node: Node, graph: Graph) -> dict[str, Any]:
    """Return a node's attributes as MXNet 1.9.1 would write them.

    Before 0.9.5, the axis -1 of argmax and argmin meant all axes. A file that states no version
    counts as that old.
    """
    if node.op in ("argmax", "argmin") and node.attributes.get("axis") == "-1":
        match graph_fields(graph):
            case {"attrs": {"mxnet_version": [_, int(version)]}} if version >= 905:
                return node.attributes
        return node.attributes | {"axis": "None"}
    return node.attributes
