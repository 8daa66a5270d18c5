"""MXNet's symbol JSON with its `.params`."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from modelfix.core.assumptions import as_if_stated
from modelfix.core.findings import Finding
from modelfix.core.graph import Model, Role
from modelfix.core.interface import Inference, Lowered
from modelfix.core.options import Options
from modelfix.core.results import Inspection, TensorInfo
from modelfix.formats.base import Format
from modelfix.formats.mxnet import importer
from modelfix.formats.mxnet.graph.training import labels, needing, predictions
from modelfix.formats.mxnet.importer import locate
from modelfix.formats.mxnet.prepare import output_name, prepare

if TYPE_CHECKING:
    from modelfix.validation.references import Reference


class MXNetFormat(Format):
    name = "mxnet"
    suffixes = ("symbol.json", ".params")

    def claims(self, path: Path) -> bool:
        return not path.is_dir()

    def source_for(self, path: Path) -> Path:
        return locate.graph_for(path)

    def sources_in(self, folder: Path, names: list[str]) -> list[Path]:
        return [folder / name for name in names if locate.is_graph(folder / name)]

    def model_name(self, source: Path) -> str:
        return locate.model_name(source)

    def is_weights(self, path: Path) -> bool:
        return locate.is_weights(path)

    def load(self, source: Path, options: Options) -> Model:
        return importer.load(source, options.params)

    def prepare(self, model: Model, options: Options) -> Inference:
        return prepare(model, options)

    def lower(
        self, model: Model, inference: Inference, options: Options
    ) -> tuple[Lowered | None, list[Finding]]:
        from modelfix.formats.mxnet.operators import lower

        return lower(model.graph, inference, options.opset)

    def reference(self, model: Model, inference: Inference, options: Options) -> Reference:
        from modelfix.validation.references.keys import Renames
        from modelfix.validation.references.mxnet.reference import MXNetReference

        stated = as_if_stated(options, [*model.assumptions, *inference.assumptions])
        named = {*stated.constants, *(request.name for request in stated.inputs)}
        return MXNetReference(
            model.path,
            model.weights_path,
            Renames(stated.key_renames, stated.renames),
            [feed.place.origin.name for feed in inference.feeds if feed.name in named],
            {node.op for node in model.graph.nodes},
        )

    def inspect(
        self, model: Model, inference: Inference | None, lowered: Lowered | None
    ) -> Inspection:
        from modelfix.formats.mxnet.operators.refusals import operator_label, unknown_operators

        graph = model.graph
        label_nodes = labels(graph)
        fed = (n for n in graph.variables if n.role is Role.INPUT and n not in label_nodes)
        inputs = tuple(TensorInfo(node.name, node.shape, node.dtype) for node in fed)
        fetches = inference.fetches if inference else []
        outputs = tuple(TensorInfo(fetch.name, None, None) for fetch in fetches)
        if lowered:
            inputs, outputs = lowered.export.inputs, lowered.export.outputs
        candidates = [*graph.outputs, *predictions(graph, needing(graph, label_nodes))]
        other_outputs = dict.fromkeys(map(output_name, candidates))
        nodes = (node for inner in model.graphs() for node in inner.nodes)
        return Inspection(
            path=str(model.path),
            format=model.format,
            weights=str(model.weights_path) if model.weights_path else None,
            inputs=inputs,
            labels=tuple(node.name for node in label_nodes),
            outputs=outputs,
            other_outputs=tuple(
                name for name in other_outputs if name not in {o.name for o in outputs}
            ),
            operators=dict(Counter(n.op for n in nodes if not n.is_variable).most_common()),
            unsupported_operators=tuple(sorted({*map(operator_label, unknown_operators(graph))})),
            tensors=tuple(TensorInfo(w.stored_key, w.shape, w.dtype) for w in model.weights),
        )
