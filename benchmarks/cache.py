"""The peers' environments and the models, each made once and kept between runs."""

import shutil
import subprocess
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from benchmarks.measure import Command, measure

PEER_SCRIPTS = Path(__file__).parent / "peer_scripts"
# The newest releases that each peer works with.
MXNET_PACKAGES = ("mxnet==1.9.1", "numpy==1.23.5", "onnx==1.18.0")
TF2ONNX_PACKAGES = ("tensorflow-cpu==2.22.0", "tf2onnx==1.17.0")


@dataclass(frozen=True)
class Cache:
    root: Path

    def folder(self, name: str, fill: Callable[[Path], object], anew: bool = False) -> Path:
        folder, finished = self.root / name, self.root / f"{name}.finished"
        if anew or not finished.exists():
            finished.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            fill(folder)
            finished.touch()
        return folder

    def python(self, peer: str, packages: tuple[str, ...]) -> Path:
        def install(folder: Path) -> None:
            print(f"installing {' '.join(packages)}", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            subprocess.run([folder / "bin/pip", "install", "--quiet", *packages], check=True)

        name = f"{peer}-{zlib.crc32(' '.join(packages).encode()):08x}"
        return self.folder(name, install) / "bin/python"

    def gluon_model(self, name: str) -> Path:
        command = self._mxnet("write_gluon.py")
        return self.folder(name, lambda folder: measure((*command, name, folder)))

    def tensorflow_model(self, name: str) -> Path:
        """Return the `.meta`, the `.h5` or the SavedModel that `write_<name>.py` saves."""
        command = [self.python("tf2onnx", TF2ONNX_PACKAGES), PEER_SCRIPTS / f"write_{name}.py"]
        folder = self.folder(name, lambda folder: measure((*command, folder)))
        return next(chain(folder.glob("*.meta"), folder.glob("*.h5")), folder)

    def mx_onnx(self, model: Path, target: Path) -> Command:
        return (*self._mxnet("export_mxnet.py"), model, target)

    def tf2onnx(self, source: Path, target: Path) -> Command:
        flags = {
            ".meta": ("--checkpoint", source, "--inputs", "input:0", "--outputs", "logits:0"),
            ".h5": ("--keras", source),
        }
        return (
            *(self.python("tf2onnx", TF2ONNX_PACKAGES), "-m", "tf2onnx.convert"),
            *flags.get(source.suffix, ("--saved-model", source)),
            *("--opset", "17", "--output", target),
        )

    def _mxnet(self, script: str) -> Command:
        return self.python("mxnet", MXNET_PACKAGES), PEER_SCRIPTS / script
