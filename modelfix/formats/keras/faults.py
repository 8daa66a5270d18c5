"""The rules for faults of Keras models that no transform mends."""

from modelfix.core.findings import Rule

UNKNOWN_CODE = Rule(
    "MF330",
    "unknown-code",
    """A Keras model has a custom layer, or a Lambda that modelfix cannot translate.

The file holds only a custom layer's name and config. It holds a Lambda's bytecode, which modelfix
decodes and never runs. Put the code in a module of your own, and pass that with `--custom-objects`:
a class for each custom layer, and for a Lambda a function that has the layer's name. The message
lists those names. Or export the part before the layer with `--output`. Off the path to the outputs
it is only a warning.""",
    export_only=True,
)
