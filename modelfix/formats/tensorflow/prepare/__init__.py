"""From a training graph to a copy that only infers: cut, frozen, without branches and dropout.

`prepare` is the entry, and each module beside it is one step on a `Draft`. What leaves a model
trainable belongs in `transforms`.
"""

import shlex
from dataclasses import replace

from modelfix.core.faults import INPUT_SHAPE
from modelfix.core.findings import Refusal
from modelfix.core.graph import Value
from modelfix.core.interface import Fetch, Inference
from modelfix.core.options import Options
from modelfix.formats.tensorflow.graph.collectives import replace_collectives
from modelfix.formats.tensorflow.graph.editing import Editor, put_in_order
from modelfix.formats.tensorflow.graph.model import TensorFlowModel
from modelfix.formats.tensorflow.graph.nodes import recorded_shape, tensor_name
from modelfix.formats.tensorflow.graph.predictions import gated_nodes, predictions
from modelfix.formats.tensorflow.prepare.cutting import place_of
from modelfix.formats.tensorflow.prepare.draft import Draft
from modelfix.formats.tensorflow.prepare.inputs import cut_at_inputs, final_feeds, settle_defaults
from modelfix.formats.tensorflow.prepare.obstacles import obstacles, random_nodes
from modelfix.formats.tensorflow.prepare.records import drop_records
from modelfix.formats.tensorflow.prepare.seeded import settle_seeded_shapes
from modelfix.formats.tensorflow.prepare.tables import Tables
from modelfix.formats.tensorflow.prepare.training import leave_training
from modelfix.formats.tensorflow.prepare.variables import settle_variables


def prepare(model: TensorFlowModel, options: Options) -> Inference:
    """Return a copy of a model's graph that is ready to export, with its inputs and outputs.

    If neither a flag nor a signature names the outputs, they are guessed, and a note gives the
    choice.
    """
    if not model.graph.nodes:
        message = (
            f"{model.path.name} holds weights, and no graph lies beside it\n"
            "Pass the .meta, .pb or SavedModel with --params, or work on the keys with --no-onnx"
        )
        raise Refusal(INPUT_SHAPE.unfixed(message))
    draft = Draft(model, options)
    if draft.ends.outputs:
        return _inference(draft)
    names = _likely_outputs(draft)
    inference = _inference(Draft(model, replace(options, outputs=names)))
    inputs = (feed.name for feed in inference.feeds if feed.constant is None)
    flags = [*(("--input", name) for name in inputs), *(("--output", name) for name in names)]
    inference.notes.insert(0, f"Chose {shlex.join(word for flag in flags for word in flag)}")
    return inference


def _forward_only(draft: Draft) -> None:
    """Cut a draft at its inputs, and take out collectives, training branches and dropout."""
    cut_at_inputs(draft)
    for graph in draft.graph.with_subgraphs():
        replace_collectives(graph, draft.model.world_size)
    draft.tidy()
    leave_training(draft)
    settle_defaults(draft)


def _likely_outputs(draft: Draft) -> tuple[str, ...]:
    """Return the names of the tensors that look like predictions. This uses the draft up."""
    graph = draft.graph
    read = {value.node for node in graph.nodes for value in node.inputs}
    _forward_only(draft)
    # What only fed a mask or a dead branch is no end of the network.
    put_in_order(graph, [node for node in graph.nodes if node not in read and node.origin])
    if names := tuple(map(tensor_name, predictions(graph))):
        return names
    message = (
        "no tensor of the graph looks like a prediction from an input\n"
        "Name the outputs with --output. `modelfix inspect` lists candidates"
    )
    raise Refusal(INPUT_SHAPE.unfixed(message))


def _inference(draft: Draft) -> Inference:
    """Run every step of the preparation on a draft whose outputs are known."""
    graph, asked = draft.graph, draft.ends.outputs
    tables = Tables(draft.model, graph, draft.copies)
    places = [place_of(value) for _, value in asked]
    editor = Editor(graph)
    graph.outputs = [_output(editor, value) for _, value in asked]
    _forward_only(draft)
    drop_records(graph)
    findings = [*draft.ends.findings, *settle_variables(draft)]
    findings += tables.attach(graph)
    feeds = final_feeds(draft)
    settle_seeded_shapes(graph, feeds, draft.model.producer)
    findings += obstacles(draft.model, graph)
    for node in gated_nodes(graph):
        # Without an origin, the reference is never asked for this tensor. It could not fetch it.
        node.origin = None
    random = random_nodes(graph)
    fetches = [
        Fetch(name, value, place, value.node in random)
        for (name, _), value, place in zip(asked, graph.outputs, places, strict=True)
    ]
    return Inference(graph, feeds, fetches, draft.notes, findings, draft.assumptions)


def _output(editor: Editor, value: Value) -> Value:
    """Return a new Identity of an output, which no later step replaces.

    If the output is a variable's handle, the Identity is of the variable's value.
    """
    make = editor.beside(value.node)
    if value.node.op == "VarHandleOp":
        dtype = value.node.attributes["dtype"]
        value = make("ReadVariableOp", value)
        value.node.attributes["dtype"] = dtype
    output = make("Identity", value)
    output.node.shape = recorded_shape(value)
    return output
