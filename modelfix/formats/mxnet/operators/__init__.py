"""Lower a prepared MXNet graph to ONNX, with as many dynamic axes as the graph allows.

`families` holds the lowerings, one for each operator, and `registry` their table. `tracing` runs
them over a graph. `search` finds input shapes that fit, and `free_sizes` decides which axes stay
dynamic. `refusals` and `not_lowered` explain why a graph cannot be exported.
"""

from collections.abc import Iterable, Mapping
from functools import cache, partial

from modelfix.core.faults import INPUT_SHAPE
from modelfix.core.findings import Finding
from modelfix.core.graph import Graph, Value
from modelfix.core.interface import Inference, Lowered, Place, Probe, SampleInput, Uses
from modelfix.core.results import Export
from modelfix.export.program import Program, describe, finish, multiplications
from modelfix.export.sizes import Evaluation, Shape, Size, product
from modelfix.export.tensor import Misfit
from modelfix.formats.mxnet.operators import refusals
from modelfix.formats.mxnet.operators.free_sizes import Sizes, settle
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
    samples = [_sample(inference, sizes, trace, each) for each in values]
    probes = _probes(tracer, trace, program, values[-1])
    work = int(values[0].of(multiplications(program.main))[0])
    input_infos = tuple(map(describe, program.main.inputs))
    output_infos = tuple(map(describe, program.main.outputs))
    export = Export(opset, input_infos, output_infos, (*inference.notes, *sizes.notes))
    return Lowered(export, partial(_files, program), samples, probes, work), findings


def _files(program: Program, name: str) -> dict[str, Iterable[bytes]]:
    from modelfix.export.writer import onnx_files

    return onnx_files(program, name)


def _sample(
    inference: Inference, sizes: Sizes, trace: Trace, base: Evaluation
) -> list[SampleInput]:
    """Return a `SampleInput` for each input, with its dynamic axes at the values of `base`."""

    def numbers(shape: Shape, values: Evaluation) -> tuple[int, ...]:
        return tuple(int(values.of(size)[0]) for size in shape)

    def uses(name: str, values: Evaluation) -> Uses:
        return tuple((use, numbers(at, values)) for fed, use, at in trace.onnx.uses if name in fed)

    @cache
    def valid(chosen: tuple[tuple[str, int], ...]) -> Evaluation | None:
        """Return an evaluation at these sizes, or None if they break a condition `base` meets."""
        values = sizes.evaluation(dict(chosen))
        broken = (each for each in trace.onnx.conditions if not values.holds(each)[0])
        return None if any(base.holds(each)[0] for each in broken) else values

    def uses_at(name: str, chosen: Mapping[str, int]) -> Uses | None:
        values = valid(tuple(chosen.items()))
        return uses(name, values) if values else None

    return [
        SampleInput(
            feed,
            numbers(shape := sizes.inputs[feed.name][0], base),
            sizes.inputs[feed.name][1],
            uses(feed.name, base),
            free=tuple(size.label if isinstance(size, Size) else None for size in shape),
            is_settled=True,
            uses_at=partial(uses_at, feed.name),
        )
        for feed in inference.feeds
    ]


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
