"""Declare a function as a step of the repair, and run a model's steps in their order."""

import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from modelfix.core.findings import Finding, Rule
from modelfix.core.graph import Model
from modelfix.core.options import Options

# Takes the model, of its own format's class, and changes it in place.
Transform = Callable[[Any, Options], Iterator[Finding]]


@dataclass(frozen=True)
class Step:
    """A transform with its rule. Steps run from the lowest `order` to the highest.

    Below 100 are the user's renames, which settle what later steps could not. From 100 a format
    mends its own structure. From 500 names are mended and changed, and from 900 they are final.
    """

    rule: Rule
    order: int
    apply: Transform


def step(rule: Rule, order: int) -> Callable[[Transform], Step]:
    """Return a decorator that makes a transform a `Step`, which `steps_in` then finds."""
    return lambda apply: Step(rule, order, apply)


def steps_in(package: str) -> list[Step]:
    """Return the steps that a package's modules declare, with those that serve every format."""
    found: set[Step] = set()
    for name in {package, __package__ or package}:
        for module in pkgutil.iter_modules(import_module(name).__path__, f"{name}."):
            declared = vars(import_module(module.name)).values()
            found.update(each for each in declared if isinstance(each, Step))
    return sorted(found, key=lambda each: (each.order, each.rule.code))


def run_steps(steps: list[Step], model: Model, options: Options) -> list[Finding]:
    """Repair a model in place, and return the findings. Rules that are switched off are skipped."""
    wanted = (each for each in steps if each.rule.code not in options.disabled_rules)
    return [finding for each in wanted for finding in each.apply(model, options)]
