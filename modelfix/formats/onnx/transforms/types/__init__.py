"""Cast the inputs of mixed types, and compute in float32 what has no float64 kernel.

`inference` follows the types through a graph, `promotion` chooses the type for each input,
`functions` for each argument of a local function, and `casting` puts the casts in.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from modelfix.core.findings import Finding, Rule, counted, listed
from modelfix.core.options import Options
from modelfix.core.results import Validation
from modelfix.formats.onnx.transforms import opsets
from modelfix.transforms.steps import step

if TYPE_CHECKING:
    from modelfix.formats.onnx.importer import OnnxModel

RULE = Rule(
    "MF162",
    "mixed-types",
    """A node's inputs have types that its operator does not take together.

ONNX converts nothing by itself, so one float64 or int64 constant among float32 values stops the
model. modelfix adds the casts that torch would make: a float beats an integer, a wider type beats a
narrower one, and a scalar constant takes the type of the tensor beside it. The model's inputs and
outputs keep their declared types.""",
)
NO_KERNEL = Rule(
    "MF163",
    "float64-kernel",
    """onnxruntime's CPU provider has no float64 kernel for an operator, such as Conv.

The file is valid, and does not load. modelfix computes that operator in float32 between casts, and
warns with the loss that validation measured against float64. The model's inputs, outputs and
weights keep their types. Ignore this rule if the model is for a runtime with the kernel.""",
    severity="warning",
    optional=True,
)

_NOT_MEASURED = "The loss was not measured"


@step(RULE, order=190)
def cast_inputs(model: OnnxModel, options: Options) -> Iterator[Finding]:
    """Give every node inputs of types that it takes and can run, and yield the findings."""
    from modelfix.formats.onnx.transforms.opsets import reading, refitting, validity
    from modelfix.formats.onnx.transforms.types.casting import Caster

    if (opset := model.opset or 0) not in validity.ALL_OPSETS:
        return
    narrows = NO_KERNEL.code not in options.disabled_rules
    passes = [Caster(model, narrows)]
    if later := passes[0].needs_opset:
        lines = listed([f"{name} needs {needed}" for name, needed in later.items()], "\n")
        try:
            refitting.refit(model, reading.sites_in(model), opset, max(later.values()))
        except refitting.Unconvertible as error:
            yield opsets.RULE.unfixed(f"{error}\n{lines}", [error.site.name])
            return
        message = f"opset {opset} lacks types that nodes use: the model moved to {model.opset}"
        yield opsets.RULE.fixed(f"{message}\n{lines}", later)
        passes.append(Caster(model, narrows))
    if casts := {name: how for each in passes for name, how in each.casts.items()}:
        lines = listed([f"{name}: {how}" for name, how in casts.items()], "\n")
        yield RULE.fixed(f"cast the types of {counted(len(casts), 'tensor')}\n{lines}", casts)
    if narrowed := {name: op for each in passes for name, op in each.narrowed.items()}:
        ops, nodes = listed(sorted(set(narrowed.values()))), counted(len(narrowed), "node")
        message = f"onnxruntime has no float64 {ops}: cast around {listed(list(narrowed))}"
        yield NO_KERNEL.fixed(message, narrowed)
        yield NO_KERNEL.unfixed(
            f"float32 stands in for float64 in {nodes}\n{_NOT_MEASURED}", narrowed
        )


def with_measured_loss(finding: Finding, validation: Validation) -> Finding:
    """Return the finding. If it warns of float32, it now has the errors that validation found."""
    errors = [
        f"{output.max_abs_error:.2g} in {output.name}"
        for output in validation.outputs
        if output.max_abs_error is not None
    ]
    if finding.code != NO_KERNEL.code or not errors:
        return finding
    measured = f"The measured loss, as the largest absolute error on any sample: {listed(errors)}"
    return replace(finding, message=finding.message.replace(_NOT_MEASURED, measured))
