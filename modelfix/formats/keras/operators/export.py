"""Trace a graph, settle its inputs' sizes, and return the export."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from modelfix.core.faults import INPUT_SHAPE
from modelfix.core.findings import Finding, Refusal
from modelfix.core.graph import Graph, Value
from modelfix.core.interface import Feed, Inference, Lowered, Place, Probe
from modelfix.core.options import Options
from modelfix.core.results import Export
from modelfix.export.axis_names import Outline, symbolic_shapes
from modelfix.export.free_sizes import Sizes, sample_inputs, settle_sizes
from modelfix.export.kernels import WideningBuilder
from modelfix.export.layout import View, settle_layout
from modelfix.export.program import Program, describe, finish, multiplications
from modelfix.export.sizes import Evaluation, Shape, SizeSpace, product
from modelfix.export.solver import Solver
from modelfix.export.tensor import Misfit, NeedsOpset, Tensor
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import Layer, layer_of
from modelfix.formats.keras.operators import refusals
from modelfix.formats.keras.operators.families import LOWERINGS
from modelfix.formats.keras.operators.families.arithmetic import as_tensor
from modelfix.formats.keras.operators.site import Site
from modelfix.formats.keras.operators.traced.layers import KerasTracer
from modelfix.formats.keras.operators.tracing import Trace, output_at


def lower(
    model: KerasModel, inference: Inference, options: Options
) -> tuple[Lowered, list[Finding]]:
    """Return the ONNX export of `inference` and its warnings, or raise `Refusal`."""
    try:
        with KerasTracer(model.release.major, options) as keras:
            return _lower(model, inference, options, keras)
    except OverflowError:
        message = (
            "a tensor would have more values than 64 bits can count\n"
            "Check the sizes given with --input, and those in the layers' configs"
        )
        raise Refusal(INPUT_SHAPE.unfixed(message)) from None


def unsupported_layers(model: KerasModel) -> list[str]:
    """Return the classes of the layers that have no lowering."""
    keras = KerasTracer(model.release.major, Options())
    return sorted({layer.op for layer in refusals.unlowered(model.root, keras)})


def _lower(
    model: KerasModel, inference: Inference, options: Options, keras: KerasTracer
) -> tuple[Lowered, list[Finding]]:
    graph, feeds = inference.graph, inference.feeds

    def traced(space: SizeSpace, shapes: Mapping[str, Shape]) -> Trace:
        trace = Trace(WideningBuilder(options.opset, space, {}), keras)
        trace.has_old_masks = model.release.version < (3, 16)
        trace.run(graph, feeds, shapes)
        return trace

    # A state's shape follows from its layer.
    sized = [feed for feed in feeds if feed.place.port >= 0]
    if unknown := [feed for feed in sized if _outline(feed) is None]:
        raise Refusal(refusals.unknown_shapes(unknown))
    space, names = SizeSpace(), [feed.name for feed in sized]
    is_first = any(layer_of(n).config.get("data_format") == "channels_first" for n in graph.nodes)
    last = [] if is_first else [*range(len(sized))]
    shapes = symbolic_shapes(space, [_outline(feed) or () for feed in sized], last)
    trace = traced(space, dict(zip(names, shapes, strict=True)))
    later = [(e.opset, node.name) for node, e in trace.faults.items() if isinstance(e, NeedsOpset)]
    if later and options.asked_opset is None:
        opset, reason = max(later)
        notes = [note for note in inference.notes if not note.startswith("Took opset")]
        inference = replace(inference, notes=[*notes, f"Took opset {opset}, which {reason} needs"])
        return _lower(model, inference, replace(options, opset=opset), keras)
    decidable = [c for c in trace.onnx.conditions if not space.is_measured(c.left, c.right)]
    seen = dict.fromkeys(n for x in _tensors(trace) for n in x.shape if isinstance(n, int))
    solver = Solver(space, decidable, shapes, {}, [*filter(None, seen)], last)
    choice, failed = solver.solve()
    findings = [*refusals.refusal_findings(graph, trace)]
    if (
        failed
        or trace.onnx.wrong_weights
        or any(isinstance(e, Misfit) for e in trace.faults.values())
    ):
        values = solver.evaluation(choice)
        fixed = {
            n: tuple(int(values.of(size)[0]) for size in s)
            for n, s in zip(names, shapes, strict=True)
        }
        findings += refusals.shape_findings(traced(SizeSpace(), fixed), fixed)
    if findings:
        raise Refusal(*findings)

    # An input that --set fixes cannot follow a dynamic axis. Size 1 broadcasts, where it is valid.
    fed = {
        solver.unknown(n)
        for f, s in zip(sized, shapes, strict=True)
        if f.constant is None
        for n in s
    }
    choice = solver.shrunk(choice, [unknown for unknown in choice if unknown not in fed])
    sizes = settle_sizes(trace.onnx, solver, choice, sized, shapes)
    settled = {name: shape for name, (shape, _) in sizes.inputs.items()}
    if [*settled.values()] != shapes:
        trace = traced(space, settled)
        if trace.faults:
            raise Refusal(refusals.misfit_finding("the model does not work out", trace.faults))
    lowered = _finished(inference, trace, sizes, options.opset)
    return lowered, [*refusals.aside_findings(model.graph, graph, trace)]


def _outline(feed: Feed) -> Outline | None:
    """Return an input's shape from the file and the flags, or None if its rank is unknown."""
    given, stated = np.shape(feed.constant) or feed.sizes, feed.node.shape
    if given is None or stated is None or len(given) != len(stated):
        return given
    return tuple(size or old for size, old in zip(given, stated, strict=True))


def _tensors(trace: Trace) -> Iterator[Tensor]:
    values = (each.tensor for outputs in trace.outputs.values() for each in outputs)
    return (value for value in values if isinstance(value, Tensor))


def _finished(inference: Inference, trace: Trace, sizes: Sizes, opset: int) -> Lowered:
    onnx, taken = trace.onnx, {feed.name for feed in inference.feeds}
    site, outputs = Site(trace, Layer("Identity", {}), "outputs"), []
    for fetch in inference.fetches:
        try:
            tensor = as_tensor(site, output_at(trace.outputs, fetch.value).tensor)
        except Misfit as error:
            message = f"the output {fetch.name} {error}\n`modelfix inspect` lists the outputs"
            raise Refusal(INPUT_SHAPE.unfixed(message, [fetch.name])) from None
        outputs.append((f"{fetch.name}_output" if fetch.name in taken else fetch.name, tensor))
    views = settle_layout(onnx)
    program = finish(onnx, outputs)
    sizes = replace(sizes, inputs={**sizes.inputs, **trace.fed})
    evaluations = sizes.evaluations()
    inputs, results = (tuple(map(describe, s)) for s in (program.main.inputs, program.main.outputs))
    return Lowered(
        Export(opset, inputs, results, (*inference.notes, *sizes.notes)),
        partial(_files, program),
        [sample_inputs(inference.feeds, sizes, onnx, each) for each in evaluations],
        [*_probes(inference.graph, trace, program, views, evaluations[-1])],
        int(evaluations[0].of(multiplications(program.main))[0]),
    )


def _files(program: Program, name: str) -> dict[str, Iterable[bytes]]:
    from modelfix.export.writer import onnx_files

    return onnx_files(program, name)


def _probes(
    graph: Graph, trace: Trace, program: Program, views: Mapping[Tensor, View], sizes: Evaluation
) -> Iterator[Probe]:
    """Yield the computed tensors that validation can compare with the source's."""
    decisive: Sequence[Value] = [
        value
        for node in graph.nodes
        if node.op in LOWERINGS and LOWERINGS[node.op].decisive
        for value in node.inputs
    ]
    read = {value for node in graph.nodes for value in node.inputs} | {*graph.outputs}
    value_count = cache(lambda shape: int(sizes.of(product(shape))[0]))
    seen = set()
    for node in graph.nodes:
        for port, (x, _) in enumerate(trace.outputs[node]):
            if not isinstance(x, Tensor) or Value(node, port) not in read or x in seen:
                continue
            base, order = (x, None) if x in program.computed else views.get(x, (x, None))
            if node.origin and base in program.computed and x.dtype != "str":
                seen.add(x)
                is_decisive = x.is_float and Value(node, port) in decisive
                place, count = Place(node.origin, port), value_count(x.shape)
                yield Probe(base.name, place, node.op, is_decisive, count, axes=order)
