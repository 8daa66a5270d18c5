"""Estimate what a run costs from the graph alone, so that a machine's load changes no verdict.

The unit is one multiplication in a matrix product. A CPU does about 2e10 of them in a second.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from onnx import ModelProto, NodeProto, TypeProto

from modelfix.core.onnx_protos import all_graphs, sizes_of
from modelfix.validation.graphs.outline import LOOKUPS, Outline, attribute, inferred

Shapes = Sequence[tuple[int, ...]]

_A_RUN, _A_NODE, _A_WEIGHT, _A_VALUE = 5e7, 1e6, 10, 20
# A value of an input or an output is also drawn, copied between processes, compared and kept.
_AN_END_VALUE = 1000
_TURNS_OF_A_LOOP = 16


@dataclass(frozen=True)
class Cost:
    """The cost of a run at `shapes`: a `fixed` part, plus one `growing` with the inputs' sizes."""

    shapes: Shapes
    fixed: float
    growing: float

    def at(self, shapes: Shapes) -> float:
        """Return the cost of a run at other shapes, scaled by the input that grows most."""
        pairs = zip(shapes, self.shapes, strict=True)
        growths = [math.prod(new) / max(math.prod(old), 1) for new, old in pairs if new != old]
        return self.fixed + self.growing * max(growths, default=1)


def estimate(outline: Outline, shapes: Shapes) -> tuple[float, float]:
    """Return the fixed and the growing part of a run's cost, for inputs of these shapes."""
    model = ModelProto()
    model.CopyFrom(outline.model)
    del model.graph.value_info[:]
    given = dict(zip(outline.inputs, shapes, strict=True))
    for info in model.graph.input:
        for dim, size in zip(
            info.type.tensor_type.shape.dim, given.get(info.name, ()), strict=False
        ):
            dim.dim_value = size
    types = inferred(model)[1]
    # Where a shape is unknown, each weight is taken to be used once for each token or patch.
    places = max((_places(shape) for shape in shapes), default=1)
    fixed, growing = _A_RUN, _AN_END_VALUE * sum(map(math.prod, shapes))
    growing += _AN_END_VALUE * sum(_count(types, name) or places for name in outline.outputs)
    loops = [node for node in model.graph.node if node.op_type in ("Loop", "Scan")]
    for graph, turns in ((model.graph, 1), *((g, _TURNS_OF_A_LOOP) for g in all_graphs(loops))):
        for node in graph.node:
            stored = (outline.stored[name] for name in node.input if name in outline.stored)
            weights = 0 if node.op_type in LOOKUPS else sum(math.prod(t.dims) for t in stored)
            values = _count(types, node.output[0]) if node.output else 0
            fixed += turns * (_A_NODE + _A_WEIGHT * weights)
            if values is None or node.op_type in ("LSTM", "GRU", "RNN"):
                growing += turns * weights * places
            elif node.output and node.output[0] in outline.dynamic:
                growing += turns * values * (_A_VALUE + _terms(node, types))
    return fixed, growing


def _places(shape: tuple[int, ...]) -> int:
    return math.prod(shape[:2]) if len(shape) < 4 else max(math.prod(shape) // 200, 1)


def _count(types: dict[str, TypeProto], name: str) -> int | None:
    dims = sizes_of(types[name]) if name in types else None
    sizes = [size for size in dims or () if isinstance(size, int)]
    return math.prod(sizes) if dims is not None and len(sizes) == len(dims) else None


def _terms(node: NodeProto, types: dict[str, TypeProto]) -> int:
    """Return the number of products that go into one value of a node's result."""
    if node.op_type not in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
        return 0
    dims = sizes_of(types[node.input[1]]) if node.input[1] in types else None
    sizes = [size if isinstance(size, int) else 1 for size in dims or (1,)]
    if node.op_type.startswith("Conv"):
        # The frameworks' kernels for groups are several times slower.
        return math.prod(sizes[1:]) * (8 if attribute(node, "group", 1) > 1 else 1)
    return sizes[-1] if attribute(node, "transB") else sizes[-2:][0]
