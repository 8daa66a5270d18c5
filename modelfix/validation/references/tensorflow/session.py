"""A session on the graph that a comparison runs. Every run is the first after loading the model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from modelfix.validation.references.tensorflow.cuts import CutGraph
from modelfix.validation.references.tensorflow.dials import DIALS, MASKED, handle
from modelfix.validation.references.tensorflow.files import Files


class Session:
    """A TensorFlow session without graph optimizations, which resets the variables for each run."""

    def __init__(self, graph_def: Any, cut: CutGraph, files: Files, dial_count: int) -> None:
        self._cut, self._files, self._dial_count = cut, files, dial_count
        graph = tf.Graph()
        with graph.as_default():
            tf.import_graph_def(graph_def, name="")
            self._setters = {n: _setter(graph.get_operation_by_name(n)) for n in cut.variables}
            self._dials = tf.compat.v1.placeholder(tf.float32)
            self._reset = [
                tf.raw_ops.AssignVariableOp(resource=handle(DIALS), value=self._dials),
                tf.raw_ops.AssignVariableOp(resource=handle(MASKED), value=0.0),
            ]
            self._masked = tf.raw_ops.ReadVariableOp(resource=handle(MASKED), dtype=tf.float32)
        config = tf.compat.v1.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
        self._session = tf.compat.v1.Session(graph=graph, config=config)
        self._session.run(cut.table_fills)
        self._changed = set(cut.variables)

    def run(
        self, fetches: Sequence[str], fed: Mapping[str, Any], turned: Sequence[int] = ()
    ) -> Any:
        """Return the fetches. `fed` has tensors and variables, and `turned` the dials set to 1."""
        dials = np.zeros(self._dial_count, "float32")
        dials[[*turned]] = 1
        self._session.run(self._reset, {self._dials: dials})
        self._load()
        given = {name: value for name, value in fed.items() if name in self._setters}
        self._assign(given)
        self._changed = {*given, *self._cut.written}
        return self._session.run([*fetches], {n: x for n, x in fed.items() if n not in given})

    def has_masked(self) -> bool:
        """Return whether the last run replaced a mask that would have dropped something."""
        return bool(self._session.run(self._masked))

    def close(self) -> None:
        self._session.close()

    def _load(self) -> None:
        """If any variable may have changed, restore those and run the model's set-up again."""
        if self._changed:
            self._assign({n: self._files.value(self._cut.variables[n]) for n in self._changed})
            self._session.run(self._cut.initializers)
            self._session.run(self._cut.main_op)

    def _assign(self, values: Mapping[str, Any]) -> None:
        setters = [self._setters[name] for name in values]
        slots = [slot for _, slot in setters]
        self._session.run([op for op, _ in setters], dict(zip(slots, values.values(), strict=True)))


def _setter(variable: Any) -> tuple[Any, Any]:
    """Return an operation that assigns to a variable, and the placeholder for the value."""
    value = tf.compat.v1.placeholder(variable.get_attr("dtype"))
    if variable.type == "VarHandleOp":
        return tf.raw_ops.AssignVariableOp(resource=variable.outputs[0], value=value), value
    return tf.raw_ops.Assign(ref=variable.outputs[0], value=value, validate_shape=False).op, value
