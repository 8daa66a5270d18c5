"""ONNX as a source. Its repair and its export are one file."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, cast

from modelfix.core.assumptions import as_if_stated
from modelfix.core.faults import WRONG_OPTION
from modelfix.core.findings import Finding, Refusal
from modelfix.core.graph import Model, Role
from modelfix.core.interface import Inference, Lowered
from modelfix.core.options import Options
from modelfix.core.results import Inspection, TensorInfo, Validation
from modelfix.formats.base import Format
from modelfix.formats.onnx.graph.records import graph_record
from modelfix.formats.onnx.transforms.types import NO_KERNEL, with_measured_loss

if TYPE_CHECKING:
    from modelfix.formats.onnx.importer import OnnxModel
    from modelfix.validation.references import Reference


class OnnxFormat(Format):
    name = "onnx"
    faults = (NO_KERNEL,)
    suffixes = (".onnx",)
    # onnx's shape inference and converter can crash on a broken graph.
    needs_own_process = True
    is_own_export = True

    def claims(self, path: Path) -> bool:
        return path.name.lower().endswith((".onnx", ".onnx.rejected")) and not path.is_dir()

    def source_for(self, path: Path) -> Path:
        return path

    def sources_in(self, folder: Path, names: list[str]) -> list[Path]:
        # macOS puts a ._ file beside each one that it copies to a foreign disk.
        return [folder / n for n in names if n.lower().endswith(".onnx") and not n.startswith("._")]

    def model_name(self, source: Path) -> str:
        return Path(source.name.removesuffix(".rejected")).stem

    def load(self, source: Path, options: Options) -> OnnxModel:
        from modelfix.formats.onnx.importer import load

        if options.params or options.key_renames:
            message = "--params and --rename-key are not for ONNX, whose file names its own weights"
            raise Refusal(WRONG_OPTION.unfixed(message))
        return load(source)

    def prepare(self, model: Model, options: Options) -> Inference:
        from modelfix.formats.onnx.prepare import prepare

        return prepare(model.graph, _functions(model), options)

    def lower(
        self, model: Model, inference: Inference, options: Options
    ) -> tuple[Lowered | None, list[Finding]]:
        from modelfix.formats.onnx.operators import lower

        return lower(cast("OnnxModel", model), inference)

    def reference(self, model: Model, inference: Inference, options: Options) -> Reference:
        from modelfix.validation.references.onnx.reference import OnnxReference

        own = cast("OnnxModel", model)
        others = (each for each in own.shell.opset_import if each.domain not in ("", "ai.onnx"))
        domains = {each.domain: each.version for each in others}
        written = as_if_stated(options, model.assumptions).source_opset
        ir_version = own.shell.ir_version
        return OnnxReference(model.path, options.asked_opset, ir_version, domains, written)

    def with_measurements(self, finding: Finding, validation: Validation) -> Finding:
        return with_measured_loss(finding, validation)

    def inspect(
        self, model: Model, inference: Inference | None, lowered: Lowered | None
    ) -> Inspection:
        from modelfix.core.onnx_protos import describe
        from modelfix.formats.onnx.prepare import unknown_operators

        graph, functions = model.graph, _functions(model)
        inputs = (
            info for node, info in graph_record(graph).inputs.items() if node.role is Role.INPUT
        )
        used = {*graph.outputs, *(v for g in model.graphs() for n in g.nodes for v in n.inputs)}
        read = {value.node for value in used}
        operators = [node for g in model.graphs() for node in g.nodes if not node.is_variable]
        unknown = {op for node in graph.nodes for op in unknown_operators(node, functions)}
        stored_in = ", ".join(map(str, model.sources()[1:] or [model.path]))
        return Inspection(
            path=str(model.path),
            format=model.format,
            weights=stored_in if model.weights else None,
            inputs=lowered.export.inputs if lowered else tuple(map(describe, inputs)),
            labels=(),
            outputs=lowered.export.outputs
            if lowered
            else tuple(map(describe, graph_record(graph).outputs)),
            other_outputs=tuple(n.name for n in graph.nodes if not n.is_variable and n not in read),
            operators=dict(Counter(node.op for node in operators).most_common()),
            unsupported_operators=tuple(sorted(unknown)),
            tensors=tuple(TensorInfo(w.stored_key, w.shape, w.dtype) for w in model.weights),
        )


def _functions(model: Model) -> set[str]:
    own = cast("OnnxModel", model).shell.functions
    return {f"{each.domain}.{each.name}" if each.domain else each.name for each in own}
