"""Lower a whole graph at given input shapes, gathering every fault on the way."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

from modelfix.core.findings import shape_text
from modelfix.core.graph import Graph, Node, Role, Value
from modelfix.core.interface import Feed
from modelfix.export.builder import Builder
from modelfix.export.kernels import WideningBuilder
from modelfix.export.sizes import Shape, SizeSpace
from modelfix.export.tensor import Misfit, NeedsOpset, Tensor, Unsupported
from modelfix.formats.tensorflow.graph.calls import every_node
from modelfix.formats.tensorflow.graph.native import arguments_of
from modelfix.formats.tensorflow.graph.nodes import dtype_name, type_of
from modelfix.formats.tensorflow.operators.families import LOWERINGS
from modelfix.formats.tensorflow.operators.folding import Folder, symbolic
from modelfix.formats.tensorflow.operators.registry import Argument, Lowering, grouped
from modelfix.formats.tensorflow.operators.values import (
    PLAIN_TYPES,
    Bfloat16,
    Complex,
    Composite,
    Operand,
    from_dims,
)


class NoLowering(Unsupported):
    """The operator has no lowering at all."""


class _Blocked(Exception):
    """A subgraph's output could not be lowered. The fault is on record, at its own node."""


@dataclass
class Trace:
    """The result of lowering a graph once: the ONNX nodes, each node's outputs, and the faults.

    `values` is of the top-level graph. `faults` has the nodes of subgraphs too. `first_misfit` is
    the position of the first top-level node that rejects its inputs.
    """

    onnx: Builder
    values: dict[Node, list[Operand]] = field(default_factory=dict)
    faults: dict[Node, Misfit | Unsupported] = field(default_factory=dict)
    outputs: list[Tensor] = field(default_factory=list)
    first_misfit: int | None = None
    # The graphs that are being lowered with their values, the innermost last.
    scopes: list[tuple[Graph, dict[Node, list[Operand]]]] = field(default_factory=list)
    reached: set[Node] = field(default_factory=set)


class Tracer:
    """Parses a graph's attributes once, and can then lower the graph at any input shapes.

    The `opset` rises to what the lowerings need, unless it `is_stated`.
    """

    def __init__(self, graph: Graph, opset: int, is_stated: bool) -> None:
        self.graph, self.opset = graph, opset
        # The operator for which the opset was raised.
        self.opset_reason = ""
        self._is_stated = is_stated
        self._folder = Folder()
        self._readers = cache(Graph.readers)
        self._calls: dict[Node, list[tuple[Lowering, dict[str, Any] | Unsupported]]] = {}

    def trace(self, space: SizeSpace, inputs: Sequence[tuple[Feed, Shape]]) -> Trace:
        """Lower the graph with inputs of these shapes, and return the trace."""
        while True:
            trace = Trace(WideningBuilder(self.opset, space, {}))
            for feed, shape in inputs:
                if feed.dtype in PLAIN_TYPES:
                    trace.values[feed.node] = [trace.onnx.input(feed.name, shape, feed.dtype)]
            self.lower_all(trace, self.graph, trace.values)
            self._take_outputs(trace)
            needed = [(e.opset, n.op) for n, e in trace.faults.items() if isinstance(e, NeedsOpset)]
            if self._is_stated or not needed:
                return trace
            self.opset, self.opset_reason = max(needed)

    def refused(self, trace: Trace) -> dict[Node, Unsupported]:
        """Return the nodes that cannot be exported, also those that the trace did not reach."""
        found = {n: e for n, e in trace.faults.items() if isinstance(e, Unsupported)}
        if trace.faults:
            for node in self._unreached(trace):
                errors = [each for _, each in self._bound(node) if isinstance(each, Unsupported)]
                if len(errors) == len(self._bound(node)):
                    found.setdefault(node, errors[0] if errors else NoLowering())
        return found

    def _take_outputs(self, trace: Trace) -> None:
        for value in (value for value in self.graph.outputs if value.node in trace.values):
            output = _at(trace.values, value)
            if isinstance(output, Tensor):
                trace.outputs.append(output)
            else:
                trace.faults[value.node] = Unsupported(f"an output cannot be {output.kind}")

    def _unreached(self, trace: Trace) -> Iterator[Node]:
        nodes = (node for node in every_node(self.graph) if node not in trace.reached)
        return (node for node in nodes if node.inputs and node not in trace.faults)

    def _readers_of(self, graph: Graph, value: Value) -> list[Node]:
        """Return the nodes that read a tensor. An Identity counts only where a graph ends."""
        found, pending = [], [value]
        for each in pending:
            for node, slot in self._readers(graph)[each.node]:
                if node.inputs[slot] != each:
                    continue
                if node.op == "Identity" and Value(node) not in graph.outputs:
                    pending.append(Value(node))
                else:
                    found.append(node)
        return found

    def _bound(self, node: Node) -> list[tuple[Lowering, dict[str, Any] | Unsupported]]:
        """Return a node's lowerings, each with its keyword arguments or with why it has none."""
        if node not in self._calls:
            self._calls[node] = []
            for lowering in LOWERINGS.get(node.op, ()):
                try:
                    self._calls[node].append((lowering, lowering.attributes(node)))
                except Unsupported as error:
                    self._calls[node].append((lowering, error))
        return self._calls[node]

    def lower_all(self, trace: Trace, graph: Graph, values: dict[Node, list[Operand]]) -> None:
        """Lower every node whose inputs could be lowered, so that one run shows every fault."""
        onnx = trace.onnx
        trace.scopes.append((graph, values))
        for position, node in enumerate(graph.nodes):
            if node in values or not all(value.node in values for value in node.inputs):
                continue
            onnx.scope = node.name
            if graph is self.graph:
                onnx.position = position
            trace.reached.add(node)
            try:
                values[node] = self._lower(trace, node, [_at(values, v) for v in node.inputs])
            except _Blocked:
                pass
            except (Misfit, Unsupported) as error:
                trace.faults[node] = error
                if isinstance(error, Misfit) and trace.first_misfit is None:
                    trace.first_misfit = onnx.position
        trace.scopes.pop()

    def _lower(self, trace: Trace, node: Node, inputs: list[Operand]) -> list[Operand]:
        onnx = trace.onnx
        if node.op == "Const":
            return [self._folder.const(onnx, node)]
        if node.role is Role.INPUT:
            raise Unsupported(f"an input cannot be of type {node.dtype}")
        if node.op == "Identity" and len(inputs) == 1:
            return inputs
        known = None
        try:
            if self._folder.can_fold(node, inputs):
                outputs = self._folder.fold(onnx, node, inputs, partial(self._called, trace))
            elif (known := symbolic(node, inputs)) and all(None not in a.flat for a in known):
                dtype = dtype_name(type_of(Value(node)))
                return [from_dims(onnx, array, dtype) for array in known]
            else:
                outputs = self._called(trace, node, inputs)
        except (Misfit, ValueError, IndexError, ArithmeticError) as error:
            why = error if isinstance(error, Misfit) else "its attributes do not fit them"
            shapes = (shape_text(x.shape) if isinstance(x, Tensor) else x.kind for x in inputs)
            raise Misfit(f"cannot take {', '.join(shapes)}: {why}") from error
        for port, tensor in enumerate(outputs):
            if not isinstance(tensor, Tensor):
                continue
            if any(isinstance(size, int) and size < 0 for size in tensor.shape):
                raise Misfit(f"would give the shape {shape_text(tensor.shape)}")
            if known and tensor.dtype != "bool":
                tensor.entries = known[port]
            if not tensor.name and tensor.values is None:
                tensor.name = f"{node.name}:{port}"
        return outputs

    def _called(self, trace: Trace, node: Node, inputs: list[Operand]) -> list[Operand]:
        """Return the outputs of the first lowering that covers the node."""
        if not self._bound(node):
            raise NoLowering
        may_round = node.op == "Cast" or any(isinstance(x, Bfloat16) for x in inputs)
        if may_round and not node.subgraphs:
            inputs = [x.wide if isinstance(x, Bfloat16) else x for x in inputs]
        arguments, errors = grouped(node, inputs), []
        for lowering, keywords in self._bound(node):
            if not lowering.takes(arguments):
                continue
            if isinstance(keywords, Unsupported):
                errors.append(keywords)
                continue
            try:
                converted = [*lowering.converted(arguments)]
            except Unsupported as error:
                errors.append(error)
                continue
            if "subgraphs" in lowering.keywords:
                keywords = keywords | {"subgraphs": [_Call(self, trace, g) for g in node.subgraphs]}
            if "earlier" in lowering.keywords:
                keywords = keywords | {"earlier": partial(_at, trace.scopes[-1][1])}
            if "readers" in lowering.keywords:
                keywords = keywords | {"readers": partial(self._readers_of, trace.scopes[-1][0])}
            outputs = _apply(trace.onnx, lowering, converted, keywords)
            if outputs is not None:
                return _rounded(node, outputs) if may_round else outputs
        strange = next((x.kind for x in inputs if isinstance(x, Composite)), "these inputs")
        raise errors[-1] if errors else Unsupported(f"it is not lowered for {strange}")


@dataclass(frozen=True)
class _Call:
    tracer: Tracer
    trace: Trace
    graph: Graph

    def __call__(self, arguments: Sequence[Operand]) -> list[Operand]:
        values = self._lowered(self.trace, arguments)
        if not all(value.node in values for value in self.graph.outputs):
            raise _Blocked
        return [_at(values, value) for value in self.graph.outputs]

    def traced(self, arguments: Sequence[Operand]) -> dict[Node, list[Operand]]:
        return self._lowered(replace(self.trace, faults={}), arguments)

    def _lowered(self, trace: Trace, arguments: Sequence[Operand]) -> dict[Node, list[Operand]]:
        nodes, outer = arguments_of(self.graph), trace.onnx.scope
        values = {node: [each] for node, each in zip(nodes, arguments, strict=True)}
        self.tracer.lower_all(trace, self.graph, values)
        trace.onnx.scope = outer
        return values


def _at(values: Mapping[Node, list[Operand]], value: Value) -> Operand:
    """Return what a node gave at one port. Raise `Unsupported` if its lowering gives none there."""
    outputs = values[value.node]
    if value.port >= len(outputs):
        raise Unsupported(f"it needs output {value.port} of {value.node.op}, which is not exported")
    return outputs[value.port]


def _apply(
    onnx: Builder, lowering: Lowering, arguments: list[Any], keywords: Mapping[str, Any]
) -> list[Operand] | None:
    """Call a lowering, for complex numbers once for each part. Return None if it declines."""
    if lowering.partwise and any(map(_is_complex, arguments)):
        sides = (
            _apply(onnx, lowering, [_part(each, side) for each in arguments], keywords)
            for side in (0, 1)
        )
        real, imag = sides
        assert real and imag
        return [Complex(a, a).with_parts([a, b]) for a, b in zip(real, imag, strict=True)]  # type: ignore[arg-type, list-item]
    result = lowering.function(onnx, *arguments, **keywords)
    if result is None:
        return None
    return [result] if isinstance(result, Tensor | Composite) else [*result]


def _rounded(node: Node, outputs: list[Operand]) -> list[Operand]:
    """Return a node's outputs, of which those that TensorFlow has in bfloat16 are rounded."""
    return [
        Bfloat16.rounded(x)
        if isinstance(x, Tensor) and type_of(Value(node, port)).name == "bfloat16"
        else x
        for port, x in enumerate(outputs)
    ]


def _is_complex(argument: Argument) -> bool:
    if isinstance(argument, list):
        return any(isinstance(each, Complex) for each in argument)
    return isinstance(argument, Complex)


def _part(argument: Any, side: int) -> Any:
    if isinstance(argument, list):
        return [_part(each, side) for each in argument]
    return argument.parts()[side] if isinstance(argument, Complex) else argument
