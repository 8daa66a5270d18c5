"""BytePS's own Python, from its source release. Installing it would need CUDA."""

import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from modelfix.migration.targets.byteps import BYTEPS

SHA256 = "9d6a3c5be4c4b5a172739744bb32725c433f9a9f63794e1885e7376ff4eea99f"
BUILD = Path(__file__).parents[2] / "build"


def byteps_python():
    """Return the folder that holds the package `byteps`. The first call downloads it with pip."""
    folder = BUILD / BYTEPS.requirement.replace("==", "-")
    BUILD.mkdir(exist_ok=True)
    with FileLock(BUILD / "byteps.lock"), TemporaryDirectory(dir=BUILD) as scratch:
        if not folder.exists():
            pin = Path(scratch, "requirements.txt")
            pin.write_text(f"{BYTEPS.requirement} --hash=sha256:{SHA256}")
            download = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary=byteps"]
            subprocess.run([*download, "-r", pin, "-d", scratch], check=True)
            with tarfile.open(Path(scratch, f"{folder.name}.tar.gz")) as release:
                package = [each for each in release if f"{folder.name}/byteps/" in each.name]
                release.extractall(scratch, package, filter="data")
            Path(scratch, folder.name).rename(folder)
    return folder
