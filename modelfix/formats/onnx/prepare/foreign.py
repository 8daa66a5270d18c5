"""What an export says of itself, and what is wrong with its file."""

from dataclasses import replace

from modelfix.core import faults
from modelfix.core.findings import Finding, Refusal, listed
from modelfix.core.graph import Origin, Role
from modelfix.core.interface import Feed, Fetch, Inference, Place
from modelfix.core.options import Options
from modelfix.formats.base import Format
from modelfix.formats.onnx.graph.kinds import draws, reached
from modelfix.formats.onnx.graph.records import graph_record
from modelfix.formats.onnx.importer import OnnxModel
from modelfix.formats.onnx.transforms import domains, node_order, opsets
from modelfix.formats.onnx.transforms.opsets.reading import sites_in
from modelfix.formats.onnx.transforms.types import NO_KERNEL
from modelfix.validation.gate.matching import plain


def own_inference(model: OnnxModel, options: Options) -> Inference:
    """The export's interface as its file has it. Without a source, --set is about its inputs."""
    graph, alone = model.graph, not options.against
    nodes = {node.name: node for node in reversed(graph.variables) if node.role is Role.INPUT}
    known = {spelling(name) for name in nodes for spelling in (str, plain)}
    asked = [*(request.name for request in options.inputs), *options.constants]
    if alone and (unknown := [name for name in asked if name not in known]):
        message = f"the export has no input {listed(unknown)}\nIt has: {listed([*nodes][::-1])}"
        raise Refusal(faults.WRONG_OPTION.unfixed(message))
    if alone and (options.outputs or options.params):
        raise Refusal(
            faults.WRONG_OPTION.unfixed("--output and --params need a source: add --against")
        )
    constants = {plain(name): value for name, value in options.constants.items()}
    feeds = [
        Feed(name, node, Place(Origin(-1, name)), constant=constants.get(plain(name)))
        for name, node in reversed(nodes.items())
    ]
    random = reached(graph, filter(draws, graph.nodes))
    fetches = [
        Fetch(info.name, value, Place(Origin(-1, info.name)), value.node in random)
        for info, value in zip(graph_record(graph).outputs, graph.outputs, strict=True)
    ]
    return Inference(graph, feeds, fetches)


def structural_faults(format: Format, model: OnnxModel, options: Options) -> list[Finding]:
    """Return what a repair would mend. What onnxruntime reads all the same is only a warning."""
    tolerated = {node_order.RULE.code, domains.RULE.code}
    if all(model.opset in site.valid for site in sites_in(model)):
        tolerated.add(opsets.RULE.code)
    try:
        findings = format.transform(model, Options(disabled_rules=options.disabled_rules))
    except Refusal as refusal:
        return [*refusal.findings]
    return [
        replace(
            finding,
            fixed=False,
            severity="warning" if finding.code in tolerated else finding.severity,
            message=f"`modelfix repair` would mend this: {finding.message}",
        )
        if finding.fixed
        else finding
        for finding in findings
        # That rule's warning is about the repaired file.
        if finding.fixed or finding.code != NO_KERNEL.code
    ]
