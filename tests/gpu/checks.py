"""Each check raises AssertionError, or returns what it saw. `record.py` writes their models."""

import os
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
from onnx import helper

import modelfix

RECORDED = Path(__file__).parent / "recorded"
CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


def checks(device):
    """With the device `cpu`, only those that do not depend on where the nodes run."""
    answers = sorted(RECORDED.glob("*.npz"))
    found = {f"{path.stem} agrees": partial(agrees, path, device) for path in answers}
    found["a wrong export fails"] = partial(wrong_export_fails, device)
    if device == "cuda":
        others = [auto_takes_the_gpu, samples_agree_with_the_cpu, cpu_nodes_are_named]
        others += [all_on_the_cpu_is_not_cuda, a_hidden_gpu_is_not_cuda]
        found |= {check.__name__.replace("_", " "): check for check in others}
    return found


def expect(result, verdict, provider=None):
    (report,) = result.models
    messages = [finding.message for finding in report.findings if not finding.fixed]
    assert report.verdict == verdict, f"{report.verdict}, not {verdict}: {messages}"
    assert not provider or report.validation.provider == provider, report.validation
    return report


def agrees(answers, device):
    export = answers.with_suffix(".onnx")
    if export.exists():
        result = modelfix.validate(export, data=answers, device=device)
    else:
        result = modelfix.repair(
            RECORDED / f"{answers.stem}-symbol.json", data=answers, device=device
        )
    validation = expect(result, "verified", CUDA if device == "cuda" else CPU).validation
    share = max(output.max_abs_error / (output.tolerance or 1) for output in validation.outputs)
    return f"{share:.2g} of the tolerance, {len(validation.cpu_nodes)} nodes on the CPU"


def dense_export():
    expect(
        modelfix.repair(RECORDED / "dense-symbol.json", out_dir="out", validate=False), "skipped"
    )
    return "out/dense.onnx"


def wrong_export_fails(device):
    model = onnx.load(dense_export())
    kernel = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    kernel.raw_data = (onnx.numpy_helper.to_array(kernel) * np.float32(1.01)).tobytes()
    onnx.save(model, "wrong.onnx")
    report = expect(
        modelfix.validate("wrong.onnx", data=RECORDED / "dense.npz", device=device), "failed"
    )
    assert "mismatch" in [finding.rule for finding in report.findings], report.findings
    return "mismatch"


def auto_takes_the_gpu():
    expect(modelfix.validate(dense_export(), data=RECORDED / "dense.npz"), "verified", CUDA)
    return CUDA


def samples_agree_with_the_cpu():
    export = RECORDED / "control-flow.onnx"
    report = expect(modelfix.validate(export, against=export, device="cuda"), "verified", CUDA)
    return report.validation.reference


def with_a_cpu_operator(*before):
    """CUDA has no kernel for the operators of `ai.onnx.ml`."""
    names = ["x", *(f"t{number}" for number, _ in enumerate(before))]
    nodes = [
        helper.make_node(op, [a, a], [b])
        for op, a, b in zip(before, names, names[1:], strict=False)
    ]
    how = {"name": "scaler", "domain": "ai.onnx.ml", "scale": [2.0], "offset": [1.0]}
    nodes.append(helper.make_node("Scaler", names[-1:], ["y"], **how))
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [4, 4]) for name in "xy")
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    graph = helper.make_graph(nodes, "graph", [x], [y])
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), "model.onnx")
    return "model.onnx"


def cpu_nodes_are_named():
    report = expect(modelfix.validate(with_a_cpu_operator("MatMul"), device="cuda"), "ran", CUDA)
    assert report.validation.cpu_nodes == ("scaler",), report.validation.cpu_nodes
    return "scaler"


def all_on_the_cpu_is_not_cuda():
    refusal = expect(modelfix.validate(with_a_cpu_operator(), device="cuda"), "failed").findings[-1]
    assert "none of the model's nodes" in refusal.message, refusal.message
    notes = expect(modelfix.validate("model.onnx"), "ran", CPU).validation.notes
    assert any("There is a GPU" in note for note in notes), notes
    return "refused with cuda, and said with auto"


def a_hidden_gpu_is_not_cuda():
    with patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""):
        assert expect(modelfix.validate(dense_export(), device="cuda"), "failed").exit_code == 2
    return "exit 2"
