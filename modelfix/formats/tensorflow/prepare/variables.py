"""Turn the variables into constants, and what a run does to them into values."""

from collections.abc import Iterator, Mapping

from modelfix.core.faults import MISSING_WEIGHTS, UNSUPPORTED_OPERATOR, WRONG_OPTION
from modelfix.core.findings import Finding, Refusal, counted, listed
from modelfix.core.graph import Graph, Node, Role, Value
from modelfix.formats.tensorflow.faults import STATE_NOT_CARRIED, UNORDERED_STATE
from modelfix.formats.tensorflow.graph.averages import shadows
from modelfix.formats.tensorflow.graph.calls import drop_control_edges, every_node
from modelfix.formats.tensorflow.graph.editing import become
from modelfix.formats.tensorflow.graph.frames import make_functional
from modelfix.formats.tensorflow.graph.kinds import VARIABLES
from modelfix.formats.tensorflow.prepare.draft import Draft
from modelfix.formats.tensorflow.prepare.freezing import freeze, retype
from modelfix.formats.tensorflow.prepare.main_op import main_op_results
from modelfix.formats.tensorflow.prepare.state import Plan, plan_assigns, writes_of
from modelfix.formats.tensorflow.prepare.stored import start_values

_CHECKS = ("Print", "CheckNumerics", "CheckNumericsV2", "DebugIdentityV2")


def settle_variables(draft: Draft) -> list[Finding]:
    """Turn a draft's variables into constants or inputs, and its assigns into plain tensors.

    Return the findings about state that is missing, unordered, or not carried from run to run.
    """
    graph, inputs = draft.graph, draft.ends.inputs
    stored = start_values(draft.model, draft.options.ema)
    changed, unknown = main_op_results(draft.model, stored)
    weights = {draft.copies[node]: weight for node, weight in (stored | changed).items()}
    _note_averages(draft)
    # First the variables that never change, since a branch that holds an assign may depend on one.
    changing = {*writes_of(graph), *(value.node for value in inputs)}
    freeze([node for node in _variables(graph) if node not in changing], weights)
    retype(graph)
    draft.drop_dead_branches()

    plan = plan_assigns(graph)
    draft.cutter.open({Value(n): inputs[Value(n)] for n in _variables(graph) if Value(n) in inputs})
    freeze(_variables(graph), weights)
    plan.apply()
    retype(graph)
    draft.drop_dead_branches()
    make_functional(graph)
    drop_control_edges(graph)
    _drop_checks(graph)
    draft.tidy()
    needed = {node for node in graph.nodes if node.role is Role.PARAMETER}
    if names := [node.name for node in changed if draft.copies[node] in needed]:
        draft.notes.append(f"Took the values that the SavedModel's main_op gives {listed(names)}")
    findings = [*_state_findings(graph, plan), *_missing_state(graph, draft.copies)]
    if names := [node.name for node in unknown if draft.copies[node] in needed]:
        message = (
            f"the SavedModel's main_op gives {listed(names)} a value that is no constant\n"
            "Every loader runs it after the restore. Give the value with --set or --input"
        )
        findings.append(UNSUPPORTED_OPERATOR.unfixed(message, names))
    return findings


def _variables(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.op in VARIABLES]


def _drop_checks(graph: Graph) -> None:
    for node in every_node(graph):
        if node.op in _CHECKS:
            become(node, "Identity", node.inputs[0])


def _note_averages(draft: Draft) -> None:
    """Note whether moving averages are taken or could be. Refuse `--ema` if there are none."""
    present, ema = set(draft.graph.nodes), draft.options.ema
    count = sum(draft.copies[node] in present for node in shadows(draft.model))
    if ema and not count:
        message = "--ema: the checkpoint has no moving average of the weights that are needed"
        raise Refusal(WRONG_OPTION.unfixed(f"{message}\nLeave the flag out"))
    if count:
        what = f"moving averages of {counted(count, 'weight')}"
        draft.notes.append(f"Took the {what}" if ema else f"To take the {what}, pass --ema")


def _state_findings(graph: Graph, plan: Plan) -> Iterator[Finding]:
    needed = set(graph.nodes)
    if doubts := dict(plan.doubts[node] for node in every_node(graph) if node in plan.doubts):
        lines = listed([f"{name}: {why}" for name, why in doubts.items()], "\n")
        message = (
            f"the outputs read {counted(len(doubts), 'variable')} that the same run changes\n"
            f"{lines}\nOrder them with tf.control_dependencies, or cut there with --input"
        )
        yield UNORDERED_STATE.unfixed(message, doubts)
    elif names := [
        variable.name
        for variable, writes in plan.writes.items()
        if variable.role is not Role.INPUT and not needed.isdisjoint([variable, *writes])
    ]:
        message = (
            f"the graph changes {listed(names)} as it runs, and the export carries no state\n"
            "Each of its runs is the first after a restore"
        )
        yield STATE_NOT_CARRIED.unfixed(message, names)


def _missing_state(graph: Graph, copies: Mapping[Node, Node]) -> Iterator[Finding]:
    """Yield a finding if the outputs need a state variable that the checkpoint lacks.

    Missing parameters are reported elsewhere, in the same way for all formats.
    """
    state = {copy for node, copy in copies.items() if node.role is Role.STATE}
    lacking = (node for node in graph.variables if node.role is Role.PARAMETER and not node.weight)
    if names := [node.name for node in lacking if node in state]:
        message = (
            f"the outputs need {listed(names)}, which the checkpoint does not hold\n"
            "Pass another with --params, name its key there with --rename-key OLD=NEW, "
            "or give the value with --set or --input"
        )
        yield MISSING_WEIGHTS.unfixed(message, names)
