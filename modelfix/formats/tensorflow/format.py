"""TensorFlow's checkpoints, SavedModels and frozen graphs."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, cast

from modelfix.core.assumptions import as_if_stated
from modelfix.core.faults import UNSUPPORTED_OPERATOR
from modelfix.core.findings import Finding, Refusal, rules_in
from modelfix.core.graph import Model, Role
from modelfix.core.interface import Inference, Lowered
from modelfix.core.options import Options
from modelfix.core.results import Inspection, TensorInfo
from modelfix.formats.base import Format
from modelfix.formats.tensorflow import faults
from modelfix.formats.tensorflow.graph.native import stored_def
from modelfix.formats.tensorflow.importer import locate
from modelfix.formats.tensorflow.transforms import aliased_variables

if TYPE_CHECKING:
    from modelfix.formats.tensorflow.importer.model import LoadedModel
    from modelfix.validation.references import Reference


class TensorFlowFormat(Format):
    name = "tensorflow"
    suffixes = locate.GRAPH_SUFFIXES
    needs_own_process = True
    faults = rules_in(faults)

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
        from modelfix.formats.tensorflow.importer.model import load

        return load(source, options.params, options.key_renames)

    def damage(self, source: Path, options: Options) -> list[str]:
        from modelfix.formats.tensorflow.importer.damage import damage_in

        return [*damage_in(source)]

    def prepare(self, model: Model, options: Options) -> Inference:
        from modelfix.formats.tensorflow.prepare import prepare

        if _own(model).has_merged_inputs:
            # The repair is for one replica. An export must take what each of them took.
            model = self.load(model.path, options)
            _own(model).keeps_inputs = True
            self.transform(model, options)
        return prepare(_own(model), options)

    def lower(
        self, model: Model, inference: Inference, options: Options
    ) -> tuple[Lowered | None, list[Finding]]:
        from modelfix.core.shapes import compatible
        from modelfix.formats.tensorflow.operators import further_refusals, lower

        needed = {node.name for node in inference.graph.variables if node.role is Role.PARAMETER}
        errors = {finding.code for finding in inference.findings if finding.blocks}
        if errors - {UNSUPPORTED_OPERATOR.code, faults.REACHES_OUTSIDE.code} or any(
            node.name in needed and not (node.weight and compatible(node.shape, node.weight.shape))
            for node in model.graph.variables
            if node.role is Role.PARAMETER
        ):
            return None, []
        if errors:
            return None, further_refusals(inference, options)
        try:
            return lower(inference, options), []
        except Refusal as refusal:
            return None, [*refusal.findings]

    def reference(self, model: Model, inference: Inference, options: Options) -> Reference:
        from modelfix.validation.references.keys import Renames
        from modelfix.validation.references.tensorflow.reference import TensorFlowReference

        own = _own(model)
        assert own.document
        stated = as_if_stated(options, [*model.assumptions, *inference.assumptions])
        checkpoints = {
            str(each): str(each) for each in locate.checkpoints_in(own.document.path.parent)
        }
        if own.checkpoint:  # It may lie elsewhere, or be readable only through links.
            checkpoints[str(own.checkpoint.prefix)] = own.checkpoint.readable_as
        set_by_user = {name.removesuffix(":0") for name in stated.constants}
        constants = (feed for feed in inference.feeds if feed.constant is not None)
        return TensorFlowReference(
            graph=str(own.document.path),
            message=own.document.message.DESCRIPTOR.name,
            is_text=own.document.is_text,
            checkpoints=checkpoints,
            params=str(locate.prefix_of(stated.params)) if stated.params else None,
            renames=Renames(stated.key_renames, stated.renames),
            ema=stated.ema,
            world_size=stated.world_size,
            copies_aliases=aliased_variables.RULE.code not in stated.disabled_rules,
            unstated=[feed.place for feed in constants if feed.name not in set_by_user],
            signature=stated.signature,
            names_outputs=bool(stated.outputs),
            keyed=(
                {feed.name: feed.place for feed in inference.feeds},
                {fetch.name: fetch.place for fetch in inference.fetches},
            ),
        )

    def inspect(
        self, model: Model, inference: Inference | None, lowered: Lowered | None
    ) -> Inspection:
        from modelfix.formats.tensorflow.graph.library import definition
        from modelfix.formats.tensorflow.graph.predictions import candidates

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
        others = [*keyed] if len(own.signatures) > 1 else []
        if not own.signatures:
            others = candidates(own.graph)
        # As in the file, before any repair.
        stored = Counter(d.op for g in own.all_graphs() for d in map(stored_def, g.nodes) if d)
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
