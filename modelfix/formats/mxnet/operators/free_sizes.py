"""Decide which input axes stay dynamic: their names, their limits, and the sizes to test."""

import shlex
from dataclasses import replace
from itertools import chain, count

from modelfix.core.interface import Inference
from modelfix.export.free_sizes import QUICK_MULTIPLICATIONS, Sizes, limit_notes
from modelfix.export.program import multiplications
from modelfix.export.sizes import Atom, Dim, Shape, Size, SizeSpace
from modelfix.export.solver import Unknown
from modelfix.formats.mxnet.graph.inputs import takes_any_rank
from modelfix.formats.mxnet.operators.search import Attempt

_AXIS_LETTERS = {1: "N", 2: "NL", 3: "NLC", 4: "NCHW", 5: "NCDHW"}


def settle(attempt: Attempt, inference: Inference) -> Sizes:
    """Return the inputs' final shapes, given an attempt that fits the graph.

    An axis stays dynamic if the solver finds a second valid value for it. The others are fixed.
    """
    solver, work = attempt.solver, multiplications(attempt.trace.onnx.main)
    choice = solver.within(attempt.choice, work, QUICK_MULTIPLICATIONS)
    varied = solver.vary(choice, attempt.shown)
    attempt = replace(attempt, choice=choice)
    names = _names(attempt, {unknown for unknown in choice if varied[unknown] != choice[unknown]})
    space = SizeSpace()

    def settled(size: Dim) -> Dim:
        if unknown := solver.unknown(size):
            return space.size(Atom("free", names[unknown])) if unknown in names else choice[unknown]
        return size

    inputs = {n: (tuple(map(settled, shape)), kind) for n, (shape, kind) in attempt.inputs.items()}
    choices = choice, varied
    is_slow = solver.evaluation(choice).of(work)[0] > QUICK_MULTIPLICATIONS
    if is_slow or any(len(shape) >= 4 for shape, _ in inputs.values()):
        choices = solver.with_small_batches(choice, varied)
    distinct = choices if names else choices[:1]
    tried = [{name: each[unknown] for unknown, name in names.items()} for each in distinct]
    return Sizes(space, inputs, tried, [*_limits(attempt, names), *_guesses(inference, inputs)])


def _names(attempt: Attempt, free: set[Unknown]) -> dict[Unknown, str]:
    """Return a name for each free size: the user's, else a lowering's, else its axis's letter."""
    solver, names = attempt.solver, dict[Unknown, str]()
    by_use = {solver.unknown(size): name for size, name in attempt.trace.onnx.axis_names.items()}
    letters: dict[Unknown, str] = {}
    for name, (sizes, _) in attempt.sized(attempt.choice).items():
        unknowns = [solver.unknown(size) for size in attempt.inputs[name][0]]
        fixed = [None if u in free else size for u, size in zip(unknowns, sizes, strict=True)]
        for unknown, given, letter in zip(
            unknowns, attempt.outlines[name], _letters(fixed), strict=True
        ):
            if unknown in free:
                letters.setdefault(unknown, by_use.get(unknown, letter))
                if isinstance(given, str):
                    names.setdefault(unknown, given)
    for unknown, letter in letters.items():
        numbered = (f"{letter}{number}" for number in count(2))
        unused = next(name for name in chain([letter], numbered) if name not in names.values())
        names.setdefault(unknown, unused)
    return names


def _letters(fixed: list[int | None]) -> str:
    """Return a letter for each axis, by the layout that the fixed sizes suggest.

    None is dynamic.
    """
    if len(fixed) == 4 and fixed[3] in (1, 3, 4):
        return "NHWC"
    if len(fixed) == 3 and fixed[1]:
        return "NCL"
    return _AXIS_LETTERS.get(len(fixed), "D" * len(fixed))


def _limits(attempt: Attempt, names: dict[Unknown, str]) -> list[str]:
    """Return notes on dynamic axes with limits, and on axes the user named that cannot vary."""
    solver = attempt.solver
    notes = limit_notes(solver, attempt.choice, names)
    for input_name, outline in attempt.outlines.items():
        for given, size in zip(outline, attempt.inputs[input_name][0], strict=True):
            asked = solver.unknown(size) if isinstance(size, Size) else None
            if isinstance(given, str) and asked and asked not in names:
                notes.append(f"{given} cannot vary: the model needs {attempt.choice[asked]}")
    return list(dict.fromkeys(notes))


def _guesses(inference: Inference, inputs: dict[str, tuple[Shape, str]]) -> list[str]:
    """Return a note on the first input whose rank had to be guessed, if there is one."""
    readers = inference.graph.readers()
    texts = {
        feed.name: f"{feed.name}={','.join(map(str, inputs[feed.name][0]))}"
        for feed in inference.feeds
        if not feed.sizes and feed.constant is None and takes_any_rank(feed.node, readers)
    }
    return [
        f"The rank of {name} is a guess. To feed another, edit: --input {shlex.quote(text)}"
        for name, text in list(texts.items())[:1]
    ]
