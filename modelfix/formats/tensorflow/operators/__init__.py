"""Lower a prepared TensorFlow graph to ONNX, with as many dynamic axes as the graph allows.

`families` holds the lowerings, `registry` their table, and `values` what they compute with.
`tracing` runs them over a graph, and `folding` computes what needs no data. `search` finds input
shapes that fit. `refusals` explains why a graph cannot be exported.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial

import numpy as np

from modelfix.core.faults import INPUT_SHAPE
from modelfix.core.findings import Finding, Refusal
from modelfix.core.graph import Graph, Value
from modelfix.core.interface import Inference, Lowered, Place, Probe, SampleInput
from modelfix.core.options import Options
from modelfix.core.results import Export
from modelfix.export.free_sizes import sample_inputs
from modelfix.export.layout import View, settle_layout
from modelfix.export.program import Program, describe, finish, multiplications
from modelfix.export.sizes import Evaluation, product
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.graph.calls import every_node
from modelfix.formats.tensorflow.graph.variables import source_of
from modelfix.formats.tensorflow.operators import refusals
from modelfix.formats.tensorflow.operators.families import LOWERINGS
from modelfix.formats.tensorflow.operators.search import search, settle
from modelfix.formats.tensorflow.operators.squeezed import squeezed_outputs
from modelfix.formats.tensorflow.operators.tracing import Trace, Tracer


def lower(inference: Inference, options: Options) -> Lowered:
    """Return the ONNX export of `inference`, or raise `Refusal`. This edits `inference.graph`."""
    try:
        return _lower(inference, options)
    except OverflowError:
        message = (
            "a tensor would have more values than 64 bits can count\n"
            "Check the sizes given with --input, and those in the graph's constants"
        )
        raise Refusal(INPUT_SHAPE.unfixed(message)) from None


def further_refusals(inference: Inference, options: Options) -> list[Finding]:
    """Return what else stops the export of a graph whose preparation has refused some nodes."""
    graph, tracer = inference.graph, _tracer(inference, options)
    trace = search(tracer, [feed for feed in inference.feeds if feed.constant is None]).trace
    names = {name for finding in inference.findings if finding.blocks for name in finding.nodes}
    reported = {node for node in every_node(graph) if node.name in names}
    # The table or the queue that such a node reads is part of the same cause.
    read = (source_of(node.inputs[0]) for node in [*reported] if node.inputs)
    reported.update(node for node in read if not node.inputs)
    return [*refusals.unsupported_findings(graph, tracer.refused(trace), reported)]


def _tracer(inference: Inference, options: Options) -> Tracer:
    return Tracer(inference.graph, options.opset, is_stated=options.asked_opset is not None)


def _lower(inference: Inference, options: Options) -> Lowered:
    graph = inference.graph
    feeds = [feed for feed in inference.feeds if feed.constant is None]
    tracer = _tracer(inference, options)
    attempt = search(tracer, feeds)
    if attempt.stop is not None:
        findings = refusals.unsupported_findings(graph, tracer.refused(attempt.trace))
        raise Refusal(*findings, refusals.shape_finding(tracer, attempt))
    sizes, trace = settle(tracer, attempt)
    if refused := tracer.refused(trace):
        raise Refusal(*refusals.unsupported_findings(graph, refused))
    if trace.faults:
        raise Refusal(refusals.shape_finding(tracer, attempt))

    taken = {feed.name for feed in feeds}
    names = (f"{f.name}_output" if f.name in taken else f.name for f in inference.fetches)
    views = settle_layout(trace.onnx)
    program = finish(trace.onnx, [*zip(names, squeezed_outputs(graph, trace), strict=True)])
    evaluations, samples = sizes.evaluations(), []
    for values in evaluations:
        fed = iter(sample_inputs(feeds, sizes, trace.onnx, values))
        samples.append(
            [
                next(fed)
                if feed.constant is None
                else SampleInput(feed, np.shape(feed.constant), feed.dtype or "")
                for feed in inference.feeds
            ]
        )
    notes = [*inference.notes, *sizes.notes]
    if tracer.opset > options.opset:
        notes.append(f"Took opset {tracer.opset}, which {tracer.opset_reason} needs")
    inputs, outputs = (tuple(map(describe, s)) for s in (program.main.inputs, program.main.outputs))
    return Lowered(
        Export(tracer.opset, inputs, outputs, tuple(notes)),
        partial(_files, program),
        samples,
        [*_probes(graph, trace, program, views, evaluations[-1])],
        int(evaluations[0].of(multiplications(program.main))[0]),
    )


def _files(program: Program, name: str) -> dict[str, Iterable[bytes]]:
    from modelfix.export.writer import onnx_files

    return onnx_files(program, name)


def _probes(
    graph: Graph, trace: Trace, program: Program, views: Mapping[Tensor, View], sizes: Evaluation
) -> Iterator[Probe]:
    """Yield the computed tensors that validation can compare with the source's."""
    decided = {
        id(trace.values[value.node][value.port])
        for node in graph.nodes
        for value in node.inputs[: _decisive_inputs(node.op)]
    }
    read = {value for node in graph.nodes for value in node.inputs}
    value_count = cache(lambda shape: int(sizes.of(product(shape))[0]))
    seen = set()
    for node in graph.nodes:
        for port, x in enumerate(trace.values[node] if node.origin else ()):
            if not isinstance(x, Tensor) or Value(node, port) not in read or x in seen:
                continue
            seen.add(x)
            base, order = (x, None) if x in program.computed else views.get(x, (x, None))
            if node.origin and base in program.computed and x.dtype != "str":
                ranked = trace.onnx.rankings.get(x)
                yield Probe(
                    base.name,
                    Place(node.origin, port),
                    node.op,
                    decisive=(id(x) in decided and x.is_float) or bool(ranked),
                    value_count=value_count(x.shape),
                    ranks=(ranked[0].name, ranked[1]) if ranked else None,
                    axes=order,
                )


@cache
def _decisive_inputs(op: str) -> int:
    return max((lowering.decisive for lowering in LOWERINGS.get(op, ())), default=0)
