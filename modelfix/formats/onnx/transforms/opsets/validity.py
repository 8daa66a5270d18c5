"""Find, from onnx's schemas, the opsets at which a node of the default domain is valid."""

import inspect
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple, SupportsInt, cast

from onnx import AttributeProto, NodeProto, defs

from modelfix.formats.onnx.transforms.opsets.removed import REMOVED

ALL_OPSETS = range(1, defs.onnx_opset_version() + 1)
# onnxruntime has these at every opset, and its optimizer writes them there.
EARLY_IN_RUNTIME = {"LayerNormalization"}

_ATTRIBUTE_TYPES = {
    int: AttributeProto.INT,
    float: AttributeProto.FLOAT,
    Sequence[int]: AttributeProto.INTS,
    Sequence[float]: AttributeProto.FLOATS,
}
# `spatial` has a rule of its own, since an exporter wrote it at every opset.
_LEFT_TO_OTHER_RULES = {("BatchNormalization", "spatial")}


class Form(NamedTuple):
    """All that decides where a node is valid. `inputs` says which are not left out."""

    op: str
    inputs: tuple[bool, ...]
    outputs: int
    attributes: tuple[tuple[str, int], ...]
    mode: bytes


class _Signature(NamedTuple):
    """What an operator takes at one opset. `needed` has the inputs that cannot be left out."""

    inputs: range
    needed: dict[int, str]
    outputs: range
    attributes: dict[str, int]
    required: set[str]


def is_known(node: NodeProto) -> bool:
    """Return whether a node's operator is, or once was, in the default domain."""
    is_default = node.domain in ("", "ai.onnx")
    return is_default and (node.op_type in REMOVED or defs.has(node.op_type))


def form_of(node: NodeProto) -> Form:
    """Return a node's form. Like onnx's checker, it passes over attributes that start with `__`."""
    attributes = tuple(
        (each.name, each.type)
        for each in node.attribute
        if not each.name.startswith("__") and (node.op_type, each.name) not in _LEFT_TO_OTHER_RULES
    )
    mode = next((each.s for each in node.attribute if each.name == "mode"), b"")
    return Form(node.op_type, tuple(map(bool, node.input)), len(node.output), attributes, mode)


@cache
def standard_opsets(form: Form) -> frozenset[int]:
    """Return the opsets at which today's onnx accepts a node."""
    signatures = ((opset, _standard_signature(form.op, opset)) for opset in ALL_OPSETS)
    return frozenset(n for n, each in signatures if each and not any(_faults(form, each, n)))


@cache
def valid_opsets(form: Form) -> frozenset[int]:
    """Return the opsets at which a node has a meaning, if only that of a removed operator."""
    found = standard_opsets(form)
    if form.op in EARLY_IN_RUNTIME and found:
        return frozenset(ALL_OPSETS)
    if form.op in REMOVED and not any(_faults(form, _removed_signature(form.op), 0)):
        return found | (frozenset(REMOVED[form.op].opsets) & frozenset(ALL_OPSETS))
    return found


@cache
def schema_version(op: str, opset: int) -> int | None:
    """Return the opset that introduced the schema which an operator has at `opset`, if any."""
    return defs.get_schema(op, opset).since_version if defs.has(op, opset) else None


def why_invalid(node: NodeProto, stated: int) -> str:
    """Return what keeps a node from being valid, for each range of opsets that has its operator."""
    form = form_of(node)
    reasons: dict[str, list[int]] = {}
    for opset in ALL_OPSETS:
        signature = _standard_signature(form.op, opset)
        if not signature and form.op in REMOVED and opset in REMOVED[form.op].opsets:
            signature = _removed_signature(form.op)
        if signature:
            reasons.setdefault(" and ".join(_faults(form, signature, opset)), []).append(opset)
    ranked = sorted(reasons.items(), key=lambda pair: stated not in pair[1])
    return "; ".join(f"at {_span(opsets)} it {why}" for why, opsets in ranked)


def _span(opsets: list[int]) -> str:
    if len(opsets) > 1 and opsets == [*range(opsets[0], opsets[-1] + 1)]:
        return f"{opsets[0]} to {opsets[-1]}"
    return ", ".join(map(str, opsets))


def _faults(form: Form, signature: _Signature, opset: int) -> Iterator[str]:
    """Yield the ways in which a node does not fit a signature, each as words that follow "it"."""
    attributes = dict(form.attributes)
    for name, kind in attributes.items():
        if name not in signature.attributes:
            yield f"takes no attribute {name}"
        elif kind != signature.attributes[name]:
            wanted, given = map(
                AttributeProto.AttributeType.Name, (signature.attributes[name], kind)
            )
            yield f"takes {name} as {wanted}, not {given}"
    for name in sorted(signature.required - attributes.keys()):
        yield f"needs the attribute {name}"
    given_slots = {slot for slot, is_given in enumerate(form.inputs) if is_given}
    for slot in sorted(signature.needed.keys() - given_slots):
        yield f"needs the input {signature.needed[slot]}"
    if len(form.inputs) >= signature.inputs.stop:
        yield f"takes at most {signature.inputs[-1]} of its {len(form.inputs)} inputs"
    elif len(form.inputs) < signature.inputs.start and given_slots >= signature.needed.keys():
        yield f"needs {signature.inputs.start} inputs"
    if form.outputs not in signature.outputs:
        yield f"cannot have {form.outputs} outputs"
    # The schemas state these three in their text alone.
    if form.op == "Resize" and opset >= 11 and given_slots.isdisjoint({2, 3}):
        yield "needs scales or sizes"
    if form.op == "Split" and opset >= 18 and (1 in given_slots) == ("num_outputs" in attributes):
        yield "needs either split or num_outputs"
    is_renamed = form.op == "GridSample" and form.mode.endswith((b"linear", b"cubic"))
    if is_renamed and form.mode.startswith(b"bi") == (opset >= 20):
        yield f"has no mode {form.mode.decode(errors='replace')}"


@cache
def _standard_signature(op: str, opset: int) -> _Signature | None:
    if not defs.has(op, opset) or (schema := defs.get_schema(op, opset)).deprecated:
        return None
    single = defs.OpSchema.FormalParameterOption.Single
    return _Signature(
        range(schema.min_input, schema.max_input + 1),
        {slot: each.name for slot, each in enumerate(schema.inputs) if each.option == single},
        range(schema.min_output, schema.max_output + 1),
        {name: attribute_type(each) for name, each in schema.attributes.items()},
        {name for name, each in schema.attributes.items() if each.required},
    )


@cache
def _removed_signature(op: str) -> _Signature:
    _, *parameters = inspect.signature(REMOVED[op].rewrite).parameters.values()
    inputs = [each for each in parameters if each.kind is not each.KEYWORD_ONLY]
    attributes = parameters[len(inputs) :]
    needed = {slot: each.name for slot, each in enumerate(inputs) if each.default is each.empty}
    return _Signature(
        range(len(needed), len(inputs) + 1),
        needed,
        range(1, 2),
        {each.name: _ATTRIBUTE_TYPES[each.annotation] for each in attributes},
        {each.name for each in attributes if each.default is each.empty},
    )


def attribute_type(attribute: defs.OpSchema.Attribute) -> int:
    """Return the number that an `AttributeProto` has for the type of a schema's attribute."""
    return int(cast(SupportsInt, attribute.type))  # onnx's stubs leave out that it converts.
