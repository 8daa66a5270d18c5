"""Stand in for a bfloat16 export that onnxruntime cannot run."""

from pathlib import Path

from onnx import TensorProto

from modelfix.core import faults
from modelfix.core.findings import Finding
from modelfix.core.onnx_wire import read_skeleton
from modelfix.core.options import Options
from modelfix.validation.child import ChildError, within_budget
from modelfix.validation.graphs.halves import emulate_bfloat16, has_bfloat16
from modelfix.validation.runtime import check_export


def emulated(path: Path, folder: Path, options: Options) -> tuple[Path, Finding] | None:
    """Write a copy into `folder` if the export needs one. Return it, and the warning."""
    model = read_skeleton(path)
    if not has_bfloat16(model):
        return None
    ends = [*model.graph.input, *model.graph.output]
    has_such_ends = any(each.type.tensor_type.elem_type == TensorProto.BFLOAT16 for each in ends)
    try:
        with within_budget(options):
            check_export(path)
    except ChildError as error:
        # An invalid file stays invalid, and CUDA has kernels that the CPU lacks.
        if "NOT_IMPLEMENTED" not in str(error) or (options.device == "cuda" and not has_such_ends):
            return None
        cause = "onnxruntime's CPU provider has no bfloat16 kernel for a node of the export"
    else:
        if not has_such_ends:
            return None
        cause = "onnxruntime takes and gives no arrays in bfloat16"
    emulate_bfloat16(path, copy := folder / "emulated.onnx")
    message = f"{cause}\nA copy in float32, which rounds each result to bfloat16, was run instead"
    return copy, faults.EMULATED.unfixed(message)
