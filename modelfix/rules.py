"""The list of all rules, and choosing among them by code or name."""

import difflib
from collections.abc import Iterable, Sequence

from modelfix.core import faults
from modelfix.core.findings import Finding, Rule, UsageError, listed, rules_in
from modelfix.formats import FORMATS
from modelfix.migration import rules as migration_rules

RULES = sorted(
    {
        *rules_in(faults),
        *rules_in(migration_rules),
        *(rule for each in FORMATS for rule in each.faults),
        *(step.rule for each in FORMATS for step in each.steps()),
    },
    key=lambda rule: rule.code,
)
_BY_LABEL = {label.lower(): rule for rule in RULES for label in (rule.code, rule.name)}


def find_rule(label: str) -> Rule:
    """Return the rule with this code or name. Raise `UsageError` if there is none."""
    if rule := _BY_LABEL.get(label.strip().lower()):
        return rule
    nearest = difflib.get_close_matches(label.lower(), _BY_LABEL, n=1)
    advice = f"Did you mean {nearest[0]}?" if nearest else "`modelfix explain` lists them."
    raise UsageError(f"there is no rule {label}. {advice}")


def disabled_rules(select: Sequence[str], ignore: Sequence[str]) -> frozenset[str]:
    """Return the codes to switch off. Only optional rules can be: the others guard the export."""
    selected, ignored = (
        {find_rule(label) for text in texts for label in text.split(",")}
        for texts in (select, ignore)
    )
    if vital := sorted(rule.name for rule in ignored if not rule.optional):
        optional = listed([rule.name for rule in RULES if rule.optional])
        raise UsageError(f"{listed(vital)} cannot be ignored. These can: {optional}")
    unselected = {rule for rule in RULES if selected and rule.optional and rule not in selected}
    return frozenset(rule.code for rule in ignored | unselected)


def exit_code(errors: Iterable[Finding]) -> int:
    """Return the highest exit code of these findings' rules, or 0."""
    return max((find_rule(finding.code).exit_code for finding in errors), default=0)
