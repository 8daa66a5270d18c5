"""Multiply tensors of four or more axes as the old `batch_dot` did."""

from collections.abc import Iterator

from modelfix.core.findings import Finding, Rule, listed
from modelfix.core.graph import Node, Value
from modelfix.core.options import Options
from modelfix.core.results import Assumption
from modelfix.formats.keras.graph.editing import Draft, rewrite
from modelfix.formats.keras.graph.model import KerasModel
from modelfix.transforms.steps import step

RULE = Rule(
    "MF168",
    "old-dot",
    """Dot and `K.batch_dot` gave another shape for tensors of four or more axes.

On TensorFlow, up to Keras 2.2.4 and tf.keras 2.0, all axes but the last two were batch axes, as
attention with several heads and capsule networks need. Now only the first is. modelfix writes the
matrix product that the old release ran.""",
)

_EPSILON = 1e-12


@step(RULE, order=430)
def multiply_as_before(model: KerasModel, options: Options) -> Iterator[Finding]:
    """Replace each Dot whose meaning changed, and yield a finding."""
    release = model.release
    is_new = release.version >= (2, 2, 5) or (release.is_tf_keras and release.tensorflow >= (2, 1))
    if is_new or release.backend != "tensorflow":
        return
    dots = [node for graph in model.graphs() for node in graph.nodes if node.op == "Dot"]
    names = []
    # The shapes after a Dot are known only once it is replaced.
    while dots:
        from modelfix.formats.keras.operators.shapes import shapes_of

        known = shapes_of(model)
        ranks = {
            node: [len(known[value].shape) for value in node.inputs]
            for node in dots
            if all(value in known for value in node.inputs)
        }
        node = next((node for node in ranks if max(ranks[node]) > 3), None)
        if not node:
            break
        dots.remove(node)
        names += _replace(model, node, ranks[node])
    if names and release.is_tf_keras and release.version >= (2, 2) and not release.tensorflow:
        choice = "the model ran on TensorFlow 1.15. 2.1 records the same Keras, and has today's Dot"
        model.assumptions.append(
            Assumption(choice, ("--keras-backend", "tensorflow-1.15"), (*names,))
        )
    if names:
        yield RULE.fixed(f"kept the old batch axes of {listed(names)}", names)


def _replace(model: KerasModel, dot: Node, ranks: list[int]) -> list[str]:
    return rewrite(model, lambda node: node is dot, lambda draft: _product(draft, ranks))


def _product(draft: Draft, ranks: list[int]) -> Value:
    """The operand with fewer axes gets more at its end, which the result then loses."""
    axes, rank = draft.old.config["axes"], max(ranks)
    axes = [axes, axes] if isinstance(axes, int) else axes
    operands = []
    for x, axis, own, is_left in zip(draft.args[0], axes, ranks, (True, False), strict=True):
        if draft.old.config.get("normalize"):
            squares = draft.op("Sum", draft.op("Square", x), axis=axis, keepdims=True)
            x = draft.op("Multiply", x, draft.op("Rsqrt", draft.op("Maximum", squares, _EPSILON)))
        for _ in range(rank - own):
            x = draft.op("ExpandDims", x, axis=-1)
        if (axis % own == rank - 1) != is_left:
            x = draft.op("Swapaxes", x, axis1=-1, axis2=-2)
        operands.append(x)
    y = draft.op("Matmul", *operands)
    for _ in range(rank - min(ranks)):
        y = draft.op("Squeeze", y, axis=sum(ranks) - 3 if ranks[0] == rank else ranks[0] - 1)
    return y
