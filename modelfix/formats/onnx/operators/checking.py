"""Run onnx's checker on the repaired model, and name the node that it objects to."""

import re

from onnx import ModelProto, checker, shape_inference

from modelfix.core.faults import INVALID_EXPORT
from modelfix.core.findings import Refusal
from modelfix.core.onnx_protos import all_nodes, hide_external_data

_MARK = re.compile(r"<node (\d+)>")


def check(proto: ModelProto) -> None:
    """Raise `Refusal` if onnx's full check rejects the model."""
    model = ModelProto()
    model.CopyFrom(proto)
    hide_external_data(model)
    nodes = all_nodes([*model.graph.node, *(n for each in model.functions for n in each.node)])
    names = [node.name or next(filter(None, node.output), node.op_type) for node in nodes]
    # The checker calls a node by its label, which may be empty or taken.
    for number, node in enumerate(nodes):
        node.name = f"<node {number}>"
    try:
        checker.check_model(model, full_check=True)
    except (checker.ValidationError, shape_inference.InferenceError) as error:
        # The faults after the first mostly follow from it.
        why = " ".join(re.split(r"\n(?=\(op_type:)", str(error))[0].split())
        if "external tensors" in why:
            return  # It needs a weight's values, which only the check of the written file has.
        if marks := _MARK.findall(why):
            place = int(marks[-1])
        else:
            place, why = _blamed(model, why)
        name, op = (names[place], nodes[place].op_type) if nodes else ("the graph", "no nodes")
        message = (
            f"{name} ({op}) is invalid in a way that no rule mends\n"
            f"{_MARK.sub(lambda mark: names[int(mark[1])], why)}\n"
            "Cut the graph around it with --output or --input, or export the model again"
        )
        raise Refusal(INVALID_EXPORT.unfixed(message, [name])) from None


def _blamed(model: ModelProto, why: str) -> tuple[int, str]:
    """Return a node's number and a message, for an error that names only a tensor or nothing.

    The node is the first that makes or reads the tensor, or else the first that the error is about.
    """
    named = re.findall(r"'([^']+)'|name: ([^\s)]+)", why)
    tensors = {name for pair in named for name in pair if name}
    for info in (*model.graph.input, *model.graph.output):
        try:
            checker.check_value_info(info)
        except checker.ValidationError:
            tensors, why = {info.name}, f"The type or shape of {info.name} is missing. {why}"
            break
    nodes = all_nodes([*model.graph.node, *(n for each in model.functions for n in each.node)])
    touching = (n for n, x in enumerate(nodes) if not tensors.isdisjoint([*x.input, *x.output]))
    mentioned = (n for n, x in enumerate(nodes) if re.search(rf"\b{re.escape(x.op_type)}\b", why))
    return next(touching, next(mentioned, 0)), why
