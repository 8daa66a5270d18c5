"""Infer again the recorded shapes and types that are wrong."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from modelfix.core.findings import Finding, Rule, counted, listed, shape_text
from modelfix.core.options import Options
from modelfix.formats.onnx.graph.records import graph_record, tensor_name
from modelfix.transforms.steps import step

if TYPE_CHECKING:
    from onnx import TypeProto

    from modelfix.formats.onnx.importer import OnnxModel

RULE = Rule(
    "MF138",
    "stale-shapes",
    """The file records a shape or a type that its operators do not give.

That happens when a graph is edited, or its batch size is set free, and the records are kept.
onnxruntime believes them: it folds `Shape` into the old numbers, and is wrong without a word.
modelfix removes the inner records, and gives the outputs what follows from the inputs.""",
)


@step(RULE, order=220)
def refresh_shapes(model: OnnxModel, options: Options) -> Iterator[Finding]:
    """Correct the recorded types and shapes that inference contradicts, and yield a finding.

    An output of the main graph that lacks its type or shape gets them too.
    """
    from modelfix.core.onnx_protos import sizes_of

    types = model.inferred_types()
    infos = graph_record(model.graph).inputs.values()
    free = {size for info in infos for size in sizes_of(info.type) or () if isinstance(size, str)}
    stale = {}
    for graph in model.graphs():
        record = graph_record(graph)
        inner = [(record.named.get(info.name), info) for info in record.value_info]
        for value, info in inner:
            if value in types and (how := _conflict(info.type, types[value], free)):
                stale[tensor_name(value)] = how
        for value, info in zip(graph.outputs, record.outputs, strict=True):
            if value not in types:
                continue
            how = _conflict(info.type, types[value], free)
            is_bare = graph is model.graph and not _is_complete(info.type)
            if not how and is_bare and _is_complete(types[value]):
                how = "has no type or shape"
            if how:
                stale[tensor_name(value)] = how
                info.type.CopyFrom(types[value])
    if not stale:
        return
    for record in (graph_record(graph) for graph in model.graphs()):
        # One stale record makes all doubtful, so keep only those that inference cannot supply.
        record.value_info = [i for i in record.value_info if record.named.get(i.name) not in types]
    lines = listed([f"{name} {how}" for name, how in stale.items()], "\n")
    yield RULE.fixed(f"the record of {counted(len(stale), 'tensor')} was wrong\n{lines}", stale)


def _is_complete(kind: TypeProto) -> bool:
    """Return whether a type has its element type and shape. Sequences and the like always pass."""
    if kind.WhichOneof("value") not in (None, "tensor_type"):
        return True
    return bool(kind.tensor_type.elem_type) and kind.tensor_type.HasField("shape")


def _conflict(recorded: TypeProto, inferred: TypeProto, free: set[str]) -> str:
    """Return a phrase that says how a recorded type contradicts the inferred one, or "".

    `free` are the names of the inputs' dynamic axes. A recorded number contradicts those too.
    """
    from modelfix.core.onnx_protos import dtype_name, sizes_of

    old_type, new_type = (dtype_name(each.tensor_type.elem_type) for each in (recorded, inferred))
    if old_type and new_type and old_type != new_type:
        return f"is {new_type}, not {old_type}"
    old, new = sizes_of(recorded), sizes_of(inferred)
    if old is None or new is None:
        return ""
    if len(old) != len(new) or any(
        isinstance(a, int) and a != b and (isinstance(b, int) or b in free)
        for a, b in zip(old, new, strict=True)
    ):
        return f"is {shape_text(new)}, not {shape_text(old)}"
    return ""
