"""Tell a graph's parameters from its inputs, by how each variable is declared and used."""

import re
from collections.abc import Container
from contextlib import suppress

from modelfix.core.graph import Graph, Node, PartialShape, Role
from modelfix.core.shapes import combined
from modelfix.formats.mxnet.graph.attributes import DTYPES, integer, integers
from modelfix.formats.mxnet.graph.kinds import canonical
from modelfix.formats.mxnet.graph.training import labels, layer_inputs

BATCH_NORMS = ("BatchNorm", "_contrib_SyncBatchNorm", "_contrib_BatchNormWithReLU")

# For each operator, the index of its first parameter. All later inputs are parameters too.
_FIRST_PARAMETER = {
    **dict.fromkeys(BATCH_NORMS, 1),
    **dict.fromkeys(("Convolution", "Deconvolution", "FullyConnected", "Embedding"), 1),
    **dict.fromkeys(("InstanceNorm", "LayerNorm", "GroupNorm", "LeakyReLU"), 1),
    "_contrib_DeformableConvolution": 2,
    "_contrib_ModulatedDeformableConvolution": 3,
    "_rnn_param_concat": 0,
}
_PARAMETER_NAME = re.compile(
    r"[_./](weight|bias|gamma|beta|(moving|running)_(mean|var))(_quantize(_min|_max)?)?$"
)


def describe_variables(graph: Graph) -> None:
    """Fill in each variable's role, and what the graph says of its shape and type."""
    readers = graph.readers()
    for variable in graph.variables:
        uses = [(node, slot) for node, slot in readers[variable] if _takes_parameter(node, slot)]
        if uses or _is_declared_parameter(variable):
            variable.role = Role.PARAMETER
        with suppress(KeyError, ValueError, IndexError):
            variable.dtype = DTYPES[integer(variable.attributes["__dtype__"])]
        with suppress(KeyError, ValueError):
            sizes = integers(variable.attributes["__shape__"])
            variable.shape = tuple(size if size > 0 else None for size in sizes) or None
        for node, slot in uses:
            # A bad attribute is reported where the operator is lowered.
            with suppress(KeyError, ValueError, ZeroDivisionError):
                variable.shape = combined(variable.shape, _needed_shape(node, slot))


def auxiliary_states(graph: Graph) -> set[Node]:
    """Return the variables that MXNet stores under `aux:`, a BatchNorm's moving statistics."""
    norms = (node for node in graph.nodes if canonical(node.op) in BATCH_NORMS)
    return {source for node in norms for source, _ in node.inputs[3:]}


def saved_inputs(graph: Graph, keys: Container[str]) -> set[Node]:
    """Return the variables that seem to be inputs, though `keys` has a stored tensor for them.

    A variable with a stored tensor is normally a weight. But if that leaves nothing to feed, all of
    an executor's arrays may have been saved, with a batch and its labels.
    """
    inputs = {node for node in graph.variables if node.role is Role.INPUT}
    stored = {node for node in inputs if node.name in keys}
    if not stored:
        return set()
    label_nodes = set(labels(graph))
    if inputs - stored - label_nodes:
        return set()
    return stored & (layer_inputs(graph) | label_nodes)


def _is_declared_parameter(variable: Node) -> bool:
    trained = not variable.attributes.keys().isdisjoint(("__lr_mult__", "__wd_mult__", "__init__"))
    # A cell's starting states get an initialiser too, though they are fed.
    is_state = "__layout__" in variable.attributes
    return (trained and not is_state) or bool(_PARAMETER_NAME.search(variable.name))


def _takes_parameter(node: Node, slot: int) -> bool:
    op = canonical(node.op)
    if op == "UpSampling":
        return slot == 1 and node.attributes.get("sample_type") == "bilinear"
    if op == "RNN":
        return slot == 1
    return op in _FIRST_PARAMETER and slot >= _FIRST_PARAMETER[op]


def _needed_shape(node: Node, slot: int) -> PartialShape | None:
    """Return the shape that a node's attributes imply for its parameter at input `slot`."""
    op, attributes = canonical(node.op), node.attributes
    is_weight = slot == _FIRST_PARAMETER.get(op)
    if op == "Embedding":
        return integer(attributes["input_dim"]), integer(attributes["output_dim"])
    if op == "FullyConnected":
        units = integer(attributes["num_hidden"])
        return (units, None) if is_weight else (units,)
    if op.endswith(("Convolution", "Deconvolution")):
        filters, kernel = integer(attributes["num_filter"]), integers(attributes["kernel"])
        if not is_weight:
            return (filters,)
        if op == "Deconvolution":
            return None, filters // integer(attributes.get("num_group", "1")), *kernel
        if attributes.get("layout", "").endswith("C"):
            return filters, *kernel, None
        return filters, None, *kernel
    return None if op in ("LeakyReLU", "UpSampling", "_rnn_param_concat") else (None,)
