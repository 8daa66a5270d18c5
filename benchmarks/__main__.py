"""Measure modelfix and its peers side by side, and print a Markdown table."""

import argparse
import compileall
import sys
import sysconfig
import warnings
from collections import defaultdict
from pathlib import Path

import modelfix
from benchmarks.cache import Cache
from benchmarks.measure import Command, CommandFailed, Cost, measure, typical
from benchmarks.rows import ON_REQUEST, ROWS, Comparison

RUNS = 5
# A command is not run again once it has taken this long in all.
ENOUGH_SECONDS = 12
HEADER = (
    "| modelfix's job | seconds | CPU seconds | peak MiB "
    "| compared with | seconds | CPU seconds | peak MiB |\n|---|--:|--:|--:|---|--:|--:|--:|"
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    usual = [name for name in ROWS if name not in ON_REQUEST]
    names = f"{', '.join(usual)}; and only if named: {', '.join(ON_REQUEST)}"
    parser.add_argument("rows", nargs="*", metavar="ROW", default=usual, help=names)
    parser.add_argument(
        "--cache", type=Path, default=Path("build/benchmarks"), help="for peers and models"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]}: choose from {', '.join(ROWS)}")
    cache, status = Cache(arguments.cache.resolve()), 0
    _compile_bytecode()
    print(HEADER, flush=True)
    for name in arguments.rows:
        try:
            comparisons = ROWS[name](cache)
            costs = _costs(comparisons)
        except CommandFailed as failure:
            print(f"{name}: {failure}", file=sys.stderr)
            status = 1
            continue
        for each in comparisons:
            ours, theirs = (map(_figure, costs[side]) for side in (each.command, each.other))
            print(f"| {' | '.join([each.job, *ours, each.beside, *theirs])} |", flush=True)
    return status


def _compile_bytecode() -> None:
    """pip does this for the peers. uv and editable installs leave it to the first run."""
    for folder in (sysconfig.get_path("purelib"), *modelfix.__path__):
        with warnings.catch_warnings(action="ignore"):
            compileall.compile_dir(folder, quiet=2)


def _costs(comparisons: list[Comparison]) -> dict[Command, Cost]:
    """The commands take turns, so that a change in the machine's load meets them all."""
    commands = dict.fromkeys(side for each in comparisons for side in (each.other, each.command))
    costs: defaultdict[Command, list[Cost]] = defaultdict(list)
    for _ in range(RUNS):
        for command in commands:
            if sum(cost.seconds for cost in costs[command]) < ENOUGH_SECONDS:
                costs[command].append(measure(command))
    return {command: typical(each) for command, each in costs.items()}


def _figure(number: float) -> str:
    return f"{number:,.{2 if number < 10 else 1 if number < 100 else 0}f}"


if __name__ == "__main__":
    sys.exit(main())
