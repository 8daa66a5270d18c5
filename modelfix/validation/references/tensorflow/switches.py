"""Find out, by running the graph both ways, which value of a switch selects inference.

A switch keeps its default or stored value, unless the runs show that this trains: the outputs then
depend on random draws, or on a batch's statistics where the other value has stored ones.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import tensorflow as tf

from modelfix.validation.child import ChildError
from modelfix.validation.references.tensorflow.cuts import CutGraph
from modelfix.validation.references.tensorflow.dials import Dials, Kind
from modelfix.validation.references.tensorflow.files import Files
from modelfix.validation.references.tensorflow.scopes import PLACEHOLDERS, node_of
from modelfix.validation.references.tensorflow.session import Session

Values = dict[str, Any]

# These can hide a change in their input.
_FLATTENING = ("Identity", "Cast", "ArgMax", "ArgMin", "Softmax", "Sigmoid", "Tanh", "Round")


def inference_values(
    cut: CutGraph, files: Files, fed: Mapping[str, Any]
) -> tuple[Values, list[str]]:
    """Return what to feed the switches, and the edits that this amounts to."""
    if not cut.switches:
        return {}, []
    graph_def, dials = deepcopy(cut.graph_def), deepcopy(cut.dials)
    dials.put_on_the_rest(graph_def)
    unset = [name for name, node in cut.switches.items() if node.op in PLACEHOLDERS]
    if not dials.kinds and not unset:
        return {}, []
    session = Session(graph_def, cut, files, len(dials.kinds))
    try:
        chosen = _Trials(session, cut, files, dials, fed).choose(unset)
    finally:
        session.close()
    return chosen, [f"set {node_of(name)} to {json.dumps(value)}" for name, value in chosen.items()]


class _Trials:
    """Runs the graph with different values of its switches, to see which ones train.

    A method that takes `one` and `other` compares two sets of values for the switches.
    """

    def __init__(
        self, session: Session, cut: CutGraph, files: Files, dials: Dials, fed: Mapping[str, Any]
    ) -> None:
        self._session, self._cut, self._files, self._kinds = session, cut, files, dials.kinds
        random = np.random.default_rng(0)
        # Zeros would pass through any mask unchanged.
        self._fed = {
            name: random.random(x.shape).astype(x.dtype) if _is_blank(x) and x.ndim else x
            for name, x in fed.items()
        }
        self._nodes = {node.name: node for node in cut.graph_def.node}
        fetches = [name for name in cut.fetches if name]
        self._watched = [*fetches, *map(self._before_flattening, fetches)]

    def choose(self, unset: Sequence[str]) -> Values:
        """Return the switch values for inference, where they are not the loaded ones already.

        Each of the `unset` switches, which have no default, gets a value.
        """
        values = dict.fromkeys(unset, False)
        loaded = {
            name: self._loaded(name, values) for name in self._cut.switches if name not in unset
        }
        loaded = {name: value for name, value in loaded.items() if value in (0, 1)}
        values |= loaded
        undecided = [*values]
        # The surest evidence first, since a switch in an option's branch makes that look like one.
        for trains in (self._loses_output, self._only_drops, self._normalises, self._draws):
            for name in [*undecided]:
                same, other = dict(values), values | {name: not values[name]}
                if trains(same, other):
                    values = other
                elif name not in unset or not trains(other, same):
                    continue
                undecided.remove(name)
        for name in (name for name in undecided if name in unset):
            if _differ(self._run(values), self._run(values | {name: True})):
                raise ChildError(f"its result depends on {node_of(name)}, which the export lacks")
        return {name: bool(value) for name, value in values.items() if value != loaded.get(name)}

    def _loses_output(self, one: Values, other: Values) -> bool:
        """Return whether an output lies in a branch that only the other values take."""
        try:
            self._session.run(self._watched, self._fed | one)
        except tf.errors.OpError as error:
            return "does not have value" in error.message and bool(self._run(other))
        return False

    def _only_drops(self, one: Values, other: Values) -> bool:
        """Return whether `one` applies a dropout mask, and otherwise computes the same."""
        return self._needs_alone("mask", one, other) and not _differ(
            self._run(one), self._run(other)
        )

    def _normalises(self, one: Values, other: Values) -> bool:
        """Return whether `one` takes a batch's statistics where `other` reads stored ones."""
        return self._needs_alone("statistic", one, other) and self._has_own_tensor(other, one)

    def _draws(self, one: Values, other: Values) -> bool:
        """Return whether `one` draws random numbers or masks that `other` does not.

        An option that chooses between layers does not count, even if one of them has dropout.
        """
        if self._needs_alone("draw", one, other):
            return not self._has_own_tensor(other, one)
        return self._needs_alone("mask", one, other) and not (
            self._has_own_tensor(one, other) or self._has_own_tensor(other, one)
        )

    def _needs_alone(self, kind: Kind, one: Values, other: Values) -> bool:
        """Return whether the outputs depend on a dial of this kind under `one` values alone."""
        dials = [number for number, its_kind in enumerate(self._kinds) if its_kind == kind]
        if not dials:
            return False
        plain, other_plain = self._run(one), self._run(other)
        if not _differ(plain, self._run(one, dials)):
            return False
        return not _differ(other_plain, self._run(other, dials)) or any(
            not _differ(other_plain, self._run(other, [dial]))
            and _differ(plain, self._run(one, [dial]))
            for dial in dials
        )

    def _has_own_tensor(self, one: Values, other: Values) -> bool:
        """Return whether the outputs depend on a stored tensor under `one` values alone."""
        plain, other_plain = self._run(one), self._run(other)
        return any(
            not _differ(other_plain, self._run(other | change))
            and _differ(plain, self._run(one | change))
            for change in self._changed_tensors()
        )

    def _changed_tensors(self) -> Iterator[Values]:
        """Yield a feed of NaN for each float variable, or in a frozen graph for each constant.

        NaN shows in every output that depends on it, since no arithmetic cancels it.
        """
        variables = [node for node in self._cut.variables.values() if _is_float(node)]
        constants = [n for n in self._nodes.values() if n.op == "Const" and _is_float(n)]
        for node in variables or constants:
            if node.op != "Const":
                yield {node.name: np.full_like(self._files.value(node), np.nan)}
            elif (values := tf.make_ndarray(node.attr["value"].tensor)).size > 1:
                yield {f"{node.name}:0": np.full_like(values, np.nan)}

    def _loaded(self, name: str, values: Values) -> Any:
        """Return a switch's default or stored value, or None if that is not one number."""
        node = self._cut.switches[name]
        if node.op != "PlaceholderWithDefault":
            value = self._files.value(node)
        else:
            (value,) = self._session.run([name], self._fed | values)
        return value.item() if value.size == 1 else None

    def _run(self, values: Values, turned: Sequence[int] = ()) -> list[Any]:
        """Return the watched tensors with these dials turned, or an empty list if the run fails."""
        try:
            return [*self._session.run(self._watched, self._fed | values, turned)]
        except tf.errors.OpError:  # A training branch may need more than inference is given.
            return []

    def _before_flattening(self, name: str) -> str:
        """Return the tensor before the final operators, such as ArgMax, that can hide a change."""
        while self._nodes[node_of(name)].op in _FLATTENING:
            source = self._nodes[node_of(name)].input[0]
            if self._nodes[node_of(source)].op.endswith("Switch"):
                break
            name = source if ":" in source else f"{source}:0"
        return name


def _is_blank(values: Any) -> bool:
    return bool(values.dtype.kind == "f" and not values.any())


def _is_float(node: Any) -> bool:
    return bool(tf.as_dtype(node.attr["dtype"].type).is_floating)


def _differ(one: list[Any], other: list[Any]) -> bool:
    """Return whether the results of two runs differ by more than rounding."""

    def is_same(a: Any, b: Any) -> bool:
        a, b = np.asarray(a), np.asarray(b)
        if a.shape != b.shape or a.dtype.kind != "f":
            return np.array_equal(a, b)
        scale = np.abs(a[np.isfinite(a)]).max(initial=0)
        return np.allclose(a, b, rtol=0, atol=16 * np.finfo(a.dtype).eps * scale, equal_nan=True)

    return len(one) != len(other) or not all(map(is_same, one, other))
