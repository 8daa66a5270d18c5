"""Run one target under atheris, in a scratch folder. Further arguments go to libFuzzer."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

import atheris

TARGETS = ("symbol_text", "symbol_edits", "params", "flags", "onnx_wire")


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"usage: python -m fuzz {{{','.join(TARGETS)}}} [libFuzzer's arguments]")
    with atheris.instrument_imports(include=["modelfix"]):
        target = import_module(f"fuzz.{sys.argv[1]}")
        # modelfix imports these on first use, which would be too late to instrument them.
        for module in ("modelfix.pipeline", "modelfix.formats.mxnet.operators"):
            import_module(module)
    with tempfile.TemporaryDirectory(prefix="modelfix-fuzz-") as name:
        seeds, work = Path(name, "seeds"), Path(name, "work")
        seeds.mkdir()
        work.mkdir()
        for number, seed in enumerate(target.SEEDS):
            (seeds / str(number)).write_bytes(seed)
        arguments = [sys.argv[0], "-timeout=20", *sys.argv[2:], str(seeds)]
        atheris.Setup(arguments, lambda data: target.attempt(data, work))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
