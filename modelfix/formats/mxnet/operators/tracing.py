"""Lower a whole graph at given input shapes, gathering every fault on the way."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from modelfix.core.findings import shape_text
from modelfix.core.graph import Graph, Node, Role, Value, upstream
from modelfix.core.interface import Feed, Inference
from modelfix.core.shapes import compatible
from modelfix.export.builder import Builder
from modelfix.export.functions import full
from modelfix.export.sizes import Dim, Shape, SizeSpace
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.mxnet.graph.kinds import canonical
from modelfix.formats.mxnet.graph.training import layers
from modelfix.formats.mxnet.operators.families import LOWERINGS
from modelfix.formats.mxnet.operators.registry import Layer, Lowering, Subgraph


class Fault(NamedTuple):
    """A node that could not be lowered, with its index in the graph and the reason."""

    position: int
    node: Node
    error: Misfit | Unsupported


@dataclass
class Trace:
    """The result of lowering a graph once: the ONNX nodes, each node's outputs, and the faults."""

    onnx: Builder
    tensors: dict[Node, Sequence[Tensor]] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)

    def tensor(self, value: Value) -> Tensor:
        """Return the tensor for a node's output. Raise `Unsupported` if its lowering gave none."""
        outputs = self.tensors[value.node]
        if value.port >= len(outputs):
            raise Unsupported(
                f"output {value.port} of {value.node.name} is asked for, "
                f"but at inference it has {len(outputs)}"
            )
        return outputs[value.port]


class Tracer:
    """Parses a graph's attributes once, and can then lower the graph at any input shapes.

    `unknown` are the nodes that have no lowering. `refused` are those whose attributes or number of
    inputs their lowering does not accept.
    """

    def __init__(self, inference: Inference, opset: int) -> None:
        self.inference = inference
        self.unknown: list[Node] = []
        self.refused: list[Fault] = []
        self._opset = opset
        self._calls: dict[Node, tuple[Lowering, dict[str, Any]]] = {}
        self._parsed: dict[Hashable, dict[str, Any]] = {}
        self._before_layers = upstream(layers(inference.graph))
        for graph in inference.graph.with_subgraphs():
            for position, node in enumerate(graph.nodes):
                if not node.is_variable:
                    self._read(position, node)

    def is_decisive(self, node: Node) -> bool:
        """Return whether the node's operator sorts, ranks or rounds."""
        return node in self._calls and self._calls[node][0].decisive

    def trace(
        self,
        space: SizeSpace,
        inputs: Mapping[str, tuple[Shape, str]],
        with_constants: bool = False,
    ) -> Trace:
        """Lower the graph with `inputs` of these shapes and types, and return the trace.

        An input that `--set` fixes becomes a constant only `with_constants`. Otherwise it is an
        input like any other, so that its shape can be solved for.
        """
        inferred: dict[int, Dim] = {}
        # Trace again whenever an open size was inferred, since earlier nodes did not have it.
        while True:
            known, trace = len(inferred), Trace(Builder(self._opset, space, inferred))
            for feed in sorted(self.inference.feeds, key=lambda feed: feed.constant is not None):
                trace.tensors[feed.node] = [
                    _fed(trace.onnx, feed, *inputs[feed.name], with_constants)
                ]
            self._lower_all(trace)
            if len(inferred) == known:
                return trace

    def _read(self, position: int, node: Node) -> None:
        lowering = LOWERINGS.get(canonical(node.op))
        if not lowering:
            self.unknown.append(node)
            return
        written = node.op, len(node.inputs), *node.attributes.items()
        try:
            if written not in self._parsed:
                self._parsed[written] = lowering.arguments(node.attributes, len(node.inputs))
            self._calls[node] = lowering, self._parsed[written]
        except Unsupported as error:
            self.refused.append(Fault(position, node, error))

    def _lower_all(self, trace: Trace) -> None:
        """Lower every node whose inputs could be lowered, so that one run shows every fault."""
        onnx, graph = trace.onnx, self.inference.graph
        for onnx.position, node in enumerate(graph.nodes):
            onnx.scope, onnx.after_last_layer = node.name, node not in self._before_layers
            try:
                if node.role is Role.PARAMETER:
                    if tensor := _parameter(onnx, node):
                        trace.tensors[node] = [tensor]
                elif self._is_ready(trace, node):
                    self._lower(trace, node)
            except (Misfit, Unsupported) as error:
                trace.faults.append(Fault(onnx.position, node, error))
        for value in (value for value in graph.outputs if value.node in trace.tensors):
            try:
                trace.tensor(value)
            except Unsupported as error:
                trace.faults.append(Fault(len(graph.nodes), value.node, error))

    def _is_ready(self, trace: Trace, node: Node) -> bool:
        inner = (n for graph in node.subgraphs for g in graph.with_subgraphs() for n in g.nodes)
        return (
            node in self._calls
            and all(value.node in trace.tensors for value in node.inputs)
            and all(other.is_variable or other in self._calls for other in inner)
        )

    def _lower(self, trace: Trace, node: Node) -> None:
        lowering, arguments = self._calls[node]
        inputs = [trace.tensor(value) for value in node.inputs]
        if node.subgraphs:
            subgraphs = [self._subgraph(trace.onnx, graph) for graph in node.subgraphs]
            arguments = arguments | {"subgraphs": subgraphs}
        try:
            result = lowering.function(trace.onnx, *inputs, **arguments)
        except (Misfit, ValueError, IndexError, ArithmeticError) as error:
            why = error if isinstance(error, Misfit) else "its attributes do not fit them"
            shapes = ", ".join(shape_text(tensor.shape) for tensor in inputs)
            raise Misfit(f"cannot take {shapes}: {why}") from None
        outputs = [result] if isinstance(result, Tensor) else result
        for port, tensor in enumerate(outputs):
            if any(isinstance(size, int) and size < 0 for size in tensor.shape):
                raise Misfit(f"would give the shape {shape_text(tensor.shape)}")
            if not tensor.name and tensor.values is None:
                tensor.name = node.name + (f"_output{port}" if port else "")
        trace.tensors[node] = outputs

    def _subgraph(self, onnx: Builder, graph: Graph) -> Subgraph:
        calls = ((node, *self._calls[node]) for node in graph.nodes if not node.is_variable)
        layers = [
            Layer(
                canonical(node.op),
                len(node.inputs),
                arguments,
                partial(lowering.function, onnx, **arguments),
            )
            for node, lowering, arguments in calls
        ]
        return Subgraph(partial(self._call, onnx, graph), layers)

    def _call(self, onnx: Builder, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Lower a subgraph with `inputs` for its variables, and return its outputs."""
        variables, outer = _arguments(graph), onnx.scope
        trace = Trace(onnx, {v: [tensor] for v, tensor in zip(variables, inputs, strict=True)})
        for node in (node for node in graph.nodes if not node.is_variable):
            onnx.scope = node.name
            self._lower(trace, node)
        onnx.scope = outer
        return [trace.tensor(value) for value in graph.outputs]


def _fed(onnx: Builder, feed: Feed, shape: Shape, dtype: str, with_constants: bool) -> Tensor:
    """Return the tensor for an input: a graph input, or the constant that `--set` gave it."""
    if feed.constant is None or not with_constants:
        return onnx.input(feed.name, shape, dtype)
    if np.ndim(feed.constant):
        return onnx.constant(feed.constant, dtype)
    return full(onnx, shape, feed.constant, dtype)


def _parameter(onnx: Builder, node: Node) -> Tensor | None:
    """Return a parameter's tensor, or None if it has neither a weight nor a declared shape.

    A missing or misshapen weight is reported elsewhere. It gets a stand-in of the declared shape
    here, so that the trace can go on.
    """
    weight = node.weight
    if weight and weight.dtype == "bfloat16":
        raise Unsupported("bfloat16 weights are not exported: export the float32 model")
    if weight and compatible(node.shape, weight.shape):
        return Tensor(onnx, weight.shape, weight.dtype, node.name, weight=weight)
    if node.shape is None:
        return None
    shape = tuple(size or onnx.open_size(axis) for axis, size in enumerate(node.shape))
    return Tensor(onnx, shape, node.dtype or "float32", node.name)


def _arguments(graph: Graph) -> list[Node]:
    """Return a subgraph's variables in MXNet's order, which is depth first from its outputs."""
    found, seen = [], set()
    pending = [value.node for value in reversed(graph.outputs)]
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            if node.is_variable:
                found.append(node)
            pending += [value.node for value in reversed(node.inputs)]
    return found
