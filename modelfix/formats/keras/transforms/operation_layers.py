"""Put the operations that a Lambda or an operation layer was decoded into in its place."""

from collections.abc import Iterator
from typing import Any

from modelfix.core.findings import Finding, Rule, counted, listed
from modelfix.core.graph import Node, Value
from modelfix.core.options import Options
from modelfix.formats.keras.graph.editing import Draft, changed_copy, rewrite
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import call_node, layer_of, leaves, mapped
from modelfix.transforms.steps import step

RULE = Rule(
    "MF156",
    "operation-layers",
    """A layer holds Python's bytecode or an operation of TensorFlow, which Keras 3 does not load.

These are Lambda, TFOpLambda, SlicingOpLambda and TensorFlowOpLayer. modelfix decodes them, without
running anything, and writes the same computation with `keras.ops`. The repaired file then loads in
safe mode, and on any backend.""",
)


@step(RULE, order=410)
def inline_operations(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Replace each decoded layer by its operations, and yield a finding."""
    names = rewrite(model, _is_decoded, _inlined)
    if any(layer.op in ("ops.Shape", "ops.Rank") for layer in model.layers()):
        _fix_sizes(model)
    if names:
        message = f"wrote {counted(len(names), 'layer')} as operations of Keras 3\n{listed(names)}"
        yield RULE.fixed(message, names)


def _is_decoded(node: Node) -> bool:
    return bool(layer_of(node).body) and not layer_of(node).is_model


def _inlined(draft: Draft) -> list[Value]:
    assert draft.old.body
    return draft.inline(draft.old.body, draft.node.inputs)


def _fix_sizes(model: KerasModel) -> None:
    """Put numbers in place of the sizes that operations read from a tensor's shape.

    A functional model of Keras 3 has no operation for a shape. A Reshape may leave one size open.
    """
    from modelfix.formats.keras.operators.shapes import shapes_of

    sizes: dict[Value, Any] = {}
    for value, known in shapes_of(model).items():
        if known.sizes is not None:
            sizes[value] = [*known.sizes] if known.shape else known.sizes[0]

    def is_fixed(value: Value) -> bool:
        return value in sizes and None not in leaves(sizes[value], type(None))

    for node in (node for graph in model.graphs() for node in graph.nodes):
        if Value(node) in sizes or not layer_of(node).is_operation:
            continue
        draft = Draft(node)
        args, kwargs = mapped(
            [draft.args, draft.kwargs], Value, lambda v: sizes[v] if is_fixed(v) else v
        )
        shape = mapped(kwargs.get("newshape"), Value, lambda v: sizes.get(v, v))
        if (
            node.op == "ops.Reshape"
            and isinstance(shape, list | tuple)
            and not leaves(shape, Value)
        ):
            opened = [-1 if size is None else size for size in shape]
            kwargs |= {"newshape": opened} if opened.count(-1) < 2 else {}
        if not leaves(args, Value) or not sizes.keys() & node.inputs:
            continue
        # An operation's class holds what was a keyword of the call while it was computed.
        config = {key: kwargs.pop(key) for key in [*kwargs] if not leaves(kwargs[key], Value)}
        changed = call_node(changed_copy(draft.old, **config), node.name, args, kwargs)
        node.inputs, node.native = changed.inputs, changed.native
