"""The report for a terminal. Names from a model stay text: no markup, no control codes."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from modelfix.core.findings import Finding, Rule, counted, listed, shape_text
from modelfix.core.results import Inspection, ModelReport, Report, TensorInfo, Unreached, Validation
from modelfix.reports import precision

FINDINGS_OF_A_RULE = 10
SIZES_SHOWN = 2
UNREACHED_SHOWN = 3
TENSORS_SHOWN = 12
_LOG_COMMAND = re.compile(r"^\s*::|##(?:vso)?\[")
_STYLES = {
    **dict.fromkeys(("error", "failed"), "bold red"),
    **dict.fromkeys(("warning", "ran", "fixable"), "bold yellow"),
    **dict.fromkeys(("fixed", "verified", "ok"), "bold green"),
}


def report_text(report: Report, checking: bool) -> Text:
    """Return each model's report and, for several models, a summary."""
    blocks = [Text("\n").join(model_lines(model, checking)) for model in report.models]
    if len(blocks) > 1:
        verdicts = Counter(verdict_word(model, checking) for model in report.models)
        tally = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
        if resumed := sum(model.resumed for model in report.models):
            tally += f" ({resumed} done earlier)"
        failed = [printable(model.path) for model in report.models if model.exit_code]
        summary = Text(f"{len(report.models)} models: {tally}", "bold")
        blocks.append(Text("\n").join([*_field("failed", failed), summary]))
    return Text("\n\n").join(blocks)


def findings_text(findings: Sequence[Finding]) -> Text:
    """Return the findings alone, as for a model that could not be read."""
    return Text("\n").join(_finding_lines(findings, checking=False))


def inspection_text(model: Inspection) -> Text:
    """Return what `inspect` prints."""
    operators = [f"{count:>5,}  {op}" for op, count in model.operators.items()]
    values = sum(math.prod(n for n in t.shape or () if isinstance(n, int)) for t in model.tensors)
    stored = f"{model.weights}: {counted(len(model.tensors), 'tensor')}, {counted(values, 'value')}"
    lines = [
        Text(printable(f"{model.path} ({model.format})"), "bold"),
        *_field("inputs", _tensors(model.inputs)),
        *_field("labels", model.labels),
        *_field("outputs", _tensors(model.outputs)),
        *_field("or", model.other_outputs),
        *_field("operators", operators),
        *_field("no ONNX", model.unsupported_operators),
        *_field("weights", [stored, *_tensors(model.tensors)] if model.weights else ["none found"]),
    ]
    return Text("\n").join(lines)


def rules_text(rules: Sequence[Rule]) -> Text:
    """Return one rule's whole explanation, or a line for each of several rules."""
    if len(rules) == 1:
        (rule,) = rules
        return Text.assemble(
            (f"{rule.code} {rule.name}", "bold"), f"\n\n{rule.explanation.strip()}"
        )
    summaries = (rule.explanation.partition("\n")[0] for rule in rules)
    return Text("\n").join(
        Text.assemble((f"{rule.code} {rule.name:<22}", "bold"), summary)
        for rule, summary in zip(rules, summaries, strict=True)
    )


def printable(text: str) -> str:
    """Return the text with all escaped that a terminal or a CI runner would act on."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
    # GitHub and Azure runners read `::` and `##[` in a log as the start of a command.
    return _LOG_COMMAND.sub(lambda match: f"{match[0][:-1]}\\x{ord(match[0][-1]):02x}", text)


def model_lines(model: ModelReport, checking: bool) -> Iterator[Text]:
    """Yield the lines of one model's report, from its path to its verdict."""
    weights = f" with {model.weights}" if model.weights else ""
    yield Text(printable(model.path + weights), "bold")
    yield from _finding_lines(model.findings, checking)
    if model.export:
        for label, tensors in (("inputs", model.export.inputs), ("outputs", model.export.outputs)):
            lines = _tensors(tensors[:TENSORS_SHOWN])
            if (rest := len(tensors) - TENSORS_SHOWN) > 0:
                lines.append(f"and {rest} more")
            yield from _field(label, lines)
        yield from _field("notes", model.export.notes)
    yield from _field("kept" if model.resumed else "wrote", model.files)
    if model.validation:
        yield from _validation_lines(model.validation)
    word = verdict_word(model, checking)
    yield Text.assemble((word, _STYLES.get(word, "bold")), f": {conclusion(model, checking)}")


def _finding_lines(findings: Sequence[Finding], checking: bool) -> Iterator[Text]:
    totals, seen = Counter(finding.code for finding in findings), Counter[str]()
    for finding in findings:
        seen[finding.code] += 1
        if finding.fixed and seen[finding.code] > FINDINGS_OF_A_RULE:
            if seen[finding.code] == totals[finding.code]:
                rest = totals[finding.code] - FINDINGS_OF_A_RULE
                yield Text(f"and {rest:,} more of {finding.code}; --format json lists them all")
            continue
        word = finding_word(finding, checking)
        first, *rest_lines = map(printable, finding.message.split("\n"))
        label = (word, _STYLES.get(word, "bold"))
        yield Text.assemble(label, f" {finding.code} {finding.rule}: {first}")
        yield from (Text(f"  {line}") for line in rest_lines)


def finding_word(finding: Finding, checking: bool) -> str:
    """Return the word that stands before a finding: `fixed`, `fixable`, or its severity."""
    if finding.fixed and finding.severity != "note":
        return "fixable" if checking else "fixed"
    return finding.severity


def _validation_lines(validation: Validation) -> Iterator[Text]:
    tried = [
        listed(
            [f"{name}={','.join(map(str, sizes))}" for name, sizes in shapes.items() if sizes], " "
        )
        for shapes in validation.input_shapes[:SIZES_SHOWN]
    ]
    if (more := len(validation.input_shapes) - SIZES_SHOWN) > 0:
        tried.append(f"and {counted(more, 'other size')}")
    yield from _field("tried at", filter(None, tried))
    if coverage := validation.coverage:
        yield from _field("samples", [f"{coverage.samples:,}"])
        lines = [_unreached_line(each) for each in coverage.unreached[:UNREACHED_SHOWN]]
        if (more := len(coverage.unreached) - UNREACHED_SHOWN) > 0:
            lines.append(f"and {more:,} more; --format json lists them all")
        yield from _field("unreached", lines)
    if validation.precision:
        yield from _field("precision", precision.measure_lines(validation.precision))
        yield from _field("noisiest", precision.layer_lines(validation.precision))
    yield from _field("reference", validation.reference_edits)
    yield from _field("notes", validation.notes)


def _unreached_line(unreached: Unreached) -> str:
    if unreached.kind == "output":
        return unreached.detail
    where = f"{unreached.node} of the" if unreached.node else "the"
    return f"{where} {unreached.graph}: {unreached.detail}"


def verdict_word(model: ModelReport, checking: bool) -> str:
    """Return the verdict. `check` proves nothing, so a model that passes it is `ok`."""
    return "ok" if checking and not model.exit_code else model.verdict


def conclusion(model: ModelReport, checking: bool) -> str:
    """Return the sentence that follows the verdict, and gives its reason."""
    errors = [finding for finding in model.findings if finding.severity == "error"]
    remaining = sum(finding.blocks for finding in errors)
    validation = model.validation
    if checking and model.format:
        mended = f", of which `modelfix repair` mends {len(errors) - remaining}"
        return counted(len(errors), "error") + mended if errors else "no error found"
    if model.verdict == "failed":
        return counted(remaining, "error") + (" remains" if remaining == 1 else " remain")
    if not validation:
        return "the export was not validated" if model.export else "no export was asked for"
    is_compared = model.export and len(validation.outputs) == len(model.export.outputs)
    if model.assumptions and is_compared:
        first, *rest = (printable(assumption.choice) for assumption in model.assumptions)
        more = f", and {counted(len(rest), 'more assumption')} above" if rest else ""
        return f"{_agreement(validation)}; on the condition that {first}{more}"
    if remaining:
        return "--strict asks for more: the numbers are not proved"
    if model.verdict == "ran":
        return f"valid, and runs on {validation.provider}; its numbers are not proved"
    return _agreement(validation)


def _agreement(validation: Validation) -> str:
    if validation.precision and (limits := precision.limit_flags(validation.precision)):
        return f"agrees with {validation.reference}, on {validation.provider}, within {limits}"
    worst = max(validation.outputs, key=lambda output: output.max_abs_error or 0)
    return (
        f"agrees with {validation.reference}, on {validation.provider}; "
        f"largest error {worst.max_abs_error or 0:.1e} (allowed: {worst.tolerance:.1e})"
    )


def _tensors(tensors: Sequence[TensorInfo]) -> list[str]:
    width = max((len(tensor.name) for tensor in tensors), default=0)
    shapes = ("" if tensor.shape is None else shape_text(tensor.shape) for tensor in tensors)
    return [
        f"{tensor.name:<{width}}  {tensor.dtype or ''} {shape}".rstrip()
        for tensor, shape in zip(tensors, shapes, strict=True)
    ]


def _field(label: str, lines: Iterable[str]) -> Iterator[Text]:
    """Yield the lines indented, with the label before the first."""
    for number, line in enumerate(lines):
        yield Text.assemble((f"{'' if number else label:<11}", "dim"), printable(line))
