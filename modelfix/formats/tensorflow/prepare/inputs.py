"""Where data enters: at the tensors that were named, and after queues, iterators and decoders."""

import shlex

from modelfix.core.faults import UNSUPPORTED_OPERATOR
from modelfix.core.findings import Refusal, listed
from modelfix.core.graph import Graph, Node, Role, Value, downstream
from modelfix.core.input_request import InputRequest
from modelfix.core.interface import Feed
from modelfix.formats.tensorflow.graph.calls import with_bodies
from modelfix.formats.tensorflow.graph.editing import become, sources
from modelfix.formats.tensorflow.graph.kinds import BRANCHES, DECODERS, PIPELINES, VARIABLES
from modelfix.formats.tensorflow.prepare.cutting import default_name
from modelfix.formats.tensorflow.prepare.draft import Draft

_AUDIO_FEATURES = frozenset(("AudioSpectrogram", "Mfcc"))


def cut_at_inputs(draft: Draft) -> None:
    """Apply `--set`, and cut the graph at the named inputs and after pipelines and decoders.

    A variable that is named as an input stays for now, because its assigns must be followed first.
    """
    ends = draft.ends
    for value, (name, constant) in ends.constants.items():
        draft.cutter.fix(value, name, constant)
    requests = {v: request for v, request in ends.inputs.items() if v not in ends.constants}
    draft.cutter.open({v: request for v, request in requests.items() if v.node.op not in VARIABLES})
    draft.tidy()
    _cut_after_pipelines(draft)
    draft.tidy()


def _cut_after_pipelines(draft: Draft) -> None:
    """Make an input of each tensor that the outputs need from a queue, iterator or decoder."""
    graph = draft.graph
    entrances = _entrances(graph)
    piped = downstream(graph, entrances)
    pending = [value.node for value in graph.outputs] or [*graph.nodes]
    seen, cuts = set(pending), dict[Value, InputRequest]()
    for node in pending:
        if node.op == "PlaceholderWithDefault" and node in piped:
            cuts[Value(node)] = InputRequest(node.name)
        elif node not in entrances:
            entering = (value for value in node.inputs if value.node in entrances)
            cuts |= {value: InputRequest(default_name(value)) for value in entering}
            fresh = dict.fromkeys(each for each in sources(node) if each not in seen)
            pending += fresh
            seen.update(fresh)
    _refuse_to_skip_inputs(draft, cuts)
    if decoders := sorted({value.node.op for value in cuts} & (DECODERS | _AUDIO_FEATURES)):
        draft.notes.append(f"The export starts after {listed(decoders)}, which its caller must do")
    draft.cutter.open(dict(sorted(cuts.items(), key=lambda cut: cut[1].name)))


def _refuse_to_skip_inputs(draft: Draft, cuts: dict[Value, InputRequest]) -> None:
    """Refuse a cut downstream of an input that a signature or the user named."""
    for feed in (feed for feed in draft.cutter.feeds if feed.constant is None):
        after = downstream(draft.graph, [feed.node]) if cuts else set()
        if late := {value: cut.name for value, cut in cuts.items() if value.node in after}:
            operators = listed(sorted({value.node.op for value in late}))
            flags = shlex.join(word for name in sorted(late.values()) for word in ("--input", name))
            message = (
                f"the input {feed.name} goes through {operators}, which has no ONNX form\n"
                f"To export the part after it, and do that step yourself, pass {flags}"
            )
            raise Refusal(
                UNSUPPORTED_OPERATOR.unfixed(message, sorted({v.node.name for v in late}))
            )


def _entrances(graph: Graph) -> set[Node]:
    """Return the nodes where data enters from a queue, an iterator or a decoder.

    A strategy's iterator ends in a branch between the next batch and an empty one, which counts
    too. So do the audio features that come straight from a decoder.
    """
    chosen = downstream(graph, (node for node in graph.nodes if node.op == "OptionalHasValue"))
    sides = {node: with_bodies([node]) for node in chosen if node.op in BRANCHES}
    sides |= {node: (v.node for v in node.inputs) for node in chosen if node.op == "Merge"}
    choices = {node for node, inner in sides.items() if any(n.op in PIPELINES for n in inner)}
    entrances = choices.union(node for node in graph.nodes if node.op in PIPELINES | DECODERS)
    for node in graph.nodes:
        if node.op in _AUDIO_FEATURES and _decodes(node.inputs[0].node, entrances):
            entrances.add(node)
    return entrances


def _decodes(node: Node, entrances: set[Node]) -> bool:
    return node in entrances and node.op in DECODERS | _AUDIO_FEATURES


def settle_defaults(draft: Draft) -> None:
    """Replace each PlaceholderWithDefault by its default, or make it an input.

    It becomes an input only if it is known to be no scalar, and the graph has no other input.
    """
    nodes = draft.graph.nodes
    has_data = any(node.role is Role.INPUT for node in nodes)
    for node in (node for node in nodes if node.op == "PlaceholderWithDefault"):
        if node.shape and not has_data:
            draft.cutter.open({Value(node): InputRequest(node.name)})
        else:
            become(node, "Identity", node.inputs[0])


def final_feeds(draft: Draft) -> list[Feed]:
    """Return the feeds of the prepared graph, with the named inputs first.

    Inputs that the outputs do not need are left out. Feeds with a constant all stay, since the
    original graph still asks for them.
    """
    cutter = draft.cutter
    inputs = {node for node in draft.graph.nodes if node.role is Role.INPUT}
    unnamed = sorted(inputs - {feed.node for feed in cutter.feeds}, key=lambda n: n.origin or ())
    cutter.open({Value(node): InputRequest(node.name) for node in unnamed})
    feeds = [feed for feed in cutter.feeds if feed.constant is not None or feed.node in inputs]
    if unused := [feed.name for feed in cutter.feeds if feed not in feeds]:
        draft.notes.append(f"The outputs do not need {listed(unused)}: left out")
    order = {request.name: place for place, request in enumerate(draft.ends.inputs.values())}
    return sorted(feeds, key=lambda feed: order.get(feed.name, len(order)))
