"""Keras's `.h5` and `.keras` files, and its JSON with a file of weights."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from modelfix.core.assumptions import as_if_stated
from modelfix.core.findings import Finding, rules_in
from modelfix.core.graph import Model
from modelfix.core.interface import Destination, Inference, Lowered
from modelfix.core.options import Options
from modelfix.core.results import Inspection, TensorInfo
from modelfix.formats.base import Format
from modelfix.formats.keras import faults
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import network_of
from modelfix.formats.keras.importer import locate

if TYPE_CHECKING:
    from modelfix.validation.references import Reference, Repaired


class KerasFormat(Format):
    name = "keras"
    faults = rules_in(faults)
    suffixes = locate.SUFFIXES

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

    def load(self, source: Path, options: Options) -> Model:
        from modelfix.formats.keras.importer.loading import load

        return load(source, options)

    def damage(self, source: Path, options: Options) -> list[str]:
        from modelfix.formats.keras.importer.damage import damage_in
        from modelfix.formats.keras.importer.documents import read_documents

        return [*damage_in(read_documents(source, options.params).architecture)]

    def prepare(self, model: Model, options: Options) -> Inference:
        from modelfix.formats.keras.prepare import prepare

        return prepare(_own(model), options)

    def lower(
        self, model: Model, inference: Inference, options: Options
    ) -> tuple[Lowered | None, list[Finding]]:
        from modelfix.formats.keras.operators.export import lower

        return lower(_own(model), inference, options)

    def reference(self, model: Model, inference: Inference, options: Options) -> Reference:
        from modelfix.formats.keras.prepare.flattening import routes_of
        from modelfix.validation.references.keras.reference import KerasReference

        stated = as_if_stated(options, [*model.assumptions, *inference.assumptions])
        return KerasReference(
            model.path,
            model.weights_path,
            routes_of(inference.graph),
            stated.keras_backend,
            stated.keras_data_format,
            stated.custom_objects,
        )

    def repaired(self, model: Model, folder: Destination, options: Options) -> Repaired | None:
        from modelfix.formats.keras.graph.keras3 import needed_code
        from modelfix.formats.keras.importer.saving import repaired_name
        from modelfix.validation.references.keras.reference import RepairedKeras

        if not (name := repaired_name(_own(model))):
            return None
        needs_code = bool(needed_code(_own(model)))
        return RepairedKeras(folder.staged(name), needs_code, options.custom_objects)

    def inspect(
        self, model: Model, inference: Inference | None, lowered: Lowered | None
    ) -> Inspection:
        from modelfix.formats.keras.operators.export import unsupported_layers

        fed = network_of(model.graph).inputs
        inputs = tuple(TensorInfo(node.name, node.shape, node.dtype) for node in fed)
        outputs = tuple(TensorInfo(value.node.name, None, None) for value in model.graph.outputs)
        if lowered:
            inputs, outputs = lowered.export.inputs, lowered.export.outputs
        nodes = (node for graph in model.graphs() for node in graph.nodes)
        return Inspection(
            path=str(model.path),
            format=model.format,
            weights=str(model.weights_path) if model.weights_path else None,
            inputs=inputs,
            labels=(),
            outputs=outputs,
            other_outputs=(),
            operators=dict(Counter(n.op for n in nodes if not n.is_variable).most_common()),
            unsupported_operators=tuple(unsupported_layers(_own(model))),
            tensors=tuple(TensorInfo(w.stored_key, w.shape, w.dtype) for w in model.weights),
        )


def _own(model: Model) -> KerasModel:
    assert isinstance(model, KerasModel)
    return model
