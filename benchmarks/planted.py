"""Plant faults in exports of real networks, and print the share that each tool catches."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import onnx

from benchmarks import faults
from benchmarks.cache import PEER_SCRIPTS, Cache
from benchmarks.measure import measure
from benchmarks.rows import modelfix

POLYGRAPHY_PACKAGES = ("polygraphy==0.53.6", "onnx", "onnxruntime", "huggingface_hub")
# On its known input, a planted fault moves some value by more than this share of its column.
LEAST_ERROR = 0.01


class Network(NamedTuple):
    """`shapes` are those of the example that the export was traced on, which Polygraphy gets."""

    title: str
    path: Path
    shapes: tuple[str, ...]
    faults: tuple[faults.Fault, ...]


def networks(cache: Cache, peer: Path) -> Iterator[Network]:
    def export(folder: Path) -> None:
        source = cache.gluon_model("resnet18_v1") / "model-symbol.json"
        measure(modelfix("repair", source, "--no-validate", "--out-dir", folder))

    def download(folder: Path) -> None:
        file = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        measure((peer, PEER_SCRIPTS / "download.py", *file, folder / "model.onnx"))

    resnet = cache.folder("resnet18-export", export, anew=True) / "model.onnx"
    yield Network("ResNet-18", resnet, ("data:[1,3,224,224]",), faults.IN_IMAGE_NETWORKS)
    shapes = tuple(f"{name}:[1,16]" for name in faults.tokens())
    minilm = cache.folder("minilm", download) / "model.onnx"
    yield Network("MiniLM-L6", minilm, shapes, faults.IN_TEXT_NETWORKS)


def plant(network: Network, fault: faults.Fault | None, folder: Path) -> None:
    """Write source.onnx and export.onnx. Exit if they do not differ on the fault's own input."""
    import onnxruntime

    models = {name: onnx.load(network.path) for name in ("source", "export")}
    feeds = fault(*models.values()) if fault else None
    for name, model in models.items():
        onnx.save(model, folder / f"{name}.onnx")
    if fault:
        paths = (folder / f"{name}.onnx" for name in models)
        sessions = (onnxruntime.InferenceSession(p, None, ["CPUExecutionProvider"]) for p in paths)
        want, got = (session.run(None, feeds)[0] for session in sessions)
        columns = np.abs(want).reshape(-1, want.shape[-1]).max(axis=0)
        if np.allclose(got / columns, want / columns, rtol=0, atol=LEAST_ERROR):
            sys.exit(f"{fault.__name__} changes nothing in {network.title}")


def ask_modelfix(folder: Path) -> tuple[bool, str]:
    """Return whether modelfix rejects the export, and its words for the trigger."""
    words = ("validate", "export.onnx", "--against", "source.onnx", "--format", "json")
    run = subprocess.run(modelfix(*words), cwd=folder, capture_output=True, check=False)
    (model,) = json.loads(run.stdout)["models"]
    if not model["validation"]:
        sys.exit(f"modelfix compared nothing: {model['findings']}")
    return model["verdict"] == "failed", (model["validation"]["witness"] or {}).get("trigger", "")


def ask_polygraphy(folder: Path, peer: Path, network: Network) -> bool:
    """Return whether Polygraphy rejects the export, with its default inputs and tolerances."""

    def run(model: str, *words: str) -> subprocess.CompletedProcess[str]:
        command = [peer, peer.with_name("polygraphy"), "run", model, "--onnxrt", *words]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)

    shapes = ("--input-shapes", *network.shapes)
    saving = ("--save-inputs", "in.json", "--save-outputs", "out.json")
    run("source.onnx", *shapes, *saving).check_returncode()
    result = run("export.onnx", *shapes, "--load-inputs", "in.json", "--load-outputs", "out.json")
    if "Accuracy Comparison" not in result.stdout:
        sys.exit(f"Polygraphy compared nothing:\n{result.stdout}{result.stderr}")
    return bool(result.returncode)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.planted", description=__doc__)
    parser.add_argument("--cache", type=Path, default=Path("build/benchmarks"))
    cache = Cache(parser.parse_args().cache.resolve())
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    peer = cache.python("polygraphy", POLYGRAPHY_PACKAGES)
    print("| network | fault | modelfix | Polygraphy |\n|---|---|---|---|", flush=True)
    caught: list[tuple[bool, bool]] = []
    for network in networks(cache, peer):
        for fault in (None, *network.faults):
            with TemporaryDirectory() as name:
                plant(network, fault, Path(name))
                ours, trigger = ask_modelfix(Path(name))
                theirs = ask_polygraphy(Path(name), peer, network)
            words = ("missed", "caught") if fault else ("passed", "FALSE ALARM")
            title = fault.__name__.replace("_", " ") if fault else "none"
            cells = network.title, title, f"{words[ours]} {trigger}".strip(), words[theirs]
            print(f"| {' | '.join(cells)} |", flush=True)
            if fault:
                caught.append((ours, theirs))
    shares = (
        f"**{sum(each)} of {len(each)}** ({np.mean(each):.0%})"
        for each in zip(*caught, strict=True)
    )
    print(f"| all | | {' | '.join(shares)} |")


if __name__ == "__main__":
    main()
