"""Choose the types for the arguments of a local function, from the nodes that read them."""

from collections import defaultdict

from onnx import FunctionProto, NodeProto

from modelfix.core.graph import Node, Value
from modelfix.core.onnx_protos import subgraphs
from modelfix.formats.onnx.graph.records import ABSENT, node_record
from modelfix.formats.onnx.importer.wiring import operator
from modelfix.formats.onnx.transforms.types.inference import Types, tensor_type
from modelfix.formats.onnx.transforms.types.promotion import wanted_types


def wanted_by_function(function: FunctionProto, call: Node, types: Types, opset: int) -> list[int]:
    """Return the type for each argument: the one that all its readers want, or else its own.

    Other calls may give the function other types, so nothing is cast within it. The types of the
    call's outputs are noted in `types`, since onnx cannot infer all of them without shapes.
    """
    codes = [*map(types.code, call.inputs)]
    opsets = {each.version for each in function.opset_import if not each.domain}
    if opsets - {opset} or any(any(True for _ in subgraphs(each)) for each in function.node):
        return codes
    values = dict(zip(function.input, call.inputs, strict=False))
    wishes: defaultdict[str, set[int]] = defaultdict(set)
    for proto in function.node:
        node = operator(_bound(proto, function, node_record(call).proto))
        node.inputs = [values.get(name, ABSENT) for name in proto.input]
        given = [*map(types.code, node.inputs)]
        wanted, _ = wanted_types(node, given, opset)
        for slot, name in enumerate(proto.input):
            wishes[name].add(wanted[slot])
            if wanted[slot] != given[slot]:
                node.inputs[slot] = Value(Node("Cast", name))
                types.known[node.inputs[slot]] = tensor_type(wanted[slot])
        types.visit(node)
        values |= {name: Value(node, port) for port, name in enumerate(proto.output) if name}
    for port, name in enumerate(function.output):
        if values.get(name) in types.known:
            types.known[Value(call, port)] = types.known[values[name]]
    for slot, name in enumerate(function.input[: len(codes)]):
        if len(wishes[name]) == 1:
            (codes[slot],) = wishes[name]
    return codes


def _bound(proto: NodeProto, function: FunctionProto, call: NodeProto) -> NodeProto:
    """Return a copy of a function's node, with the attributes that it takes from this call."""
    given = {each.name: each for each in (*function.attribute_proto, *call.attribute)}
    copy = NodeProto()
    copy.CopyFrom(proto)
    copy.ClearField("attribute")
    for own in proto.attribute:
        value = given.get(own.ref_attr_name) if own.ref_attr_name else own
        if value is not None and not value.ref_attr_name:
            copy.attribute.append(value)
            copy.attribute[-1].name = own.name
    return copy
