"""Arithmetic on symbolic sizes, and the conditions that a graph puts on them.

A `Size` is a polynomial whose variables are called atoms. An atom is a size that is not known yet,
or an expression that is no polynomial: a quotient, a minimum or a maximum. Polynomials are kept in
a normal form, so `a * (b + 1)` and `a + b * a` compare equal.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

# A polynomial. Each term is the numbers of the atoms that it multiplies, and an integer factor.
Terms = tuple[tuple[tuple[int, ...], int], ...]
Numbers = NDArray[np.int64]

_OPERATIONS: dict[str, np.ufunc] = {"Div": np.floor_divide, "Min": np.minimum, "Max": np.maximum}


class Atom(NamedTuple):
    """A variable of a size polynomial.

    A `free` atom is a dynamic axis of an input. An `open` one is a size that the source file leaves
    to be inferred from its use. A `measured` one depends on the data, and is read at run time. The
    other kinds apply the ONNX operator of that name to `operands`.
    """

    kind: Literal["free", "open", "measured", "Div", "Min", "Max"]
    label: str = ""
    operands: tuple[Dim, ...] = ()


class Condition(NamedTuple):
    """A requirement that an operator puts on two sizes."""

    relation: Literal["equal", "at least", "broadcasts with"]
    left: Dim
    right: Dim


@dataclass(frozen=True, slots=True)
class Size:
    """A symbolic size: a polynomial in the atoms of `space`. A constant size is a plain `int`."""

    space: SizeSpace = field(compare=False, repr=False)
    terms: Terms

    @property
    def atom(self) -> int | None:
        """The atom's number if this size is a single atom, and otherwise None."""
        (atoms, factor), *rest = self.terms
        return atoms[0] if len(atoms) == 1 and factor == 1 and not rest else None

    @property
    def label(self) -> str | None:
        """The name of the dynamic axis if this size is just that axis, and otherwise None."""
        atom = None if self.atom is None else self.space.atoms[self.atom]
        return atom.label if atom and atom.kind == "free" else None

    def __add__(self, other: Dim) -> Dim:
        if isinstance(other, Size):
            return self.space.sum([*self.terms, *other.terms])
        # The terms are sorted, so the one without atoms is the first.
        (atoms, number), terms = self.terms[0], self.terms
        if not atoms:
            other, terms = other + number, terms[1:]
        return Size(self.space, (((), other), *terms) if other else terms)

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, Size):
            terms = tuple((atoms, factor * other) for atoms, factor in self.terms)
            return Size(self.space, terms) if other else 0
        return self.space.sum(
            (tuple(sorted(ours + theirs)), a * b)
            for ours, a in self.terms
            for theirs, b in other.terms
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Dim) -> Dim:
        return 0 if self == other else self + other * -1

    def __rsub__(self, other: Dim) -> Dim:
        return self * -1 + other

    def __floordiv__(self, other: Dim) -> Dim:
        return self.space.quotient(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return self.space.quotient(other, self)

    def __mod__(self, other: int) -> Dim:
        return self - self // other * other

    def __str__(self) -> str:
        return self.label or "?"


Dim = int | Size
Shape = tuple[Dim, ...]


class SizeSpace:
    """The atoms that a graph's sizes are made of. Each is numbered after its operands."""

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        # The numbers of the measured atoms, and of all atoms that depend on those.
        self.measured: set[int] = set()
        # The numbers of the atoms that may be negative.
        self.signed: set[int] = set()
        self._numbers: dict[Atom, int] = {}
        # For the result of a broadcast: the sizes that went into it.
        self._stretched: dict[Dim, frozenset[Dim]] = {}
        self._stretched_from: dict[frozenset[Dim], Dim] = {}

    def size(self, atom: Atom) -> Size:
        """Return an atom as a `Size`, and give the atom a number if it is new."""
        if atom not in self._numbers:
            self._numbers[atom] = len(self.atoms)
            if atom.kind == "measured" or self.is_measured(*atom.operands):
                self.measured.add(len(self.atoms))
            if not (any if atom.kind == "Max" else all)(map(is_never_negative, atom.operands)):
                self.signed.add(len(self.atoms))
            self.atoms.append(atom)
        return Size(self, (((self._numbers[atom],), 1),))

    def measure(self) -> Size:
        """Return a new measured atom."""
        return self.size(Atom("measured", str(len(self.atoms))))

    def is_measured(self, *sizes: Dim) -> bool:
        """Return whether any of the sizes depends on the data."""
        return bool(self.measured) and not self.measured.isdisjoint(atoms_of(*sizes))

    def stretched(self, one: Dim, other: Dim) -> Dim:
        """Return the size that two symbolic sizes broadcast to. Their order makes no difference."""
        ours, theirs = (self._stretched.get(size, frozenset([size])) for size in (one, other))
        parts = ours | theirs
        if parts not in self._stretched_from:
            size = larger(one, other)
            if self.is_measured(one, other):  # Either may be 0, to which a 1 stretches too.
                size = size * smaller(smaller(one, other), 1)
            self._stretched_from[parts] = size
            self._stretched.setdefault(size, parts)
        return self._stretched_from[parts]

    def sum(self, terms: Iterable[tuple[tuple[int, ...], int]]) -> Dim:
        """Return the sum of the terms in normal form. It is an `int` if no atom remains."""
        total: dict[tuple[int, ...], int] = {}
        for atoms, factor in terms:
            total[atoms] = total.get(atoms, 0) + factor
        kept = tuple(sorted((atoms, factor) for atoms, factor in total.items() if factor))
        return Size(self, kept) if any(atoms for atoms, _ in kept) else total.get((), 0)

    def quotient(self, top: Dim, bottom: Dim) -> Dim:
        """Return `top // bottom`. What cannot be divided exactly becomes a `Div` atom."""
        if top == bottom:
            return 1
        if bottom == 1:
            return top
        if isinstance(bottom, int):
            # What is left to divide is never negative, so ONNX's truncation rounds it down too.
            whole = self.sum((atoms, factor // bottom) for atoms, factor in _terms(top))
            rest = self.sum((atoms, factor % bottom) for atoms, factor in _terms(top))
            if isinstance(rest, int):
                return whole
            return whole + self.size(Atom("Div", operands=(rest, bottom)))
        # A divisor of one term cancels if its atoms occur in every term of the dividend.
        (divisors, divisor), *more = bottom.terms
        if not more and all(Counter(divisors) <= Counter(atoms) for atoms, _ in _terms(top)):
            cancelled = self.sum(
                (tuple((Counter(atoms) - Counter(divisors)).elements()), factor)
                for atoms, factor in _terms(top)
            )
            return cancelled // divisor
        return self.size(Atom("Div", operands=(top, bottom)))

    def reached(self, sizes: Iterable[Dim], known: Container[object] = ()) -> list[int]:
        """Return the sorted numbers of the atoms that the sizes depend on, at any depth.

        Atoms in `known` are left out, and their operands are not followed.
        """
        found: set[int] = set()
        pending = list(sizes)
        while pending:
            for atoms, _ in _terms(pending.pop()):
                for number in (n for n in atoms if n not in known and n not in found):
                    found.add(number)
                    pending.extend(self.atoms[number].operands)
        return sorted(found)

    def made_of(self, size: Dim, kind: str) -> list[int]:
        """Return the numbers of the atoms of one kind that `size` depends on."""
        return [number for number in self.reached([size]) if self.atoms[number].kind == kind]

    def depending_on(self, kind: str) -> set[int]:
        """Return the numbers of the atoms of one kind, and of all atoms that depend on those."""
        found: set[int] = set()
        for number, atom in enumerate(self.atoms):
            if atom.kind == kind or not found.isdisjoint(atoms_of(*atom.operands)):
                found.add(number)
        return found


class Evaluation:
    """Computes symbolic sizes as numbers, for many candidate input sizes at once.

    `free` takes the number of a free or open atom. It returns that atom's value, or an array with
    one value for each candidate.
    """

    def __init__(self, space: SizeSpace, free: Callable[[int], Numbers | int]) -> None:
        self._space, self._free = space, free
        self._values: dict[int, Numbers] = {}

    def of(self, size: Dim) -> Numbers:
        """Return the value of `size` for each candidate.

        If it cannot differ, there is one entry.
        """
        for number in self._space.reached([size], known=self._values):
            kind, _, operands = self._space.atoms[number]
            if operands:
                with np.errstate(all="ignore"):
                    self._values[number] = _OPERATIONS[kind](*map(self._polynomial, operands))
            else:
                self._values[number] = np.asarray(self._free(number), np.int64)
        return self._polynomial(size)

    def holds(self, condition: Condition) -> NDArray[np.bool_]:
        """Return whether the condition holds, for each candidate."""
        left, right = self.of(condition.left), self.of(condition.right)
        if condition.relation == "at least":
            return left >= right
        equal: NDArray[np.bool_] = left == right
        return equal if condition.relation == "equal" else equal | (left == 1) | (right == 1)

    def _polynomial(self, size: Dim) -> Numbers:
        total = np.zeros(1, np.int64)
        for atoms, factor in _terms(size):
            product = np.array([factor], np.int64)
            for number in atoms:
                product = product * self._values[number]
            total = total + product
        return total


def atoms_of(*sizes: Dim) -> list[int]:
    """Return the numbers of the atoms in the sizes' terms, without following their operands."""
    return [number for size in sizes for atoms, _ in _terms(size) for number in atoms]


def is_never_negative(size: Dim) -> bool:
    """Return whether the form of a size shows that it is at least 0."""
    if isinstance(size, int):
        return size >= 0
    has_signs = not size.space.signed.isdisjoint(atoms_of(size))
    return not has_signs and all(factor > 0 for _, factor in size.terms)


def smaller(one: Dim, other: Dim) -> Dim:
    """Return the minimum of two sizes, which may be symbolic."""
    return _extreme("Min", one, other)


def larger(one: Dim, other: Dim) -> Dim:
    """Return the maximum of two sizes, which may be symbolic."""
    return _extreme("Max", one, other)


def product(sizes: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for size in sizes:
        total = total * size
    return total


def _extreme(kind: Literal["Min", "Max"], one: Dim, other: Dim) -> Dim:
    difference = one - other
    if isinstance(difference, int):
        if kind == "Min":
            return one if difference < 0 else other
        return other if difference < 0 else one
    return difference.space.size(Atom(kind, operands=(one, other)))


def _terms(size: Dim) -> Terms:
    return size.terms if isinstance(size, Size) else (((), size),)
