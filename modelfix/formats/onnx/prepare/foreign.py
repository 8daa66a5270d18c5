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
    """What a repair would mend remains here."""
    try:
        findings = format.transform(model, Options(disabled_rules=options.disabled_rules))
    except Refusal as refusal:
        return [*refusal.findings]
    return [
        replace(f, fixed=False, message=f"`modelfix repair` would mend this: {f.message}")
        if f.fixed
        else f
        for f in findings
    ]
