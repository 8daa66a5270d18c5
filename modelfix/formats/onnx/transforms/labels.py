"""What the rules for duplicate names, `--rename` and `--prefix` need in addition for ONNX.

Those rules change `Node.name`, which in ONNX is the name of a node's first output. A node also has
other outputs, and a name of its own, called its label here.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from modelfix.core.findings import Finding, counted, listed
from modelfix.core.options import Options
from modelfix.formats.onnx.graph.records import node_record
from modelfix.transforms import duplicate_names, prefix
from modelfix.transforms.names import Namespace
from modelfix.transforms.rename import renamed
from modelfix.transforms.steps import step

if TYPE_CHECKING:
    from modelfix.formats.onnx.importer import OnnxModel


@step(duplicate_names.RULE, order=160)
def keep_output_names(model: OnnxModel, options: Options) -> Iterator[Finding]:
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
    yield from _findings(renames, "tensor", "that an output has")


@step(duplicate_names.RULE, order=170)
def number_labels(model: OnnxModel, options: Options) -> Iterator[Finding]:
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
        yield from _findings(renames, "node", "that was taken")


@step(prefix.RULE, order=230)
def follow_requests(model: OnnxModel, options: Options) -> Iterator[Finding]:
    """Apply `--rename` and `--prefix` to the nodes' labels and their other outputs.

    It returns no findings, since the shared rules report these flags.
    """
    if not options.renames and not options.prefix:
        return iter(())
    scope = prefix.as_scope(model, options.prefix)

    def changed(name: str) -> str:
        return scope + renamed(name, options.renames)

    for graph in model.graphs():
        for record in (node_record(node) for node in graph.nodes if not node.is_variable):
            if record.label:
                record.label = changed(record.label)
            record.outputs = [changed(name) if name else "" for name in record.outputs]
    return iter(())


def _findings(renames: dict[str, str], noun: str, which: str) -> Iterator[Finding]:
    """Yield the finding for `renames`, which maps new names to old ones, unless it is empty."""
    if renames:
        lines = listed([f"{old} -> {new}" for new, old in renames.items()], "\n")
        message = f"renamed {counted(len(renames), noun)} with a name {which}\n{lines}"
        yield duplicate_names.RULE.fixed(message, renames)
