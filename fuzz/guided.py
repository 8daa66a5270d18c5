"""Run one target under atheris, in a scratch folder. Further arguments go to libFuzzer."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

import atheris

from fuzz.cases import attempt
from fuzz.targets import NAMES


def main() -> None:
    if len(sys.argv) < 2 or (name := sys.argv[1]) not in NAMES:
        sys.exit(f"usage: python -m fuzz.guided {{{','.join(NAMES)}}} [libFuzzer's arguments]")
    with atheris.instrument_imports(include=["modelfix"]):
        seeds = import_module(f"fuzz.targets.{name}").SEEDS
        # modelfix imports most modules on first use, which would be too late to instrument them.
        for seed in seeds or [b""]:
            attempt(name, seed)
    with tempfile.TemporaryDirectory(prefix="modelfix-fuzz-") as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        arguments = [sys.argv[0], "-timeout=20", *sys.argv[2:], corpus]
        atheris.Setup(arguments, lambda data: attempt(name, data))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
