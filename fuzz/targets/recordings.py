"""Any bytes as the file of `--data`, or as an array in it: it is read or refused."""

import io
import json
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from fuzz.support import Files
from modelfix.core.findings import Refusal
from modelfix.core.results import Export, TensorInfo
from modelfix.validation.recording import HEADER, read_recording

_EXPORT = Export(17, (TensorInfo("x", ("N", 2), "float32"),), (TensorInfo("y", None, None),), ())
_HEADER = {"format": 1, "reference": "MXNet", "outputs": ["y"], "rtol": {"y": 0.1}}


def _npy(array: np.ndarray) -> bytes:
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


def _npz(members: dict[str, bytes]) -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return content.getvalue()


_MEMBERS = {
    "x.npy": _npy(np.ones((1, 2))),
    "y.npy": _npy(np.array([b"text"])),
    f"{HEADER}.npy": _npy(np.array(json.dumps(_HEADER).encode())),
}
_FILES = Files({"data.npz": _npz(_MEMBERS), **_MEMBERS})
SEEDS = _FILES.seeds


def attempt(data: bytes, folder: Path) -> None:
    changed = _FILES.write_one(data, folder)
    if changed.suffix == ".npy":
        (folder / "data.npz").write_bytes(_npz(_MEMBERS | {changed.name: changed.read_bytes()}))
    with suppress(Refusal):
        read_recording(folder / "data.npz", _EXPORT)
