"""TensorFlow's checkpoints, SavedModels and frozen graphs."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, cast

from modelfix.findings import Finding, Refusal
from modelfix.formats.base import Format
from modelfix.graph import Model, Role
from modelfix.importers.tensorflow import locate
from modelfix.interface import Inference, Lowered
from modelfix.options import Options
from modelfix.results import Inspection, TensorInfo

if TYPE_CHECKING:
    from modelfix.importers.tensorflow.model import LoadedModel
    from modelfix.validation.references import Reference


class TensorFlowFormat(Format):
    name = "tensorflow"
    needs_own_process = True

    def claims(self, path: Path) -> bool:
        return locate.claims(path)

    def source_for(self, path: Path) -> Path:
        return locate.source_for(path)

    def sources_in(self, folder: Path, names: list[str]) -> list[Path]:
        return locate.sources_in(folder, names)

    def model_name(self, source: Path) -> str:
        return locate.model_name(source)

    def is_weights(self, path: Path) -> bool:
        return locate.is_weights(path)

    def has_signature(self, model: Model) -> bool:
        return bool(_own(model).signatures)

    def load(self, source: Path, options: Options) -> Model:
        from modelfix.importers.tensorflow.model import load

        return load(source, options.params)

    def prepare(self, model: Model, options: Options) -> Inference:
        from modelfix.prepare.tensorflow import prepare

        return prepare(_own(model), options)

    def lower(
        self, model: Model, inference: Inference, options: Options
    ) -> tuple[Lowered | None, list[Finding]]:
        from modelfix.analysis.shapes import compatible
        from modelfix.exporters.tensorflow import lower

        needed = {node.name for node in inference.graph.variables if node.role is Role.PARAMETER}
        if any(finding.blocks for finding in inference.findings) or any(
            node.name in needed and not (node.weight and compatible(node.shape, node.weight.shape))
            for node in model.graph.variables
            if node.role is Role.PARAMETER
        ):
            return None, []
        try:
            return lower(inference, options.opset), []
        except Refusal as refusal:
            return None, [*refusal.findings]

    def reference(self, model: Model, inference: Inference, options: Options) -> Reference:
        from modelfix.analysis.tensorflow.averages import shadows
        from modelfix.importers.tensorflow.checkpoint import StoredWeight
        from modelfix.validation.references.tensorflow import TensorFlowReference

        own = _own(model)
        assert own.document
        weights = {node: node.weight for node in own.graph.variables}
        weights |= shadows(own) if options.ema else {}
        weights |= {twin: weights[primary] for twin, (primary, _) in own.twins.items()}
        changed = (node for node in own.graph.nodes if node.native and node.op != node.native.op)
        return TensorFlowReference(
            graph=str(own.document.path),
            message=own.document.message.DESCRIPTOR.name,
            is_text=own.document.is_text,
            checkpoint=own.checkpoint.readable_as if own.checkpoint else None,
            keys={
                node.native.name: (weight.stored_key, own.restored[node].part)
                for node, weight in weights.items()
                if isinstance(weight, StoredWeight)
            },
            emptied=[node.native.name for node, twin in own.twins.items() if twin.is_summed],
            copied=[node.native.name for node in changed if node.op == "Snapshot"],
            replicas={
                f"{node.native.name}:{port}": f"{first.native.name}:{its_port}"
                for (node, port), (first, its_port) in own.tower_tensors.items()
                if node.native and first.native
            },
            world_size=own.world_size,
        )

    def inspect(
        self, model: Model, inference: Inference | None, lowered: Lowered | None
    ) -> Inspection:
        from modelfix.analysis.tensorflow.library import definition
        from modelfix.analysis.tensorflow.predictions import candidates

        own = _own(model)
        fed = (node for node in own.graph.variables if node.role is Role.INPUT)
        inputs = tuple(TensorInfo(node.name, node.shape, node.dtype) for node in fed)
        fetches = inference.fetches if inference else []
        outputs = tuple(TensorInfo(fetch.name, None, None) for fetch in fetches)
        if lowered:
            inputs, outputs = lowered.export.inputs, lowered.export.outputs
        keyed = (
            f"{name} (--signature {key})"
            for key, signature in own.signatures.items()
            for name in sorted(signature.outputs)
        )
        others = (
            [*keyed] if len(own.signatures) > 1 else [] if own.signatures else candidates(own.graph)
        )
        # As in the file, before any repair.
        stored = Counter(n.native.op for g in own.all_graphs() for n in g.nodes if n.native)
        return Inspection(
            path=str(own.path),
            format=own.format,
            weights=str(own.weights_path) if own.weights_path else None,
            inputs=inputs,
            labels=(),
            outputs=outputs,
            other_outputs=tuple(name for name in others if name not in {o.name for o in outputs}),
            operators=dict(stored.most_common()),
            unsupported_operators=tuple(
                sorted(op for op in stored if not definition(op) and op not in own.functions)
            ),
            tensors=tuple(TensorInfo(w.stored_key, w.shape, w.dtype) for w in own.weights),
        )


def _own(model: Model) -> LoadedModel:
    return cast("LoadedModel", model)
