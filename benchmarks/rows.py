"""The jobs that are measured, each with the command that it is held against."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import workloads
from benchmarks.cache import Cache
from benchmarks.measure import Command, measure

INFER = Path(__file__).with_name("infer.py")
EXPORT = Path("model.onnx")


class Comparison(NamedTuple):
    job: str
    command: Command
    beside: str
    other: Command


def modelfix(*words: str | Path) -> Command:
    return sys.executable, "-m", "modelfix", *words


def gluon(name: str, title: str, cache: Cache) -> list[Comparison]:
    model = cache.gluon_model(name)
    repair = modelfix("repair", model / "model-symbol.json")
    peer = "`mx.onnx`", cache.mx_onnx(model, EXPORT)
    return [
        Comparison(f"{title}, `--no-validate`", (*repair, "--no-validate"), *peer),
        Comparison(f"{title}, verified", (*repair, "--strict"), *peer),
    ]


def checkpoint(cache: Cache) -> list[Comparison]:
    meta = cache.checkpoint()
    repair = modelfix("repair", meta, "--no-validate")
    peer = "tf2onnx", cache.tf2onnx(meta, EXPORT)
    return [Comparison("TF1 ResNet-50 checkpoint, `--no-validate`", repair, *peer)]


def gluon_inference(cache: Cache) -> list[Comparison]:
    model = cache.gluon_model("resnet50_v1")
    peer = partial(cache.mx_onnx, model)
    return _inference(cache, "Gluon", model / "model-symbol.json", "mx.onnx", peer)


def checkpoint_inference(cache: Cache) -> list[Comparison]:
    meta = cache.checkpoint()
    return _inference(cache, "TF1", meta, "tf2onnx", partial(cache.tf2onnx, meta))


def _inference(
    cache: Cache, kind: str, source: Path, peer: str, export: Callable[[Path], Command]
) -> list[Comparison]:
    def repair(folder: Path) -> None:
        measure(modelfix("repair", source, "--no-validate", "--out-dir", folder))

    (ours,) = cache.folder(f"export-{kind}-modelfix", repair, anew=True).glob("*.onnx")
    theirs = cache.folder(f"export-{kind}-{peer}", lambda f: measure(export(f / EXPORT))) / EXPORT
    job = f"The {kind} ResNet-50's export, on onnxruntime"
    commands = (sys.executable, INFER, ours), (sys.executable, INFER, theirs)
    return [Comparison(job, commands[0], f"the export of {peer}", commands[1])]


def growth(
    things: str,
    count: int,
    write: Callable[[Path, int], None],
    words: tuple[str, ...],
    cache: Cache,
) -> list[Comparison]:
    def command(size: int) -> Command:
        name = f"{size}-{things.replace(' ', '-')}"
        return modelfix(*words, cache.folder(name, lambda f: write(f, size), anew=True))

    job, fewer = f"{count:,} {things}, `{' '.join(words)}`", count // 10
    return [Comparison(job, command(count), f"{fewer:,}", command(fewer))]


def start_up(cache: Cache) -> list[Comparison]:
    check = modelfix("check", cache.gluon_model("resnet50_v1") / "model-symbol.json")
    floor = "`import onnx`", (sys.executable, "-c", "import onnx")
    return [
        Comparison("`--help`", modelfix("--help"), *floor),
        Comparison("`check` of Gluon ResNet-50", check, *floor),
    ]


_EXPORTING = ("repair", "--no-validate")
ROWS: dict[str, Callable[[Cache], list[Comparison]]] = {
    "resnet50": partial(gluon, "resnet50_v1", "Gluon ResNet-50"),
    "vgg16": partial(gluon, "vgg16", "Gluon VGG-16"),
    "checkpoint": checkpoint,
    "gluon-inference": gluon_inference,
    "checkpoint-inference": checkpoint_inference,
    "nodes": partial(growth, "nodes", 100_000, workloads.write_deep_graph, _EXPORTING),
    "models": partial(growth, "models", 1_000, workloads.write_models, _EXPORTING),
    "sources": partial(growth, "source files", 10_000, workloads.write_sources, ("migrate",)),
    "start-up": start_up,
    "exports": partial(growth, "exports", 1_000, workloads.write_exports, ("validate",)),
}
# Each export is run in a process of its own, so this row takes longer than all the others.
ON_REQUEST = ("exports",)
