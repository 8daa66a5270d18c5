"""Add controls, called dials, to the dropout masks, random draws and batch statistics of a graph.

With its dial at 0, a mask is its mean, a draw is fixed, and a statistic is left as it is. At 1 the
tensor is disturbed. If that changes an output, the output depends on it. The dials are one variable
that is shared by name, so they reach into branches, loops and functions.
"""

from typing import Any, Literal

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from modelfix.validation.references.tensorflow.scopes import Scope, data_inputs, is_write, scopes

Kind = Literal["mask", "draw", "statistic"]

DIALS = "modelfix_dials"
# Counts the masks that would have dropped something, had they not been replaced.
MASKED = "modelfix_masked"
_OF_MASK = "_modelfix_of_mask"
_DRAWS = ("Random", "TruncatedNormal", "ParameterizedTruncatedNormal", "Multinomial")


def handle(name: str) -> Any:
    """Return a handle to the float32 variable that is shared under this name."""
    return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=None, shared_name=name)


def _dial(number: int) -> Any:
    return tf.raw_ops.ReadVariableOp(resource=handle(DIALS), dtype=tf.float32)[number]


class Dials:
    """Adds dials to a graph. `kinds` says what each is on, by the dial's number."""

    def __init__(self) -> None:
        self.kinds: list[Kind] = []

    def put_on_masks(self, graph_def: Any) -> None:
        """Add a dial to each dropout mask."""
        for scope in scopes(graph_def):
            for node in [*scope.nodes.values()]:
                if node.op in ("Floor", "Cast", "Select", "SelectV2"):
                    self._put_on_mask(scope, node)
            scope.finish()

    def put_on_the_rest(self, graph_def: Any) -> None:
        """Add a dial to each batch statistic, and to each draw that belongs to no mask."""
        for scope in scopes(graph_def):
            for node in [*scope.nodes.values()]:
                if _is_draw(scope, node) and _OF_MASK not in node.attr:
                    self._put_on_draw(scope, node)
                elif (slot := _statistic_input(scope, node)) is not None:
                    self._put_on_statistic(scope, node, slot)
            scope.finish()

    def _new(self, kind: Kind) -> int:
        self.kinds.append(kind)
        return len(self.kinds) - 1

    def _put_on_mask(self, scope: Scope, node: Any) -> None:
        """Add a dial to a node if it is a dropout mask.

        A mask has one of three forms: `floor(keep + draw)`, a cast comparison, or a selection.
        """
        data = data_inputs(node)
        test = scope.source(data[0])
        if node.op == "Floor" and test.op in ("Add", "AddV2"):
            orders = [test.input[:2], test.input[1::-1]]
        elif node.op != "Floor" and test.op.startswith(("Greater", "Less")):
            orders = [test.input[:2]]
        else:
            return
        found = [(draw, limit) for value, limit in orders if (draw := _uniform(scope, value))]
        if not found:
            return
        (draw, threshold), op, number = found[0], node.op, self._new("mask")
        draw.attr[_OF_MASK].b = True
        is_share_lost = test.op.startswith("Greater")
        dtype = tf.as_dtype(node.attr["DstT" if op == "Cast" else "T"].type)

        def body(limit: Any, *given: Any) -> Any:
            share = 1 - limit if is_share_lost else limit
            if op.startswith("Select"):
                drawn = (tf.where if op == "SelectV2" else tf.compat.v1.where)(*given)
                mean = given[1] * tf.cast(share, dtype)
            else:
                drawn = tf.floor(given[0]) if op == "Floor" else tf.cast(given[0], dtype)
                mean = tf.cast(share, dtype)
            drops = tf.reduce_any(share != 1)
            tf.raw_ops.AssignAddVariableOp(resource=handle(MASKED), value=tf.cast(drops, "float32"))
            return tf.where(drops & (_dial(number) == 0), mean, drawn)

        number_type = test.attr["T"].type
        dtypes = [number_type, number_type if op == "Floor" else tf.bool.as_datatype_enum]
        dtypes += [dtype.as_datatype_enum] * (len(data) - 1)
        scope.call(node, [threshold, *data], dtypes, body)

    def _put_on_draw(self, scope: Scope, node: Any) -> None:
        result = op_def_registry.get(node.op).output_arg[0]
        dtype, number = node.attr[result.type_attr].type, self._new("draw")
        draw = scope.add(f"{node.name}/drawn")
        name = draw.name
        draw.CopyFrom(node)
        draw.name = name

        def body(drawn: Any) -> Any:
            dial = _dial(number)
            noise = tf.random.stateless_uniform(tf.shape(drawn), [tf.cast(dial, tf.int32), 0])
            return tf.cast(dial + (0.1 - 0.2 * dial) * noise, drawn.dtype)

        scope.call(node, [scope.first_output(draw)], [dtype], body)

    def _put_on_statistic(self, scope: Scope, node: Any, slot: int) -> None:
        dtype = node.attr["U" if slot and "U" in node.attr else "T"].type
        number, disturbed = self._new("statistic"), scope.add(f"{node.name}/disturbed")

        def body(x: Any) -> Any:
            return x + tf.cast(_dial(number), x.dtype) * (x + 1)

        scope.call(disturbed, [node.input[slot]], [dtype], body)
        node.input[slot] = scope.first_output(disturbed)


def _is_draw(scope: Scope, node: Any) -> bool:
    """Return whether a node gives other random numbers on each run.

    A stateless draw does so only if its seed is drawn, or comes from a variable that is updated.
    """
    if not node.op.removeprefix("Stateless").startswith(_DRAWS):
        return False
    if not any(
        word in node.op for word in ("Uniform", "Normal", "Multinomial", "Gamma", "Poisson")
    ):
        return False
    if not node.op.startswith("Stateless"):
        return True
    seeding = scope.before(data_inputs(node)[1:])
    written = (scope.source(n.input[0]).name for n in scope.nodes.values() if is_write(n))
    operators = (scope.nodes[name].op for name in seeding if name in scope.nodes)
    return not seeding.isdisjoint(written) or any(o.startswith(("Rng", *_DRAWS)) for o in operators)


def _uniform(scope: Scope, reference: str) -> Any:
    """Return the uniform draw that a tensor is, behind the stretch to its bounds, or None."""
    node = scope.source(reference)
    for ops in (("Add", "AddV2"), ("Mul",)):
        node = scope.source(node.input[0]) if node.op in ops else node
    is_float = node.op.removesuffix("V2").endswith("RandomUniform")
    return node if is_float and _is_draw(scope, node) else None


def _statistic_input(scope: Scope, node: Any) -> int | None:
    """Return the input to disturb, if a node takes statistics over the examples of a batch."""
    if node.op.startswith("FusedBatchNorm"):
        is_training = "is_training" not in node.attr or node.attr["is_training"].b
        return 1 if is_training and not _is_one_image(scope, node) else None
    if node.op in ("Mean", "Sum", "Min", "Max") and tf.as_dtype(node.attr["T"].type).is_floating:
        axes = scope.constant(node.input[1])
        return 0 if axes is not None and 0 in axes else None
    return None


def _is_one_image(scope: Scope, node: Any) -> bool:
    """Return whether a fused batch normalisation is really a layer normalisation.

    That lays the examples out as the channels of one image.
    """
    before = scope.source(node.input[0])
    channels = 1 if "data_format" in node.attr and node.attr["data_format"].s == b"NCHW" else -1
    if before.op == "Transpose":
        axes = scope.constant(before.input[1])
        return axes is not None and axes[channels] == 0
    if before.op != "Reshape" or channels != 1:
        return False
    sizes = scope.source(before.input[1])
    known = scope.constant(sizes.input[0] if sizes.op == "Pack" else before.input[1])
    return known is not None and known.flat[0] == 1
