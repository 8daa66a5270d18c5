"""Run seeded cases of some targets, and print each kind of failure once."""

import argparse
import sys
from contextlib import closing

from fuzz.cases import Runner
from fuzz.targets import NAMES


def main() -> int:
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"Default: all of {', '.join(NAMES)}.")
    parser.add_argument("--runs", type=int, default=1000, help="The cases for each target.")
    parser.add_argument("--seed", type=int, default=0, help="The first case. Each has a number.")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.targets if name not in NAMES]:
        parser.error(f"there is no target {unknown[0]}")
    seeds, causes = range(arguments.seed, arguments.seed + arguments.runs), set()
    with closing(Runner()) as runner:
        for name in arguments.targets or NAMES:
            count = 0
            for count, failure in enumerate(runner.failures(name, seeds), 1):  # noqa: B007
                if (name, failure.cause) not in causes:
                    print(f"{failure}\n", flush=True)
                causes.add((name, failure.cause))
            print(f"{name}: {count:,} of {len(seeds):,} cases failed", flush=True)
    return int(bool(causes))


if __name__ == "__main__":
    sys.exit(main())
