"""Rules, the findings that they give, and the errors that users see."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Literal

Severity = Literal["error", "warning", "note"]

NAMES_SHOWN = 8


@dataclass(frozen=True)
class Finding:
    """One fault, refusal or mismatch. The message's first line says what; the rest, what next."""

    code: str
    rule: str
    severity: Severity
    fixed: bool
    message: str
    nodes: tuple[str, ...] = ()
    line: int | None = None

    @property
    def blocks(self) -> bool:
        """Whether this is an error that remains."""
        return self.severity == "error" and not self.fixed


@dataclass(frozen=True)
class Rule:
    """A kind of finding, and what it means for a run.

    Only an `optional` rule can be switched off. An error sets the `exit_code`, and stops the
    repaired files from being written unless it is `export_only`. A warning that `withholds_proof`
    holds the verdict at `ran`.
    """

    code: str
    name: str
    explanation: str
    severity: Severity = "error"
    optional: bool = False
    exit_code: int = 1
    export_only: bool = False
    withholds_proof: bool = False

    def fixed(self, message: str, nodes: Iterable[str] = ()) -> Finding:
        """Return a finding for a fault that the repair has mended."""
        return Finding(self.code, self.name, self.severity, True, message, tuple(nodes))

    def unfixed(
        self, message: str, nodes: Iterable[str] = (), severity: Severity | None = None
    ) -> Finding:
        """Return a finding for a fault that remains, at the rule's severity or another."""
        severity = severity or self.severity
        return Finding(self.code, self.name, severity, False, message, tuple(nodes))


def rules_in(module: ModuleType) -> tuple[Rule, ...]:
    """Return the rules that a module defines."""
    return tuple(each for each in vars(module).values() if isinstance(each, Rule))


class UsageError(ValueError):
    """The call itself is wrong, whatever the model."""


class Refusal(Exception):
    """Work on one model cannot go on, for the reasons in `findings`."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__("\n".join(finding.message for finding in findings))
        self.findings = findings

    def __reduce__(self) -> tuple[type["Refusal"], tuple[Finding, ...]]:
        return Refusal, self.findings


def listed(names: Sequence[str], separator: str = ", ") -> str:
    """Return the first few names joined, with a count of the rest."""
    shown = [*names[:NAMES_SHOWN]]
    if len(names) > NAMES_SHOWN:
        shown.append(f"and {len(names) - NAMES_SHOWN:,} more")
    return separator.join(shown)


def counted(count: int, noun: str) -> str:
    """Return a number with its noun, such as "1 node" or "2,000 nodes"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def shape_text(shape: Iterable[object]) -> str:
    """Return a shape such as "(N, 3, ?)"."""
    return f"({', '.join('?' if size is None else str(size) for size in shape)})"
