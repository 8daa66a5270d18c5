"""Calls before init() and after shutdown() raise, and an empty tensor waits for every rank."""

import time
from pathlib import Path

import horovod.torch as hvd
import torch
from record import save


def answer(call, expected=ValueError):
    try:
        return call()
    except expected as error:
        return "raised" if "has not been initialized" in str(error) else str(error)


calls = [hvd.rank, hvd.size, hvd.local_rank, hvd.local_size, hvd.cross_size]
results = {"before": [*map(answer, calls)]}
results["early sum"] = answer(lambda: hvd.allreduce(torch.ones(1)), RuntimeError)
for _ in range(2):
    try:
        hvd.size()
    except ValueError:
        hvd.init()
hvd.init()
rank = hvd.rank()
results["size"] = hvd.size()

for name, collective in {
    "allreduce": hvd.allreduce,
    "in place": hvd.allreduce_,
    "asynchronous": lambda x: hvd.synchronize(hvd.allreduce_async(x)),
    "allgather": hvd.allgather,
    "broadcast": lambda x: hvd.broadcast(x, 1),
}.items():
    if rank == 0:
        time.sleep(0.2)
        Path(name).touch()
    results[name] = [collective(torch.zeros(0, 2)).shape, Path(name).exists()]

hvd.shutdown()
results["after"] = [hvd.is_initialized(), answer(hvd.size)]
save(rank, results)
