"""ONNX's side of the shared rules for names, which know a node by its first output alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from modelfix.analysis.names import Namespace
from modelfix.analysis.onnx.records import node_record
from modelfix.findings import Finding, counted, listed
from modelfix.transforms import duplicate_names

if TYPE_CHECKING:
    from modelfix.importers.onnx import OnnxModel


def keep_output_names(model: OnnxModel) -> Iterator[Finding]:
    """Callers ask for an output by name, so there the earlier namesakes give way."""
    graph = model.graph
    names, kept, renames = Namespace(model, graph), {value.node for value in graph.outputs}, {}
    wanted = {name for node in kept for name in names.claims(node, node.name)}
    for node in graph.nodes:
        is_movable = node not in kept and not node.is_variable
        if is_movable and not wanted.isdisjoint(names.claims(node, node.name)):
            old = node.name
            model.rename(node, old + names.suffix([node]))
            renames[node.name] = old
    yield from _renamed(renames, "tensor", "that an output has")


def number_labels(model: OnnxModel) -> Iterator[Finding]:
    """onnxruntime refuses two nodes of one name, though the checker does not."""
    for graph in model.graphs():
        nodes = [node for node in graph.nodes if not node.is_variable and node_record(node).label]
        taken, counts, renames = {node_record(node).label for node in nodes}, Counter[str](), {}
        for node in nodes:
            old = node_record(node).label
            counts[old] += 1
            if counts[old] > 1:
                while f"{old}_{counts[old]}" in taken:
                    counts[old] += 1
                node_record(node).label = f"{old}_{counts[old]}"
                taken.add(node_record(node).label)
                renames[node_record(node).label] = old
        yield from _renamed(renames, "node", "that was taken")


def follow_requests(model: OnnxModel, renames: Mapping[str, str], prefix: str) -> Iterator[Finding]:
    """`--rename` and `--prefix` also change the nodes' own names, and their other outputs."""
    prefix += model.scope_separator * prefix[-1:].isalnum()
    longest_first = sorted(renames, key=len, reverse=True)

    def changed(name: str) -> str:
        for old in longest_first:
            splits_number = old[-1:].isdigit() and name[len(old) : len(old) + 1].isdigit()
            if name.startswith(old) and not splits_number:
                return prefix + renames[old] + name.removeprefix(old)
        return prefix + name

    for graph in model.graphs() if renames or prefix else ():
        for record in (node_record(node) for node in graph.nodes if not node.is_variable):
            record.label = record.label and changed(record.label)
            record.outputs = [name and changed(name) for name in record.outputs]
    return iter(())


def _renamed(renames: dict[str, str], noun: str, which: str) -> Iterator[Finding]:
    if renames:
        lines = listed([f"{old} -> {new}" for new, old in renames.items()], "\n")
        message = f"renamed {counted(len(renames), noun)} with a name {which}\n{lines}"
        yield duplicate_names.RULE.fixed(message, renames)
