"""The least edits with which stock TensorFlow runs an original graph for inference, on one CPU.

Each rests on what the reference itself finds in the graph.
"""

import re
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from modelfix.validation.child import Facts
from modelfix.validation.references.tensorflow import peers
from modelfix.validation.references.tensorflow.cudnn import replace_cudnn
from modelfix.validation.references.tensorflow.scopes import (
    PASSING,
    PLACEHOLDERS,
    Scope,
    data_inputs,
    is_write,
    reaches_outside,
    scopes,
)
from modelfix.validation.references.tensorflow.ties import order_equal_scores

_CHANNELS_FIRST = re.compile(
    r"Conv[23]D|Conv2DBackpropInput|Depthwise.*|(Max|Avg)Pool(3D)?|.+To(Space|Depth)"
)
# An input that the export lacks must not matter. Neither 0 nor 1 would show that a rate does.
_ANY_NUMBER = 0.5


class Edits:
    """Edits a `GraphDef` in place. The keys of `made` describe the edits, for the report."""

    def __init__(self, graph_def: Any) -> None:
        self.made: dict[str, None] = {}
        self._graph_def = graph_def

    def stand_in_for_peers(self, world_size: int | None) -> None:
        """Replace each collective by what the first worker gets if all have the same input."""
        size = world_size or peers.world_size([each.nodes for each in scopes(self._graph_def)])
        for scope in scopes(self._graph_def):
            for node, inputs, dtypes, body in [*peers.stand_ins(scope.nodes, size)]:
                scope.call(node, inputs, dtypes, body)
                self.made["computed collectives for workers that all have the same input"] = None
            scope.finish()

    def copy_earlier_reads(self) -> None:
        """Make a copy of each read of a reference variable that the graph orders before a write."""
        scope = scopes(self._graph_def)[0]
        nodes = scope.nodes.values()
        awaited = {each[1:] for node in nodes for each in node.input if each.startswith("^")}
        for write in filter(is_write, nodes):
            variable = scope.source(write.input[0])
            if variable.op not in ("Variable", "VariableV2"):
                continue
            for read in (scope.nodes[name] for name in scope.before(write.input)):
                is_own = read.name != f"{variable.name}/read" or read.name in awaited
                if (
                    read.op == "Identity"
                    and is_own
                    and scope.source(read.name, ["Identity"]) is variable
                ):
                    read.op = "Snapshot"
                    self.made["copied the reads of a variable that come before its change"] = None

    def keep_ranges(self, set_up: set[str]) -> None:
        """Leave out the training's updates of the variables that quantisers take ranges from."""
        passing = (*PASSING, "ReadVariableOp", "Assign", "AssignAdd", "AssignSub")
        for scope in scopes(self._graph_def):
            nodes = [*scope.nodes.values()]
            quantisers = (
                n for n in nodes if n.op.startswith(("FakeQuant", "QuantizeAndDequantize"))
            )
            ranges = {
                scope.source(e, passing).name for n in quantisers for e in data_inputs(n)[1:3]
            }
            for node in (n for n in nodes if n.op.startswith("Assign") and n.name not in set_up):
                if scope.source(node.input[0], passing).name in ranges:
                    _strip(node, "NoOp" if node.op.endswith("VariableOp") else "RefIdentity")
                    self.made["left out the updates of quantisation ranges"] = None

    def make_runnable(self, fed: set[str], has_assertions: bool) -> None:
        """Edit what keeps the graph from running safely on one CPU.

        That is device pins, recorded shapes, prints, placeholders that are not `fed`, operators
        that reach outside, cuDNN's layers and channels-first layouts. Assertions go too, unless
        `has_assertions`.
        """
        for scope in scopes(self._graph_def):
            for node in [*scope.nodes.values()]:
                if node.device and not re.search(r"(?i)^/(device:)?cpu:0$", node.device):
                    self.made["ran on one CPU"] = None
                node.ClearField("device")
                for key in ("_class", "_output_shapes"):
                    node.attr.pop(key, None)
                if node.op == "Print" or (node.op == "Assert" and not has_assertions):
                    self.made[f"ran no {node.op}"] = None
                    _strip(node, "NoOp" if node.op == "Assert" else "Identity")
                elif (node.op in PLACEHOLDERS and node.name not in fed) or reaches_outside(node.op):
                    self.made[_blank(scope, node)] = None
                elif _CHANNELS_FIRST.fullmatch(node.op) and _layout(node) in (b"NCHW", b"NCDHW"):
                    self.made[_channels_last(scope, node, data_inputs(node))] = None
            if replace_cudnn(scope):
                self.made["ran cuDNN's recurrent layers step by step, without dropout"] = None
            scope.finish()

    def order_ties(self) -> None:
        """Give equal scores an order where TensorFlow defines none."""
        for scope in scopes(self._graph_def):
            if order_equal_scores(scope):
                self.made["ordered equal scores in a combined suppression by class and box"] = None
            scope.finish()


def _layout(node: Any) -> bytes:
    return bytes(node.attr["data_format"].s) if "data_format" in node.attr else b""


def _strip(node: Any, op: str) -> None:
    """Turn a node into a NoOp, or an identity of its first input. Its control inputs stay."""
    dtype = node.attr["T"].type if "T" in node.attr else 0
    passed = [] if op == "NoOp" else [node.input[0]]
    node.input[:] = passed + [each for each in node.input if each.startswith("^")]
    node.op = op
    node.ClearField("attr")
    if op != "NoOp":
        node.attr["T"].type = dtype


def _blank(scope: Scope, node: Any) -> str:
    """Replace a node's outputs by constants, and return the edit in words.

    If the outputs did depend on the node, the comparison shows a difference.
    """
    is_input = node.op in PLACEHOLDERS
    what = "fed any value to the inputs that the export lacks" if is_input else f"ran no {node.op}"
    dtypes = []
    for output in op_def_registry.get(node.op).output_arg:
        count = node.attr[output.number_attr].i if output.number_attr else 1
        if output.type_list_attr:
            dtypes += node.attr[output.type_list_attr].list.type
        else:
            dtypes += [output.type or node.attr[output.type_attr].type] * count
    sizes = (
        [max(each.size, 1) for each in node.attr["shape"].shape.dim] if "shape" in node.attr else []
    )
    plain = [
        tf.as_dtype(each) if tf.as_dtype(each).is_numpy_compatible else tf.float32
        for each in dtypes
    ]

    def blank(dtype: Any) -> Any:
        zeros = tf.zeros(sizes, dtype)
        return zeros + _ANY_NUMBER if is_input and dtype.is_floating else zeros

    scope.call(node, [], [], lambda: [*map(blank, plain)] or [tf.zeros([])])
    return what


def _channels_last(scope: Scope, node: Any, data: list[str]) -> str:
    """Run a channels-first node as channels-last between transposes. Return the edit in words."""
    op, dtype = node.op, node.attr["T"].type
    rank = len(node.attr["data_format"].s)
    last, first = [0, *range(2, rank), 1], [0, rank - 1, *range(1, rank - 1)]
    definition = op_def_registry.get(op)
    attributes: Facts = {"data_format": "NHWC" if rank == 4 else "NDHWC"}
    for key, value in node.attr.items():
        if key in ("strides", "ksize", "dilations"):
            attributes[key] = [value.list.i[axis] for axis in last]
        elif key == "explicit_paddings" and value.list.i:
            attributes[key] = [value.list.i[2 * axis + end] for axis in last for end in (0, 1)]
        elif key in ("padding", "block_size"):
            attributes[key] = value.s or value.i
    is_transposed = op == "Conv2DBackpropInput"

    def body(*tensors: Any) -> Any:
        given = [*tensors]
        # A transposed convolution takes its output's shape first, and its data last.
        data_slot = -1 if is_transposed else 0
        given[data_slot] = tf.transpose(given[data_slot], last)
        if is_transposed:
            given[0] = tf.gather(given[0], last)
        named = {each.name: x for each, x in zip(definition.input_arg, given, strict=True)}
        return tf.transpose(getattr(tf.raw_ops, op)(**named, **attributes), first)

    dtypes = [each.type or dtype for each in definition.input_arg]
    scope.call(node, data, dtypes, body)
    return "ran channels-first operators between transposes"
