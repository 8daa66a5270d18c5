"""The operators that no model may run. The exporter refuses those on this same list."""

import re

RANDOM = re.compile(r"Random(?!ShuffleQueue|Dataset).*|(Parameterized)?TruncatedNormal|Multinomial")
_HARMLESS_STATE = re.compile(
    r"Var.*|.*VariableOp|IsVariableInitialized|Resource.*|TensorArray.*|Stack.*|HashTable(V2)?"
    r"|LookupTable.*|StatefulPartitionedCall|If|While|Case|Assert|CheckNumerics.*|DeepCopy"
    r"|_Arg|CudnnRNN.*|DisableCopyOnRead|InitializeTable(V2)?"
)
_STATELESS_OUTSIDE = re.compile(
    r"ReadFile|WriteFile|MatchingFiles|ImmutableConst|.*PyFunc.*|GenerateVocabRemapping|Abort"
    r"|.*TextFile.*|.*Dataset.*|Debug.*|Restore.*|Save.*|MergeV2Checkpoints|.*Rpc|Xla.*|.*Reader.*"
)


def is_forbidden(op: str, is_stateful: bool) -> bool:
    """Return whether running an operator could touch files, Python or the network.

    To be safe, every stateful operator counts unless it is listed as harmless.
    """
    if _STATELESS_OUTSIDE.fullmatch(op):
        return True
    return is_stateful and not (RANDOM.fullmatch(op) or _HARMLESS_STATE.fullmatch(op))
