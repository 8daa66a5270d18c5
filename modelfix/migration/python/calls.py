"""Bind a call by Horovod's signature, and say if the target's own call means the same by it."""

import re
from collections.abc import Iterator

import libcst as cst

from modelfix.core.findings import Finding
from modelfix.migration.edits import Edit
from modelfix.migration.helpers import parameters
from modelfix.migration.horovod import FrontEnd
from modelfix.migration.python.code import Code
from modelfix.migration.python.mpi_uses import is_world
from modelfix.migration.rules import ASSUMED_RELEASE, NO_EFFECT, NO_EQUIVALENT, at
from modelfix.migration.targets.base import Target

# BytePS's order, which was also Horovod's before 0.21.
_SCHEDULES = {
    "LearningRateScheduleCallback": (
        "multiplier start_epoch end_epoch staircase momentum_correction steps_per_epoch initial_lr"
    ),
    "LearningRateWarmupCallback": (
        "warmup_epochs momentum_correction steps_per_epoch verbose initial_lr"
    ),
}


class Call:
    """One call of the Horovod function or class `name`, and its arguments by parameter."""

    def __init__(self, code: Code, node: cst.Call, front: FrontEnd, name: str) -> None:
        self._code, self._node, self._front, self._name = code, node, front, name
        self._is_open = any(argument.star for argument in node.args)
        self._positional = [each for each in node.args if not (each.keyword or each.star)]
        self._keywords = {each.keyword.value: each.value for each in node.args if each.keyword}
        self._signature = parameters(front, name)
        order = self._signature[0] if self._signature else []
        self._order = _SCHEDULES[name].split() if self._has_old_order() else order
        values = (each.value for each in self._positional)
        self._values = dict(zip(self._order, values, strict=False)) | self._keywords

    @property
    def is_schedule(self) -> bool:
        """Whether the call creates a learning-rate callback."""
        return self._name in _SCHEDULES

    def findings(self, target: Target) -> Iterator[Finding]:
        """Yield a finding for each argument that is unsupported, has no effect or is ambiguous."""
        line, name, lack = self._code.line(self._node), self._name, target.lack
        known = {*self._signature[0], *self._signature[1]} if self._signature else None
        for keyword in self._keywords:
            is_unknown = keyword == "process_set" if known is None else keyword not in known
            if is_unknown:
                advice = "comm" if name == "init" else keyword
                yield at(NO_EQUIVALENT, line, lack(f"{keyword}= of {name}", advice))
        comm = self._values.get("comm") if name == "init" else None
        if comm and self._code.spelling(comm) != "None" and not is_world(self._code, comm):
            yield at(NO_EQUIVALENT, line, lack("init on a part of the ranks", "comm"))
        for keyword in sorted(target.idle & (known or set()) & self._values.keys()):
            message = (
                f"{keyword}= of {name} has no effect on {target.title}\nThe numbers stay the same."
            )
            yield at(NO_EFFECT, line, message)
        if self._signature and len(self._positional) > len(self._order):
            what = f"argument {len(self._order) + 1} of {name}"
            yield at(NO_EQUIVALENT, line, lack(what, "process_set"))
        if self.is_schedule and self._positional and self._order_is_a_guess():
            yield at(
                ASSUMED_RELEASE,
                line,
                f"the first argument of {name} is read as {self._order[0]}\n"
                "Horovod 0.21 moved initial_lr to the front. Name the arguments to be sure.",
            )
        if self._may_decay() and not self._is_open:
            yield at(
                ASSUMED_RELEASE,
                line,
                "a number as multiplier is applied once more in each epoch, as since Horovod 0.23\n"
                "For the constant factor of earlier releases, pass lambda epoch: NUMBER.",
            )

    def is_plain(self) -> bool:
        """Return whether BytePS's own function does the same with these arguments.

        Except for a learning-rate callback, that holds only if a process makes the call once.
        """
        if self._is_open:
            return False
        if self.is_schedule:
            return not self._may_decay()
        if self._name == "init":
            return not self._node.args
        # BytePS zeroes the values in place, which autograd forbids for the parameters themselves.
        values = self._values.get("params")
        is_state = values and self._code.spelling(values).endswith(".state_dict()")
        return self._front.name == "torch" and bool(is_state)

    def named_arguments(self) -> list[Edit]:
        """Return edits that turn a learning-rate callback's positional arguments into keywords.

        Horovod and BytePS order those parameters differently.
        """
        starts = [self._code.span(each)[0] for each in self._positional if self.is_schedule]
        return [Edit(i, i, f"{name}=") for i, name in zip(starts, self._order, strict=False)]

    def _has_old_order(self) -> bool:
        """Return whether a callback's arguments seem to be in the order before Horovod 0.21."""
        if not (self.is_schedule and self._positional):
            return False
        first, old_first = self._positional[0].value, _SCHEDULES[self._name].split()[0]
        if "initial_lr" in self._keywords or old_first in self._keywords:
            return "initial_lr" in self._keywords
        if old_first == "multiplier":
            return len(self._positional) == 1 or isinstance(first, cst.Lambda)
        return isinstance(first, cst.Integer) or "epoch" in self._code.spelling(first).lower()

    def _order_is_a_guess(self) -> bool:
        first, old_first = self._positional[0].value, _SCHEDULES[self._name].split()[0]
        if old_first == "multiplier" or {"initial_lr", old_first} & self._keywords.keys():
            return False
        is_telling = re.search("epoch|lr|rate", self._code.spelling(first), re.I)
        return not (is_telling or isinstance(first, cst.Integer | cst.Float))

    def _may_decay(self) -> bool:
        """Return whether `multiplier` may be a number other than 1, with `initial_lr` given."""
        multiplier = self._values.get("multiplier")
        if multiplier is None or "initial_lr" not in self._values:
            return False
        if isinstance(multiplier, cst.Integer | cst.Float):
            return multiplier.evaluated_value != 1
        return not isinstance(multiplier, cst.Lambda) and not any(
            isinstance(node, cst.FunctionDef) and node.name.value == self._code.spelling(multiplier)
            for node in self._code.nodes
        )
