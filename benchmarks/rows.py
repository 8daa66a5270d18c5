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
COPY_CHECKPOINT = Path(__file__).with_name("copy_checkpoint.py")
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


def tensorflow(name: str, title: str, cache: Cache) -> list[Comparison]:
    source = cache.tensorflow_model(name)
    repair = modelfix("repair", source, "--no-validate")
    peer = "tf2onnx", cache.tf2onnx(source, EXPORT)
    return [Comparison(f"{title}, `--no-validate`", repair, *peer)]


def checkpoint(cache: Cache) -> list[Comparison]:
    (row,) = tensorflow("resnet", "TF1 ResNet-50 checkpoint", cache)
    copy = sys.executable, COPY_CHECKPOINT, cache.tensorflow_model("resnet").with_suffix("")
    return [row, row._replace(beside="`import tensorflow`, and a copy of the weights", other=copy)]


def gluon_inference(cache: Cache) -> list[Comparison]:
    model = cache.gluon_model("resnet50_v1")
    peer = partial(cache.mx_onnx, model)
    (usual,) = _inference(cache, "Gluon ResNet-50", model / "model-symbol.json", "mx.onnx", peer)
    job, command = "The same, with `ORT_DISABLE_ALL`", (*usual.command, "ORT_DISABLE_ALL")
    return [usual, usual._replace(job=job, command=command)]


def tensorflow_inference(name: str, title: str, cache: Cache) -> list[Comparison]:
    source = cache.tensorflow_model(name)
    return _inference(cache, title, source, "tf2onnx", partial(cache.tf2onnx, source))


def _inference(
    cache: Cache, title: str, source: Path, peer: str, export: Callable[[Path], Command]
) -> list[Comparison]:
    def repair(folder: Path) -> None:
        measure(modelfix("repair", source, "--no-validate", "--out-dir", folder))

    name = f"export-{title.replace(' ', '-')}"
    (ours,) = cache.folder(f"{name}-modelfix", repair, anew=True).glob("*.onnx")
    theirs = cache.folder(f"{name}-{peer}", lambda f: measure(export(f / EXPORT))) / EXPORT
    job = f"The {title}'s export, on onnxruntime"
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
    "bert": partial(tensorflow, "bert", "BERT-base SavedModel"),
    "unrolled": partial(tensorflow, "unrolled", "LSTM unrolled over 200 steps"),
    "keras": partial(tensorflow, "keras_resnet", "Keras ResNet-50 `.h5`"),
    "gluon-inference": gluon_inference,
    "checkpoint-inference": partial(tensorflow_inference, "resnet", "TF1 ResNet-50"),
    "bert-inference": partial(tensorflow_inference, "bert", "BERT-base"),
    "unrolled-inference": partial(tensorflow_inference, "unrolled", "unrolled LSTM"),
    "keras-inference": partial(tensorflow_inference, "keras_resnet", "Keras ResNet-50"),
    "nodes": partial(growth, "nodes", 100_000, workloads.write_deep_graph, _EXPORTING),
    "tensorflow-nodes": partial(
        growth, "TensorFlow nodes", 100_000, workloads.write_deep_graph_def, _EXPORTING
    ),
    "models": partial(growth, "models", 1_000, workloads.write_models, _EXPORTING),
    "sources": partial(growth, "source files", 10_000, workloads.write_sources, ("migrate",)),
    "start-up": start_up,
    "exports": partial(growth, "exports", 1_000, workloads.write_exports, ("validate",)),
}
# Each export is run in a process of its own, so this row takes longer than all the others.
ON_REQUEST = ("exports",)
