"""Give each layer that holds code a body of Keras 3 operations, or the reason why it has none."""

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any

from modelfix.core.findings import listed
from modelfix.core.graph import Graph, Node
from modelfix.formats.keras.graph.encoding import plain
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import Call, Layer, Slot, call_of, filled, leaves
from modelfix.formats.keras.graph.release import Release
from modelfix.formats.keras.importer.code import library
from modelfix.formats.keras.importer.code.bytecode import Code, readings
from modelfix.formats.keras.importer.code.machine import follow
from modelfix.formats.keras.importer.code.nodes import translated
from modelfix.formats.keras.importer.code.symbols import Recording, Slices, Untranslatable

# What following the instructions of another Python, or damaged ones, may raise.
_NONSENSE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


def translate_layers(model: KerasModel, holders: Sequence[Layer], supplied: Container[str]) -> None:
    """Set the `body` or the `obstacle` of each of the `holders`.

    A Lambda whose name is among those `supplied` by the user is left to their function.
    """
    calls, ports = defaultdict(list), defaultdict[Node, int](int)
    for graph in model.graphs():
        for node in graph.nodes:
            calls[call_of(node).layer].append(node)
        for value in (*graph.outputs, *(value for node in graph.nodes for value in node.inputs)):
            ports[value.node] = max(ports[value.node], value.port + 1)
    for layer in holders:
        # A layer in a wrapper has no node, and gets one tensor.
        first, *others = [call_of(node) for node in calls[layer]] or [Call(layer, [Slot(0)])]
        try:
            if layer.class_name in ("Lambda", "Merge") and layer.config.get("name") in supplied:
                raise Untranslatable("is left to --custom-objects")
            if any(repr(each.args) != repr(first.args) for each in others):
                raise Untranslatable("is called with arguments of different kinds")
            count = max((ports[node] for node in calls[layer]), default=1)
            layer.body = _body(first, model.release, count)
        except Untranslatable as error:
            layer.obstacle = f"{_description(layer)}. It {error}"


def _description(layer: Layer) -> str:
    """Return a clause that says what a layer holds."""
    if "node_def" in layer.config:
        return f"holds TensorFlow's operator {_node_def(layer).get('op')}"
    if layer.class_name not in ("Lambda", "Merge"):
        return f"holds {layer.config.get('function') or layer.config.get('attr_name', 'a method')}"
    text, _, _ = _function(layer)
    if not (code := next(readings(text), None)):
        return f"holds {text[:60]!r}"
    uses = f", which uses {listed(code.names)}" if code.names else ""
    return f"holds the function {code.name}({', '.join(code.parameters)}){uses}"


def _node_def(layer: Layer) -> dict[str, Any]:
    written = layer.config["node_def"]
    return written if isinstance(written, dict) else {}


def _body(call: Call, release: Release, output_count: int) -> Graph:
    layer = call.layer
    if layer.class_name in ("Lambda", "Merge"):
        return _function_body(call, release)
    recording = Recording(release)
    args, kwargs = _arguments(call, recording)
    try:
        result = _operation_result(layer, args, kwargs)
    except _NONSENSE:
        raise Untranslatable("has arguments that are not supported") from None
    if isinstance(result, Slices):
        result = [result[index] for index in range(output_count)]
    return recording.graph(result)


def _arguments(call: Call, recording: Recording) -> tuple[list[Any], dict[str, Any]]:
    symbols = [recording.input() for _ in leaves([call.args, call.kwargs], Slot)]
    args, kwargs = filled([call.args, call.kwargs], symbols)
    return args, {key: value for key, value in kwargs.items() if key not in ("training", "mask")}


def _operation_result(layer: Layer, args: list[Any], kwargs: dict[str, Any]) -> Any:
    match layer.class_name:
        case "SlicingOpLambda":
            return library.item(args[0], _key(kwargs["slice_spec"]))
        case "TensorFlowOpLayer":
            inputs = [*args[0]] if isinstance(args[0], list) else [*args]
            constants = plain(layer.config.get("constants") or {})
            for place in sorted(constants, key=int):
                inputs.insert(int(place), constants[place])
            return translated(_node_def(layer), inputs)
        case "TFOpLambda":
            function: Any = library.Name("tensorflow")
            for part in layer.config["function"].split("."):
                function = library.attribute(function, part)
            return library.called(function, args, kwargs)
    raise Untranslatable("works on ragged or sparse tensors")


def _key(spec: Any) -> Any:
    if isinstance(spec, list | tuple):
        return tuple(map(_key, spec))
    return slice(spec["start"], spec["stop"], spec["step"]) if isinstance(spec, dict) else spec


def _function(layer: Layer) -> tuple[str, Sequence[Any], Sequence[Any]]:
    """Return a function's code as text, its defaults and its closure, however Keras wrote them."""
    written = plain(layer.config.get("mode" if layer.class_name == "Merge" else "function"))
    if isinstance(written, dict):
        written = written.get("config")
    if isinstance(written, dict):
        written = written.get("value") or [
            written.get(key) for key in ("code", "defaults", "closure")
        ]
    text, defaults, closure = [
        *(written if isinstance(written, list | tuple) else [written]),
        None,
        None,
    ][:3]
    return str(text), defaults or (), closure or ()


def _function_body(call: Call, release: Release) -> Graph:
    """Follow the code as each Python would that can read it. Those that succeed must agree."""
    if call.layer.config.get("mask") is not None:
        raise Untranslatable("has a function for its mask")
    text, defaults, closure = _function(call.layer)
    bodies, reasons = [], []
    for code in readings(text):
        try:
            bodies.append(_followed(code, call, defaults, closure, release))
        except Untranslatable as error:
            reasons.append(error)
        except _NONSENSE:
            continue
    if len({_listing(body) for body in bodies}) > 1:
        raise Untranslatable("means different things in different versions of Python")
    if not bodies:
        # An odd instruction is most often a sign of the wrong Python.
        reasons.sort(key=lambda error: str(error).startswith(("has the instruction", "returns no")))
        raise (
            reasons[0] if reasons else Untranslatable("is only a name, or code that cannot be read")
        )
    return bodies[0]


def _followed(
    code: Code, call: Call, defaults: Sequence[Any], closure: Sequence[Any], release: Release
) -> Graph:
    if code.has_variable_parameters:
        raise Untranslatable("takes *args or **kwargs")
    recording = Recording(release)
    args, _ = _arguments(call, recording)
    first, *others = code.parameters
    if "mask" in others:
        raise Untranslatable("takes a mask")
    variables = dict(zip(code.parameters[::-1], defaults[::-1], strict=False))
    variables |= {
        "training": False,
        **plain(call.layer.config.get("arguments") or {}),
        first: args[0],
    }
    return recording.graph(follow(code, variables, closure))


def _listing(body: Graph) -> str:
    calls = [(n.op, [v.node.name for v in n.inputs], call_of(n)) for n in body.nodes]
    return repr([(op, inputs, c.layer.config, c.args, c.kwargs) for op, inputs, c in calls])
