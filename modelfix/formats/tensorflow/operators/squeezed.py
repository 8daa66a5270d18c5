"""Give an output the rank that a Squeeze without axes gives it at run time.

Such a Squeeze also drops a free axis whenever its size is 1, as with a batch of one example. A
`Tensor` has one rank, so the lowering keeps that axis, and it is dropped at the output instead.
"""

from collections.abc import Iterator

from modelfix.core.graph import Graph, Node, Value
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.graph.kinds import kinds
from modelfix.formats.tensorflow.graph.nodes import attribute
from modelfix.formats.tensorflow.operators.tracing import Trace

_KEEPING_THE_SHAPE = kinds("""
    Abs Add AddV2 Cast ClipByValue Equal Exp Floor Greater GreaterEqual Identity Less LessEqual Log
    LogSoftmax Maximum Minimum Mul Neg Pow RealDiv Relu Round Sigmoid Softmax Softplus Sqrt Square
    StopGradient Sub Tanh
""")


def squeezed_outputs(graph: Graph, trace: Trace) -> Iterator[Tensor]:
    """Yield the trace's outputs, with ONNX's own Squeeze after those that have such a shape."""
    squeezed: set[Node] = set()

    def is_scalar(value: Value) -> bool:
        x = trace.values[value.node][value.port]
        return isinstance(x, Tensor) and not x.rank

    for node in graph.nodes:
        if node.op == "Squeeze" and not attribute(node, "squeeze_dims"):
            squeezed.add(node)
        elif squeezed and node.op in _KEEPING_THE_SHAPE:
            sources = {value.node for value in node.inputs if not is_scalar(value)}
            if sources and sources <= squeezed:
                squeezed.add(node)
    for value, x in zip(graph.outputs, trace.outputs, strict=True):
        is_free = not all(isinstance(size, int) for size in x.shape)
        yield x.apply("Squeeze") if is_free and value.node in squeezed else x
