"""Compare an export with its source layer by layer, and name the first that differs."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from modelfix.core.graph import Graph, Node, downstream, upstream
from modelfix.core.interface import Probe
from modelfix.core.results import Divergence, LayerError
from modelfix.validation.child import Arrays
from modelfix.validation.comparison.compare import Difference, Tolerance, finite
from modelfix.validation.comparison.pairing import batches, computed_nodes, pair_tensors
from modelfix.validation.references import IsCode
from modelfix.validation.trial import Trial

# A layer vouches for those before it if its error is below this share of the tolerance.
CLEAN = 0.1
_HAS_WEIGHTS = re.compile("conv(?!ert)|matmul|gemm|fullyconnected|^linear$", re.IGNORECASE)
_SQUASHES = re.compile("softmax|sigmoid|logistic|tanh|relu|activation|clip|argm", re.IGNORECASE)


@dataclass(frozen=True)
class Location:
    """The result of comparing layer by layer.

    `divergence` is the first layer that differs. `remark` is text to print after that layer's name.
    """

    layers: tuple[LayerError, ...] = ()
    divergence: Divergence | None = None
    remark: str = ""
    # The layers that differ, and that no later layer clears.
    differing: tuple[Probe, ...] = ()


def locate(
    trial: Trial, sample: Arrays, tolerance: Tolerance, is_saturated: bool = False
) -> Location:
    """Compare the layers on one sample, and return their errors and the first that differs.

    If the end of the model `is_saturated`, its agreement does not clear the layers before it.
    """
    trial = trial.traced(sample)
    sizes, graph = trial.measure(sample), trial.graph
    is_guessed = trial.needs_pairing
    probes = pair_tensors(trial, graph, sample, sizes) if graph and is_guessed else trial.probes
    compared = _compare(
        trial, sample, probes, [sizes.get(p.onnx_name, 0) for p in probes], tolerance
    )
    nodes = {node.origin: node for node in graph.nodes} if graph else {}
    sound: set[Node] = set()
    if graph and is_guessed:
        mute = squashed_end(graph) if is_saturated else set()
        by_node = [(nodes[probe.place.origin], difference) for probe, difference in compared]
        sound = _sound_nodes(graph, [pair for pair in by_node if pair[0] not in mute], trial)
        compared = [(p, d) for p, d in compared if d.passed or nodes[p.place.origin] not in sound]
    layers = tuple(
        LayerError(probe.place.origin.name, probe.op, finite(d.error / d.scale), d.passed)
        for probe, d in compared
    )
    for probe, difference in compared:
        if not difference.passed:
            error, node = finite(difference.error), nodes.get(probe.place.origin)
            if not graph or not node:
                return Location(layers, Divergence(probe.place.origin.name, probe.op, error))
            seen = {nodes[each.place.origin] for each, _ in compared} | sound
            differing = tuple(each for each, d in compared if not d.passed)
            if isinstance(trial.reference, IsCode):
                first = _first_unmatched(
                    graph, node, seen, {*sizes.values(), *(x.size for x in sample)}
                )
                remark = _module_remark(first, node)
            else:
                first = fused_start(trial, graph, node, seen) if is_guessed else node
                remark = _remark(graph, first, node)
            return Location(layers, divergence_at(first, error), remark, differing)
    return Location(layers)


def hides_layers(trial: Trial, outputs: Sequence[str]) -> bool:
    """Return whether some layers affect only these outputs, so that no other output checks them."""
    if not trial.graph:
        return False
    shown = upstream(fetch.value.node for fetch in trial.fetches if fetch.name not in outputs)
    return bool(computed_nodes(trial, trial.graph).keys() - shown - squashed_end(trial.graph))


def divergence_at(node: Node, error: float | None) -> Divergence:
    """Return a `Divergence` at a node, under the name that the node has in the source file."""
    return Divergence(node.origin.name if node.origin else node.name, node.op, error)


def _compare(
    trial: Trial, sample: Arrays, probes: Sequence[Probe], sizes: list[int], tolerance: Tolerance
) -> list[tuple[Probe, Difference]]:
    count, compared = len(trial.fetches), []
    outputs = {fetch.name for fetch in trial.fetches}
    for batch in batches(probes, sizes):
        got, want = (side.result()[1][0][count:] for side in trial.both([sample], batch))
        for probe, ours, theirs in zip(batch, got, want, strict=True):
            ours = ours.transpose(probe.axes) if probe.axes else ours
            is_inner = probe.onnx_name not in outputs
            if trial.needs_pairing and is_inner and ours.size == theirs.size:
                ours = ours.reshape(theirs.shape).astype(theirs.dtype, copy=False)
            compared.append((probe, tolerance.compare(ours, theirs)))
        del got, want
    return compared


def _sound_nodes(graph: Graph, compared: list[tuple[Node, Difference]], trial: Trial) -> set[Node]:
    """Return the nodes that agree, and those whose results all go into such nodes.

    If one of the latter seems to differ, it was paired with the wrong tensor.
    """
    verdicts = defaultdict(list)
    for node, difference in compared:
        verdicts[node].append(difference.error <= CLEAN * difference.tolerance)
    readers, ends = graph.readers(), {fetch.value.node for fetch in trial.fetches}
    sound: set[Node] = set()
    for node in reversed(graph.nodes):
        later = [reader in sound for reader, _ in readers[node]]
        if all(verdicts.get(node, [False])) or (later and all(later) and node not in ends):
            sound.add(node)
    return sound


def squashed_end(graph: Graph) -> set[Node]:
    """Return the nodes that can saturate after the last weights, and all that follow them."""
    body = upstream(node for node in graph.nodes if _HAS_WEIGHTS.search(node.op))
    return downstream(graph, (n for n in graph.nodes if n not in body and _SQUASHES.search(n.op)))


def fused_start(trial: Trial, graph: Graph, node: Node, seen: set[Node]) -> Node:
    """Return the layer with weights that the export fused with `node`, or else `node`.

    An exporter folds a bias or a batch norm into the layer before, which then has no tensor to
    compare.
    """
    computed, span = computed_nodes(trial, graph), [node]
    seen = seen | {node}
    for each in span:
        if _HAS_WEIGHTS.search(each.op) and each.origin:
            return each
        hidden = [v.node for v in each.inputs if v.node in computed and v.node not in seen]
        span += hidden
        seen.update(hidden)
    return node


def _first_unmatched(graph: Graph, node: Node, seen: set[Node], sizes: set[int]) -> Node:
    """Return the first module before `node` whose result the export lacks, or else `node`.

    A result that is far off is paired with no tensor, and neither is one that the exporter folded
    into the next. One of a size that the export never computes, as a padded input, is no candidate.
    """
    span = [node]
    for each in span:
        before = {value.node for value in each.inputs if not value.node.is_variable}
        span += before - seen - {*span}
    shown = {each for each in span if each.shape and each.shape[0] in sizes}
    return next((each for each in graph.nodes if each in shown), node)


def _module_remark(first: Node, shown: Node) -> str:
    if first.name == shown.name or first.attributes["remark"]:
        return str(first.attributes["remark"])
    return f", or a module between it and {shown.name}: the export has no like tensor in between"


def _remark(graph: Graph, first: Node, shown: Node) -> str:
    name = divergence_at(first, None).node
    namesakes = [node for node in graph.nodes if node.origin and node.origin.name == name]
    remarks = []
    if len(namesakes) > 1:
        remarks.append(f"number {namesakes.index(first) + 1} of {len(namesakes)} with that name")
    if first is not shown:
        remarks.append(f"which the export fuses with all up to {divergence_at(shown, None).node}")
    return "".join(f", {remark}" for remark in remarks)
