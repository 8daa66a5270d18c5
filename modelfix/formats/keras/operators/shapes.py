"""The shapes and types of a model's tensors, for the repairs. They come from the lowerings."""

from collections.abc import Mapping
from typing import NamedTuple

from modelfix.core.graph import Node, PartialShape, Value
from modelfix.core.options import DEFAULT_OPSET
from modelfix.export.axis_names import symbolic_shapes
from modelfix.export.builder import Builder
from modelfix.export.sizes import Dim, Size, SizeSpace
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.formats.keras.graph.records import network_of
from modelfix.formats.keras.operators.registry import Masked, Sizes
from modelfix.formats.keras.operators.tracing import Trace


class Known(NamedTuple):
    """What is known of a value. None stands for a dynamic size.

    A value that is a size, or a vector of sizes, has those in `sizes`.
    """

    shape: PartialShape
    dtype: str
    sizes: PartialShape | None = None


class _Survey(Trace):
    """A trace that goes on past faults in bodies too, and keeps what each node gave."""

    known: dict[Value, Known]

    def lower_nodes(self, nodes: list[Node], scope: str, known: dict[Node, list[Masked]]) -> None:
        for node in nodes:
            if node not in known and all(value.node in known for value in node.inputs):
                try:
                    known[node] = self.lower_node(node, scope + node.name, known)
                except (Misfit, Unsupported):
                    continue
        self._record(known)

    def _record(self, outputs: Mapping[Node, list[Masked]]) -> None:
        for node, results in outputs.items():
            for port, (result, _) in enumerate(results):
                if new := _described(result):
                    old = self.known.setdefault(Value(node, port), new)
                    # A nested model's calls may differ.
                    sizes = _common(old.sizes, new.sizes) if old.sizes and new.sizes else None
                    self.known[Value(node, port)] = Known(
                        _common(old.shape, new.shape), new.dtype, sizes
                    )


def shapes_of(model: KerasModel) -> dict[Value, Known]:
    """Return what is known of the values of all the model's graphs.

    Values after a layer that cannot be lowered yet are left out.
    """
    survey = _Survey(Builder(DEFAULT_OPSET, SizeSpace(), {}), is_survey=True)
    survey.known = {}
    inputs = [node for node in network_of(model.graph).inputs if node.shape is not None]
    shapes = symbolic_shapes(survey.onnx.space, [node.shape or () for node in inputs], ())
    fed = {
        node: [Masked(survey.onnx.input(node.name, shape, node.dtype or "float32"))]
        for node, shape in zip(inputs, shapes, strict=True)
    }
    survey.lower_nodes([n for n in model.graph.nodes if not n.is_variable], "", fed)
    return survey.known


def _partial(sizes: tuple[Dim, ...]) -> PartialShape:
    return tuple(size if isinstance(size, int) else None for size in sizes)


def _described(result: object) -> Known | None:
    if isinstance(result, Tensor):
        return Known(_partial(result.shape), result.dtype)
    if isinstance(result, Sizes):
        return Known((len(result.sizes),), "int32", _partial(result.sizes))
    return Known((), "int32", _partial((result,))) if isinstance(result, int | Size) else None


def _common(one: PartialShape, other: PartialShape) -> PartialShape:
    return tuple(a if a == b else None for a, b in zip(one, other, strict=False))
