"""The copy of a graph that is on its way to inference."""

from modelfix.core.faults import WRONG_OPTION
from modelfix.core.findings import Refusal, listed
from modelfix.core.graph import Value
from modelfix.core.options import Options
from modelfix.core.results import Assumption
from modelfix.formats.tensorflow.graph.calls import every_node, expanded, prune
from modelfix.formats.tensorflow.graph.editing import put_in_order
from modelfix.formats.tensorflow.graph.kinds import BRANCHES, SETTABLE, SWITCHES
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.formats.tensorflow.prepare.branches import remove_dead_branches
from modelfix.formats.tensorflow.prepare.cutting import Cutter, input_shape
from modelfix.formats.tensorflow.prepare.ends import named_ends


class Draft:
    """A model's graph with its calls inlined, which the steps of the preparation edit in place.

    `copies` maps the model's nodes to those of `graph`. `ends` has the named inputs and outputs.
    """

    def __init__(self, model: TensorFlowModel, options: Options) -> None:
        self.model, self.options = model, options
        self.graph, self.copies = expanded(model.graph, model.functions)
        self.ends = named_ends(model, self.graph, self.copies, options)
        self.notes = [*dict.fromkeys(self.ends.notes)]
        self.assumptions: list[Assumption] = []
        self.cutter = Cutter(self.graph, model.producer)
        for node in self.graph.nodes:
            if node.op in SETTABLE:
                node.shape = input_shape(Value(node), model.producer)

    def tidy(self) -> None:
        """Sort the nodes topologically. Once the graph has outputs, keep only what they need."""
        if self.graph.outputs:
            prune(self.graph)
            return
        for graph in self.graph.with_subgraphs():
            put_in_order(graph)

    def drop_dead_branches(self) -> None:
        """Remove the branches that are never taken. Refuse an output that lies in one."""
        choices = SWITCHES | BRANCHES | {"Select", "SelectV2"}
        if not any(node.op in choices for node in every_node(self.graph)):
            return
        dead = remove_dead_branches(self.graph)
        pairs = zip(self.ends.outputs, self.graph.outputs, strict=False)
        if names := [name for (name, _), value in pairs if value.node in dead]:
            message = (
                f"{listed(names)} is in a branch that inference does not take\n"
                "Name a tensor after the branch with --output, or choose the branch with --set"
            )
            raise Refusal(WRONG_OPTION.unfixed(message, names))
        self.tidy()
