"""Rewrite one node from the opset at which it is valid to another, one schema change at a time.

onnx's version converter takes the steps that have no rule here. The rules cover those that it
lacks, that it gets wrong in some supported release, or for which it needs fixed sizes or an
attribute's value, which a function's body does not have.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import AttributeProto, NodeProto, TensorProto, defs, helper, version_converter

from modelfix.formats.onnx.graph.kinds import SILENT_CHANGES
from modelfix.formats.onnx.transforms.opsets import removed
from modelfix.formats.onnx.transforms.opsets.drafts import CannotConvert, Context, Draft
from modelfix.formats.onnx.transforms.opsets.validity import (
    EARLY_IN_RUNTIME,
    attribute_type,
    form_of,
    standard_opsets,
)

SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
# The inputs whose name is not that of the attribute which they replaced.
_FORMER_ATTRIBUTES = {"constant_value": "value", "K": "k"}
# Attributes of the first opsets that an inference graph does not need.
_HINTS = ("consumed_inputs", "is_test", "output_sequence", "broadcast")
# The attribute of a Constant that takes a function's attribute of each type.
_CONSTANT_KEYS = {
    AttributeProto.INT: "value_int",
    AttributeProto.INTS: "value_ints",
    AttributeProto.FLOAT: "value_float",
    AttributeProto.FLOATS: "value_floats",
}


def convert(node: NodeProto, source: int, target: int, context: Context) -> list[NodeProto]:
    """Return the nodes that mean at `target` what `node` means at `source`.

    The last one has its outputs. If nothing has to change, the list holds `node` itself. Raises
    `CannotConvert`.
    """
    op, fitting = node.op_type, standard_opsets(form_of(node))
    new = Draft(node, context)
    if op in EARLY_IN_RUNTIME:
        source = max(source, min(fitting))
    if source not in fitting:
        removed.rewritten(new)
        source = removed.WRITTEN_FOR
    else:
        way = 1 if target > source else -1
        for opset in range(source + way, target + way, way):
            change = max(opset, opset - way)
            if opset not in fitting or change == SILENT_CHANGES.get(op):
                (_upgrade if way > 0 else _downgrade)(new, opset)
                source = opset
                break
    if not new.nodes:
        return [node]
    parts = new.finished()
    if any(source not in standard_opsets(form_of(part)) for part in parts):
        raise CannotConvert(f"it has no form at opset {source}")
    context = replace(context, constant=new.known)
    return _without_unread([x for part in parts for x in convert(part, source, target, context)])


def _without_unread(parts: list[NodeProto]) -> list[NodeProto]:
    """Leave out the constants that one step made, and a later one turned into attributes."""
    read = {name for part in parts for name in part.input}
    return [*(part for part in parts[:-1] if part.output[0] in read), parts[-1]]


def _upgrade(new: Draft, opset: int) -> None:
    """Write a node of the opset before `opset` for that one."""
    node = new.original
    if any(each.HasField("g") for each in node.attribute):
        raise CannotConvert(f"its body was laid out differently before opset {opset}")
    if rule := _UPGRADES.get((node.op_type, opset)):
        rule(new)
    elif opset == 7 and not {"broadcast", "axis"}.isdisjoint(new.attributes()):
        _broadcast_from_the_end(new)
    elif gone := new.attributes().keys() - defs.get_schema(node.op_type, opset).attributes.keys():
        _attributes_to_inputs(new, opset, gone)
    else:
        _by_converter(new, opset)


def _attributes_to_inputs(new: Draft, opset: int, gone: set[str]) -> None:
    """Pass the attributes that are `gone` at an opset as the inputs that took their place."""
    node = new.original
    formals = defs.get_schema(node.op_type, opset).inputs[len(node.input) :]
    names = [_FORMER_ATTRIBUTES.get(formal.name, formal.name) for formal in formals]
    inputs = [*node.input, *(_as_input(new, name) if name in gone else "" for name in names)]
    # An attribute with no input in its place stays, and the caller finds the node invalid.
    new.add(node.op_type, *inputs, **new.attributes(*gone & {*names, *_HINTS}))


def _as_input(new: Draft, name: str) -> str:
    """Return a tensor that holds one of the original's attributes."""
    attribute = new.attributes()[name]
    if attribute.ref_attr_name:
        tensor = new.add("Constant", **{_CONSTANT_KEYS[attribute.type]: attribute})
        return new.add("Reshape", tensor, new.constant([1], "int64")) if name == "k" else tensor
    is_whole = attribute.type in (AttributeProto.INT, AttributeProto.INTS)
    values = [new.value(name)] if name == "k" else new.value(name)
    return new.constant(values, "int64" if is_whole else "float32")


def _broadcast_from_the_end(new: Draft) -> None:
    """Before opset 7, `axis` said where the second input's axes start among the first's."""
    node = new.original
    inputs = [*node.input]
    if new.value("broadcast") and (axis := new.value("axis")) is not None:
        first, second = map(new.context.rank, inputs)
        if first is None or second is None:
            raise CannotConvert("the ranks of its inputs are unknown")
        if axes := [*range(second, first - axis % max(first, 1))]:
            inputs[1] = new.add("Unsqueeze", inputs[1], axes=axes)
    new.add(node.op_type, *inputs, **new.attributes("axis", *_HINTS))


def _by_converter(new: Draft, opset: int) -> None:
    """Let onnx's converter take a step that turns one node into one other."""
    node = new.original
    graph = helper.make_graph([node], "one", [], [])
    for name in dict.fromkeys(filter(None, node.input)):
        graph.input.add(name=name)
    for name in filter(None, node.output):
        graph.output.add(name=name)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset - 1)])
    try:
        (result,) = version_converter.convert_version(model, opset).graph.node
    except (RuntimeError, ValueError, version_converter.ConvertError):
        raise CannotConvert(f"onnx cannot convert it to opset {opset}") from None
    new.add(result.op_type, *result.input, **{each.name: each for each in result.attribute})


def _softmax_over_the_rest(new: Draft) -> None:
    """Before opset 13, these operators took all the axes from `axis` on as one."""
    (x,), op = new.original.input, new.original.op_type
    axis = new.attributes().get("axis", 1)
    if is_over_last_axis(new.original, new.context.rank(x), default=1):
        new.add(op, x, axis=axis)
    else:
        rows = new.add(op, new.add("Flatten", x, axis=axis), axis=-1)
        new.add("Reshape", rows, new.add("Shape", x))


def is_over_last_axis(node: NodeProto, rank: int | None, default: int) -> bool:
    """Return whether a node's `axis`, or else the default, is known to be the last."""
    given = next((each for each in node.attribute if each.name == "axis"), None)
    if given and given.ref_attr_name:
        return False
    axis = given.i if given else default
    return axis in (-1, rank and rank - 1)


def _resize_from_the_corner(new: Draft) -> None:
    """Upsample and the first Resize align the first pixels, where later ones align the centres."""
    (x, scales), mode = new.original.input, new.value("mode", b"nearest")
    known, roi = new.context.constant(scales), new.constant([])
    how = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    # The nearest pixel is the one before on an axis that grows, and after on one that shrinks.
    if mode != b"nearest" or (known is not None and (known >= 1).all()):
        new.add("Resize", x, roi, scales, nearest_mode="floor", **how)
    else:
        one = new.constant(1)
        shrunk = new.add("Resize", x, roi, new.add("Min", scales, one), nearest_mode="ceil", **how)
        new.add("Resize", shrunk, roi, new.add("Max", scales, one), nearest_mode="floor", **how)


def _upsample_with_scales(new: Draft) -> None:
    scales = [1.0, 1.0, new.value("height_scale"), new.value("width_scale")]
    mode = new.value("mode", b"nearest").removeprefix(b"bi")
    new.add("Upsample", *new.original.input, scales=scales, mode=mode)


def _dft_with_axis(new: Draft) -> None:
    x, length = [*new.original.input, ""][:2]
    axis = _as_input(new, "axis") if "axis" in new.attributes() else new.constant(1, "int64")
    new.add("DFT", x, length, axis, **new.attributes("axis"))


def _same(new: Draft, op: str = "", without: str = "", **attributes: object) -> None:
    """Write the original again, with another operator or other attributes."""
    node = new.original
    new.add(op or node.op_type, *node.input, **{**new.attributes(without), **attributes})


def _cast_to_a_number(new: Draft) -> None:
    name = new.value("to").decode(errors="replace").upper()
    if name not in TensorProto.DataType.keys():  # noqa: SIM118 (It is no dictionary.)
        raise CannotConvert(f"there is no type {name}")
    _same(new, to=TensorProto.DataType.Value(name))


_UPGRADES: dict[tuple[str, int], Callable[[Draft], None]] = {
    **{(op, 13): _softmax_over_the_rest for op in SOFTMAXES},
    ("Cast", 6): _cast_to_a_number,
    ("Concat", 4): lambda new: _same(new, axis=1),
    ("DFT", 20): _dft_with_axis,
    ("Pad", 2): lambda new: _same(new, without="paddings", pads=new.attributes()["paddings"]),
    ("Resize", 11): _resize_from_the_corner,
    ("RoiAlign", 16): lambda new: _same(new, coordinate_transformation_mode="output_half_pixel"),
    ("Split", 18): lambda new: _same(new, num_outputs=len(new.original.output)),
    ("Upsample", 7): _upsample_with_scales,
    ("Upsample", 10): lambda new: _same(new, "Resize"),
}


def _downgrade(new: Draft, opset: int) -> None:
    """Write a node of the opset after `opset` for that one, if constants and defaults allow it."""
    node, op = new.original, new.original.op_type
    if op in SOFTMAXES and is_over_last_axis(node, new.context.rank(node.input[0]), default=-1):
        _same(new, axis=new.value("axis", -1))
        return
    if SILENT_CHANGES.get(op) == opset + 1 or op == "Resize" or not defs.has(op, opset):
        raise CannotConvert(f"opset {opset} cannot express it")
    newer, older = defs.get_schema(op, opset + 1), defs.get_schema(op, opset)
    attributes: dict[str, object] = {}
    for name, attribute in new.attributes().items():
        default = newer.attributes[name].default_value if name in newer.attributes else None
        is_default = (
            default and default.type and new.value(name) == helper.get_attribute_value(default)
        )
        if name in older.attributes or not is_default:
            attributes[name] = attribute
    for formal, tensor in [*zip(newer.inputs, node.input, strict=False)][older.max_input :]:
        name = _FORMER_ATTRIBUTES.get(formal.name, formal.name)
        if not tensor:
            continue
        values = new.context.constant(tensor)
        if values is None or not values.size or name not in older.attributes:
            raise CannotConvert(f"opset {opset} cannot take its {formal.name}")
        attributes[name] = _as_attribute(values, attribute_type(older.attributes[name]))
    new.add(op, *node.input[: older.max_input], **attributes)


def _as_attribute(values: NDArray[Any], kind: int) -> object:
    is_whole = kind in (AttributeProto.INT, AttributeProto.INTS)
    converted = values.astype("int64" if is_whole else "float32").ravel()
    is_list = kind in (AttributeProto.INTS, AttributeProto.FLOATS)
    if not np.array_equal(converted, values.ravel()) or not (is_list or values.size == 1):
        raise CannotConvert("an attribute cannot hold the values of its input")
    return converted.tolist() if is_list else converted.item()
