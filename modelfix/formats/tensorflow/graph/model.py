"""What the stages know of a TensorFlow model, beyond its graph."""

from dataclasses import dataclass, field
from typing import Any

from modelfix.core.graph import Graph, Model, Node, Value
from modelfix.formats.tensorflow.graph.editing import become
from modelfix.formats.tensorflow.graph.variables import Restoration

INIT_SIGNATURES = ("__saved_model_init_op", "__saved_model_train_op")


@dataclass(eq=False, kw_only=True)
class TensorFlowModel(Model):
    """A TensorFlow graph with its functions, its checkpoint's weights and its metadata.

    `meta` is the `MetaGraphDef`. It keeps the source's node names, and `named` maps those to the
    nodes, which may have been renamed since. A checkpoint without a graph has no nodes.
    """

    format = "tensorflow"
    scope_separator = "/"
    can_untie = False

    meta: Any
    # The GraphDef version of the TensorFlow that wrote the graph.
    producer: int
    local_variables: set[Node] = field(default_factory=set)
    restored: dict[Node, Restoration] = field(default_factory=dict)
    # The variables that the graph's own saver restores.
    saved: set[Node] = field(default_factory=set)
    named: dict[str, Node] = field(default_factory=dict)
    # A copy of the SavedModel's objects, which is written back.
    objects: Any = None
    # Whether a repair has removed towers that had inputs of their own.
    has_merged_inputs: bool = False
    # Whether such towers must stay.
    keeps_inputs: bool = False
    world_size: int | None = None
    # The path in the `checkpoint` file beside the weights, if it leads to no checkpoint there.
    stale_state: str | None = None
    # Files that a repair adds, by name.
    additions: dict[str, str] = field(default_factory=dict)

    def graphs(self) -> list[Graph]:
        """Return the top-level graph alone. No scope or rename applies inside a function."""
        return [self.graph]

    def all_graphs(self) -> list[Graph]:
        """Return the top-level graph and the body of every function."""
        return [self.graph, *self.functions.values()]

    def output_names(self, node: Node, name: str) -> list[str]:
        return []

    def identity(self, value: Value, name: str) -> Node:
        return become(Node("Identity", name), "Identity", value).node

    def source_key(self, variable: Node) -> str:
        return self.restored[variable].key if variable in self.restored else variable.name

    def bind_weights(self) -> None:
        """Give each variable the weight that is stored under the key it asks for."""
        by_key = {weight.key: weight for weight in self.weights}
        for variable in self.graph.variables:
            variable.weight = by_key.get(variable.key) if variable.key is not None else None

    def tensor(self, name: str) -> Value | None:
        """Return the tensor that had this name in the source, such as `x:0`, or None."""
        node_name, _, port = name.partition(":")
        node = self.named.get(node_name)
        return Value(node, int(port) if port.isdecimal() else 0) if node else None

    @property
    def signatures(self) -> dict[str, Any]:
        """The `SignatureDef`s by key, without those that only name an init or a train op."""
        stated = sorted(self.meta.signature_def.items())
        return {key: signature for key, signature in stated if key not in INIT_SIGNATURES}

    def main_op(self) -> Node | None:
        """Return what every loader of a SavedModel runs after it has restored the variables."""
        if not self.path.is_dir():
            return None
        signatures, collections = self.meta.signature_def, self.meta.collection_def
        names = []
        if INIT_SIGNATURES[0] in signatures:
            names += [each.name for each in signatures[INIT_SIGNATURES[0]].outputs.values()]
        for key in ("saved_model_main_op", "legacy_init_op"):
            names += collections[key].node_list.value if key in collections else ()
        return value.node if names and (value := self.tensor(names[0])) else None

    def signature_nodes(self) -> set[Node]:
        """Return the nodes whose tensors are an input or an output of any signature."""
        signatures = self.signatures.values()
        ends = [each for s in signatures for each in (*s.inputs.values(), *s.outputs.values())]
        return {value.node for each in ends if (value := self.tensor(each.name))}
