"""What the lookup tables hold: constants, or the lines of a file in the model's folder."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from modelfix.core.findings import Finding, Refusal
from modelfix.core.graph import Graph, Node
from modelfix.core.links import is_foreign
from modelfix.formats.tensorflow import faults
from modelfix.formats.tensorflow.graph.calls import every_node, outer_values
from modelfix.formats.tensorflow.graph.constants import Array, Constants
from modelfix.formats.tensorflow.graph.kinds import ASSIGNS, TABLE_FILLS, TABLES, kinds
from modelfix.formats.tensorflow.graph.library import module, run_kernel, tensorflow
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.formats.tensorflow.graph.nodes import attribute, attribute_value, text
from modelfix.formats.tensorflow.graph.variables import source_of

_FILE_FILLS = kinds("InitializeTableFromTextFile InitializeTableFromTextFileV2")
_READERS = kinds("""
    LookupTableFind LookupTableFindV2 LookupTableSize LookupTableSizeV2 LookupTableExport
    LookupTableExportV2
""")
_FILE_ATTRIBUTES = ("key_index", "value_index", "vocab_size", "delimiter", "offset")


class Tables:
    """The tables of a graph whose calls are inlined. Make this before the graph is cut.

    `copies` maps the model's nodes to those of `graph`. A file is read only if a lookup needs it.
    """

    def __init__(self, model: TensorFlowModel, graph: Graph, copies: Mapping[Node, Node]) -> None:
        self._graph_file = model.sources()[0].absolute()
        self._contents: dict[str, tuple[Array, Array]] = {}
        self._files: dict[str, tuple[Node, Node, str]] = {}
        assets = {copies[node]: name for node, name in _assets(model)}
        constants = Constants()
        for node in graph.nodes:
            is_fill = node.op in TABLE_FILLS or node.op in _FILE_FILLS
            if not is_fill or (table := source_of(node.inputs[0])).op not in TABLES:
                continue
            if node.op in TABLE_FILLS:
                keys, values = map(constants.of, node.inputs[1:3])
                if keys is not None and values is not None and keys.shape == values.shape:
                    self._contents[_identity_of(table)] = keys.ravel(), values.ravel()
            elif name := _file_name(node, graph.nodes, assets):
                self._files[_identity_of(table)] = table, node, name

    def attach(self, graph: Graph) -> Iterator[Finding]:
        """Give each lookup its table, as the attributes `_keys` and `_values`.

        Yield a finding for each vocabulary file that is needed and cannot be read.
        """
        outer = outer_values(graph)
        for node in every_node(graph):
            if node.op not in _READERS:
                continue
            table = _identity_of(source_of(node.inputs[0], outer))
            if table in self._files:
                try:
                    self._contents[table] = self._read(*self._files.pop(table))
                except Refusal as refusal:
                    # An empty table keeps the lookup from being refused a second time.
                    self._contents[table] = np.zeros(0), np.zeros(0)
                    yield from refusal.findings
            if table in self._contents:
                keys, values = map(attribute_value, self._contents[table])
                node.attributes |= {"_keys": keys, "_values": values}

    def _read(self, table: Node, fill: Node, name: str) -> tuple[Array, Array]:
        """Return the keys and values in a file, as TensorFlow reads them, sorted by key."""

        def refusal(cause: str, remedy: str) -> Refusal:
            message = f"{table.name} is filled from {name}, which {cause}\n{remedy}"
            return Refusal(faults.VOCABULARY_FILE.unfixed(message, [fill.name]))

        folder = self._graph_file.parent
        path = folder / name
        if not path.is_relative_to(folder) or is_foreign(path, self._graph_file):
            remedy = "Save it as a SavedModel's asset, or export the part after it with --input"
            raise refusal("lies outside the model's folder", remedy)
        if not path.is_file():
            raise refusal("is missing", f"Put the file at {path}")
        types = {key: attribute(table, key) for key in ("key_dtype", "value_dtype")}
        stated = {key: attribute(fill, key) for key in _FILE_ATTRIBUTES}
        try:
            (handle,) = run_kernel("AnonymousHashTable", 1, **types)
            run_kernel("InitializeTableFromTextFileV2", 0, handle, os.fsencode(path), **stated)
            keys, values = run_kernel(
                "LookupTableExportV2",
                2,
                handle,
                Tkeys=types["key_dtype"],
                Tvalues=types["value_dtype"],
            )
        except tensorflow().OpError as error:
            cause = error.message.rpartition("}} ")[2].partition(" [Op:")[0]
            raise refusal("TensorFlow cannot read", cause) from None
        # A hash table's order differs from run to run.
        order = keys.numpy().argsort()
        return keys.numpy()[order], values.numpy()[order]


def _assets(model: TensorFlowModel) -> Iterator[tuple[Node, str]]:
    """Yield each node that a SavedModel's loader feeds a file's path, with that path."""
    if not model.path.is_dir():
        return
    stated = [*model.meta.asset_file_def]
    if not stated and "saved_model_assets" in model.meta.collection_def:
        read = module("core.protobuf.meta_graph_pb2").AssetFileDef.FromString
        packed = model.meta.collection_def["saved_model_assets"].any_list.value
        stated = [read(each.value) for each in packed]
    for asset in stated:
        if value := model.tensor(asset.tensor_info.name):
            yield value.node, str(Path("assets", asset.filename))


def _file_name(fill: Node, nodes: Sequence[Node], assets: Mapping[Node, str]) -> str | None:
    """Return the path that a node reads, from the model's folder. None if it is no constant."""
    value = fill.inputs[1]
    if (read := source_of(value)).op == "ReadVariableOp":
        # TensorFlow 2 keeps an asset's path in a variable.
        variable = source_of(read.inputs[0])
        assigns = [n for n in nodes if n.op in ASSIGNS and source_of(n.inputs[0]) is variable]
        if len(assigns) != 1:
            return None
        value = assigns[0].inputs[1]
    if source_of(value) in assets:
        return assets[source_of(value)]
    name = Constants().scalar(value)
    return os.fsdecode(name) if isinstance(name, bytes) and b"\0" not in name else None


def _identity_of(table: Node) -> str:
    return text(table, "shared_name") or table.name
