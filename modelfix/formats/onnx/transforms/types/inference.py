"""Follow element types through a graph one node at a time, so that each repair counts at once.

onnx's inference of a whole model cannot do that: after a node of mixed types, its types are wrong.
"""

from collections.abc import Sequence

from onnx import NodeProto, TensorProto, TypeProto, checker, defs, helper, shape_inference

from modelfix.core.graph import Graph, Node, Value
from modelfix.formats.onnx.graph import runtime
from modelfix.formats.onnx.graph.records import ABSENT, bare_proto, graph_record, node_record
from modelfix.formats.onnx.importer import OnnxModel
from modelfix.formats.onnx.importer.tensors import OnnxWeight

# The element types by the names that schemas and onnxruntime give their tensors.
CODES = {f"tensor({name.lower()})": code for name, code in TensorProto.DataType.items()}
# onnxruntime registers float64 kernels for these, which then refuse to run.
_STUB_KERNELS = {"GRU", "LSTM"}


def tensor_type(code: int) -> TypeProto:
    """Return the type of a tensor of these elements and any shape."""
    return helper.make_tensor_type_proto(code, None)


class Types:
    """The types, without shapes, of the values that have been visited."""

    def __init__(self, model: OnnxModel) -> None:
        self._shell, self._opset = model.shell, model.opset or 0
        self.known: dict[Value, TypeProto] = {}
        self._inferred: dict[bytes, list[TypeProto | None]] = {}
        self._loads: dict[bytes, bool] = {}

    def code(self, value: Value) -> int:
        """Return a tensor's element type, or 0 if it is unknown or the value is no tensor."""
        return self.known[value].tensor_type.elem_type if value in self.known else 0

    def declare(self, graph: Graph) -> None:
        """Note the types of a graph's inputs and weights."""
        for node, info in graph_record(graph).inputs.items():
            if code := info.type.tensor_type.elem_type:
                self.known[Value(node)] = tensor_type(code)
            elif info.type.WhichOneof("value") not in (None, "tensor_type"):
                self.known[Value(node)] = info.type
        for node in graph.nodes:
            if isinstance(node.weight, OnnxWeight):
                stored = node.weight.proto
                tensor = stored if isinstance(stored, TensorProto) else stored.values
                self.known[Value(node)] = tensor_type(tensor.data_type)

    def visit(self, node: Node) -> None:
        """Note the types of an operator's outputs. Its inputs and subgraphs must be visited."""
        attributes = node_record(node).proto.attribute
        if node.subgraphs:
            results = node.subgraphs[0].outputs if node.op in ("If", "Loop", "Scan") else []
            # A loop's body gives its condition first.
            found = [self.known.get(value) for value in results[node.op == "Loop" :]]
        elif node.op == "Constant" and attributes and attributes[0].HasField("t"):
            found = [tensor_type(attributes[0].t.data_type)]
        elif all(value in self.known or value is ABSENT for value in node.inputs):
            proto, types = bare_proto(node), [*map(self.known.get, node.inputs)]
            if (key := _key(proto, types)) not in self._inferred:
                self._inferred[key] = self._infer(proto, types)
            found = self._inferred[key]
        else:
            found = []
        self.known |= {Value(node, port): kind for port, kind in enumerate(found) if kind}

    def has_kernel(self, node: Node, codes: Sequence[int]) -> bool:
        """Return whether onnxruntime runs a node whose inputs have these element types."""
        if node.op in _STUB_KERNELS and TensorProto.DOUBLE in codes:
            return False
        pairs = zip(node.inputs, codes, strict=True)
        types = [tensor_type(code) if code else self.known.get(value) for value, code in pairs]
        if (key := _key(proto := bare_proto(node), types)) not in self._loads:
            model = runtime.alone(proto, types, self._shell)
            self._loads[key] = runtime.output_types(model) is not None
        return self._loads[key]

    def _infer(self, proto: NodeProto, types: list[TypeProto | None]) -> list[TypeProto | None]:
        model = runtime.alone(proto, types, self._shell)
        try:
            outputs = shape_inference.infer_shapes(model).graph.output
        except (shape_inference.InferenceError, checker.ValidationError, ValueError):
            outputs = model.graph.output
        found = {info.name: info.type for info in outputs if _is_stated(info.type)}
        if not found and proto.domain:  # onnx does not know onnxruntime's own operators.
            names = zip(outputs, runtime.output_types(model) or (), strict=False)
            found = {info.name: tensor_type(CODES[name]) for info, name in names if name in CODES}
        for kind in found.values():
            if kind.HasField("tensor_type"):
                kind.tensor_type.ClearField("shape")
        found = _by_schema(proto, types, self._opset) | found
        return [found.get(name) for name in proto.output]


def _is_stated(kind: TypeProto) -> bool:
    return bool(kind.tensor_type.elem_type) or kind.WhichOneof("value") not in (None, "tensor_type")


def _by_schema(node: NodeProto, types: list[TypeProto | None], opset: int) -> dict[str, TypeProto]:
    """Return the outputs whose type the schema ties to an input's.

    onnx's inference of some operators gives up when it has no shapes.
    """
    if node.domain or not defs.has(node.op_type, opset):
        return {}
    schema = defs.get_schema(node.op_type, opset)
    bound = {f.type_str: kind for f, kind in zip(schema.inputs, types, strict=False) if kind}
    outputs = zip(node.output, schema.outputs, strict=False)
    return {name: bound[formal.type_str] for name, formal in outputs if formal.type_str in bound}


def _key(proto: NodeProto, types: Sequence[TypeProto | None]) -> bytes:
    parts = (each.SerializeToString() if each else b"" for each in (proto, *types))
    return b"|".join(parts)
