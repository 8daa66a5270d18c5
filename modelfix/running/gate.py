"""The `validate` command for one export: read it, match it with its source, and run both."""

from dataclasses import dataclass, replace
from pathlib import Path

from modelfix.core import faults
from modelfix.core.findings import Finding, Refusal
from modelfix.core.graph import Model, Role
from modelfix.core.interface import Feed, Fetch, Inference, Lowered, SampleInput
from modelfix.core.onnx_protos import describe
from modelfix.core.options import Options
from modelfix.core.processes import debug_advice
from modelfix.core.python_source import PythonSource, python_source
from modelfix.core.results import Export, ModelReport
from modelfix.core.scratch import job_folder
from modelfix.core.weight_faults import weight_faults
from modelfix.formats import ONNX
from modelfix.formats.base import Format
from modelfix.formats.onnx.graph.records import graph_record, tensor_name, values_of
from modelfix.formats.onnx.importer import OnnxModel
from modelfix.formats.onnx.operators import sample_inputs
from modelfix.formats.onnx.prepare.foreign import own_inference, structural_faults
from modelfix.pipeline import Run
from modelfix.running.discovery import find_models
from modelfix.validation.comparison.divergence import divergence_at
from modelfix.validation.gate.matching import (
    Mismatch,
    input_notes,
    match_inputs,
    match_outputs,
    type_mismatch,
)
from modelfix.validation.gate.python import python_trial
from modelfix.validation.gate.sizes import as_asked, fixed_sizes, request_for, shared_sizes
from modelfix.validation.graphs.containers import type_text
from modelfix.validation.precision.emulation import emulated
from modelfix.validation.precision.measures import Limits
from modelfix.validation.recording import read_recording
from modelfix.validation.trial import OnnxFile, Trial
from modelfix.validation.verdict import Sizes, validate


@dataclass
class Gate(Run):
    """The validation of an existing ONNX file. `--against` names its `source`, or its `python`."""

    source: Run | None = None
    python: PythonSource | None = None
    interface: Export | None = None
    # Whether the file has a fault for which there is a repair's rule.
    is_broken: bool = False

    @property
    def format(self) -> Format:
        return ONNX

    @property
    def source_format(self) -> str | None:
        if not self.options.against:
            return ""
        if self.python:
            return "python"
        return self.source.source_format if self.source else None

    def validate(self) -> ModelReport:
        """Validate the file, and return its report."""
        with self._reporting():
            self._try_export(job_folder())
        # An export that cannot run is explained better by its fault than by the runtime's message.
        if self.is_broken:
            self.findings = [f for f in self.findings if f.code != faults.INVALID_EXPORT.code]
        self._apply_strict()
        report = self.report([finding for finding in self.findings if finding.blocks])
        return replace(report, export=self.interface)

    def sources(self) -> list[Path]:
        return [*super().sources(), *(self.source.sources() if self.source else ())]

    def damage(self) -> list[str]:
        return self.source.damage() if self.source else []

    def drawn_models(self) -> list[Model]:
        return [*(self.source.drawn_models() if self.source else ()), *super().drawn_models()]

    def _try_export(self, scratch: Path) -> None:
        self.progress(f"{self.path.name}: reading")
        options = self.options
        self.python = python_source(options.against) if options.against else None
        model = self.model = ONNX.load(self.path, Options())
        path = self.path
        if stand_in := emulated(path, scratch, options):
            path, warning = stand_in
            model = ONNX.load(path, Options())
            self.findings.append(warning)
        own = own_inference(model, options)
        infos = graph_record(model.graph).inputs
        export = self.interface = Export(
            model.opset or 0,
            tuple(describe(infos[feed.node]) for feed in own.feeds),
            tuple(map(describe, graph_record(model.graph).outputs)),
            (),
        )
        recording = read_recording(options.data, export) if options.data else None
        mendable = structural_faults(ONNX, ONNX.load(self.path, Options()), options)
        self.is_broken = any(finding.blocks for finding in mendable)
        self.findings += mendable
        samples = as_asked(sample_inputs(model.graph, own.feeds), options.inputs)
        constants = frozenset(feed.name for feed in own.feeds if feed.constant is not None)
        alone = Trial(
            path, options.device, None, own.feeds, own.fetches, (), 0, None, True, constants
        )
        outcome: tuple[Trial, Sizes] | Mismatch | None = None
        if self.python:
            kinds = {feed.name: type_text(infos[feed.node].type) for feed in own.feeds}
            outcome = python_trial(alone, self.python, export, kinds, options), [samples]
        elif options.against:
            outcome = self._against(alone, model, export, samples, scratch)
        self.progress(f"{self.path.name}: validating")
        if isinstance(outcome, Mismatch):
            self.findings.append(outcome.finding)
            options = replace(options, against=None, save_data=None)
        trial, sizes = outcome if isinstance(outcome, tuple) else (alone, [samples])
        self._accept(validate(trial, sizes, options, recording), recording)
        if isinstance(outcome, Mismatch) and self.validation:
            start = divergence_at(outcome.fetch.value.node, None) if outcome.fetch else None
            self.validation = replace(self.validation, first_divergence=start, notes=())

    def _against(
        self,
        alone: Trial,
        own: OnnxModel,
        export: Export,
        samples: list[SampleInput],
        scratch: Path,
    ) -> tuple[Trial, Sizes] | Mismatch:
        """Return the trial against the source and its sizes, or why the two do not match."""
        source, model, inference = self._prepared_source(export)
        self.assumptions += [*model.assumptions, *inference.assumptions]
        feeds = match_inputs(export.inputs, inference.feeds)
        is_keyed = source.format.has_signature(model) and not self.options.outputs
        fetches = match_outputs(export.outputs, inference.fetches, is_keyed)
        notes = [f"In the source: {note}" for note in inference.notes]
        if not isinstance(feeds, Mismatch):
            notes += input_notes(export, inference, feeds)
        self.interface = replace(export, notes=tuple(notes))
        if isinstance(fetches, Mismatch):
            return fetches
        if isinstance(feeds, Mismatch):
            return feeds
        lowered = _lowered(source, model, inference, feeds, samples, self.findings)
        sizes = shared_sizes(lowered, feeds, samples)
        if wrong := type_mismatch(export.inputs, sizes[0], allows_half=True):
            return wrong
        # Without a limit, float16 inputs are an error. The export is still run, and measured.
        has_limit = self.options.rtol is not None or Limits.of(self.options).are_stated
        if half := type_mismatch(export.inputs, sizes[0], allows_half=has_limit):
            self.findings.append(half.finding)
        # With the source's own names, a near-tie can be told from a fault, as in a repair.
        names = {tensor_name(value) for node in own.graph.nodes for value in values_of(node)}
        probes = (
            [p for p in lowered.probes if p.decisive and p.onnx_name in names] if lowered else []
        )
        trial = replace(
            alone,
            reference=source.format.reference(model, inference, source.options),
            feeds=feeds,
            fetches=fetches,
            probes=probes,
            multiplications=lowered.multiplications if lowered else 0,
            graph=inference.graph,
            open_constants=frozenset(each.name for each in export.inputs),
            assumptions=tuple(self.assumptions),
            imprecision=lowered.imprecision if lowered else "",
            lowered_source=_written(lowered, inference, feeds, fetches, scratch)
            if lowered
            else None,
        )
        self.findings += fixed_sizes(export.inputs, feeds, inference, self.options.inputs)
        return trial, sizes

    def _prepared_source(self, export: Export) -> tuple[Run, Model, Inference]:
        """Load and repair the `--against` model. Return it with its run and inference copy."""
        assert isinstance(self.options.against, Path)
        found, *others = find_models([self.options.against])
        if others:
            message = f"--against {self.options.against} holds several models: name one of them"
            raise Refusal(faults.WRONG_OPTION.unfixed(message))
        is_itself = found.path.is_file() and found.path.samefile(self.path)
        if is_itself and self.options.device != "cuda":
            message = (
                f"--against {found.path} is the export itself\nName the model it was made from"
            )
            raise Refusal(faults.WRONG_OPTION.unfixed(message))
        options = replace(self.options, params=self.options.params or found.params, data=None)
        source = self.source = Run(found.path, options, self.progress, [*found.faults])
        try:
            if not source.loads() or not (model := source.model):
                raise Refusal(*source.findings)
            _raise_errors(source.format.transform(model, options))
            inference = source.format.prepare(model, _for_source(source, model, export))
            needed = {n.name for n in inference.graph.variables if n.role is Role.PARAMETER}
            _raise_errors([*weight_faults(model, needed)])
        except Refusal as refusal:
            message = f"--against {found.path} cannot be used, so nothing was compared"
            raise Refusal(faults.CANNOT_COMPARE.unfixed(message), *refusal.findings) from None
        return source, model, inference


def _raise_errors(findings: list[Finding]) -> None:
    if errors := [finding for finding in findings if finding.blocks]:
        raise Refusal(*errors)


def _for_source(source: Run, model: Model, export: Export) -> Options:
    """Return the options for the source. Only a bare graph gets the export's outputs."""
    options = source.options
    if options.outputs or model.graph.outputs or source.format.has_signature(model):
        return options
    return replace(options, outputs=tuple(dict.fromkeys(each.name for each in export.outputs)))


def _lowered(
    source: Run,
    model: Model,
    inference: Inference,
    feeds: list[Feed],
    samples: list[SampleInput],
    findings: list[Finding],
) -> Lowered | None:
    """Lower the source to learn what samples it takes. Return None if it cannot be lowered.

    The comparison goes on without it, so an internal error only adds a note to `findings`.
    """
    asked = {
        feed.node: request_for(feed, sample) for feed, sample in zip(feeds, samples, strict=False)
    }
    feeds = [replace(feed, **asked.get(feed.node, {})) for feed in inference.feeds]
    try:
        return source.format.lower(model, replace(inference, feeds=feeds), source.options)[0]
    except Refusal:
        return None
    except Exception as error:
        message = (
            "the samples were chosen from the export alone, since lowering the source failed\n"
            f"{type(error).__name__}: {error}\n{debug_advice(error, source.options.debug)}"
        )
        findings.append(faults.INTERNAL_ERROR.unfixed(message, severity="note"))
        return None


def _written(
    lowered: Lowered, source: Inference, feeds: list[Feed], fetches: list[Fetch], folder: Path
) -> OnnxFile:
    """Write the lowered source, and return its file. `feeds` and `fetches` are the export's."""
    for name, chunks in lowered.files("source").items():
        with (folder / name).open("wb") as file:
            file.writelines(chunks)
    nodes, places = [feed.node for feed in feeds], [fetch.place for fetch in source.fetches]
    by_name = {feed.name: nodes.index(feed.node) for feed in source.feeds}
    inputs = tuple(by_name[each.name] for each in lowered.export.inputs)
    outputs = tuple(places.index(fetch.place) for fetch in fetches)
    return OnnxFile(folder / "source.onnx", "source", inputs, outputs)
