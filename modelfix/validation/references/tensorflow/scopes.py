"""Look up and replace nodes in a `GraphDef`, and in each of its functions."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from modelfix.validation.references.tensorflow.forbidden import is_forbidden

PLACEHOLDERS = frozenset(("Placeholder", "PlaceholderV2"))
SETTABLE = PLACEHOLDERS | {"PlaceholderWithDefault"}
VARIABLES = frozenset(("Variable", "VariableV2", "VarHandleOp"))
# These hand their first input on.
PASSING = ("Identity", "RefIdentity", "Enter", "RefEnter", "Switch", "RefSwitch")
# Where each named output starts, for the operators with several that become calls.
_FIRST_PORTS = {"received_splits": 1, "recv_bytes": 1, "output_h": 1, "output_c": 2}
_FIRST_PORTS |= {"reserve_space": 3, "host_reserved": 4}
_FIRST_PORTS |= {"nmsed_scores": 1, "nmsed_classes": 2, "valid_detections": 3}


def node_of(reference: str) -> str:
    """Return the node's name in a reference such as `x:1` or `^x`."""
    return reference.lstrip("^").partition(":")[0]


def data_inputs(node: Any) -> list[str]:
    """Return a `NodeDef`'s inputs without its control inputs."""
    return [each for each in node.input if not each.startswith("^")]


def reaches_outside(op: str) -> bool:
    """Return whether running an operator could touch files, Python or the network."""
    definition = op_def_registry.get(op)
    return is_forbidden(op, bool(definition and definition.is_stateful))


def is_write(node: Any) -> bool:
    """Return whether a node changes the variable that is its first input."""
    is_tensor = node.op.startswith(("TensorScatter", "TensorArray")) or node.op == "ScatterNd"
    words = ("Assign", "Apply", "Scatter", "CountUpTo")
    return not is_tensor and any(word in node.op for word in words)


def scopes(graph_def: Any) -> list["Scope"]:
    """Return the top-level scope of a `GraphDef`, followed by one for each function."""
    library = graph_def.library
    functions = [Scope(library, each.node_def, each) for each in library.function]
    return [Scope(library, graph_def.node, None), *functions]


class Scope:
    """The nodes of the graph, or of one function."""

    def __init__(self, library: Any, nodes: Any, function: Any) -> None:
        self.nodes = {node.name: node for node in nodes}
        self.function, self._library, self._field = function, library, nodes
        self._calls: set[str] = set()

    def source(self, reference: str, passing: Sequence[str] = PASSING) -> Any:
        """Return the node that computes a tensor. A function's argument has only a name."""
        while (node := self.nodes.get(node_of(reference))) is not None and node.op in passing:
            reference = node.input[0]
        return node if node is not None else tf.compat.v1.NodeDef(name=node_of(reference))

    def constant(self, reference: str) -> Any:
        """Return the value of a tensor that is a constant, or None."""
        node = self.source(reference)
        return tf.make_ndarray(node.attr["value"].tensor) if node.op == "Const" else None

    def before(self, references: Sequence[str]) -> set[str]:
        """Return the names of all that runs before these tensors, with their own nodes."""
        seen, pending = set[str](), [*map(node_of, references)]
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                pending += map(node_of, self.nodes[name].input if name in self.nodes else ())
        return seen

    def add(self, wanted: str) -> Any:
        """Return a new, empty node."""
        name = wanted
        while name in self.nodes:
            name += "_"
        self.nodes[name] = self._field.add(name=name)
        return self.nodes[name]

    def first_output(self, node: Any) -> str:
        """Return a reference to the first output of a node whose operator calls that `output`."""
        return f"{node.name}:output:0" if self.function else str(node.name)

    def call(
        self, node: Any, inputs: Sequence[str], dtypes: Sequence[int], body: Callable[..., Any]
    ) -> None:
        """Turn a node into a call of `body`, a Python function that is traced for `dtypes`.

        Call `finish` after the last such edit of a scope.
        """
        specs = [tf.TensorSpec(None, dtype) for dtype in dtypes]

        def modelfix_stand_in(*tensors: Any) -> Any:
            # The names keep these functions apart from the model's own.
            with tf.name_scope("modelfix"):
                return body(*tensors)

        traced = tf.function(modelfix_stand_in, autograph=False).get_concrete_function(*specs)
        inner = traced.graph.as_graph_def().library.function
        self._library.function.extend([*inner, traced.function_def])
        node.input[:] = [*inputs, *(each for each in node.input if each.startswith("^"))]
        is_stateful = traced.function_def.signature.is_stateful
        node.op = "StatefulPartitionedCall" if is_stateful else "PartitionedCall"
        node.ClearField("attr")
        node.ClearField("experimental_type")
        node.attr["f"].func.name = traced.function_def.signature.name
        node.attr["Tin"].list.type[:] = dtypes
        node.attr["Tout"].list.type[:] = [each.dtype.as_datatype_enum for each in traced.outputs]
        self._calls.add(node.name)

    def finish(self) -> None:
        """Update the references to the nodes that became calls.

        Inside a function a reference names the operator's output, and a call's is named `output`.
        """

        def relabelled(reference: str) -> str:
            name, *rest = reference.split(":")
            if name not in self._calls or not rest:
                return reference
            label, index = rest[0], int(rest[1])
            return f"{name}:output:{_FIRST_PORTS.get(label, 0) + index}"

        if self.function:
            for node in self.nodes.values():
                node.input[:] = map(relabelled, [*node.input])
            self.function.ret.update({k: relabelled(v) for k, v in self.function.ret.items()})
