"""Make the findings that say why a model cannot be exported, and which flag gets around it."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from keyword import iskeyword

from modelfix.core.faults import INPUT_SHAPE, UNSUPPORTED_ATTRIBUTE, UNSUPPORTED_OPERATOR
from modelfix.core.findings import Finding, counted, listed, shape_text
from modelfix.core.graph import Graph, Node, downstream
from modelfix.core.interface import Feed
from modelfix.core.weight_faults import wrong_shapes
from modelfix.export.tensor import Misfit, Unsupported
from modelfix.formats.keras.faults import UNKNOWN_CODE
from modelfix.formats.keras.graph.records import (
    OWN_FUNCTION,
    Layer,
    layer_of,
    layers_in,
    with_bodies,
)
from modelfix.formats.keras.operators.traced.layers import KerasTracer, users_name
from modelfix.formats.keras.operators.tracing import NoLowering, Trace, lowering_of

_CONFIG_SHOWN = 300


def unlowered(layer: Layer, keras: KerasTracer | None) -> list[Layer]:
    """Return the layers that have no lowering, of a layer and all that it holds."""
    if keras and keras.covers(layer):
        return []
    if layer.body:
        held = (each for each in layers_in(layer.body) if each.class_name != "InputLayer")
        return [found for each in held for found in unlowered(each, keras)]
    if not layer.is_model and layer.class_name != "InputLayer" and not lowering_of(layer):
        return [layer]
    return [found for each in layer.inner.values() for found in unlowered(each, keras)]


def refusal_findings(graph: Graph, trace: Trace) -> Iterator[Finding]:
    """Yield findings for the layers that have no ONNX form, also those the trace did not reach."""
    missing = {
        node: found for node in graph.nodes if (found := unlowered(layer_of(node), trace.keras))
    }
    refused = {}
    for node, error in trace.faults.items():
        if isinstance(error, NoLowering):
            missing.setdefault(node, [error.layer])
        elif isinstance(error, Unsupported):
            refused[node] = error
    pairs = [(node, layer) for node, layers in missing.items() for layer in dict.fromkeys(layers)]
    advice = _cut_advice(graph, [*missing, *refused])
    if code := [(node, layer) for node, layer in pairs if users_name(layer)]:
        lines = listed([_what_it_holds(node, layer) for node, layer in code], "\n")
        names = dict.fromkeys(_to_define(layer) for _, layer in code)
        message = (
            f"the code of {counted(len(code), 'layer')} is needed\n{lines}\n"
            f"Pass --custom-objects FILE.py, and define there: {listed([*names])}\n{advice}"
        )
        yield UNKNOWN_CODE.unfixed(message, [node.name for node, _ in code])
    if others := [pair for pair in pairs if pair not in code]:
        causes = [f"{node.name} ({x.op}) {x.obstacle or ''}".rstrip() for node, x in others]
        lines = listed(causes, "\n")
        message = f"{counted(len(others), 'layer')} with no ONNX form\n{lines}\n{advice}"
        yield UNSUPPORTED_OPERATOR.unfixed(message, [node.name for node, _ in others])
    if refused:
        lines = listed([f"{node.name} ({node.op}): {why}" for node, why in refused.items()], "\n")
        message = f"{counted(len(refused), 'layer')} cannot be exported\n{lines}\n{advice}"
        yield UNSUPPORTED_ATTRIBUTE.unfixed(message, [node.name for node in refused])


def aside_findings(whole: Graph, graph: Graph, trace: Trace) -> Iterator[Finding]:
    """Yield a warning for the layers without an ONNX form that the outputs do not need."""
    needed = {layer for inner in with_bodies(graph) for layer in layers_in(inner)}
    aside = {
        node.name: found[0]
        for node in whole.nodes
        if (
            found := [each for each in unlowered(layer_of(node), trace.keras) if each not in needed]
        )
        and layer_of(node) not in needed
    }
    if aside:
        lines = listed([f"{name} ({layer.op})" for name, layer in aside.items()])
        message = f"{counted(len(aside), 'layer')} with no ONNX form, off the path to the outputs"
        yield UNSUPPORTED_OPERATOR.unfixed(f"{message}\n{lines}", aside, "warning")


def _to_define(layer: Layer) -> str:
    name = str(users_name(layer)).rpartition(">")[2]
    kind = "function" if layer.obstacle or layer.module == OWN_FUNCTION else "class"
    if not name.isidentifier():
        return f"the {kind} globals()[{name!r}]"
    return f"the {kind} {name}_" if iskeyword(name) else f"the {kind} {name}"


def _what_it_holds(node: Node, layer: Layer) -> str:
    name = node.name
    if layer is not layer_of(node) and layer.config.get("name"):
        name += f"/{layer.config['name']}"
    if layer.obstacle:
        return f"{name} ({layer.class_name}) {layer.obstacle}"
    config = {k: v for k, v in layer.config.items() if k not in ("name", "trainable", "dtype")}
    text = json.dumps(config, default=str)
    shown = text if len(text) <= _CONFIG_SHOWN else f"{text[:_CONFIG_SHOWN]}..."
    held = [f"the config {shown}"] if config else []
    if layer.weights:
        held.append(f"the weights {listed([shape_text(w.shape) for w in layer.weights.values()])}")
    what = f"{name} uses the custom {layer.class_name.removeprefix('Custom>')}"
    return f"{what}, with {' and '.join(held)}" if held else what


def shape_findings(trace: Trace, shapes: Mapping[str, Sequence[int]]) -> Iterator[Finding]:
    """Yield findings for a trace at fixed `shapes` that some weights or layers do not fit."""
    inputs = listed([f"{name} {shape_text(shape)}" for name, shape in shapes.items()])
    if weights := {name: how for name, (_, how) in trace.onnx.wrong_weights.items()}:
        yield wrong_shapes(weights)
    misfits = {node: error for node, error in trace.faults.items() if isinstance(error, Misfit)}
    if misfits or not weights:
        yield misfit_finding(f"the model does not work out for {inputs}", misfits)


def misfit_finding(what: str, misfits: Mapping[Node, Exception]) -> Finding:
    lines = [
        what,
        listed([f"{node.name} ({node.op}) {error}" for node, error in misfits.items()], "\n"),
        "Give each input's shape, with letters for free sizes: --input NAME=N,H,W,3",
    ]
    return INPUT_SHAPE.unfixed("\n".join(filter(None, lines)), [node.name for node in misfits])


def unknown_shapes(feeds: Sequence[Feed]) -> Finding:
    names = [feed.name for feed in feeds]
    flags = " ".join(f"--input {shlex.quote(name + '=N,SIZES')}" for name in names)
    message = f"the file does not say what shape {listed(names)} has\nGive it: {flags}"
    return INPUT_SHAPE.unfixed(message, names)


def _cut_advice(graph: Graph, obstacles: list[Node]) -> str:
    """Return advice on exporting the part of the graph before or after the `obstacles`."""
    blocked = downstream(graph, obstacles)
    before = dict.fromkeys(
        f"--output {shlex.quote(source.name + (f':{port}' if port else ''))}"
        for node in graph.nodes
        if node in blocked
        for source, port in node.inputs
        if source not in blocked and source.origin and not source.is_variable
    )
    after = "To export what comes after, give its output's shape with --input"
    return f"To export what comes before: {' '.join([*before][:4])}\n{after}" if before else after
