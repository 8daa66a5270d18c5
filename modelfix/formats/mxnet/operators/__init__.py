"""Lower a prepared MXNet graph to ONNX, with as many dynamic axes as the graph allows.

`families` holds the lowerings, one for each operator, and `registry` their table. `tracing` runs
them over a graph. `search` finds input shapes that fit, and `free_sizes` decides which axes stay
dynamic. `refusals` and `not_lowered` explain why a graph cannot be exported.
"""

from collections.abc import Iterable
from functools import cache, partial

from modelfix.core.faults import INPUT_SHAPE
from modelfix.core.findings import Finding
from modelfix.core.graph import Graph, Value
from modelfix.core.interface import Inference, Lowered, Place, Probe
from modelfix.core.results import Export
from modelfix.export.free_sizes import sample_inputs
from modelfix.export.program import Program, describe, finish, multiplications
from modelfix.export.sizes import Evaluation, product
from modelfix.export.tensor import Misfit
from modelfix.formats.mxnet.graph.kinds import is_quantized
from modelfix.formats.mxnet.operators import refusals
from modelfix.formats.mxnet.operators.free_sizes import settle
from modelfix.formats.mxnet.operators.search import search
from modelfix.formats.mxnet.operators.tracing import Trace, Tracer


def lower(whole: Graph, inference: Inference, opset: int) -> tuple[Lowered | None, list[Finding]]:
    """Return the ONNX export of `inference`, and the findings made on the way.

    The export is None if a fault or a missing weight keeps an output from being lowered. `whole` is
    the full graph, which is only used to warn of unsupported operators that no output needs.
    """
    try:
        return _lower(whole, inference, opset)
    except OverflowError:
        message = (
            "a tensor would have more values than 64 bits can count\n"
            "Check the sizes given with --input, and those in the graph's attributes"
        )
        return None, [INPUT_SHAPE.unfixed(message)]


def _lower(whole: Graph, inference: Inference, opset: int) -> tuple[Lowered | None, list[Finding]]:
    graph, tracer = inference.graph, Tracer(inference, opset)
    findings = list(refusals.operator_findings(whole, tracer))
    attempt = search(tracer, inference.feeds)
    if attempt.stops:
        findings += refusals.attribute_findings(graph, tracer.refused)
        return None, [*findings, *refusals.shape_findings(tracer, attempt)]

    sizes = settle(attempt, inference)
    trace = tracer.trace(sizes.space, sizes.inputs, with_constants=True)
    findings += refusals.attribute_findings(graph, [*tracer.refused, *trace.faults])
    if any(isinstance(fault.error, Misfit) for fault in trace.faults):
        findings += refusals.shape_findings(tracer, attempt)
    if trace.faults or any(value.node not in trace.tensors for value in graph.outputs):
        return None, findings
    if trace.onnx.open_sizes:
        return None, [*findings, *refusals.open_size_findings(graph, trace)]

    outputs = [(fetch.name, trace.tensor(fetch.value)) for fetch in inference.fetches]
    program = finish(trace.onnx, outputs)
    values = sizes.evaluations()
    samples = [sample_inputs(inference.feeds, sizes, trace.onnx, each) for each in values]
    probes = _probes(tracer, trace, program, values[-1])
    work = int(values[0].of(multiplications(program.main))[0])
    input_infos = tuple(map(describe, program.main.inputs))
    output_infos = tuple(map(describe, program.main.outputs))
    export = Export(opset, input_infos, output_infos, (*inference.notes, *sizes.notes))
    imprecision = "the source is quantized" if any(map(is_quantized, graph.nodes)) else ""
    return Lowered(export, partial(_files, program), samples, probes, work, imprecision), findings


def _files(program: Program, name: str) -> dict[str, Iterable[bytes]]:
    from modelfix.export.writer import onnx_files

    return onnx_files(program, name)


def _probes(tracer: Tracer, trace: Trace, program: Program, values: Evaluation) -> list[Probe]:
    """Return the computed tensors that validation can compare with the source's."""
    nodes = tracer.inference.graph.nodes
    decisive = {value for node in nodes if tracer.is_decisive(node) for value in node.inputs}
    read = {value for node in nodes for value in node.inputs} | {*tracer.inference.graph.outputs}
    value_count = cache(lambda shape: int(values.of(product(shape))[0]))
    probes = []
    for node in nodes:
        for port, tensor in enumerate(trace.tensors[node]):
            if node.origin and Value(node, port) in read and tensor in program.computed:
                ranked = trace.onnx.rankings.get(tensor)
                probes.append(
                    Probe(
                        tensor.name,
                        Place(node.origin, port),
                        node.op,
                        decisive=Value(node, port) in decisive or bool(ranked),
                        value_count=value_count(tensor.shape),
                        ranks=(ranked[0].name, ranked[1]) if ranked else None,
                    )
                )
    return probes
