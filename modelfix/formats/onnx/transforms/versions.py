"""Give a file an IR version and opsets that onnxruntime reads."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from modelfix.core.findings import Finding, Refusal, Rule, listed
from modelfix.core.graph import Node
from modelfix.core.options import Options
from modelfix.formats.onnx.graph.kinds import SILENT_CHANGES
from modelfix.formats.onnx.graph.records import graph_record, node_record
from modelfix.transforms.steps import step

if TYPE_CHECKING:
    from modelfix.formats.onnx.importer import OnnxModel

RULE = Rule(
    "MF134",
    "versions",
    """The file's IR version or opset is missing, or is not one that onnxruntime reads.

`onnx.helper` stamps its newest versions on a model, whatever the model uses. modelfix lowers them
where no operator in the graph changed in between, and converts opsets below 7. A missing opset is
worked out from the nodes. If that leaves an operator's meaning open, as for Softmax before and
after opset 13, say which opset was meant with `--opset`.""",
)


@step(RULE, order=130)
def settle_versions(model: OnnxModel, options: Options) -> Iterator[Finding]:
    """Give the model opsets and an IR version that onnxruntime reads, and yield the findings.

    A conversion is only noted in `model.target_opset`, and happens when the model is written.
    """
    from modelfix.formats.onnx.graph import runtime, versions

    asked = options.asked_opset
    if model.opset is None:
        yield from _find_opset(model, options.source_opset or asked)
    elif model.opset > versions.readable_opset(model.opset):
        yield _lower_opset(model, model.opset, options.source_opset or asked)
    elif model.opset < versions.OLDEST_OPSET:
        model.target_opset = asked or versions.OLD_MODELS_OPSET
        message = (
            f"opset {model.opset} is too old for onnxruntime: converted to {model.target_opset}"
        )
        yield RULE.fixed(message)
    if asked and asked != model.opset:
        model.target_opset = asked

    old, opset = model.shell.ir_version, model.opset or versions.SAFE_OPSET
    unlisted = any(
        n.weight and n not in graph_record(model.graph).inputs for n in model.graph.nodes
    )
    # IR version 3 introduced opsets, and 4 allowed initializers that are not listed as inputs.
    if old < 3 or (old == 3 and unlisted):
        model.shell.ir_version = max(4, versions.lowest_ir(opset))
    elif old > versions.readable_ir(old):
        model.shell.ir_version = versions.readable_ir(
            max(runtime.SAFE_IR, versions.lowest_ir(opset))
        )
    if model.shell.ir_version != old:
        yield RULE.fixed(
            f"IR version {old} cannot be read here: it is now {model.shell.ir_version}"
        )


def _operators(model: OnnxModel) -> list[Node]:
    return [node for graph in model.graphs() for node in graph.nodes if not node.is_variable]


def _find_opset(model: OnnxModel, asked: int | None) -> Iterator[Finding]:
    """Give a model without an opset the newest that fits its nodes, and yield a finding.

    Raises `Refusal` if an operator's meaning differs among those that fit. If none fits them all,
    the rule for nodes that do not fit their opset takes over.
    """
    from modelfix.formats.onnx.graph import versions

    nodes = _operators(model)
    protos = [node_record(node).proto for node in nodes]
    functions = model.shell.functions
    if model.shell.opset_import and not functions and all(proto.domain for proto in protos):
        return  # It has operators of other domains alone.
    inner = (each.version for f in functions for each in f.opset_import if not each.domain)
    asked = asked or max(inner, default=None)
    tried = [asked] if asked else range(versions.OLDEST_OPSET, versions.SAFE_OPSET + 1)
    fitting = versions.fitting_opsets(protos, "", tried)
    newest = versions.newest_opset_of(model.shell.ir_version)
    fitting = [opset for opset in fitting if opset <= newest] or fitting
    # With the last axis stated, Softmax and its like mean the same before and after their change.
    unsettled = [
        node
        for node in nodes
        if fitting
        and fitting[0] < SILENT_CHANGES.get(node.op, 0) <= fitting[-1]
        and node.attributes.get("axis") != -1
    ]
    if not fitting:
        opset = asked or max(newest, versions.OLDEST_OPSET)
        model.shell.opset_import.add(domain="", version=opset)
        yield RULE.fixed(f"the file states no opset: it is now {opset}")
        return
    if unsettled:
        op = unsettled[0].op
        message = (
            f"the file states no opset, and {op} has a new meaning from {SILENT_CHANGES[op]}\n"
            "The file may be cut off. If it is whole, say which opset was meant with --opset"
        )
        raise Refusal(RULE.unfixed(message, [node.name for node in unsettled]))
    model.shell.opset_import.add(domain="", version=fitting[-1])
    yield RULE.fixed(f"the file states no opset: it is now {fitting[-1]}, which all its nodes fit")


def _lower_opset(model: OnnxModel, old: int, asked: int | None) -> Finding:
    """Lower an opset that is too new for onnxruntime, and return the finding.

    If no operator in the graph changed in between, only the number changes. Otherwise the model is
    marked for conversion.
    """
    from onnx import defs

    from modelfix.formats.onnx.graph.versions import readable_opset

    new = readable_opset(old)
    if old > defs.onnx_opset_version():
        if not asked:
            message = (
                f"opset {old} is newer than the installed onnx knows\n"
                "Upgrade onnx and onnxruntime, or say which opset was meant with --opset"
            )
            return RULE.unfixed(message)
        new = asked
    elif changed := sorted(
        op
        for op in {node.op for node in _operators(model)}
        if defs.has(op) and defs.get_schema(op, old).since_version > new
    ):
        model.target_opset = new
        return RULE.fixed(f"onnxruntime reads opsets up to {new}: converted {listed(changed)}")
    model.set_opset(new)
    return RULE.fixed(f"opset {old} is too new for onnxruntime: it is now {new}")
