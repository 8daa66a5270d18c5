"""The rules for what keeps a TensorFlow graph from being exported as it is."""

from modelfix.core.findings import Rule

REACHES_OUTSIDE = Rule(
    "MF311",
    "reaches-outside",
    """The outputs need an operator that touches files, Python, a queue or the network.

A model is data, so modelfix never runs one, and ONNX has none. The repaired files are still
written. Export the part after it with `--input`, or the part before it with `--output`.""",
    export_only=True,
)
UNORDERED_STATE = Rule(
    "MF312",
    "unordered-state",
    """The outputs read a variable that the same run changes, and its value then is not settled.

Nothing orders the read and the write, so TensorFlow gives the old value on one run and the new on
the next. Or the write is in a loop, in a branch, or of a kind that has no value form. Order them
with `tf.control_dependencies`, or cut the graph at the read with `--input`.""",
    export_only=True,
)
STATE_NOT_CARRIED = Rule(
    "MF313",
    "state-not-carried",
    """The graph changes a variable when it runs, and ONNX keeps no state.

Every run of the export is the first run after a restore. To carry the state yourself, make the
variable an `--input`, and its new value an `--output`.""",
    severity="warning",
    optional=True,
    export_only=True,
)
BATCH_STATISTICS = Rule(
    "MF314",
    "batch-statistics",
    """A batch normalisation is hard-wired to training, and the export keeps it so.

It normalises by the statistics of the batch, so one example's result depends on the others. The
graph has no switch, and its stored averages may never have been updated. To use those, build the
graph again with `training=False`, and pass that with the same `--params`.""",
    severity="warning",
    optional=True,
    export_only=True,
)
UNKNOWN_WORLD_SIZE = Rule(
    "MF315",
    "unknown-world-size",
    """The result of a Horovod or BytePS operator depends on the number of workers.

A sum over the workers is not the identity, and the graph does not hold their number. Pass it with
`--world-size`. If the outputs do not need the operator this is a warning, but stock TensorFlow does
not load the repaired graph until it is given.""",
    export_only=True,
)
VOCABULARY_FILE = Rule(
    "MF325",
    "vocabulary-file",
    """A lookup table's vocabulary file is missing, malformed, or outside the model's folder.

The export holds the table's entries. modelfix reads them from a SavedModel's `assets`, or from a
path that leads from the model's folder to a file inside it. No path or link may lead out.""",
    export_only=True,
)
