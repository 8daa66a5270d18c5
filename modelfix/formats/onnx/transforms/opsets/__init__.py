"""Bring each node that does not fit the model's opset to that opset, with the same meaning.

`validity` finds the opsets at which a node is valid, `reading` chooses the one that was meant,
`conversion` and `removed` rewrite one node, and `refitting` does so for a whole model.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from modelfix.core.faults import WRONG_OPTION
from modelfix.core.findings import Finding, Refusal, Rule, counted, listed
from modelfix.core.options import Options
from modelfix.transforms.steps import step

if TYPE_CHECKING:
    from modelfix.formats.onnx.importer import OnnxModel

RULE = Rule(
    "MF161",
    "opset-misfit",
    """A node is not valid at the opset that the file states.

The opset number was changed and nothing else, or the operator was removed from ONNX. modelfix finds
the opsets at which the node is valid, and rewrites it with the same meaning. If the stated opset
cannot express it, the whole model moves to a later one. A node valid at no opset is refused.
Such a file may also hold a node that is valid at both opsets and means something else in each, such
as a Softmax over a middle axis. That is an assumption, which `--source-opset` states.""",
)


@step(RULE, order=180)
def refit_nodes(model: OnnxModel, options: Options) -> Iterator[Finding]:
    """Rewrite the nodes that do not fit the model's opset, and yield the findings."""
    from modelfix.formats.onnx.transforms.opsets import reading, refitting, validity

    if (stated := model.opset) is None or stated not in validity.ALL_OPSETS:
        return
    if options.source_opset and options.source_opset not in validity.ALL_OPSETS:
        message = f"--source-opset {options.source_opset} is newer than the installed onnx knows"
        raise Refusal(WRONG_OPTION.unfixed(message))
    sites = reading.sites_in(model)
    if invalid := [site for site in sites if not site.valid]:
        lines = [f"{site}: {validity.why_invalid(site.proto, stated)}" for site in invalid]
        message = (
            f"{counted(len(invalid), 'node')} fit none of the opsets that were tried, "
            f"1 to {validity.ALL_OPSETS[-1]}\n" + listed(lines, "\n") + "\n"
            "The file does not say what was meant: correct that, or export the model again"
        )
        raise Refusal(RULE.unfixed(message, [site.name for site in invalid]))
    if not options.source_opset and all(site.fits(stated) for site in sites):
        return
    written = options.source_opset or reading.likeliest_opset(model, sites)
    try:
        changed = refitting.refit(model, sites, written, stated)
    except refitting.Unconvertible as error:
        message = f"{error}\nExport the model again, or cut the node out in an editor"
        raise Refusal(RULE.unfixed(message, [error.site.name])) from None
    if not options.source_opset:
        model.assumptions += reading.assumptions(model, sites, written, stated)
    if changed:
        lines = [f"{site}, from opset {site.read_at(written)}" for site in changed]
        moved = "" if model.opset == stated else f", to which the model moved from {stated}"
        message = f"rewrote {counted(len(changed), 'node')} for opset {model.opset}{moved}"
        yield RULE.fixed(f"{message}\n" + listed(lines, "\n"), [site.name for site in changed])
    elif model.opset != stated:
        yield RULE.fixed(f"the nodes fit opset {model.opset}, to which the model moved")
