"""Inputs of any size, for the rows that compare modelfix with itself."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import modelfix

SAMPLES = Path(__file__).parents[1] / "samples"
# One source file in so many uses Horovod.
HOROVOD_SHARE = 10

_PLAIN_SOURCE = '''"""Learning rates for experiment {number}."""

import math


def cosine(step, steps, peak={number}e-4):
    return peak * (1 + math.cos(math.pi * step / steps)) / 2
'''
_HOROVOD_SOURCE = '''"""Experiment {number}."""

import horovod.torch as hvd
import torch

hvd.init()
model = torch.nn.Linear({number} + 1, 10)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01 * hvd.size())
optimizer = hvd.DistributedOptimizer(optimizer, named_parameters=model.named_parameters())
hvd.broadcast_parameters(model.state_dict(), root_rank=0)
for step in range(100):
    optimizer.zero_grad()
    model(torch.randn(8, {number} + 1)).sum().backward()
    optimizer.step()
    if hvd.rank() == 0:
        print(step)
'''


def write_deep_graph(folder: Path, node_count: int) -> None:
    """One residual block after another, all under the same names, which repair must number."""
    nodes: list[dict[str, Any]] = [{"op": "null", "name": "data", "inputs": []}]

    def add(op: str, name: str, *sources: int, **attributes: str) -> int:
        inputs = [[source, 0, 0] for source in sources]
        nodes.append({"op": op, "name": name, "attrs": attributes, "inputs": inputs})
        return len(nodes) - 1

    while len(nodes) < node_count:
        start = len(nodes) - 1
        pooled = add("Pooling", "pool", start, kernel="(3, 3)", pad="(1, 1)", pool_type="max")
        scaled = add("_mul_scalar", "scale", pooled, scalar="0.5")
        add("Activation", "tanh", add("elemwise_add", "plus", start, scaled), act_type="tanh")
    document = {"nodes": nodes, "arg_nodes": [0], "heads": [[len(nodes) - 1, 0, 0]]}
    (folder / "model-symbol.json").write_text(json.dumps(document, indent=2))


def write_deep_graph_def(folder: Path, node_count: int) -> None:
    """A frozen graph of residual blocks, each with a convolution and a reshaped matrix product."""
    command = (
        sys.executable,
        Path(__file__).with_name("write_graph_def.py"),
        str(node_count),
        folder,
    )
    subprocess.run(command, check=True)


def write_models(folder: Path, count: int) -> None:
    """Copies of the sample, whose shared block needs repair, side by side in one folder."""
    for number in range(count):
        shutil.copyfile(SAMPLES / "model.json", folder / f"net{number}-symbol.json")
        shutil.copyfile(SAMPLES / "model.params", folder / f"net{number}-0000.params")


def write_exports(folder: Path, count: int) -> None:
    with TemporaryDirectory() as fixed:
        modelfix.repair(SAMPLES / "model.json", out_dir=fixed, validate=False)
        for number in range(count):
            shutil.copyfile(Path(fixed, "model.onnx"), folder / f"net{number}.onnx")


def write_sources(folder: Path, count: int) -> None:
    for number in range(count):
        package = folder / f"package{number // 100}"
        package.mkdir(exist_ok=True)
        source = _PLAIN_SOURCE if number % HOROVOD_SHARE else _HOROVOD_SOURCE
        (package / f"module{number}.py").write_text(source.format(number=number))
