"""Draw a sample for an input that is a sequence or a map."""

import json
from typing import Any

import numpy as np
from onnx import TensorProto, TypeProto

from modelfix.core.onnx_protos import dtype_name, sizes_of
from modelfix.validation.graphs.containers import Container
from modelfix.validation.samples.kinds import FEW, NORMAL, PIXELS, TEXTS, Kind, draw_floats

# A sequence has so many items, and a map so many of its keys. onnxruntime takes no empty one.
_COUNTS = tuple(Kind("count", (count,)) for count in (1, 2, 17))
# A sequence's items differ in their free sizes, and a map has a key that the graph does not know.
_UNEVEN = Kind("uneven")
CONTAINER_KINDS = (*_COUNTS, _UNEVEN, NORMAL, PIXELS)
_USUAL_COUNT = 3


def draw_container(container: Container, kind: Kind, random: np.random.Generator) -> str:
    """Return the JSON text of a list or a dict."""
    count = int(kind.numbers[0]) if kind in _COUNTS else None

    def draw(held: TypeProto) -> Any:
        if held.HasField("sequence_type"):
            length = _USUAL_COUNT if count is None else count
            return [draw(held.sequence_type.elem_type) for _ in range(length)]
        if held.HasField("map_type"):
            is_text = held.map_type.key_type == TensorProto.STRING
            keys = [*(container.keys or (TEXTS if is_text else range(FEW)))]
            keys = [keys[n] for n in random.permutation(len(keys))[:count]]
            if kind == _UNEVEN:
                keys.append("no such key" if is_text else 2**20)
            return {key: _values(held.map_type.value_type, (), kind, random) for key in keys}
        free = int(random.integers(1, 6)) if kind == _UNEVEN else _USUAL_COUNT
        sizes = sizes_of(held)
        shape = [x if isinstance(x, int) else free for x in ((None,) if sizes is None else sizes)]
        return _values(held, tuple(shape), kind, random)

    return json.dumps(draw(container.kind))


def _values(
    held: TypeProto, shape: tuple[int, ...], kind: Kind, random: np.random.Generator
) -> Any:
    dtype = dtype_name(held.tensor_type.elem_type) or "float32"
    if dtype == "str":
        values = random.choice(TEXTS, shape)
    elif dtype.startswith("float"):
        values = draw_floats(kind, shape, random)
    else:
        values = random.integers(2 if dtype == "bool" else FEW, size=shape)
    return np.asarray(values).astype(dtype).tolist()
