"""The one way through: load, transform, prepare, export, validate."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from modelfix.core import faults
from modelfix.core.assumptions import warning_for
from modelfix.core.details import drawings, renames
from modelfix.core.findings import Finding, Refusal, listed
from modelfix.core.graph import Model, Role
from modelfix.core.idle_flags import idle_flags
from modelfix.core.interface import Destination, Inference, Lowered, Progress
from modelfix.core.options import Options
from modelfix.core.processes import debug_advice, traceback_of
from modelfix.core.results import Assumption, Details, LayerError, ModelReport, Validation, Verdict
from modelfix.core.weight_faults import weight_faults
from modelfix.formats import format_of, model_name
from modelfix.formats.base import Format
from modelfix.rules import exit_code, find_rule

if TYPE_CHECKING:
    from modelfix.validation.recording import Recording
    from modelfix.validation.verdict import Proof


@dataclass
class Run:
    """The work on one model. Each stage stores its result here, and adds its findings."""

    path: Path
    options: Options
    progress: Progress
    findings: list[Finding] = field(default_factory=list)
    model: Model | None = None
    inference: Inference | None = None
    lowered: Lowered | None = None
    verdict: Verdict = "skipped"
    validation: Validation | None = None
    layers: tuple[LayerError, ...] = ()
    files: list[Path] = field(default_factory=list)
    assumptions: list[Assumption] = field(default_factory=list)

    @property
    def format(self) -> Format:
        return format_of(self.path)

    @property
    def source_format(self) -> str | None:
        """The format of the source model: None until that is read, and "" if there is none."""
        return self.model.format if self.model else None

    @property
    def blocked(self) -> bool:
        """Whether an error remains."""
        return any(finding.blocks for finding in self.findings)

    def check(self) -> ModelReport:
        """Return what a repair would find. Errors that it would mend count too."""
        with self._reporting():
            self.analyse()
        return self.report([finding for finding in self.findings if finding.severity == "error"])

    def repair(self, folder: Destination) -> ModelReport:
        """Repair, export and validate the model, write the results, and return the report."""
        if folder.path.resolve() == self.path.parent.resolve():
            message = f"{self.path} is a source file, and would be replaced\nPass another --out-dir"
            self.findings.append(faults.CANNOT_WRITE.unfixed(message))
            return self.report(self.findings)
        with self._reporting():
            folder.require_access()
            self.analyse()
        with self._reporting():
            self._write(folder)
        self._apply_strict()
        with self._reporting():
            self._publish(folder)
        return self.report([finding for finding in self.findings if finding.blocks])

    def loads(self) -> bool:
        """Load the model unless that is done, and return whether it could be read."""
        if not self.model and not self.blocked:
            self.progress(f"{self.path.name}: reading")
            with self._reporting():
                try:
                    self.model = self.format.load(self.path, self.options)
                except PermissionError as error:
                    message = f"{error.filename} cannot be read: {error.strerror}"
                    raise Refusal(faults.NOT_A_MODEL.unfixed(message)) from None
        return bool(self.model)

    def sources(self) -> list[Path]:
        """Return all the files that this run reads."""
        own = self.model.sources() if self.model else [self.path]
        return [*own, *filter(None, [self.options.data, self.options.declared])]

    def analyse(self) -> None:
        """Load, transform, prepare and lower the model. Nothing is written or run."""
        if not self.loads() or not (model := self.model):
            return
        self.findings += self.format.transform(model, self.options)
        self.assumptions += model.assumptions
        if self.blocked:
            return
        if not self.options.onnx and not self.format.is_own_export:
            self.findings += weight_faults(model, None) if model.weights_path else ()
            return
        self.progress(f"{self.path.name}: lowering to ONNX")
        inference = self.inference = self.format.prepare(model, self.options)
        self.assumptions += inference.assumptions
        needed = {node.name for node in inference.graph.variables if node.role is Role.PARAMETER}
        self.findings += [*inference.findings, *weight_faults(model, needed)]
        self.lowered, findings = self.format.lower(model, inference, self.options)
        self.findings += findings
        if not self.lowered and not self.blocked:
            raise RuntimeError("the graph was not lowered, and no finding says why")

    def _write(self, folder: Destination) -> None:
        model = self.model
        if not model or not self._is_repaired(model):
            return
        self.progress(f"{self.path.name}: writing")
        sources, name = self.sources(), model_name(self.path)
        folder.stage(model.files(), sources)
        if self.inference and self.lowered and not self.blocked:
            folder.stage(self.lowered.files(name), sources)
            if self.options.validate and self.options.onnx:
                self._validate(model, self.inference, self.lowered, folder)

    def _publish(self, folder: Destination) -> None:
        """Put the results in place. A run that could not write them all leaves the earlier ones."""
        errors = {finding.code for finding in self.findings if finding.blocks}
        if faults.CANNOT_WRITE.code not in errors:
            self.files[:0] = folder.publish(rejected=bool(errors))
        elif len(errors) > 1:  # The model itself has failed too.
            folder.withdraw()

    def _is_repaired(self, model: Model) -> bool:
        """Return whether all the errors that remain concern the export alone."""
        errors = {find_rule(finding.code) for finding in self.findings if finding.blocks}
        if not model.weights_path:
            errors.discard(faults.MISSING_WEIGHTS)  # A graph can be repaired without weights.
        return all(rule.export_only for rule in errors)

    def _validate(
        self, model: Model, inference: Inference, lowered: Lowered, folder: Destination
    ) -> None:
        from modelfix.validation.recording import read_recording
        from modelfix.validation.trial import Trial
        from modelfix.validation.verdict import validate

        self.progress(f"{self.path.name}: validating")
        options, path = self.options, folder.staged(f"{model_name(self.path)}.onnx")
        recording = read_recording(options.data, lowered.export) if options.data else None
        reference = self.format.reference(model, inference, options)
        ends = inference.feeds, inference.fetches
        probes, work = lowered.probes, lowered.multiplications
        trial = Trial(path, options.device, reference, *ends, probes, work, inference.graph)
        trial = replace(trial, assumptions=tuple(self.assumptions), imprecision=lowered.imprecision)
        trial = replace(trial, repaired=self.format.repaired(model, folder, options))
        self._accept(validate(trial, lowered.samples, options, recording), recording)
        if trial.repaired and any(f.code == faults.WRONG_REPAIR.code for f in self.findings):
            folder.leave_out(trial.repaired.path.name)

    def _accept(self, proof: Proof, recording: Recording | None) -> None:
        """Take over a validation's result, and lower its verdict if a finding asks for that."""
        from modelfix.validation.recording import left_open

        self.verdict, self.validation, self.layers = proof.verdict, proof.validation, proof.layers
        self.findings = [self.format.with_measurements(f, proof.validation) for f in self.findings]
        self.findings += proof.findings
        self.files += map(Path, proof.files)
        if recording and self.verdict == "verified" and not self._withholds_proof(self.findings):
            compared = [output.name for output in proof.validation.outputs]
            self.assumptions = left_open(self.assumptions, recording, compared)
        if self.verdict == "verified" and self._withholds_proof(self._all_findings()):
            self.verdict = "ran"

    @staticmethod
    def _withholds_proof(findings: list[Finding]) -> bool:
        return any(find_rule(finding.code).withholds_proof for finding in findings)

    def _all_findings(self) -> list[Finding]:
        idle = () if self.source_format is None else idle_flags(self.options, self.source_format)
        return [*self.findings, *idle, *map(warning_for, self.assumptions)]

    def _apply_strict(self) -> None:
        if self.options.strict and self.verdict != "verified" and not self.blocked:
            message = f"--strict asks for the verdict verified, and it is {self.verdict}"
            self.findings.append(faults.NOT_COMPARED.unfixed(message, severity="error"))

    def drawn_models(self) -> list[Model]:
        """Return the models in which the HTML report looks for a finding's nodes."""
        return [self.model] if self.model else []

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Turn an exception into a finding, so that the next model gets its turn."""
        try:
            yield
        except Refusal as refusal:
            self.findings += refusal.findings
        except OSError as error:
            self.findings += faults.cannot_write(error).findings
        except MemoryError as error:
            why = str(error) or None
            self.findings += faults.out_of_memory(self.options.memory_limit, why).findings
        except Exception as error:
            self.findings.append(self._unforeseen(error))

    def damage(self) -> list[str]:
        """Return a line for each malformed part of the source's files."""
        return self.format.damage(self.path, self.options)

    def _unforeseen(self, error: Exception) -> Finding:
        """Return the finding for an error. It is modelfix's own, unless the files are malformed."""
        cause, debug = f"{type(error).__name__}: {error}", self.options.debug
        with suppress(Exception):  # Reading the files again may meet the same error.
            if lines := listed(self.damage(), "\n"):
                message = f"the model is malformed\n{lines}\nSave it again from its source"
                details = traceback_of(error) if debug else f"The work stopped at {cause:.200}"
                return faults.BROKEN_GRAPH.unfixed(f"{message}\n{details}")
        return faults.INTERNAL_ERROR.unfixed(f"{cause}\n{debug_advice(error, debug)}")

    def report(self, errors: list[Finding]) -> ModelReport:
        """Return the report. The `errors` are the findings that decide its exit code."""
        export = (
            self.lowered.export if self.lowered and (self.validation or not self.blocked) else None
        )
        # --strict changes the exit code, and leaves the verdict to say what was proved.
        only_strict = {finding.code for finding in errors} == {faults.NOT_COMPARED.code}
        found = self._all_findings()
        findings = tuple(f for f in found if f.code not in self.options.disabled_rules)
        details = Details()
        if self.options.details:
            drawn = drawings(self.drawn_models(), findings)
            details = Details(renames(self.model) if self.model else (), drawn, self.layers)
        weights = self.model and self.model.weights_path
        return ModelReport(
            path=str(self.path),
            format=self.model.format if self.model else None,
            weights=str(weights) if weights else None,
            verdict="failed" if errors and not only_strict else self.verdict,
            exit_code=exit_code(errors),
            files=tuple(map(str, self.files)),
            findings=findings,
            export=export,
            validation=self.validation,
            details=details,
            sources=tuple(map(str, self.sources())),
            assumptions=tuple(self.assumptions),
        )
