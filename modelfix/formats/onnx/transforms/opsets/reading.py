"""Choose the opset that a file's nodes were written for, and find where that choice matters."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnx import FunctionProto, NodeProto

from modelfix.core.findings import listed
from modelfix.core.graph import Node
from modelfix.core.onnx_protos import all_nodes, sizes_of
from modelfix.core.results import Assumption
from modelfix.formats.onnx.graph.kinds import SILENT_CHANGES
from modelfix.formats.onnx.graph.records import node_record
from modelfix.formats.onnx.graph.versions import OLDEST_OPSET, newest_opset_of
from modelfix.formats.onnx.importer import OnnxModel
from modelfix.formats.onnx.transforms.opsets import validity
from modelfix.formats.onnx.transforms.opsets.conversion import SOFTMAXES, is_over_last_axis


@dataclass(eq=False)
class Site:
    """A node of the default domain, as it was before any rewrite.

    It is a `node` of the model's graphs, or lies in a `function`. `own_opset` is that function's,
    if it is not the model's.
    """

    proto: NodeProto
    name: str
    node: Node | None = None
    function: FunctionProto | None = None
    own_opset: int | None = None

    def __post_init__(self) -> None:
        self.form = validity.form_of(self.proto)
        self.valid = validity.valid_opsets(self.form)
        self.first_input = next(iter(self.node.inputs), None) if self.node else None

    def __str__(self) -> str:
        within = f" in the function {self.function.name}" if self.function else ""
        return f"{self.name} ({self.form.op}){within}"

    def fits(self, opset: int) -> bool:
        """Return whether onnx's checker accepts the node in a model of this opset."""
        own = self.own_opset or opset
        versions = {validity.schema_version(self.form.op, each) for each in (own, opset)}
        return opset in validity.standard_opsets(self.form) and len(versions) == 1

    def read_at(self, written: int) -> int:
        """Return the opset whose meaning the node has: the nearest to `written` that is valid."""
        wanted = self.own_opset or written
        # Split took its sizes as an input at opset 1 too, but as floats.
        return min(self.valid, key=lambda n: (n < OLDEST_OPSET <= wanted, abs(n - wanted), n))


def sites_in(model: OnnxModel) -> list[Site]:
    """Return the model's nodes of the default domain, with those of subgraphs and functions."""
    sites = [
        Site(node_record(node).proto, node_record(node).label or node.name, node)
        for graph in model.graphs()
        for node in graph.nodes
        if not node.is_variable and validity.is_known(node_record(node).proto)
    ]
    for function in model.shell.functions:
        own = next((each.version for each in function.opset_import if not each.domain), None)
        for proto in filter(validity.is_known, all_nodes(function.node)):
            name = proto.name or next(filter(None, proto.output), "")
            sites.append(Site(proto, name, None, function, None if own == model.opset else own))
    return sites


def likeliest_opset(model: OnnxModel, sites: list[Site]) -> int:
    """Return the newest opset that all nodes fit, or the stated one if it does or none does.

    One that had been released with the file's IR version is preferred.
    """
    stated, common = model.opset or 0, _common_opsets(sites)
    if stated in common or not common:
        return stated
    if min(common) > stated:
        return min(common)
    released = newest_opset_of(model.shell.ir_version)
    return max([n for n in common if OLDEST_OPSET <= n <= released] or common)


def assumptions(
    model: OnnxModel, sites: list[Site], written: int, stated: int
) -> Iterator[Assumption]:
    """Yield the assumption that `written` was meant, if another opset would give other numbers.

    The others are the stated one, and those that the nodes which do not fit it point to. The model
    must have been rewritten, so that ranks can be inferred.
    """
    pointed = {n for site in sites if stated not in site.valid for n in site.valid}
    pointed |= {site.own_opset for site in sites if site.own_opset and not site.fits(stated)}
    candidates = {stated, written, *(pointed & _common_opsets(sites) or pointed)}
    open_sites = [
        site
        for site in sites
        if (change := SILENT_CHANGES.get(site.form.op))
        and len({site.read_at(opset) < change for opset in candidates}) > 1
    ]
    types = model.inferred_types() if open_sites else {}
    unsettled = []
    for site in open_sites:
        kind = types.get(site.first_input) if site.first_input else None
        sizes = sizes_of(kind) if kind else None
        rank = None if sizes is None else len(sizes)
        if site.form.op not in SOFTMAXES or not is_over_last_axis(site.proto, rank, default=1):
            unsettled.append(site)
    if unsettled:
        choice = (
            f"the nodes were written for opset {written}, "
            f"which decides what {listed([str(site) for site in unsettled])} computes"
        )
        names = tuple(site.name for site in unsettled)
        yield Assumption(choice, ("--source-opset", str(written)), names)


def _common_opsets(sites: list[Site]) -> frozenset[int]:
    valid = {site.valid for site in sites if not site.own_opset}
    return frozenset(validity.ALL_OPSETS).intersection(*valid)
