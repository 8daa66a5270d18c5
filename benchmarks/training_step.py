"""Time a training step of `migrate --to torch` against DistributedDataParallel's.

Both train the same model on the same two gloo workers, and take turns at each step. The exit code
is 1 if the port is more than 1.15 times as slow on any model.
"""

import os
import sys
import time
from collections.abc import Callable
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch
import torch.distributed as dist
from torch import nn
from torch.multiprocessing.spawn import spawn

from modelfix import migrate

WORKERS, WARM_UP, STEPS, LIMIT = 2, 5, 40, 1.15
PROGRAM = """
import horovod.torch as hvd

def distribute(model, optimizer):
    return hvd.DistributedOptimizer(optimizer, model.named_parameters())
"""


def perceptron() -> tuple[nn.Module, torch.Tensor]:
    """Few, large gradients, so that most of a step is spent on sending them."""
    layers = [each for _ in range(12) for each in (nn.Linear(1024, 1024), nn.ReLU())]
    return nn.Sequential(*layers), torch.randn(32, 1024)


def convolutions() -> tuple[nn.Module, torch.Tensor]:
    """Many small gradients, so that the cost of each hook shows."""
    layers = [
        each
        for _ in range(50)
        for each in (nn.Conv2d(32, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.ReLU())
    ]
    return nn.Sequential(*layers), torch.randn(8, 32, 16, 16)


def transformer() -> tuple[nn.Module, torch.Tensor]:
    layer = nn.TransformerEncoderLayer(256, 4, 1024, dropout=0, batch_first=True)
    return nn.TransformerEncoder(layer, 6), torch.randn(4, 64, 256)


MODELS: dict[str, Callable[[], tuple[nn.Module, torch.Tensor]]] = {
    "12 dense layers": perceptron,
    "50 convolutions with batch norm": convolutions,
    "6 transformer layers": transformer,
}


def timed_step(model: nn.Module, optimizer: torch.optim.Optimizer, x: torch.Tensor) -> float:
    """Return the seconds until every worker has made one step."""
    dist.barrier()
    started = time.perf_counter()
    optimizer.zero_grad()
    (model(x) - x).square().mean().backward()
    optimizer.step()
    dist.barrier()
    return time.perf_counter() - started


def compare(model: nn.Module, x: torch.Tensor) -> tuple[float, float]:
    """Return the median seconds of the port's step, and of DistributedDataParallel's."""
    # Horovod leaves each rank its own buffers, so the other side is spared that work too.
    wrapped = nn.parallel.DistributedDataParallel(deepcopy(model), forward_sync_buffers=False)
    ours, theirs = (torch.optim.SGD(each.parameters(), 0.01) for each in (model, wrapped))
    ours = import_module("program").distribute(model, ours)
    turns = [
        (timed_step(model, ours, x), timed_step(wrapped, theirs, x)) for _ in range(WARM_UP + STEPS)
    ]
    torch.testing.assert_close([*model.parameters()], [*wrapped.parameters()])
    port, peer = map(median, zip(*turns[WARM_UP:], strict=True))
    return port, peer


def work(rank: int, folder: Path) -> None:
    sys.path.insert(0, str(folder))
    torch.set_num_threads(1)
    dist.init_process_group("gloo", (folder / "store").as_uri(), world_size=WORKERS, rank=rank)
    ratios = []
    for name, build in MODELS.items():
        torch.manual_seed(0)
        model, x = build()
        weights = sum(each.numel() for each in model.parameters())
        port, peer = compare(model, x + rank)
        ratios.append(port / peer)
        if rank == 0:
            figures = f"{weights:,} | {port * 1000:.0f} | {peer * 1000:.0f} | {ratios[-1]:.2f}"
            print(f"| {name} | {figures} |", flush=True)
    dist.destroy_process_group()
    if rank == 0:
        (folder / "worst").write_text(str(max(ratios)))


def main() -> int:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    print("| model | weights | the port, ms | DDP, ms | ratio |\n|---|--:|--:|--:|--:|", flush=True)
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "program.py").write_text(PROGRAM)
        migrate(folder, to="torch", write=True)
        spawn(work, (folder,), WORKERS)  # type: ignore[no-untyped-call]
        return int(float((folder / "worst").read_text()) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
