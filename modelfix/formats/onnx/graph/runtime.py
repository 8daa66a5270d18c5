"""Ask onnxruntime whether it loads a tiny model. It has no other way to state its limits."""

import os
from collections.abc import Iterable, Sequence

from onnx import ModelProto, NodeProto, TypeProto, helper

from modelfix.core.onnx_protos import all_nodes

# Every supported onnxruntime reads this IR version.
SAFE_IR = 10
_FATAL = 4


def output_types(model: ModelProto) -> list[str] | None:
    """Return the outputs' types, such as `tensor(float)`, or None if the model does not load."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _FATAL, 1
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0
        )
    except Exception:  # Its errors share no narrower class.
        return None
    return [output.type for output in session.get_outputs()]


def alone(node: NodeProto, types: Sequence[TypeProto | None], shell: ModelProto) -> ModelProto:
    """Return a model of one node, whose inputs have these types and names of their own.

    It takes its opsets, and the local functions that the node calls, from `shell`.
    """
    model = ModelProto(ir_version=max(SAFE_IR, shell.ir_version), opset_import=shell.opset_import)
    model.graph.name = "alone"
    model.graph.node.append(node)
    for name, kind in zip(node.input, types, strict=True):
        if name and kind:
            model.graph.input.append(helper.make_value_info(name, kind))
    for name in filter(None, node.output):
        model.graph.output.add(name=name)
    called = _operators([node])
    while more := [
        function
        for function in shell.functions
        if (function.domain, function.name) in called and function not in model.functions
    ]:
        model.functions.extend(more)
        called = _operators(node for function in more for node in function.node)
    return model


def _operators(nodes: Iterable[NodeProto]) -> set[tuple[str, str]]:
    return {(node.domain, node.op_type) for node in all_nodes(nodes)}
