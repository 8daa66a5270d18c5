"""What the rules for duplicate names, `--rename` and `--prefix` need in addition for ONNX.

Those rules change `Node.name`, which in ONNX is the name of a node's first output. A node also has
other outputs, and a name of its own, called its label here.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from modelfix.analysis.names import Namespace
from modelfix.analysis.onnx.records import node_record
from modelfix.findings import Finding, counted, listed
from modelfix.transforms import duplicate_names
from modelfix.transforms.prefix import as_scope

if TYPE_CHECKING:
    from modelfix.importers.onnx import OnnxModel


def keep_output_names(model: OnnxModel) -> Iterator[Finding]:
    """Rename the inner tensors that share a name with a graph output, and yield a finding.

    Callers ask for an output by its name, so it keeps the name even if it is defined later.
    """
    graph = model.graph
    names = Namespace(model, graph)
    kept = {value.node for value in graph.outputs}
    renames = {}
    wanted = {name for node in kept for name in names.claims(node, node.name)}
    for node in graph.nodes:
        is_movable = node not in kept and not node.is_variable
        if is_movable and not wanted.isdisjoint(names.claims(node, node.name)):
            old = node.name
            model.rename(node, old + names.suffix([node]))
            renames[node.name] = old
    yield from _renamed(renames, "tensor", "that an output has")


def number_labels(model: OnnxModel) -> Iterator[Finding]:
    """Number the nodes whose label is taken, and yield a finding for each changed graph.

    onnxruntime refuses two nodes of one name, though onnx's checker does not.
    """
    for graph in model.graphs():
        records = [node_record(node) for node in graph.nodes if not node.is_variable]
        labelled = [record for record in records if record.label]
        taken = {record.label for record in labelled}
        counts: Counter[str] = Counter()
        renames = {}
        for record in labelled:
            old = record.label
            counts[old] += 1
            if counts[old] > 1:
                while f"{old}_{counts[old]}" in taken:
                    counts[old] += 1
                record.label = f"{old}_{counts[old]}"
                taken.add(record.label)
                renames[record.label] = old
        yield from _renamed(renames, "node", "that was taken")


def follow_requests(model: OnnxModel, renames: Mapping[str, str], prefix: str) -> Iterator[Finding]:
    """Apply `--rename` and `--prefix` to the nodes' labels and their other outputs.

    It returns no findings, since the shared rules report these flags.
    """
    if not renames and not prefix:
        return iter(())
    prefix = as_scope(model, prefix)
    longest_first = sorted(renames, key=len, reverse=True)

    def changed(name: str) -> str:
        for old in longest_first:
            splits_number = old[-1:].isdigit() and name[len(old) : len(old) + 1].isdigit()
            if name.startswith(old) and not splits_number:
                return prefix + renames[old] + name.removeprefix(old)
        return prefix + name

    for graph in model.graphs():
        for record in (node_record(node) for node in graph.nodes if not node.is_variable):
            if record.label:
                record.label = changed(record.label)
            record.outputs = [changed(name) if name else "" for name in record.outputs]
    return iter(())


def _renamed(renames: dict[str, str], noun: str, which: str) -> Iterator[Finding]:
    """Yield the finding for `renames`, which maps new names to old ones, unless it is empty."""
    if renames:
        lines = listed([f"{old} -> {new}" for new, old in renames.items()], "\n")
        message = f"renamed {counted(len(renames), noun)} with a name {which}\n{lines}"
        yield duplicate_names.RULE.fixed(message, renames)
