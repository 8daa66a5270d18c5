"""Walk a model in order, and put in the casts that its nodes need."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from modelfix.core.graph import Graph, Node, Value
from modelfix.core.onnx_protos import dtype_name
from modelfix.formats.onnx.graph.constants import constant_of
from modelfix.formats.onnx.graph.records import graph_record, node_record, tensor_name, values_of
from modelfix.formats.onnx.importer import OnnxModel
from modelfix.formats.onnx.importer.editing import Editor
from modelfix.formats.onnx.transforms.types.functions import wanted_by_function
from modelfix.formats.onnx.transforms.types.inference import Types, tensor_type
from modelfix.formats.onnx.transforms.types.promotion import is_made_by_repair, wanted_types

SINGLE, DOUBLE = TensorProto.FLOAT, TensorProto.DOUBLE


class Caster:
    """Mends the types in `model` when it is made. If it `narrows`, missing kernels too.

    Afterwards three maps, by the names of tensors, say what it found: `casts` describes the casts
    for mixed types, `narrowed` has the operators that now compute in float32, and `needs_opset` the
    opsets for nodes whose types the model's opset lacks.
    """

    def __init__(self, model: OnnxModel, narrows: bool) -> None:
        self.casts: dict[str, str] = {}
        self.narrowed: dict[str, str] = {}
        self.needs_opset: dict[str, int] = {}
        self._model, self._narrows = model, narrows
        self._types, self._editor = Types(model), Editor(model)
        self._functions = {(f.domain, f.name, f.overload): f for f in model.shell.functions}
        # The values whose type may differ from what the file's author had in mind.
        self._promoted: set[Value] = set()
        # For each output of a narrowed node, the cast that gives it in float64.
        self._widened: dict[Value, Value] = {}
        self._made: dict[tuple[Graph, Value, int], Value] = {}
        self._renamed: dict[Value, Value] = {}
        self._walk(model.graph)
        self._editor.finish(self._widened | self._renamed)
        self._drop_unread()

    def _walk(self, graph: Graph) -> None:
        self._types.declare(graph)
        for node in graph.nodes:
            if node.is_variable:
                continue
            node.inputs = [self._widened.get(value, value) for value in node.inputs]
            for inner in node.subgraphs:
                self._walk(inner)
            self._mend(graph, node)
        graph.outputs = [self._widened.get(value, value) for value in graph.outputs]
        self._keep_declared_outputs(graph)

    def _mend(self, graph: Graph, node: Node) -> None:
        given, opset = [*map(self._types.code, node.inputs)], self._model.opset or 0
        wanted, needed = wanted_types(node, given, opset)
        if node.op in ("Loop", "Scan") and node.subgraphs:
            wanted = self._as_the_body_declares(node, wanted)
        proto = node_record(node).proto
        if function := self._functions.get((proto.domain, proto.op_type, proto.overload)):
            wanted = wanted_by_function(function, node, self._types, opset)
        if needed > opset:
            self.needs_opset[node.name] = needed
        pairs = [
            (have, want)
            for value, have, want in zip(node.inputs, given, wanted, strict=True)
            if have != want and not is_made_by_repair(value)
        ]
        is_narrowed = False
        if DOUBLE in wanted and self._narrows and not node.subgraphs:
            single = [SINGLE if code == DOUBLE else code for code in wanted]
            if not self._types.has_kernel(node, wanted) and self._types.has_kernel(node, single):
                # A node that has float32 inputs of its own has no float64 result to keep.
                is_narrowed = (SINGLE, DOUBLE) not in pairs
                pairs = pairs if is_narrowed else [(DOUBLE, SINGLE)]
                wanted = single
        if pairs:
            ways = (f"{dtype_name(have)} to {dtype_name(want)}" for have, want in pairs)
            self.casts[node.name] = (
                f"{node.op} has an input cast from {', '.join(dict.fromkeys(ways))}"
            )
        inner = [value for each in node.subgraphs for value in each.outputs]
        if pairs or not self._promoted.isdisjoint([*node.inputs, *inner]):
            self._promoted.update(values_of(node))
        if is_narrowed:
            self._types.visit(node)
        doubles = [v for v in values_of(node) if is_narrowed and self._types.code(v) == DOUBLE]
        for slot, (have, want) in enumerate(zip(given, wanted, strict=True)):
            if have != want:
                node.inputs[slot] = self._cast(graph, node, node.inputs[slot], want)
        self._types.visit(node)
        if is_narrowed:
            self.narrowed[node.name], node_record(node).is_narrowed = node.op, True
            for value in doubles:
                self._widened[value] = self._cast_under_its_name(node, value, DOUBLE)

    def _as_the_body_declares(self, node: Node, wanted: list[int]) -> list[int]:
        """Return the types for a loop's inputs, with those that it carries as its body has them."""
        declared = [self._types.code(Value(n)) for n in graph_record(node.subgraphs[0]).inputs]
        if len(declared) != len(wanted):
            return wanted
        return [
            inner if own and inner else own for own, inner in zip(wanted, declared, strict=True)
        ]

    def _cast(self, graph: Graph, reader: Node, value: Value, code: int) -> Value:
        """Return a value in another type, for a node that reads it."""
        if (graph, value, code) not in self._made:
            name = self._editor.fresh(f"{tensor_name(value)}_{dtype_name(code)}")
            constant = constant_of(value) if is_made_by_repair(value) else None
            dtype = helper.tensor_dtype_to_np_dtype(code)
            if constant is None:
                new = self._model.new_node("Cast", name, value, to=code)
            else:
                new = self._model.new_constant(name, _within(constant, dtype), dtype.name)
            self._editor.before[reader].append(new)
            self._types.known[Value(new)] = tensor_type(code)
            self._made[graph, value, code] = Value(new)
        return self._made[graph, value, code]

    def _cast_under_its_name(self, after: Node, value: Value, code: int) -> Value:
        """Return a cast of an operator's output, which takes over that output's name."""
        name = self._editor.take_name(value, f"_{dtype_name(self._types.code(value))}")
        new = self._model.new_node("Cast", name, value, to=code)
        self._editor.after[after].append(new)
        self._types.known[Value(new)] = tensor_type(code)
        if value in self._promoted:
            self._promoted.add(Value(new))
        return Value(new)

    def _keep_declared_outputs(self, graph: Graph) -> None:
        """Cast back the outputs that a promotion took away from their declared types."""
        for place, info in enumerate(graph_record(graph).outputs):
            value, declared = graph.outputs[place], info.type.tensor_type.elem_type
            if (
                value in self._promoted
                and declared
                and self._types.code(value) not in (0, declared)
            ):
                if value not in self._renamed:
                    self._renamed[value] = self._cast_under_its_name(
                        graph.nodes[-1], value, declared
                    )
                graph.outputs[place] = self._renamed[value]

    def _drop_unread(self) -> None:
        """Remove the constants that were written anew in another type."""
        graphs = self._model.graphs()
        read = {value.node for graph in graphs for value in graph.outputs}
        read.update(value.node for g in graphs for node in g.nodes for value in node.inputs)
        spare = {value.node for _, value, _ in self._made if is_made_by_repair(value)}
        for graph in graphs if spare else ():
            graph.nodes = [node for node in graph.nodes if node in read or node not in spare]


def _within(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return floats limited to a type's range. Exporters write the largest float for "no bound"."""
    if dtype.kind == "f":
        largest = float(np.finfo(dtype).max)
        return np.where(np.isinf(values), values, np.clip(values.astype("f8"), -largest, largest))
    limits = np.iinfo(dtype)
    exact = [int(min(max(x, limits.min), limits.max)) for x in values.ravel().tolist()]
    return np.array(exact, dtype).reshape(values.shape)
