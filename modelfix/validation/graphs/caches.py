"""Recognise a decoder's cache: an input that the graph appends to, and then returns."""

from modelfix.validation.graphs.outline import MOVES, Outline, attribute


def cache_axis(outline: Outline, name: str) -> int | None:
    """Return the free axis along which an input is a cache, or None if it is none."""
    dims = outline.dims(name) or ()
    free = [axis for axis, size in enumerate(dims) if not isinstance(size, int)]
    if len(dims) < 3 or not free or "float" not in outline.dtype(name):
        return None
    carriers, axes = {name: None}, []
    pending = [name]
    for carrier in pending:
        for node, slot in outline.readers.get(carrier, ()):
            if node.op_type == "Concat":
                others = {*node.input} - carriers.keys() - {*outline.inputs}
                if not outline.computed.isdisjoint(others):
                    axes.append(attribute(node, "axis", 0) % len(dims))
            elif slot or node.op_type not in MOVES:
                continue
            pending += (each for each in node.output if each not in carriers)
            carriers |= dict.fromkeys(node.output)
    if axes and axes[0] in free and not carriers.keys().isdisjoint(outline.outputs):
        return int(axes[0])
    # A fused node appends out of sight, and keys and values in one input are first taken apart.
    return len(dims) - 2 if name.startswith("past") and len(dims) - 2 in free else None
