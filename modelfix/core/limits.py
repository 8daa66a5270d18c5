"""The largest inputs that modelfix takes. Each is checked before memory is spent on it."""

from dataclasses import dataclass

from modelfix.core.faults import BAD_ARCHIVE, BAD_DATA, BROKEN_GRAPH, BROKEN_WEIGHTS, NOT_A_MODEL
from modelfix.core.findings import Refusal, Rule


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str
    rule: Rule
    advice: str = "Check that this is the right file and is undamaged, or export the model in parts"

    def check(self, amount: int, owner: str) -> None:
        """Raise `Refusal` if `owner` has more than the limit."""
        if amount > self.most:
            message = f"{owner} has {amount:,} {self.unit}, and the limit is {self.most:,}"
            raise Refusal(self.rule.unfixed(f"{message}\n{self.advice}"))


# Text is parsed whole, into several times its size. Weights are streamed, so their file has none.
GRAPH_TEXT_BYTES = Limit(2**28, "bytes", NOT_A_MODEL)
PROTOBUF_BYTES = Limit(
    2**31 - 1,
    "bytes",
    NOT_A_MODEL,
    "Protobuf reads no more. Save the weights apart, as external data or a checkpoint",
)
NODES = Limit(1_000_000, "nodes", BROKEN_GRAPH)
NESTING = Limit(32, "levels of subgraphs", BROKEN_GRAPH)
CALL_DEPTH = Limit(100, "levels of function calls", BROKEN_GRAPH)
WEIGHTS = Limit(1_000_000, "weights", BROKEN_WEIGHTS)
# A sparse weight can claim any size in a few bytes, and is exported dense.
WEIGHT_VALUES = Limit(2**32, "values", BROKEN_WEIGHTS)

_UNPACK = "If you trust it, unpack it yourself and pass the folder"
ARCHIVE_MEMBERS = Limit(2**15, "members or more", BAD_ARCHIVE, _UNPACK)
ARCHIVE_BYTES = Limit(2**34, "bytes or more to unpack", BAD_ARCHIVE, _UNPACK)
ARCHIVE_DEPTH = Limit(100, "parts in its path", BAD_ARCHIVE, _UNPACK)
# A tar's headers are read into memory, and are compressed with the rest.
TAR_HEADER_BYTES = Limit(2**26, "bytes of headers or more", BAD_ARCHIVE, _UNPACK)

_FEWER = "Pass fewer samples, or smaller ones"
DATA_BYTES = Limit(2**32, "bytes", BAD_DATA, _FEWER)
DATA_VALUES = Limit(2**30, "values", BAD_DATA, _FEWER)
SAMPLE_VALUES = Limit(2**28, "values", BAD_DATA, _FEWER)

# How many parts one operator may be written out in: outputs, layers, taps, shifts or bins.
UNROLLED_PARTS = 2**16
