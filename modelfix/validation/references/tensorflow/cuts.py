"""The part of the original graph that a comparison runs, with a placeholder for each feed."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.grappler import tf_optimizer

from modelfix.validation.child import Arrays, ChildError, Facts
from modelfix.validation.references.tensorflow.dials import Dials
from modelfix.validation.references.tensorflow.edits import Edits
from modelfix.validation.references.tensorflow.files import Files
from modelfix.validation.references.tensorflow.scopes import (
    SETTABLE,
    VARIABLES,
    is_write,
    node_of,
    reaches_outside,
)
from modelfix.validation.references.tensorflow.vocabularies import embed_vocabularies

_FILLS = ("LookupTableImport", "InitializeTable")


class CutGraph:
    """The original graph, cut down to what the fetches need and edited so that it runs.

    `feeds` and `fetches` are tensor names. A fetch is "" if the graph has no such tensor, and the
    feed for a variable is the name of its node. `switches` are the unfed scalar booleans and
    integers, by the name under which they can be fed. `written` are the variables that a run may
    change.
    """

    def __init__(self, files: Files, job: Facts, sample: Arrays, has_assertions: bool) -> None:
        graph_def = self.graph_def = files.graph_def
        _tell_namesakes_apart(graph_def)
        self.feeds, outputs, inner = ([*map(self._name, places)] for places in job["places"])
        for names, keyed, signed in zip(
            (self.feeds, outputs), job["keyed"], files.signed(), strict=True
        ):
            meant = {self._name(keyed[key]): signed[key] for key in keyed.keys() & signed.keys()}
            names[:] = [meant.get(name, name) for name in names]
        self.fetches = [*outputs, *inner]
        self._read_handles()
        embed_vocabularies(graph_def, Path(job["graph"]), files.assets())
        self.table_fills = self._fills()
        self.main_op = self._if_it_writes(files.main_op)
        self.initializers: list[str] = []
        edits = Edits(graph_def)
        edits.stand_in_for_peers(job["world_size"])
        nested = self._feed(sample, range(len(self.feeds)), len(inner))
        self._choose_weights(files)
        self._prune()
        if job["copies_aliases"]:
            edits.copy_earlier_reads()
        nodes = {node.name: node for node in graph_def.node}
        edits.keep_ranges(set(_needed(nodes, [*self.initializers, *self.main_op])))
        fed = {*map(node_of, self.feeds)}
        switches = [node.name for node in graph_def.node if _is_flag(node) and node.name not in fed]
        edits.make_runnable({*fed, *switches}, has_assertions)
        edits.order_ties()
        self._prune()
        # A negative position marks a tensor inside a function, which exists only after inlining.
        if any(position < 0 for places in job["places"] for (position, _), _, _ in places):
            self._inline()
            if self._feed(sample, nested, len(inner)):
                raise ChildError("an input lies in a function that TensorFlow does not inline")
            self._prune()
        self.edits = [*edits.made]
        self._describe(len(outputs), switches)
        self.dials = Dials()
        self.dials.put_on_masks(self.graph_def)

    def _describe(self, output_count: int, switches: list[str]) -> None:
        """Record the final graph's variables and switches. Raise if it is not safe to run."""
        nodes = {node.name: node for node in self.graph_def.node}
        self.fetches = [name if node_of(name) in nodes else "" for name in self.fetches]
        if not all(self.fetches[:output_count]):
            raise ChildError("an output lies in a function that TensorFlow does not inline")
        self.variables = {name: node for name, node in nodes.items() if node.op in VARIABLES}
        self.switches = {
            name if name in self.variables else f"{name}:0": nodes[name]
            for name in switches
            if name in nodes
        }
        every = self._with_functions(nodes.values())
        if unsafe := sorted({node.op for node in every if reaches_outside(node.op)}):
            raise ChildError(f"it would have to run {', '.join(unsafe)}")
        self.written = [*self.variables] if any(map(is_write, every)) else []
        self.is_half = any("T" in node.attr and node.attr["T"].type == tf.half for node in every)

    def _name(self, place: list[Any]) -> str:
        (position, name), port, _ = place
        return f"{self.graph_def.node[position].name if position >= 0 else name}:{port}"

    def _if_it_writes(self, name: str | None) -> list[str]:
        """Return a list of the named node if running it changes a variable, else an empty list."""
        nodes = _needed({node.name: node for node in self.graph_def.node}, [name or ""])
        return [name] if name and any(map(is_write, self._with_functions(nodes.values()))) else []

    def _choose_weights(self, files: Files) -> None:
        """Find the stored tensors of the variables that are needed. A local one starts anew."""
        nodes = {node.name: node for node in self.graph_def.node}
        needed = _needed(nodes, [*self._roots(nodes), *self.main_op]).values()
        variables = [
            node for node in needed if node.op in VARIABLES and node.name not in self.feeds
        ]
        set_up = {node.name for node in needed} - _needed(nodes, self._roots(nodes)).keys()
        files.find(variables, {*files.initializers, *set_up})
        unsaved = (files.initializers.get(n.name) for n in variables if not files.has(n.name))
        self.initializers = [name for name in unsaved if name and name in nodes]

    def _roots(self, nodes: Facts) -> list[str]:
        """Return the names of the nodes that the feeds and fetches are on."""
        wanted = [*map(node_of, (*self.fetches, *self.feeds))]
        # A tensor in a function needs the call, whose name its own starts with.
        calls = {name[:end] for name in wanted if name not in nodes for end in _slashes(name)}
        return [*wanted, *calls]

    def _feed(self, sample: Arrays, numbers: Iterable[int], inner_count: int) -> list[int]:
        """Put a placeholder at each of these feeds.

        Return the numbers of those not in the graph.
        """
        nodes = {node.name: node for node in self.graph_def.node}
        missing, moves = [], dict[str, str]()
        for number in numbers:
            tensor, array = self.feeds[number], sample[number]
            if (node := nodes.get(node_of(tensor))) is None:
                missing.append(number)
            elif node.op in VARIABLES:
                self.feeds[number] = node.name
            else:
                fed = self.graph_def.node.add(name=f"modelfix_feed_{number}", op="Placeholder")
                dtype = tf.string if array.dtype.kind == "U" else tf.as_dtype(array.dtype)
                fed.attr["dtype"].type = dtype.as_datatype_enum
                fed.attr["shape"].shape.unknown_rank = True
                self.feeds[number] = f"{fed.name}:0"
                moves |= {tensor: fed.name, tensor.removesuffix(":0"): fed.name}
                if tensor not in self.fetches[len(self.fetches) - inner_count :]:
                    moves[f"^{node.name}"] = f"^{fed.name}"
                    self.fetches = [f"{fed.name}:0" if n == tensor else n for n in self.fetches]
        for node in self.graph_def.node:
            node.input[:] = [moves.get(each, each) for each in node.input]
        return missing

    def _read_handles(self) -> None:
        """Make each fetch of a variable's handle fetch the variable's value."""
        handles = {f"{n.name}:0": n for n in self.graph_def.node if n.op == "VarHandleOp"}
        for number, name in enumerate(self.fetches):
            if name in handles:
                read = self.graph_def.node.add(
                    name=f"modelfix_read_{number}", op="ReadVariableOp", input=[name]
                )
                read.attr["dtype"].CopyFrom(handles[name].attr["dtype"])
                self.fetches[number] = f"{read.name}:0"

    def _fills(self) -> list[str]:
        """Return the names of the nodes that fill a lookup table without reaching outside."""

        def fills(node: Any) -> bool:
            operators = {each.op for each in self._with_functions([node])}
            is_fill = any(op.startswith(_FILLS) for op in operators)
            return is_fill and not any(map(reaches_outside, operators))

        has_tables = any(node.op.startswith("HashTable") for node in self.graph_def.node)
        return [node.name for node in self.graph_def.node if has_tables and fills(node)]

    def _prune(self) -> None:
        """Remove the nodes and functions that neither the fetches nor the set-up need."""
        nodes = {node.name: node for node in self.graph_def.node}
        kept = _needed(nodes, self._roots(nodes))
        if not any(
            node.op.startswith("LookupTable") for node in self._with_functions(kept.values())
        ):
            self.table_fills = []
        kept = _needed(nodes, [*kept, *self.table_fills, *self.initializers, *self.main_op])
        functions = self._functions_of(kept.values())
        _keep(self.graph_def.node, lambda node: node.name in kept)
        _keep(self.graph_def.library.function, lambda each: each.signature.name in functions)
        self.graph_def.library.ClearField("gradient")
        self.graph_def.library.ClearField("registered_gradients")

    def _functions_of(self, nodes: Iterable[Any]) -> Facts:
        """Return the functions that the nodes call, directly or not, by name."""
        library = {each.signature.name: each for each in self.graph_def.library.function}
        found, pending = dict[str, Any](), [*nodes] if library else []
        for node in pending:
            attributes = node.attr.values()
            named = (f.name for value in attributes for f in (value.func, *value.list.func))
            for name in {node.op, *named} & library.keys() - found.keys():
                found[name] = library[name]
                pending += library[name].node_def
        return found

    def _with_functions(self, nodes: Iterable[Any]) -> list[Any]:
        nodes = [*nodes]
        return nodes + [n for each in self._functions_of(nodes).values() for n in each.node_def]

    def _inline(self) -> None:
        """Inline the function calls, with Grappler's function optimizer alone."""
        config = tf.compat.v1.ConfigProto()
        options = config.graph_options.rewrite_options
        options.optimizers.append("function")
        options.min_graph_nodes, options.meta_optimizer_iterations = -1, options.ONE
        meta = tf.compat.v1.MetaGraphDef(graph_def=self.graph_def)
        for function in meta.graph_def.library.function:
            for key in ("_noinline", "api_implements"):
                function.attr.pop(key, None)
        names = {node.name for node in meta.graph_def.node}
        set_up = [*self.table_fills, *self.initializers, *self.main_op]
        ends = [node_of(name) for name in (*self.fetches, *set_up)]
        kept = {*ends, *map(node_of, self.feeds)} & names
        # Grappler keeps the nodes that this collection names.
        meta.collection_def["train_op"].node_list.value.extend(sorted(kept))
        self.graph_def = tf_optimizer.OptimizeGraph(config, meta)
        for node in self.graph_def.node:
            node.ClearField("device")
            node.attr.pop("_class", None)


def _is_flag(node: Any) -> bool:
    if node.op not in SETTABLE | VARIABLES or (
        "shape" in node.attr and node.attr["shape"].shape.dim
    ):
        return False
    dtype = tf.as_dtype(node.attr["dtype"].type)
    return bool(dtype.is_bool or dtype.is_integer)


def _keep(field: Any, is_kept: Callable[[Any], bool]) -> None:
    """Remove the other entries from a repeated field, in place and in their order."""
    count = sum(map(is_kept, field))
    field.sort(key=lambda each: not is_kept(each))
    del field[count:]


def _slashes(name: str) -> list[int]:
    return [place for place, letter in enumerate(name) if letter == "/"]


def _needed(nodes: Facts, roots: list[str]) -> Facts:
    """Return the roots and all that they depend on, by name. This appends to `roots`."""
    kept = {}
    for name in roots:
        if name in nodes and name not in kept:
            kept[name] = nodes[name]
            roots += map(node_of, nodes[name].input)
    return kept


def _tell_namesakes_apart(graph_def: Any) -> None:
    """Rename the nodes that repeat a name. A reader means the latest definition before it."""
    latest: dict[str, str] = {}
    if len({node.name for node in graph_def.node}) == len(graph_def.node):
        return
    for position, node in enumerate(graph_def.node):
        names = ((each, node_of(each)) for each in node.input)
        node.input[:] = [each.replace(name, latest.get(name, name), 1) for each, name in names]
        latest[node.name] = f"{node.name}/again{position}" if node.name in latest else node.name
        node.name = latest[node.name]
