"""The cases' files and answers: as `recorded.tar.xz` has them, or from the old Keras itself.

The variables in `PYTHONS` name the old Pythons. With all of them set, running this module writes
the archive anew.
"""

import os
import subprocess
import tarfile
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.formats.keras.releases.cases import TF2, all_cases, write

ARCHIVE = Path(__file__).with_name("recorded.tar.xz")
PYTHONS = {
    "keras1-tensorflow": "KERAS_1_PYTHON",
    "keras1-theano": "KERAS_1_PYTHON",
    "keras2-tensorflow": "KERAS_2_PYTHON",
    "keras2-theano": "KERAS_2_PYTHON",
    "tf-keras1": "TF_KERAS_1_PYTHON",
}
# A Lambda's bytecode holds the path of its source, which this keeps relative.
_WRITE = f"import sys; sys.path[0] = '.'; from {__package__}.write import main; main(*sys.argv[1:])"


class Written(NamedTuple):
    """A model's file, what its release gave for `inputs`, and the flags that the file needs."""

    path: Path
    inputs: tuple
    answers: list
    trainable: int
    options: dict


def write_with_old_keras(release, folder, *names):
    Path(folder, release).mkdir(exist_ok=True)
    command = [os.environ[PYTHONS[release]], "-c", _WRITE, release, Path(folder, release)]
    subprocess.run([*command, *names], cwd=Path(__file__).parents[4], check=True)


def read(folder, name, each=None):
    each = each or all_cases()[name]
    with np.load(Path(folder, f"{name}.npz")) as stored:
        answers = [stored[key] for key in stored if key != "trainable"]
        trainable = int(stored["trainable"])
    backends = {"keras1-tensorflow": "tensorflow", "keras1-theano": "theano"}
    backend = (backends | {"tf-keras1": "tensorflow-1.15"}).get(each.release)
    options = {"keras_backend": backend} if backend else {}
    return Written(Path(folder, f"{name}.h5"), each.arrays, answers, trainable, options)


def recorded(name):
    """Put a case into the current folder, and return it."""
    each = all_cases()[name]
    Path(each.release).mkdir(exist_ok=True)
    if each.release in TF2:
        import tf_keras

        tf_keras.backend.clear_session()
        write(tf_keras, each, name)
    else:
        for file in (f"{name}.h5", f"{name}.npz"):
            Path(file).write_bytes(_members()[file])
    return read(".", name)


@cache
def _members():
    with tarfile.open(ARCHIVE) as archive:
        return {each.name: archive.extractfile(each).read() for each in archive}


def pack(folder):
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        # The releases' files of one case are much alike, and compress well side by side.
        for path in sorted(Path(folder).glob("*/*"), key=lambda path: (path.name, path)):
            member = tarfile.TarInfo(path.relative_to(folder).as_posix())
            member.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(member, file)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for release in PYTHONS:
            write_with_old_keras(release, scratch)
        pack(scratch)
