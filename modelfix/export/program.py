"""Finish what a builder holds: drop what no output needs, and give every tensor its name."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from modelfix.core.results import TensorInfo
from modelfix.export.builder import Body, Builder, Step
from modelfix.export.sizes import Dim, Size, product
from modelfix.export.tensor import Tensor

# MXNet copies the patches of a 3-D convolution one value at a time. Each value takes about as long
# as this many multiplications.
_A_VOLUME_VALUE = 1500


@dataclass(frozen=True)
class Program:
    """A finished ONNX graph, ready to be written.

    `stored` are its weights and constants. `computed` are the tensors that nodes of the main graph
    produce and that the outputs depend on.
    """

    opset: int
    main: Body
    stored: list[Tensor]
    computed: set[Tensor]


def finish(onnx: Builder, outputs: Sequence[tuple[str, Tensor]]) -> Program:
    """Return the builder's graph as a `Program` with these named outputs.

    This edits the builder.
    """
    main = onnx.main
    made = {tensor for step in main.steps for tensor in step.outputs}
    for name, tensor in outputs:
        # An input, a constant or a repeated output needs a node to carry the output's name.
        if tensor not in made:
            onnx.scope = name
            tensor = onnx.op("Identity", tensor)
        made.discard(tensor)
        tensor.name = name
        main.outputs.append(tensor)
    main.steps = [*onnx.size_steps, *main.steps]
    needed = _prune(main)
    steps = list(all_steps(main))
    read = dict.fromkeys(tensor for step in steps for tensor in step.inputs if tensor)
    stored = [tensor for tensor in read if tensor.weight or tensor.values is not None]

    names = _Names()
    for kind, tensors in (("input", main.inputs), ("output", main.outputs), ("constant", stored)):
        for tensor in tensors:
            names.give(tensor, kind)
    for step in steps:
        for tensor in (*step.outputs, *(t for body in bodies(step) for t in body.inputs)):
            names.give(tensor, f"{step.scope}/{step.op}")
    return Program(onnx.opset, main, stored, needed & {t for s in main.steps for t in s.outputs})


def bodies(step: Step) -> list[Body]:
    """Return a node's subgraphs."""
    return [value for value in step.attributes.values() if isinstance(value, Body)]


def describe(tensor: Tensor) -> TensorInfo:
    """Return a tensor's name, shape and type. A symbolic size appears as its name, or as None."""
    shape = tuple(size.label if isinstance(size, Size) else size for size in tensor.shape)
    return TensorInfo(tensor.name, shape, tensor.dtype)


def multiplications(body: Body) -> Dim:
    """Return a rough count of the multiplications in a graph's convolutions and matrix products."""
    total: Dim = 0
    for step in body.steps:
        if step.op in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
            x, weight = filter(None, step.inputs[:2])
            places = x.count if step.op == "ConvTranspose" else step.outputs[0].count
            total += places * (x.shape[-1] if step.op == "MatMul" else product(weight.shape[1:]))
            if step.op == "Conv" and len(x.shape) == 5 and product(weight.shape[2:]) != 1:
                patches = product([x.shape[0], *step.outputs[0].shape[2:]])
                total += patches * x.shape[1] * product(weight.shape[2:]) * _A_VOLUME_VALUE
    return total


def _prune(body: Body) -> set[Tensor]:
    """Remove the steps that lead to no output. Return the tensors that the outputs depend on."""
    needed, kept = set(body.outputs), []
    for step in reversed(body.steps):
        if not needed.isdisjoint(step.outputs):
            kept.append(step)
            needed.update(filter(None, step.inputs), *map(_prune, bodies(step)))
    body.steps = kept[::-1]
    return needed


def all_steps(body: Body) -> Iterator[Step]:
    """Yield a graph's nodes, each followed by those of its subgraphs."""
    for step in body.steps:
        yield step
        for inner in bodies(step):
            yield from all_steps(inner)


class _Names:
    def __init__(self) -> None:
        self._owners: dict[str, Tensor] = {}
        self._repeats: Counter[str] = Counter()

    def give(self, tensor: Tensor, default: str) -> None:
        """Give a tensor its own name, or else `default`, with a number if that is taken."""
        name = wanted = tensor.name or default
        while self._owners.setdefault(name, tensor) is not tensor:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted] + 1}"
        tensor.name = name
