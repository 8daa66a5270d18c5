"""The largest inputs that modelfix takes. Each is checked before memory is spent on it."""

from dataclasses import dataclass

from modelfix.core.faults import BAD_ARCHIVE, BROKEN_GRAPH, BROKEN_WEIGHTS, NOT_A_MODEL
from modelfix.core.findings import Refusal, Rule


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str
    rule: Rule

    def check(self, amount: int, owner: str) -> None:
        """Raise `Refusal` if `owner` has more than the limit."""
        if amount > self.most:
            message = (
                f"{owner} has {amount:,} {self.unit}, and the limit is {self.most:,}\n"
                "Check that this is the right file and is undamaged, or export the model in parts"
            )
            raise Refusal(self.rule.unfixed(message))


# Text is parsed whole, into several times its size. Weights are streamed, so their file has none.
GRAPH_TEXT_BYTES = Limit(2**28, "bytes", NOT_A_MODEL)
NODES = Limit(1_000_000, "nodes", BROKEN_GRAPH)
NESTING = Limit(32, "levels of subgraphs", BROKEN_GRAPH)
WEIGHTS = Limit(1_000_000, "weights", BROKEN_WEIGHTS)
# A sparse weight can claim any size in a few bytes, and is exported dense.
WEIGHT_VALUES = Limit(2**32, "values", BROKEN_WEIGHTS)
ARCHIVE_MEMBERS = Limit(2**15, "members", BAD_ARCHIVE)
ARCHIVE_BYTES = Limit(2**34, "bytes when it is unpacked", BAD_ARCHIVE)

# How many parts one operator may be written out in: outputs, layers, taps, shifts or bins.
UNROLLED_PARTS = 2**16
