"""The repairs that serve every format, one rule a file, and the questions that they ask of a graph.

A transform yields findings, and knows nothing of files or terminals. After it a model can still be
trained. What it must know of a format, it asks of the `Model`.
"""

from modelfix.core.findings import Finding
from modelfix.core.graph import Model
from modelfix.core.options import Options
from modelfix.transforms.steps import run_steps, steps_in


def transform(model: Model, options: Options) -> list[Finding]:
    """Repair the model in place."""
    return run_steps(steps_in(f"modelfix.formats.{model.format}.transforms"), model, options)
