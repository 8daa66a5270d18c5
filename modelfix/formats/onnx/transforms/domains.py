"""Spell the default domain as onnx does, and import every domain that is used."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from modelfix.core.findings import Finding, Rule, listed
from modelfix.core.options import Options
from modelfix.formats.onnx.graph.records import node_record
from modelfix.formats.onnx.transforms import versions
from modelfix.transforms.steps import step

if TYPE_CHECKING:
    from onnx import FunctionProto, ModelProto, NodeProto

    from modelfix.formats.onnx.importer import OnnxModel

RULE = Rule(
    "MF160",
    "domain-alias",
    """The default domain is spelt `ai.onnx`.

onnxruntime reads that, but onnx's checker and most tools know the default domain only by the empty
name. modelfix writes the empty name. If both are imported, the higher opset stays.""",
)

_ALIAS = "ai.onnx"
# The opsets that are tried for a domain other than the default one.
_OTHER_OPSETS = range(1, 6)


@step(RULE, order=125)
def spell_default_domain(model: OnnxModel, options: Options) -> Iterator[Finding]:
    """Replace `ai.onnx` by the empty name, in nodes and imports, and yield a finding."""
    owners: list[ModelProto | FunctionProto] = [model.shell, *model.shell.functions]
    nodes = [node for node in _nodes(model) if node.domain == _ALIAS]
    importers = [o for o in owners if any(each.domain == _ALIAS for each in o.opset_import)]
    for node in nodes:
        node.domain = ""
    for owner in importers:
        places = [n for n, each in enumerate(owner.opset_import) if each.domain in ("", _ALIAS)]
        kept = owner.opset_import[places[0]]
        kept.domain, kept.version = "", max(owner.opset_import[n].version for n in places)
        for place in reversed(places[1:]):
            del owner.opset_import[place]
    if nodes or importers:
        yield RULE.fixed(f"the default domain was spelt {_ALIAS}: it now has the empty name")


@step(versions.RULE, order=135)
def import_domains(model: OnnxModel, options: Options) -> Iterator[Finding]:
    """Make the model and each function import the domains of their nodes, and yield the findings.

    A domain gets the opset that the file gives it elsewhere, or else the oldest that its nodes fit.
    """
    from modelfix.core.onnx_protos import all_nodes
    from modelfix.formats.onnx.graph.versions import fitting_opsets

    shell, nodes = model.shell, _nodes(model)
    own = {each.domain: each for each in shell.opset_import}
    elsewhere = {each.domain: each.version for f in shell.functions for each in f.opset_import}
    for domain in sorted({node.domain for node in nodes} - {""}):
        fitting = fitting_opsets(nodes, domain, _OTHER_OPSETS)
        if domain not in own:
            version = elsewhere.get(domain) or min(fitting, default=1)
            shell.opset_import.add(domain=domain, version=version)
            yield versions.RULE.fixed(f"the file states no opset for {domain}: it is now {version}")
        elif fitting and (old := own[domain].version) in set(_OTHER_OPSETS) - set(fitting):
            own[domain].version = new = min(fitting, key=lambda each: abs(each - old))
            yield versions.RULE.fixed(f"the nodes of {domain} do not fit {old}: it is now {new}")
    stated = {each.domain: each.version for each in shell.opset_import}
    for function in shell.functions:
        used = {node.domain for node in all_nodes(function.node)}
        if missing := sorted(used - {each.domain for each in function.opset_import}):
            for domain in missing:
                function.opset_import.add(domain=domain, version=stated[domain])
            names = listed([domain or "the default domain" for domain in missing])
            yield versions.RULE.fixed(f"the function {function.name} now imports {names}")


def _nodes(model: OnnxModel) -> list[NodeProto]:
    """Return the messages of all the model's operators, those in its functions too."""
    from modelfix.core.onnx_protos import all_nodes

    own = (node for graph in model.graphs() for node in graph.nodes if not node.is_variable)
    inner = all_nodes(node for function in model.shell.functions for node in function.node)
    return [*(node_record(node).proto for node in own), *inner]
