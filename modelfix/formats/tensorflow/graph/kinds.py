"""Kinds of TensorFlow operators."""

import re

from modelfix.core.graph import Node
from modelfix.formats.tensorflow.graph.library import definition
from modelfix.validation.references.tensorflow.forbidden import RANDOM, is_forbidden


def kinds(names: str) -> frozenset[str]:
    """Return the set of operator names in a text, where whitespace separates them."""
    return frozenset(names.split())


PLACEHOLDERS = kinds("Placeholder PlaceholderV2")
SETTABLE = PLACEHOLDERS | {"PlaceholderWithDefault"}
REFERENCE_VARIABLES = kinds("Variable VariableV2")
VARIABLES = REFERENCE_VARIABLES | {"VarHandleOp"}
ASSIGNS = kinds("Assign AssignVariableOp")
INCREMENTS = kinds("AssignAdd AssignSub AssignAddVariableOp AssignSubVariableOp")
IDENTITIES = kinds("Identity RefIdentity StopGradient PreventGradient")
SWITCHES = kinds("Switch RefSwitch")
# These hand their first input on, into a branch or a loop.
GATES = SWITCHES | kinds("Enter RefEnter")
MERGES = kinds("Merge RefMerge")
CALLS = kinds("PartitionedCall StatefulPartitionedCall")
BRANCHES = kinds("If StatelessIf Case StatelessCase")
LOOPS = kinds("While StatelessWhile")
RESTORES = kinds("Restore RestoreSlice RestoreV2")
# For each operator that names checkpoint keys, the input that holds them.
KEY_INPUTS = dict.fromkeys([*RESTORES, "Save", "SaveSlices", "SaveV2"], 1)
TABLES = kinds("HashTable HashTableV2")
TABLE_FILLS = kinds("LookupTableImport LookupTableImportV2 InitializeTable InitializeTableV2")
# Where training data enters a graph.
PIPELINES = kinds("""
    IteratorGetNext IteratorGetNextSync MultiDeviceIteratorGetNextFromShard OptionalGetValue
    QueueDequeue QueueDequeueV2 QueueDequeueMany QueueDequeueManyV2 QueueDequeueUpTo
    QueueDequeueUpToV2 Unstage MapUnstage OrderedMapUnstage
""")
# These turn files and records into numbers, which ONNX leaves to its caller.
DECODERS = kinds("""
    DecodeBmp DecodeCSV DecodeGif DecodeImage DecodeJpeg DecodePng DecodeRaw DecodeWav ParseExample
    ParseExampleV2 ParseSingleExample
""")
# Their second and third inputs are the ends of a range.
QUANTISERS = kinds("""
    FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel QuantizeAndDequantizeV2
    QuantizeAndDequantizeV3 QuantizeAndDequantizeV4
""")
RESHAPES = kinds("Reshape Squeeze ExpandDims")

_WRITE = re.compile(
    r"Assign(Add|Sub)?(VariableOp)?|(Resource)?(Sparse)?Apply[A-Z].*|CountUpTo|ResourceCountUpTo"
    r"|(Resource)?Scatter(Nd)?(Update|Add|Sub|Mul|Div|Min|Max)|(Resource)?StridedSliceAssign"
)


def is_write(node: Node) -> bool:
    """Return whether a node changes the variable that is its first input."""
    return bool(_WRITE.fullmatch(node.op))


def is_random(node: Node) -> bool:
    """Return whether a node draws random numbers. The stateless draws do not count."""
    return bool(RANDOM.fullmatch(node.op))


def is_stateful(op: str) -> bool:
    """Return whether TensorFlow registers an operator as stateful. False if it is unknown."""
    return bool(definition(op) and definition(op).is_stateful)


def reaches_outside(op: str) -> bool:
    """Return whether running an operator could touch files, Python or the network."""
    return is_forbidden(op, is_stateful(op))
