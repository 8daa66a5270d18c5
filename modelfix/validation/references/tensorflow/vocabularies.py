"""Fill lookup tables from their vocabulary files, without letting the model itself open a file."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from modelfix.core.links import is_foreign
from modelfix.validation.references.tensorflow.scopes import PASSING, Scope, data_inputs, scopes


def embed_vocabularies(graph_def: Any, graph_file: Path, assets: Mapping[str, str]) -> None:
    """Turn each node that fills a table from a file in the graph's folder into one of constants.

    `assets` gives the file for each node that a SavedModel's loader feeds one. A node whose file
    lies elsewhere stays as it is, and is never run.
    """
    every = scopes(graph_def)
    for scope in every:
        for node in [*scope.nodes.values()]:
            if not node.op.startswith("InitializeTableFromTextFile"):
                continue
            tables, files = ([*_origins(every, scope, each)] for each in data_inputs(node))
            paths = {_path(each, graph_file.absolute(), assets) for each in files}
            if len(paths) == 1 and (path := paths.pop()) and tables[0].op.startswith("HashTable"):
                _import_constants(scope, node, _entries(node, tables[0], path))


def _origins(every: list[Scope], scope: Scope, reference: str) -> Iterator[Any]:
    """Yield the nodes that a tensor comes from, through function calls and variables."""
    node = scope.source(reference, (*PASSING, "ReadVariableOp"))
    if scope.function and not node.op:
        signature = scope.function.signature
        position = [argument.name for argument in signature.input_arg].index(node.name)
        for caller in every:
            for call in caller.nodes.values():
                if signature.name == (call.attr["f"].func.name if "f" in call.attr else call.op):
                    yield from _origins(every, caller, call.input[position])
    elif node.op == "VarHandleOp":
        assigns = (each for each in scope.nodes.values() if each.op == "AssignVariableOp")
        yield from (scope.source(each.input[1]) for each in assigns if each.input[0] == node.name)
    else:
        yield node


def _path(node: Any, graph_file: Path, assets: Mapping[str, str]) -> Path | None:
    """Return the file that a node names, or None unless that is a file in the model's folder."""
    folder = graph_file.parent
    if node.name in assets:
        path = folder / "assets" / assets[node.name]
    elif node.op == "Const":
        path = folder / os.fsdecode(tf.make_ndarray(node.attr["value"].tensor).item())
    else:
        return None
    is_own = folder in path.parents and not is_foreign(path, graph_file)
    return path if is_own and path.is_file() else None


def _entries(node: Any, table: Any, path: Path) -> list[Any]:
    """Return the keys and the values that TensorFlow's own kernel reads from the file."""
    keys, values = (tf.as_dtype(table.attr[key].type) for key in ("key_dtype", "value_dtype"))
    stated = {key: x.s or x.i for key, x in node.attr.items() if not key.startswith("_")}
    with context.eager_mode():
        handle = tf.raw_ops.AnonymousHashTable(key_dtype=keys, value_dtype=values)
        tf.raw_ops.InitializeTableFromTextFileV2(
            table_handle=handle, filename=bytes(path), **stated
        )
        found = tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=keys, Tvalues=values)
        return [tf.make_tensor_proto(each.numpy(), each.dtype) for each in found]


def _import_constants(scope: Scope, node: Any, entries: list[Any]) -> None:
    node.op = node.op.replace("FromTextFile", "")
    node.ClearField("attr")
    references = []
    for key, tensor in zip(("Tkey", "Tval"), entries, strict=True):
        constant = scope.add(f"{node.name}/{key}")
        constant.op = "Const"
        constant.attr["value"].tensor.CopyFrom(tensor)
        constant.attr["dtype"].type = node.attr[key].type = tensor.dtype
        references.append(scope.first_output(constant))
    node.input[1:2] = references
