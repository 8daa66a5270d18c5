"""Which opsets a graph fits, and which versions the installed onnxruntime reads."""

from collections.abc import Iterable
from functools import cache

import onnx
from onnx import NodeProto, TensorProto, helper

from modelfix.formats.onnx.graph.runtime import SAFE_IR, output_types

# Every supported onnxruntime reads these opsets, so only newer ones have to be tried on it.
OLDEST_OPSET, SAFE_OPSET = 7, 21
# A model that is too old for onnxruntime is converted to this opset, unless `--opset` names one.
OLD_MODELS_OPSET = 13


def fitting_opsets(nodes: Iterable[NodeProto], domain: str, opsets: Iterable[int]) -> list[int]:
    """Return those of the `opsets` whose schemas accept the nodes' inputs and attributes.

    Only the operators that onnx knows in `domain` are checked.
    """
    forms = {
        (node.op_type, len(node.input), frozenset(each.name for each in node.attribute))
        for node in nodes
        if node.domain == domain and onnx.defs.has(node.op_type, domain)
    }
    return [opset for opset in opsets if all(_fits(*form, domain, opset) for form in forms)]


def _fits(op: str, inputs: int, attributes: frozenset[str], domain: str, opset: int) -> bool:
    try:
        schema = onnx.defs.get_schema(op, opset, domain)
    except onnx.defs.SchemaError:
        return False
    required = {name for name, attribute in schema.attributes.items() if attribute.required}
    has_attributes = required <= attributes <= schema.attributes.keys()
    return (
        has_attributes and schema.min_input <= inputs <= schema.max_input and not schema.deprecated
    )


def lowest_ir(opset: int) -> int:
    """Return the IR version of the first onnx release that had `opset`."""
    # A row of the table starts with a release, its IR version and its newest opset.
    ir_versions = [row[1] for row in helper.VERSION_TABLE if row[2] >= opset]
    return min(ir_versions, default=onnx.IR_VERSION)


def newest_opset_of(ir_version: int) -> int:
    """Return the newest opset that was released with an IR version, up to `SAFE_OPSET`."""
    opsets = [row[2] for row in helper.VERSION_TABLE if row[1] == ir_version]
    return min(max(opsets, default=SAFE_OPSET), SAFE_OPSET)


def readable_ir(wanted: int) -> int:
    """Return the newest IR version up to `wanted` that both onnx and onnxruntime read."""
    newer = range(min(wanted, onnx.IR_VERSION), SAFE_IR, -1)
    return next((ir for ir in newer if _runtime_reads(ir, SAFE_OPSET)), min(wanted, SAFE_IR))


def readable_opset(wanted: int) -> int:
    """Return the newest opset up to `wanted` that both onnx and onnxruntime read."""
    newer = range(min(wanted, onnx.defs.onnx_opset_version()), SAFE_OPSET, -1)
    return next((n for n in newer if _runtime_reads(SAFE_IR, n)), min(wanted, SAFE_OPSET))


@cache
def _runtime_reads(ir_version: int, opset: int) -> bool:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, []) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "probe", [x], [y])
    opsets = [helper.make_opsetid("", opset)]
    model = helper.make_model(graph, ir_version=ir_version, opset_imports=opsets)
    return output_types(model) is not None
