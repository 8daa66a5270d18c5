"""Edit a graph so that each of its arithmetic results is off by a chosen amount.

The edited graph has two more inputs. The first sets the size of random errors, and the second that
of errors that point the same way throughout a tensor. At 1, each is about ten float32 roundings.
"""

import random

from onnx import GraphProto, NodeProto, TensorProto, helper

from modelfix.core.onnx_protos import subgraphs
from modelfix.validation.graphs.editing import Nodes
from modelfix.validation.graphs.outline import MOVES, Outline, operators

_ERRORS = {"float16": 2e-3, "float32": 1e-6, "float64": 2e-15}
_RANDOM, _STEADY = "modelfix/random", "modelfix/steady"
_EXACT = MOVES | operators(
    "Concat Where Relu Max Min Clip Abs Neg Sign Floor Ceil Round MaxPool GlobalMaxPool ReduceMax "
    "ReduceMin TopK Pad Trilu OneHot ScatterND ScatterElements DepthToSpace SpaceToDepth Dropout "
    "ConstantOfShape Range Hardmax If Loop Scan"
)
# The error of a sum follows the size of its terms, and not the size of its result.
_PRODUCTS = operators("MatMul Gemm Conv ConvTranspose Einsum")
_SUMS = operators(
    "ReduceSum ReduceMean CumSum AveragePool GlobalAveragePool LayerNormalization "
    "InstanceNormalization GroupNormalization MeanVarianceNormalization BatchNormalization"
)
_RECURRENT = operators("LSTM GRU RNN")
# Runtimes approximate these to an absolute error, however small the result is.
_APPROXIMATED = _RECURRENT | operators("Sigmoid Erf Gelu Softplus Elu Selu Mish LogSoftmax")
# A multiple of 1/16 up to this size is most likely an exact result. No rounding moves it.
_LARGEST_EXACT = 2**14


def inject(outline: Outline) -> None:
    """Add the errors, and the two inputs that scale them, to the outline's graph."""
    graph = outline.model.graph
    graph.input.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ()) for name in (_RANDOM, _STEADY)
    )
    _Injector(outline).edit(graph, Nodes())


class _Injector:
    def __init__(self, outline: Outline) -> None:
        self._outline, self._computed = outline, outline.computed
        self._signs = random.Random(0)

    def edit(self, graph: GraphProto, new: Nodes) -> None:
        for node in graph.node:
            for body in subgraphs(node):
                self.edit(body, Nodes(new.numbers))
            if node.op_type in _EXACT:
                new.nodes.append(node)
            else:
                self._disturb(node, new)
        new.put_into(graph)

    def _disturb(self, node: NodeProto, new: Nodes) -> None:
        op = node.op_type
        summed_inputs = 0
        if op in _PRODUCTS:
            summed_inputs = 2
        elif op in _SUMS:
            summed_inputs = 1
        for slot, name in enumerate(node.input[:summed_inputs]):
            if dtype := self._float_type(name):
                node.input[slot] = self._noisy(new, name, dtype, keeps_exact=op in _SUMS)
        # A recurrence rounds at every step, out of sight. Errors in its weights stand in for that.
        for slot, name in enumerate(node.input[:4] if op in _RECURRENT else ()):
            if (dtype := self._outline.dtype(name)) in _ERRORS:
                node.input[slot] = self._noisy(new, name, dtype, keeps_exact=False)
        new.nodes.append(node)
        for slot, name in enumerate(node.output):
            if dtype := self._float_type(name):
                clean = node.output[slot] = new.name()
                noisy = self._noisy(new, clean, dtype, keeps_exact=True)
                if op in _APPROXIMATED:
                    noisy = new.add("Add", noisy, self._error(new, clean, dtype, keeps_exact=False))
                new.nodes.append(helper.make_node("Identity", [noisy], [name]))

    def _float_type(self, name: str) -> str:
        dtype = self._outline.dtype(name)
        return dtype if dtype in _ERRORS and name in self._computed else ""

    def _noisy(self, new: Nodes, name: str, dtype: str, keeps_exact: bool) -> str:
        factor = new.add("Add", self._error(new, name, dtype, keeps_exact), new.constant(1, dtype))
        return new.add("Mul", name, factor)

    def _error(self, new: Nodes, name: str, dtype: str, keeps_exact: bool) -> str:
        values, seed = new.cast(name), float(next(new.numbers))
        draws = new.add("RandomUniformLike", values, low=-1.0, high=1.0, seed=seed)
        steady = new.add("Mul", _STEADY, new.constant(self._signs.uniform(-1, 1)))
        error = new.add("Add", new.add("Mul", draws, _RANDOM), steady)
        if keeps_exact:
            limit = _LARGEST_EXACT + 1 / 32
            held = new.add("Max", new.add("Min", values, new.constant(limit)), new.constant(-limit))
            steps = new.add("Mul", held, new.constant(16))
            is_inexact = new.add("Sub", new.add("Ceil", steps), new.add("Floor", steps))
            error = new.add("Mul", error, is_inexact)
        return new.cast(new.add("Mul", error, new.constant(_ERRORS[dtype])), dtype)
