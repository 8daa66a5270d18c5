"""Check that each parameter of a graph has a stored tensor of the right shape."""

import shlex
from collections.abc import Iterator

from modelfix.core.faults import MISSING_WEIGHTS, WRONG_WEIGHT_SHAPE
from modelfix.core.findings import Finding, Severity, counted, listed, shape_text
from modelfix.core.graph import Model, Node, Role
from modelfix.core.shapes import compatible


def weight_faults(model: Model, needed: set[str] | None) -> Iterator[Finding]:
    """Yield findings for the weights that are missing or have the wrong shape.

    They are errors for the variables named in `needed`, and warnings for the rest. If `needed` is
    None, all are errors.
    """
    parameters = [node for node in model.graph.variables if node.role is Role.PARAMETER]
    required = [node for node in parameters if needed is None or node.name in needed]
    unneeded = [node for node in parameters if needed is not None and node.name not in needed]
    groups: list[tuple[list[Node], Severity]] = [(required, "error"), (unneeded, "warning")]
    for nodes, severity in groups:
        if missing := [node.name for node in nodes if not node.weight]:
            message = _missing_message(model, missing, len(parameters))
            yield MISSING_WEIGHTS.unfixed(message, missing, severity)
        misfits = {
            node.name: f"is {shape_text(node.weight.shape)}, not {shape_text(node.shape or ())}"
            for node in nodes
            if node.weight and not compatible(node.shape, node.weight.shape)
        }
        if misfits:
            yield wrong_shapes(misfits, severity)


def wrong_shapes(misfits: dict[str, str], severity: Severity = "error") -> Finding:
    """Return the finding for weights of the wrong shape.

    `misfits` maps each weight's name to the rest of its sentence, which says what is wrong.
    """
    lines = listed([f"{name} {how}" for name, how in misfits.items()], "\n")
    message = (
        f"the graph needs another shape for {counted(len(misfits), 'weight')}\n{lines}\n"
        "The weights seem to be from another version of the network: pass its own with --params"
    )
    return WRONG_WEIGHT_SHAPE.unfixed(message, misfits, severity)


def _missing_message(model: Model, missing: list[str], total: int) -> str:
    if not model.weights_path:
        return (
            f"the graph needs {counted(total, 'weight')}, and no file beside it has them\n"
            f"{listed(missing)}\n"
            "Pass the file with --params, or repair the graph alone with --no-onnx"
        )
    advice = "Pass the right file with --params, or name a variable that is fed with --input"
    if other := model.other_weights(missing):
        advice = (
            f"{other.name}, in the same folder, has them all: "
            f"pass --params {shlex.quote(str(other))}"
        )
    used = {node.weight for node in model.graph.variables}
    advice += "\nIf they are stored under other keys, say which with --rename-key OLD=NEW"
    if unused := [weight.key for weight in model.weights if weight not in used]:
        advice += f". These are unused: {listed(unused)}"
    return (
        f"{model.weights_path.name} has no tensor for {len(missing):,} of the graph's "
        f"{counted(total, 'weight')}\n{listed(missing)}\n{advice}"
    )
