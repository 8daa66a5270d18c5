"""Which tensors are the inputs and outputs: by the flags, by a signature, or by a guess."""

import shlex
from dataclasses import dataclass, field
from typing import Any

from modelfix.core.faults import INPUT_SHAPE, WRONG_OPTION
from modelfix.core.findings import Finding, Refusal, listed
from modelfix.core.graph import Graph, Node, Value
from modelfix.core.input_request import InputRequest
from modelfix.core.lookup import Lookup
from modelfix.core.options import Options
from modelfix.formats.tensorflow.graph.library import definition
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.formats.tensorflow.graph.nodes import outputs, tensor_name
from modelfix.formats.tensorflow.prepare.cutting import default_name

_USUAL_SIGNATURES = ("serving_default", "predict")


@dataclass
class Ends:
    """The tensors that flags or a signature name as inputs, as constants and as outputs."""

    inputs: dict[Value, InputRequest] = field(default_factory=dict)
    constants: dict[Value, tuple[str, Any]] = field(default_factory=dict)
    outputs: list[tuple[str, Value]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def chosen_signature(model: TensorFlowModel, options: Options) -> str | None:
    """Return the key of the signature to export, or None if none applies.

    An unknown `--signature` is refused, and so is an open choice among several without `--output`.
    """
    keys = [*model.signatures]
    if options.signature is not None and options.signature not in keys:
        known = f"It has {listed(keys)}" if keys else "It has none: name tensors with --output"
        message = f"--signature {options.signature}: the model has no such signature\n{known}"
        raise Refusal(WRONG_OPTION.unfixed(message))
    likely = [options.signature, *_USUAL_SIGNATURES]
    if len(keys) == 1:
        likely += keys
    key = next((key for key in likely if key in keys), None)
    if keys and not key and not options.outputs:
        message = f"the model has several signatures: {listed(keys)}\nChoose one with --signature"
        raise Refusal(INPUT_SHAPE.unfixed(message))
    return key


def named_ends(
    model: TensorFlowModel, graph: Graph, copies: dict[Node, Node], options: Options
) -> Ends:
    """Return the ends that flags and the signature name in `graph`, the expanded copy.

    A flag takes a signature's key, a feature's or a tensor's name.
    """
    ends, lookup = Ends(), Lookup(graph)
    key = chosen_signature(model, options)
    keyed_inputs: dict[str, Value] = {}
    keyed_outputs: dict[str, Value] = {}
    if key:
        signature = model.signatures[key]
        for name, info in sorted(signature.inputs.items()):
            keyed_inputs[name] = _keyed(model, copies, name, info)
        for name, info in sorted(signature.outputs.items()):
            keyed_outputs[name] = _keyed(model, copies, name, info)

    def find(flag: str, text: str, keyed: dict[str, Value]) -> Value | None:
        value = keyed.get(text) or lookup.find(flag, text)
        if value and definition(value.node.op) and value.port >= len([*outputs(value.node)]):
            message = f"{flag} {text}: that {value.node.op} has no such output"
            lookup.findings.append(WRONG_OPTION.unfixed(f"{message}\nName a tensor before it"))
        return value

    for name, constant in options.constants.items():
        if value := find("--set", name, keyed_inputs):
            ends.constants[value] = name.removesuffix(":0"), constant
    parsers = (node for node in graph.nodes if node.op.startswith("ParseExample"))
    parsed = (Value(node, port) for node in parsers for port, _ in enumerate(outputs(node)))
    names = {node.name for node in graph.nodes}
    features = {name: value for value in parsed if (name := default_name(value)) not in names}
    for request in options.inputs:
        if value := find("--input", request.name, features | keyed_inputs):
            name = request.name.removesuffix(":0")
            ends.inputs[value] = InputRequest(name, request.sizes, request.dtype)
    for name, value in keyed_inputs.items():
        first = ends.inputs.setdefault(value, InputRequest(name))
        if first.name != name and first.name in keyed_inputs:
            ends.notes.append(f"Several of the signature's inputs are one tensor: {first.name}")
    asked = ((text, find("--output", text, keyed_outputs)) for text in options.outputs)
    ends.outputs = [(text, value) for text, value in asked if value] or [*keyed_outputs.items()]
    if any(finding.blocks for finding in lookup.findings):
        raise Refusal(*lookup.findings)
    if len(model.signatures) > 1 and not options.signature and not options.outputs:
        others = listed([other for other in model.signatures if other != key])
        ends.notes.append(f"Chose --signature {shlex.quote(key or '')}. There is also {others}")
    ends.findings = lookup.findings
    return ends


def _keyed(model: TensorFlowModel, copies: dict[Node, Node], key: str, info: Any) -> Value:
    """Return the copy of the tensor that a signature's `TensorInfo` names, or refuse."""
    value = model.tensor(info.name)
    if not value or value.node not in copies:
        what = tensor_name(value) if value else info.name or "a sparse or ragged tensor"
        message = (
            f"the signature's {key} is {what}, which is no plain tensor of the graph\n"
            "Choose another --signature"
        )
        raise Refusal(INPUT_SHAPE.unfixed(message))
    return Value(copies[value.node], value.port)
